"""Building a config's Faster R-CNN."""

from detectron2.modeling import (
    ANCHOR_GENERATOR_REGISTRY,
    BACKBONE_REGISTRY,
    ROI_HEADS_REGISTRY,
    GeneralizedRCNN,
)
from fvcore.common.config import CfgNode

from ...config.nodes import copy_with_settings
from ...errors import InputError
from ...utils.registry import get_registry_entry
from .roi_heads import RelationROIHeads

_NORMS = ("", "BN", "SyncBN", "FrozenBN", "GN", "LN", "nnSyncBN", "naiveSyncBN", "naiveSyncBN_N")


def check_detector(cfg: CfgNode) -> None:
    """Raise ``InputError`` for common config errors, which Detectron2 reports without the key."""
    model = cfg.MODEL
    get_registry_entry(BACKBONE_REGISTRY, "MODEL.BACKBONE.NAME", model.BACKBONE.NAME)
    get_registry_entry(
        ANCHOR_GENERATOR_REGISTRY, "MODEL.ANCHOR_GENERATOR.NAME", model.ANCHOR_GENERATOR.NAME
    )
    get_registry_entry(ROI_HEADS_REGISTRY, "MODEL.ROI_HEADS.NAME", model.ROI_HEADS.NAME)
    if "resnet" in model.BACKBONE.NAME:
        for key, choices in (("DEPTH", (18, 34, 50, 101, 152)), ("NORM", _NORMS)):
            if (value := model.RESNETS[key]) not in choices:
                raise InputError(f"MODEL.RESNETS.{key} is {value!r}, but must be one of {choices}")
    if not len(model.PIXEL_MEAN) == len(model.PIXEL_STD) == 3:
        raise InputError(
            "MODEL.PIXEL_MEAN and PIXEL_STD must each have three numbers, got "
            f"{len(model.PIXEL_MEAN)} and {len(model.PIXEL_STD)}"
        )


def build_detector(cfg: CfgNode) -> GeneralizedRCNN:
    """Build the Faster R-CNN with this package's RPN and ROI heads, and no masks or keypoints."""
    check_detector(cfg)
    name = cfg.MODEL.ROI_HEADS.NAME
    if f"Relation{name}" in ROI_HEADS_REGISTRY:
        name = f"Relation{name}"
    settings = {"MODEL.MASK_ON": False, "MODEL.KEYPOINT_ON": False, "MODEL.ROI_HEADS.NAME": name}
    if cfg.MODEL.PROPOSAL_GENERATOR.NAME == "RPN":
        settings["MODEL.PROPOSAL_GENERATOR.NAME"] = "RelationRPN"
    detector = GeneralizedRCNN(copy_with_settings(cfg, settings))
    if not isinstance(detector.roi_heads, RelationROIHeads):
        raise InputError(
            f"MODEL.ROI_HEADS.NAME is {name}, which gives no features for relations; use "
            "Res5ROIHeads, StandardROIHeads or a subclass of RelationROIHeads"
        )
    return detector
