# The starter model. It trains on the still images that `td2 prepare starter` writes, so the head
# has no temporal layers, and scores are averaged along each track instead.
_BASE_: ../base/small_head.yaml
MODEL:
  APPEARANCE: false
  DETECTOR: {NAME: facebook/detr-resnet-50, WEAK_TRACKS: true}
  LINKING: {TRUST_IDS: true, MIN_SCORE: 1.05, MAX_GAP: 10}
  RELATION_HEAD: {MOTION: false, UNION_WIDTH: 96, CLASS_WIDTH: 32}
  DTRANS: {WIDTH: 32, TEMPORAL_LAYERS: 0, SPATIAL_LAYERS: 0}
  RTRANS: {WIDTH: 96, HIDDEN: 192, TEMPORAL_LAYERS: 0, SPATIAL_LAYERS: 1}
  LOSS: {NAME: bce}
INPUT:
  FPS: 30.0
  TRACK_JITTER: 0.03
  MIRROR: true
SOLVER:
  BASE_LR: 0.004
  IMS_PER_BATCH: 1
  EPOCHS: 6
  CHECKPOINT_PERIOD: 2000
TEST:
  EVAL_PERIOD: 100000  # only at the end: recall at K is too coarse here to select an epoch
  PRECISION_WEIGHT: 2.0
  RATE: 5.0
  STEADY: 2
OUTPUT_DIR: output/starter
