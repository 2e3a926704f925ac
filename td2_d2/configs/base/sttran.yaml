# STTran's head and loss.
MODEL:
  RELATION_HEAD: {NAME: STTranHead}
  RTRANS: {KIND: sttran, SPATIAL_LAYERS: 1, TEMPORAL_LAYERS: 3}
  LOSS: {NAME: mlm}
