# For custom videos, tracks and relations (--data DIR), with appearance features as well as
# boxes. For sgcls or sgdet, set MODEL.TASK, and MODEL.WEIGHTS to a run of detectors/R_50_FPN.yaml.
_BASE_: [td2_boxes.yaml, ../base/R_50_FPN.yaml]
MODEL:
  APPEARANCE: true
  LOSS: {POWER: 1.0}
  DETECTOR: {UNION_SIDE: 3}
INPUT: {MIN_SIZE_TEST: 600}
OUTPUT_DIR: output/td2_R_50_FPN
