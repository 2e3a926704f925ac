# The baselines on testbeds/rendered.yaml, each at its own depth, with its own loss and with AR-Loss.
# Each learning rate was the better of 0.001 and 0.002 on the validation videos.
variants:
  sttran: &sttran
    MODEL.RELATION_HEAD.NAME: STTranHead
    MODEL.RTRANS.KIND: sttran
    MODEL.RTRANS.SPATIAL_LAYERS: 1
    MODEL.RTRANS.TEMPORAL_LAYERS: 3
    MODEL.DTRANS.TEMPORAL_LAYERS: 3
    MODEL.LOSS.NAME: mlm
    SOLVER.BASE_LR: 0.002
  sttran_ar: {<<: *sttran, MODEL.LOSS.NAME: ar}
  dsg_detr: &dsg_detr {<<: *sttran, MODEL.RELATION_HEAD.NAME: DSGDETRHead, SOLVER.BASE_LR: 0.001}
  dsg_detr_ar: {<<: *dsg_detr, MODEL.LOSS.NAME: ar}
  tempura: &tempura
    <<: *sttran
    MODEL.RELATION_HEAD.NAME: TempuraHead
    MODEL.TEMPURA.OWN_SHARE: 0.3
    MODEL.LOSS.NAME: mean_bce
    SOLVER.BASE_LR: 0.001
  tempura_ar: {<<: *tempura, MODEL.LOSS.NAME: ar}
  td2: {}
tables:
  The models: [sttran, sttran_ar, dsg_detr, dsg_detr_ar, tempura, tempura_ar, td2]
