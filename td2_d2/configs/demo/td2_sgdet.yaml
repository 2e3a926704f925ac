# TD²-Net on the demo's videos, from pixels alone. MODEL.WEIGHTS sets the detector's keys.
_BASE_: ../base/small_head.yaml
MODEL:
  WEIGHTS: output/demo/detector
  TASK: sgdet
  SINGLE_SUBJECT: true
  LINKING: {MAX_GAP: 12}
  ROI_HEADS: {SCORE_THRESH_TEST: 0.4, NMS_THRESH_TEST: 0.3}
  DETECTOR: {UNION_SIDE: 3, DUPLICATE_IOU: 0.3}
INPUT: {MIN_SIZE_TEST: 96}
SOLVER: {IMS_PER_BATCH: 2, EPOCHS: 16}
OUTPUT_DIR: output/demo
