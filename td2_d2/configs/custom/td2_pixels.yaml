# For custom videos and relations (--data DIR), from each pair's image crop. It is initialized from
# the predicates' names, so a few labels are sufficient, and they may be clip-level labels.
_BASE_: td2_boxes.yaml
MODEL:
  APPEARANCE: true
  ENCODER: {NAME: PairCropEncoder}
  DETECTOR: {NAME: facebook/detr-resnet-50, SURE_FRAMES: 1, KEY_FRAMES: 1}
  WORDS: {OWN_CLASSES: true}
  RELATION_HEAD: {FROM_WORDS: true}
  # Attention between frames or pairs would propagate one crop's features to the whole clip, and a
  # clip-level label could not penalize that.
  DTRANS: {TEMPORAL_LAYERS: 0, SPATIAL_LAYERS: 0}
  RTRANS: {TEMPORAL_LAYERS: 0, SPATIAL_LAYERS: 0}
SOLVER:
  MAX_ITER: 400
  AVERAGE: 0.1
TEST:
  EVAL_PERIOD: 100000  # only at the end: a few validation clips are too coarse to select an epoch
OUTPUT_DIR: output/td2_pixels
