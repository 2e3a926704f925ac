_BASE_: [td2_dinov2_predcls.yaml, ../base/action_genome_no_small.yaml]
MODEL: {TASK: sgcls}
OUTPUT_DIR: output/td2_dinov2_sgcls
