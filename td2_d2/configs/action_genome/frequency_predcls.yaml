# The class lookup table as a model. It reads no images, and training only counts the labels.
_BASE_: ../base/action_genome.yaml
MODEL:
  APPEARANCE: false
  RELATION_HEAD: {NAME: FrequencyHead}
OUTPUT_DIR: output/frequency_predcls
