"""Encoders, which map frames to ``ClipFeatures``. They are frozen, and process each frame once."""

from . import hub, pair_crops
from .base import ENCODER_REGISTRY, Encoder, FeatureShape, build_encoder
