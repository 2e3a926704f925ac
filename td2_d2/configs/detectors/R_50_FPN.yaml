# A detector for custom classes (--data DIR), or for any registered video dataset.
_BASE_: [../base/R_50_FPN.yaml, ../base/detector_training.yaml]
INPUT: {DETECTOR_FRAME_STEP: 5}
SOLVER: {EPOCHS: 12}
OUTPUT_DIR: output/detector_R_50_FPN
