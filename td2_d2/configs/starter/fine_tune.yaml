# Fine-tunes the starter model on custom tracks and relations (--data DIR). Classes and predicates
# whose names are in its vocabulary keep their weights.
_BASE_: td2_boxes.yaml
MODEL:
  WEIGHTS: starter
  DETECTOR: {WEAK_TRACKS: false}  # its thresholds are fitted on confirmed tracks
INPUT:
  FRAME_STEP: 5
  BOX_JITTER: 0.01
  MIRROR: false  # mirroring would swap left and right in the labels
SOLVER:
  BASE_LR: 0.001
  IMS_PER_BATCH: 4
  EPOCHS: 100
  MAX_ITER: 1000
  CHECKPOINT_PERIOD: 200
TEST:
  PROTOCOLS: [frames, events]
  EVAL_PERIOD: 0
  BEST_BY: with_constraint/F@100
  PRECISION_WEIGHT: 1.0
OUTPUT_DIR: output/fine_tuned
