# Detectron2's keys, set for training a relation model. `td2` applies this before any other config.
# For Detectron2's merge_from_file, a config must have it among its bases.
MODEL:
  META_ARCHITECTURE: VideoRelationNet
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: false
SOLVER:
  BASE_LR: 0.00001
  IMS_PER_BATCH: 1
  MAX_ITER: 0
  STEPS: []
  WARMUP_ITERS: 0
  WEIGHT_DECAY: 0.01
  WEIGHT_DECAY_NORM: null  # as for all other weights
SEED: 0
