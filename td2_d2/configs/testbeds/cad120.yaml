# For ablations on `td2 testbed tracks`: a short run that links the boxes itself, as the paper does.
_BASE_: ../custom/td2_boxes.yaml
MODEL:
  LINKING: {TRUST_IDS: false}
  DTRANS: {TOP_K: 8}
  LOSS: {POWER: 1.0, FOCUS_GRADIENT: false}
SOLVER: {IMS_PER_BATCH: 2, EPOCHS: 3, AVERAGE: 0.1, CHECKPOINT_PERIOD: 0}
TEST: {PROTOCOLS: [frames], BEST_BY: peak/F@100}
OUTPUT_DIR: output/cad120
