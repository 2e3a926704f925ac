# For custom tracks and relations (--data DIR). It reads no images.
_BASE_: ../base/small_head.yaml
MODEL:
  APPEARANCE: false
  LINKING: {TRUST_IDS: true}
  DTRANS: {TOP_K: 0}
INPUT:
  FRAME_STEP: 5
  BOX_JITTER: 0.01
  TRACK_JITTER: 0.05
SOLVER:
  IMS_PER_BATCH: 4
  EPOCHS: 100
  MAX_ITER: 3000
  AVERAGE: 0.0
TEST:
  PROTOCOLS: [frames, events]
  BEST_BY: with_constraint/F@100
  SPANS: {SMOOTH: 5, HYSTERESIS: 0.2, MAX_GAP: 5}
OUTPUT_DIR: output/td2_boxes
