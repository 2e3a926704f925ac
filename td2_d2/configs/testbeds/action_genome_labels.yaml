# For ablations on Action Genome's labels alone: classes and their timing, and no boxes.
_BASE_: ../action_genome/td2_boxes_predcls.yaml
MODEL:
  RELATION_HEAD: {GEOMETRY: false, MOTION: false}
  DTRANS: {TOP_K: 8}
  LOSS: {POWER: 1.0}
SOLVER: {EPOCHS: 3, CHECKPOINT_PERIOD: 0}
TEST: {BEST_BY: with_constraint/F@10}
OUTPUT_DIR: output/action_genome_labels
