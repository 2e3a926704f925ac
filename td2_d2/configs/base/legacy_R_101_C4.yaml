# The network of faster_rcnn_ag.pth. It is applied whenever MODEL.WEIGHTS has that layout.
INPUT: {FORMAT: BGR}
MODEL:
  DETECTOR: {LEGACY: true}
  PIXEL_MEAN: [102.9801, 115.9465, 122.7717]
  PIXEL_STD: [1.0, 1.0, 1.0]
  BACKBONE: {NAME: build_legacy_resnet_backbone}
  RESNETS: {DEPTH: 101, OUT_FEATURES: [res4], STRIDE_IN_1X1: true}
  ANCHOR_GENERATOR: {NAME: LegacyAnchorGenerator, SIZES: [[64, 128, 256, 512]]}
  PROPOSAL_GENERATOR: {NAME: LegacyRPN}
  RPN: {IN_FEATURES: [res4], CONV_DIMS: [512], PRE_NMS_TOPK_TEST: 6000, POST_NMS_TOPK_TEST: 100}
  ROI_HEADS: {NAME: Res5ROIHeads, IN_FEATURES: [res4]}
  ROI_BOX_HEAD: {POOLER_RESOLUTION: 7, POOLER_TYPE: ROIAlign}
