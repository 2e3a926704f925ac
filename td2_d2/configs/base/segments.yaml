# Relations over time: a frame of the model represents a 30-frame segment, at stride 15.
_BASE_: small_head.yaml
MODEL:
  APPEARANCE: false
  LINKING: {TRUST_IDS: true}
  RELATION_HEAD: {CLASS_WIDTH: 32}
  LOSS: {NAME: bce}
INPUT:
  FRAME_STEP: 15
  BOX_JITTER: 0.01
  TRACK_JITTER: 0.05
SOLVER: {IMS_PER_BATCH: 8, EPOCHS: 20}
TEST:
  PROTOCOLS: [videos]
  BEST_BY: relation_detection/mAP
  SPANS: {REACH: 15, THRESHOLD: 0.0, TOP_K: 20, MAX_SPANS: 200}
