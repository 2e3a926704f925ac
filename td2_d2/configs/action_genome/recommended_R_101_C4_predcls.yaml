# The recommended recipe on the paper's detector: a small head with geometry and motion features.
# It was selected on rendered videos, and has not been run on Action Genome's videos.
_BASE_: [td2_R_101_C4_predcls.yaml, ../base/small_head.yaml]
MODEL:
  ENCODER: {INT8: true}
  DTRANS: {TOP_K: 0}
  LOSS: {WEIGHTS: relative, EXCLUSIVE_WEIGHTS: relative, POWER: 1.0}
INPUT: {WINDOW: 128, BOX_JITTER: 0.01, TRACK_JITTER: 0.05}
SOLVER: {IMS_PER_BATCH: 4, BASE_LR: 0.005, AVERAGE: 0.0, PLATEAU: ""}
OUTPUT_DIR: output/recommended_R_101_C4_predcls
