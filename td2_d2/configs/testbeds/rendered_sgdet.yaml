# The rendered test bed, from pixels alone.
_BASE_: rendered.yaml
MODEL:
  TASK: sgdet
  ROI_HEADS: {SCORE_THRESH_TEST: 0.2, NMS_THRESH_TEST: 0.4}
  DETECTOR: {DUPLICATE_IOU: 0.4}
OUTPUT_DIR: output/rendered_sgdet
