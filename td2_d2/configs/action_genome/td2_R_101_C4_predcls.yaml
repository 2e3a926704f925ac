# TD²-Net as published. Its sizes are the defaults of the config keys.
_BASE_: [../base/action_genome.yaml, ../base/R_101_C4.yaml]
MODEL:
  WEIGHTS: faster_rcnn_ag.pth
  DEMOTE_REPEATS: true
  DETECTOR: {SECOND_CHOICE: [book, chair, food]}
  LOSS: {WEIGHTS: paper, EXCLUSIVE_WEIGHTS: paper}
SOLVER: {PLATEAU: with_constraint/R@20}
OUTPUT_DIR: output/td2_R_101_C4_predcls
