# MVSGG and its controls, on a test bed whose validation videos are shifted. All variants have
# four validations and the same steps, except `plain_same_clips`, which trains on as many clips
# as `mvsgg`.
variants:
  plain: &plain {TEST.BIASES: true, SOLVER.EPOCHS: 0, SOLVER.MAX_ITER: 400, TEST.EVAL_PERIOD: 100}
  plain_same_clips: {<<: *plain, SOLVER.MAX_ITER: 800, TEST.EVAL_PERIOD: 200}
  no_inner_step: {<<: *plain, META.ENABLED: true, META.ALPHA: 0.0}
  mvsgg: {<<: *plain, META.ENABLED: true, tune: {META.ALPHA: [0.005, 0.05]}}
  sets_of_videos: {<<: *plain, META.ENABLED: true, META.SETS: videos, tune: {}}
  sparse: {<<: *plain, META.ENABLED: true, META.SCHEDULE: sparse, tune: {}}
tables:
  Debiasing: [plain, plain_same_clips, no_inner_step, mvsgg, sets_of_videos, sparse]
