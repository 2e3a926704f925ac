_BASE_: action_genome/sttran_R_101_C4_sgdet.yaml
MODEL:
  RELATION_HEAD: {NAME: DSGDETRHead}
OUTPUT_DIR: output/dsg_detr_sgdet
