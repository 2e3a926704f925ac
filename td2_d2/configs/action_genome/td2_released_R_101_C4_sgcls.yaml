_BASE_: td2_R_101_C4_sgcls.yaml
MODEL:
  RTRANS: {KIND: sttran, SPATIAL_LAYERS: 1, TEMPORAL_LAYERS: 3}
OUTPUT_DIR: output/td2_released_R_101_C4_sgcls
