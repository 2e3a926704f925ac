# The paper's recipe at a small width against the recommended one, on testbeds/rendered.yaml.
variants:
  paper:
    MODEL.DTRANS.TEMPORAL_LAYERS: 3
    MODEL.DTRANS.SPATIAL_LAYERS: 3
    MODEL.RTRANS.TEMPORAL_LAYERS: 3
    MODEL.RTRANS.SPATIAL_LAYERS: 3
    MODEL.RELATION_HEAD.DROPOUT: 0.1
    SOLVER.IMS_PER_BATCH: 1
    SOLVER.EPOCHS: 10
    SOLVER.LR_SCHEDULER_NAME: WarmupMultiStepLR
    SOLVER.WARMUP_ITERS: 0
    SOLVER.WEIGHT_DECAY: 0.01
    SOLVER.AVERAGE: 0.0
    tune: {SOLVER.BASE_LR: [0.0003, 0.001]}
  recommended:
    MODEL.RELATION_HEAD.GEOMETRY: true
    MODEL.RELATION_HEAD.MOTION: true
    MODEL.LOSS.POWER: 0.5
    INPUT.BOX_JITTER: 0.01
    INPUT.TRACK_JITTER: 0.05
    SOLVER.EPOCHS: 10
    tune: {SOLVER.BASE_LR: [0.002, 0.005]}
tables:
  The recipes: [paper, recommended]
