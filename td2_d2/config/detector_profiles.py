"""Score thresholds, input sizes and key frame intervals for named detectors."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import msgspec
from fvcore.common.config import CfgNode

from ..utils.file_io import read_json


class _HubConfig(msgspec.Struct):
    model_type: str = ""


@dataclass(frozen=True)
class DetectorProfile:
    """The default settings for one type of detector.

    Attributes:
        min_score: detections with a lower score are ignored.
        sure_score: a track that reaches it is confirmed, and reported even without a relation.
        typical_score, top_score, photo_odds: see ``ObjectWeighting``. A score of 0 selects
            ``sure_score``.
        video_size, photo_size: see ``HubDetector``.
        key_frames: the key frame interval; see ``with_key_frames``.
    """

    min_score: float
    sure_score: float
    typical_score: float = 0.0
    top_score: float = 0.0
    video_size: int = 0
    photo_size: int = 0
    key_frames: int = 1
    photo_odds: float = 1.0


# Keyed by a pattern of the detector's name or model type; the first match applies. Only DETR's is
# fitted, on V-COCO's training images. The others are derived from how each type is trained.
_PROFILES = {
    r"owl-?v": DetectorProfile(0.1, 0.2),
    r"grounding.?dino": DetectorProfile(0.2, 0.35),
    r"retinanet|rt.?detr|d.?fine|deformable|conditional|dab.?detr": DetectorProfile(0.2, 0.45),
    r"yolos": DetectorProfile(0.3, 0.9),
    r"detr": DetectorProfile(0.15, 0.9, 0.993, 0.999, 480, 640, 3, photo_odds=3.0),
    r"rcnn": DetectorProfile(0.2, 0.7),
}
_DEFAULT_PROFILE = DetectorProfile(0.2, 0.4)


@lru_cache(maxsize=8)
def _find_profile(name: str) -> DetectorProfile:
    if (Path(name) / "model.json").is_file():  # a td2_d2 model directory
        name = "rcnn"
    elif (path := Path(name) / "config.json").is_file():  # a local copy of a hub model
        name = read_json(path, _HubConfig).model_type
    matches = (p for pattern, p in _PROFILES.items() if re.search(pattern, name.lower()))
    return next(matches, _DEFAULT_PROFILE)


def get_detector_profile(cfg: CfgNode) -> DetectorProfile:
    """Return the profile of ``MODEL.DETECTOR.NAME``, overridden by the config's values."""
    node = cfg.MODEL.DETECTOR
    profile = _find_profile(node.NAME)
    if node.MIN_SCORE >= 0:  # without SURE_SCORE, every detection that passes it is reported
        profile = replace(profile, min_score=node.MIN_SCORE, sure_score=node.MIN_SCORE)
    if node.SURE_SCORE >= 0:
        profile = replace(profile, sure_score=node.SURE_SCORE)
    if node.MIN_SCORE >= 0 or node.SURE_SCORE >= 0:
        profile = replace(profile, typical_score=0.0, top_score=0.0, photo_odds=1.0)
    if node.KEY_FRAMES >= 0:
        profile = replace(profile, key_frames=node.KEY_FRAMES)
    return profile if node.VIDEO_SIZE < 0 else replace(profile, video_size=node.VIDEO_SIZE)
