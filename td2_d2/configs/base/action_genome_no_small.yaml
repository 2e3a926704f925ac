# For SGCLS and SGDET the standard protocol excludes objects of 16 pixels or less.
DATASETS:
  TRAIN: [action_genome_train_no_small]
  VAL: [action_genome_val_no_small]
  TEST: [action_genome_test_no_small]
