_BASE_: action_genome/sttran_R_101_C4_predcls.yaml
MODEL:
  RELATION_HEAD: {NAME: DSGDETRHead}
OUTPUT_DIR: output/dsg_detr_predcls
