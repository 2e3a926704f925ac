# Uses only boxes and classes, and reads no images.
_BASE_: [../base/action_genome.yaml, ../base/small_head.yaml]
MODEL:
  APPEARANCE: false
  LINKING: {MIN_SCORE: 0.9}  # the classes are ground truth, so linking need not bridge class errors
  RELATION_HEAD: {TIMING: true, CLASS_WIDTH: 32}
  DTRANS: {TOP_K: 0}
INPUT:
  WINDOW: 128
  BOX_JITTER: 0.05
  TRACK_JITTER: 0.15
  MIRROR: true
SOLVER:
  IMS_PER_BATCH: 16
  EPOCHS: 10
  AVERAGE: 0.0
TEST:
  BEST_BY: with_constraint/R@10  # on so few videos, F would select an epoch by the noise in mR
OUTPUT_DIR: output/td2_boxes_predcls
