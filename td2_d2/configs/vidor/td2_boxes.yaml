# Uses the boxes and classes of the ground-truth tracks, and reads no images.
_BASE_: ../base/segments.yaml
DATASETS:
  TRAIN: [vidor_train]
  TEST: [vidor_val]
OUTPUT_DIR: output/vidor_td2_boxes
