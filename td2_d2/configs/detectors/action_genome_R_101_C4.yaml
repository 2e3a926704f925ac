# Action Genome's detector, from the model zoo's COCO weights.
_BASE_: [../base/action_genome.yaml, ../base/R_101_C4.yaml, ../base/detector_training.yaml]
MODEL:
  WEIGHTS: detectron2://COCO-Detection/faster_rcnn_R_101_C4_3x/138204752/model_final_298dad.pkl
INPUT: {MAX_SIZE_TEST: 1333}
OUTPUT_DIR: output/detector_R_101_C4
