# The recommended recipe with one component changed at a time. Evaluate it on validation videos.
variants:
  recommended: {}
  no_motion: {MODEL.RELATION_HEAD.MOTION: false}
  no_jitter: {INPUT.BOX_JITTER: 0.0, INPUT.TRACK_JITTER: 0.0}
  selector: {MODEL.DTRANS.TOP_K: 8}
  averaging: {SOLVER.AVERAGE: 0.1}
  constant_rate: {SOLVER.LR_SCHEDULER_NAME: WarmupMultiStepLR}
  full_weights: {MODEL.LOSS.POWER: 1.0}
  smoothing: {TEST.STEADY: 1}
tables:
  The ingredients: [recommended, no_motion, no_jitter, selector, averaging, constant_rate, full_weights, smoothing]
