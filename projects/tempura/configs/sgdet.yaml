_BASE_: action_genome/sttran_R_101_C4_sgdet.yaml
MODEL:
  RELATION_HEAD: {NAME: TempuraHead}
  TEMPURA: {COMPONENTS: 4, OWN_SHARE: 0.5}
  LOSS: {NAME: mean_bce}
SOLVER: {PLATEAU: with_constraint/mR@20}
TEST: {BEST_BY: with_constraint/F@10}
OUTPUT_DIR: output/tempura_sgdet
