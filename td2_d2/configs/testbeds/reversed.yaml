# For debiasing on `td2 testbed reversed`, with the detector of the rendered test bed.
_BASE_: rendered.yaml
MODEL:
  TASK: predcls
  RELATION_HEAD: {GEOMETRY: true, MOTION: true}
SOLVER: {IMS_PER_BATCH: 8}
OUTPUT_DIR: output/reversed
