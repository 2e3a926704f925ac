_BASE_: [td2_R_101_C4_sgcls.yaml, ../base/sttran.yaml]
TEST: {BEST_BY: with_constraint/R@10}
OUTPUT_DIR: output/sttran_R_101_C4_sgcls
