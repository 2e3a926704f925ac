# It trains on ground-truth boxes, and is tested on a detector's tracks: by default the one that
# detectors/action_genome_R_101_C4.yaml trains. Labeled frames are sparse, so one confirms a track.
_BASE_: [td2_dinov2_predcls.yaml, ../base/action_genome_no_small.yaml]
MODEL:
  DETECTOR: {NAME: output/detector_R_101_C4, MIN_SCORE: 0.1, SURE_FRAMES: 1}
TEST: {TASK: sgdet}
OUTPUT_DIR: output/td2_dinov2_sgdet
