# Detectron2's Faster R-CNN R101-C4. Weights that need other settings bring them along.
MODEL:
  RESNETS: {DEPTH: 101}
  RPN: {PRE_NMS_TOPK_TEST: 6000, POST_NMS_TOPK_TEST: 100}
  ROI_HEADS: {NAME: Res5ROIHeads, SCORE_THRESH_TEST: 0.1, NMS_THRESH_TEST: 0.4}
