# Action Genome's standard protocol: one person in each frame, short side 600, whole videos.
_BASE_: defaults.yaml
MODEL:
  SINGLE_SUBJECT: true
DATASETS:
  TRAIN: [action_genome_train]
  VAL: [action_genome_val]
  TEST: [action_genome_test]
INPUT:
  FPS: 0.0  # the labels have no timestamps
  MIN_SIZE_TEST: 600
  MAX_SIZE_TEST: 100000
TEST:
  BEST_BY: with_constraint/F@10
