# The recommended recipe on frozen DINOv2 features, which need no detector weights. It has not been
# run on Action Genome's frames.
_BASE_: [../base/action_genome.yaml, ../base/small_head.yaml]
MODEL:
  ENCODER: {NAME: FrameEncoder, SOURCE: facebook/dinov2-small}
  DETECTOR: {UNION_SIDE: 3}
  LOSS: {POWER: 1.0}
INPUT: {WINDOW: 128, BOX_JITTER: 0.01, TRACK_JITTER: 0.05}
SOLVER: {IMS_PER_BATCH: 4, BASE_LR: 0.005}
OUTPUT_DIR: output/td2_dinov2_predcls
