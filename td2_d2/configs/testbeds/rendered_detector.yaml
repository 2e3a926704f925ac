# The detector of `td2 testbed rendered`.
_BASE_: ../demo/detector.yaml
MODEL:
  RESNETS: {RES2_OUT_CHANNELS: 32}
INPUT: {DETECTOR_FRAME_STEP: 4}
SOLVER: {EPOCHS: 3}
OUTPUT_DIR: output/rendered_detector
