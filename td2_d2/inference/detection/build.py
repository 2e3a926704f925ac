"""Loading the named detector: from the Hugging Face hub, the model zoo or a model directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from fvcore.common.config import CfgNode
from torch import Tensor

from ...checkpoint import model_directory
from ...config import get_detector_profile, get_output_classes
from ...errors import InputError
from ...utils.optional_dependencies import require_detectron2
from .hub import HubDetector, load_hub_detector
from .open_vocabulary import GROUNDING_DINO, OWL, OpenVocabularyDetector


class Detector(Protocol):
    classes: tuple[str, ...]

    def __call__(self, images: Sequence[np.ndarray]) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return the boxes, scores and classes of each BGR image."""


def set_detector(cfg: CfgNode, name: str | None) -> None:
    """Set the detector, and reset the settings that were tuned for the previous one.

    Args:
        cfg: the config to modify.
        name: the new ``MODEL.DETECTOR.NAME``. If it is empty or the same, nothing changes.
    """
    if name and name != cfg.MODEL.DETECTOR.NAME:
        cfg.MODEL.DETECTOR.update(NAME=name, MIN_SCORE=-1.0, SURE_SCORE=-1.0, VIDEO_SIZE=-1)
        cfg.MODEL.DETECTOR.KEY_FRAMES = -1


def load_detector(cfg: CfgNode) -> Detector:
    """Load ``MODEL.DETECTOR.NAME``: a model directory, model-zoo config or Hugging Face model."""
    name, profile = cfg.MODEL.DETECTOR.NAME, get_detector_profile(cfg)
    min_score, device = profile.min_score, torch.device(cfg.MODEL.DEVICE)
    if (Path(name) / model_directory.INFO_FILE).is_file():
        if not (Path(name) / model_directory.DETECTOR_FILE).is_file():
            raise InputError(
                f"{name}: this model has no detector ({model_directory.DETECTOR_FILE} is missing); "
                "give it as --model"
            )
        require_detectron2("an R-CNN detector")
        from .detectron2_models import load_trained_detector

        return load_trained_detector(name, cfg.MODEL.DEVICE, min_score)
    if name.endswith((".yaml", ".py")):
        require_detectron2("a model-zoo detector")
        from .detectron2_models import load_zoo_detector

        return load_zoo_detector(name, cfg.MODEL.DEVICE, min_score)
    processor, net = load_hub_detector(name)
    if net.config.model_type in OWL + GROUNDING_DINO:
        return OpenVocabularyDetector(processor, net, get_output_classes(cfg), min_score, device)
    sizes = profile.video_size, profile.photo_size
    return HubDetector(processor, net, min_score, device, cfg.MODEL.PRECISION, *sizes)
