# Tables 3 to 6 of the TD²-Net paper, for `td2 experiment`. The config sets the task and the size.
variants:
  sttran: &sttran {MODEL.RELATION_HEAD.NAME: STTranHead, MODEL.RTRANS.KIND: sttran, MODEL.RTRANS.SPATIAL_LAYERS: 1, MODEL.RTRANS.TEMPORAL_LAYERS: 3, MODEL.LOSS.NAME: mlm}
  sttran_ar_p: {<<: *sttran, MODEL.LOSS.NAME: ar, MODEL.LOSS.WEIGHTS: none}
  sttran_ar: {<<: *sttran, MODEL.LOSS.NAME: ar}
  td2_p: {MODEL.LOSS.WEIGHTS: none}
  td2: {}
  as_released: {MODEL.RTRANS.KIND: sttran, MODEL.RTRANS.SPATIAL_LAYERS: 1, MODEL.RTRANS.TEMPORAL_LAYERS: 3}
  k4: {MODEL.LOSS.WEIGHTS: none, MODEL.DTRANS.TOP_K: 4}
  k6: {MODEL.LOSS.WEIGHTS: none, MODEL.DTRANS.TOP_K: 6}
  k10: {MODEL.LOSS.WEIGHTS: none, MODEL.DTRANS.TOP_K: 10}
  no_dtrans: {MODEL.LOSS.WEIGHTS: none, MODEL.DTRANS.TEMPORAL_LAYERS: 0, MODEL.DTRANS.SPATIAL_LAYERS: 0}
  linking_only: {MODEL.LOSS.WEIGHTS: none, MODEL.DTRANS.TOP_K: 0}
  selector_only: {MODEL.LOSS.WEIGHTS: none, MODEL.DTRANS.LINKING: false}
  uniform_draws: {MODEL.LOSS.WEIGHTS: none, MODEL.DTRANS.UNIFORM_DRAWS: true}
  link_threshold: {MODEL.LOSS.WEIGHTS: none, MODEL.LINKING.MIN_SCORE: 0.9}
  focal: {MODEL.LOSS.NAME: focal}
  bce: {MODEL.LOSS.NAME: bce}
  mlm: {MODEL.LOSS.NAME: mlm}
tables:
  Table 3, the modules: [sttran, mlm, sttran_ar_p, sttran_ar, td2_p, td2, as_released]
  Table 4, K: [k4, k6, td2_p, k10]
  Table 5, the parts of D-Trans: [no_dtrans, linking_only, selector_only, uniform_draws, link_threshold, td2_p]
  Table 6, the losses: [focal, bce, mlm, td2_p, td2]
