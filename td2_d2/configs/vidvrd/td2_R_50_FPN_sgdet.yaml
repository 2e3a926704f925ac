# Detects and links objects from pixels. Train detectors/R_50_FPN.yaml on this dataset first.
_BASE_: [td2_boxes.yaml, ../base/R_50_FPN.yaml]
MODEL:
  WEIGHTS: output/detector_R_50_FPN
  TASK: sgdet
  APPEARANCE: true
  DETECTOR: {UNION_SIDE: 3}
INPUT: {MIN_SIZE_TEST: 600}
TEST: {DETECTIONS_PER_IMAGE: 20}
OUTPUT_DIR: output/vidvrd_td2_R_50_FPN_sgdet
