# For debiasing on `td2 testbed shifted` of tracks. A dropped relation is unknown, and not absent.
_BASE_: cad120.yaml
MODEL:
  LINKING: {TRUST_IDS: true}
  LOSS: {UNRELATED_PAIRS: false}
INPUT: {WINDOW: 8}
SOLVER: {IMS_PER_BATCH: 4, BASE_LR: 0.005, EPOCHS: 2}
OUTPUT_DIR: output/shifted_tracks
