"""Detectors, and the components that let a Faster R-CNN extract features for arbitrary boxes."""

import warnings

from . import legacy, proposals, roi_heads
from .build import build_detector

warnings.filterwarnings("ignore", "torch.meshgrid|TypedStorage")  # caused by Detectron2 0.6
