_BASE_: td2_boxes.yaml
META: {ENABLED: true}
OUTPUT_DIR: output/vidvrd_td2_boxes_meta
