# For ablations on `td2 testbed rendered`: a small head with the paper's inputs and loss weights.
_BASE_: ../base/small_head.yaml
MODEL:
  WEIGHTS: output/rendered_detector
  TASK: sgcls
  SINGLE_SUBJECT: true
  DEMOTE_REPEATS: true
  RELATION_HEAD: {GEOMETRY: false, MOTION: false, UNION_CHANNELS: 16}
  LOSS: {POWER: 1.0, FOCUS_GRADIENT: false}
  DETECTOR: {UNION_SIDE: 3}
INPUT: {MIN_SIZE_TEST: 96, WINDOW: 128, FPS: 0.0}  # its frames represent unevenly spaced samples
SOLVER: {IMS_PER_BATCH: 4, EPOCHS: 5, BASE_LR: 0.005, CHECKPOINT_PERIOD: 0}
TEST: {BEST_BY: peak/F@10}
OUTPUT_DIR: output/rendered
