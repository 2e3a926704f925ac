# Uses the boxes and classes of the ground-truth tracks, and reads no images.
_BASE_: ../base/segments.yaml
DATASETS:
  TRAIN: [vidvrd_train]
  TEST: [vidvrd_test]
OUTPUT_DIR: output/vidvrd_td2_boxes
