# VidVRD from the tracks' classes alone, so only the tagging metrics are meaningful.
_BASE_: ../vidvrd/td2_boxes.yaml
MODEL:
  RELATION_HEAD: {GEOMETRY: false, MOTION: false}
INPUT: {FPS: 0.0}  # without motion features, the frame rate has no effect
SOLVER: {EPOCHS: 6, CHECKPOINT_PERIOD: 0}
TEST: {BEST_BY: relation_tagging/P@5, EVAL_PERIOD: 200}
OUTPUT_DIR: output/vidvrd_labels
