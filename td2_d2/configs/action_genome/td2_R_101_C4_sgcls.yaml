_BASE_: [td2_R_101_C4_predcls.yaml, ../base/action_genome_no_small.yaml]
MODEL: {TASK: sgcls}
OUTPUT_DIR: output/td2_R_101_C4_sgcls
