# TD²-Net (P): all predicates have equal loss weights, except in the attention group.
_BASE_: td2_R_101_C4_predcls.yaml
MODEL:
  LOSS: {WEIGHTS: none}
TEST: {BEST_BY: with_constraint/R@10}
OUTPUT_DIR: output/td2_p_R_101_C4_predcls
