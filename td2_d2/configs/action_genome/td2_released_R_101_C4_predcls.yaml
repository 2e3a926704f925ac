# TD²-Net as its authors released it: with STTran's transformer where the paper has RTrans.
_BASE_: td2_R_101_C4_predcls.yaml
MODEL:
  RTRANS: {KIND: sttran, SPATIAL_LAYERS: 1, TEMPORAL_LAYERS: 3}
OUTPUT_DIR: output/td2_released_R_101_C4_predcls
