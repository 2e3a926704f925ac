# For debiasing on `td2 testbed shifted` of still images.
_BASE_: shifted_tracks.yaml
MODEL:
  RELATION_HEAD: {MOTION: false}
  DTRANS: {TEMPORAL_LAYERS: 0}
  RTRANS: {TEMPORAL_LAYERS: 0}
INPUT: {FRAME_STEP: 1}
SOLVER: {IMS_PER_BATCH: 32, EPOCHS: 6}
META: {QUERY_WEIGHT: 0.2}  # labels that contradict a bias are often label noise
OUTPUT_DIR: output/shifted_images
