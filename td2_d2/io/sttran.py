"""Converting STTran's public checkpoints, which have the background class first, not last."""

import re
from collections.abc import Sequence

import torch

from .serialization.weights import Weights

_DETECTOR_RENAMES = [
    (r"^RCNN_base\.0\.", "backbone.stem.conv1."),
    (r"^RCNN_base\.1\.", "backbone.stem.conv1.norm."),
    (r"^RCNN_base\.4\.", "backbone.res2."),
    (r"^RCNN_base\.5\.", "backbone.res3."),
    (r"^RCNN_base\.6\.", "backbone.res4."),
    (r"^RCNN_top\.0\.", "roi_heads.res5."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
    (r"^RCNN_rpn\.RPN_Conv\.", "proposal_generator.rpn_head.conv."),
    (r"^RCNN_rpn\.RPN_cls_score\.", "proposal_generator.rpn_head.objectness_logits."),
    (r"^RCNN_rpn\.RPN_bbox_pred\.", "proposal_generator.rpn_head.anchor_deltas."),
    (r"^RCNN_(cls_score|bbox_pred)\.", r"roi_heads.box_predictor.\1."),
]
_HEAD_RENAMES = [
    (r"^object_classifier\.obj_embed\.weight", "classifier.embedding"),
    (r"^object_classifier\.pos_embed\.", "classifier.position."),
    (r"^object_classifier\.decoder_lin\.", "classifier.decoder."),
    (r"^union_func1\.", "pairs.union.reduce."),
    (r"^conv\.", "pairs.union.masks."),
    (r"^vr_fc\.", "pairs.union.project."),
    (r"^subj_fc\.", "pairs.subject."),
    (r"^obj_fc\.", "pairs.object."),
    (r"^obj_embed\.", "pairs.subject_class."),
    (r"^obj_embed2\.", "pairs.object_class."),
    (r"^glocal_transformer\.local_attention\.layers\.", "pairs.transformer.spatial."),
    (r"^glocal_transformer\.global_attention\.layers\.", "pairs.transformer.temporal."),
    (r"^glocal_transformer\.position_embedding\.weight", "pairs.transformer.position"),
    (r"\.(self_attn|multihead2)\.", ".attention."),
    (r"\.out_proj\.", ".out."),
    (r"\.linear1\.", ".feed_forward.0."),
    (r"\.linear2\.", ".feed_forward.3."),
    (r"\.norm3\.", ".norm1."),
]


def _rename_key(name: str, rules: Sequence[tuple[str, str]]) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def is_sttran_detector(weights: Weights) -> bool:
    return "RCNN_base.0.weight" in weights


def convert_detector(weights: Weights) -> Weights:
    """Convert the state dict of ``faster_rcnn_ag.pth`` to that of ``GeneralizedRCNN``."""
    converted = {}
    for name, value in weights.items():
        name = _rename_key(name, _DETECTOR_RENAMES)
        if "objectness_logits" in name:  # two-way softmax: all background channels come first
            background, foreground = value.chunk(2)
            value = foreground - background
        elif "cls_score" in name:
            value = value.roll(-1, 0)
        elif "bbox_pred" in name:
            value = value[4:]
        if not name.endswith("num_batches_tracked"):
            converted[name] = value
    return converted


def from_sttran_layout(weights: Weights, names: Sequence[tuple[str, str]] = ()) -> Weights:
    """Convert the state dict of an STTran relation checkpoint to that of ``STTranHead``.

    The layers of torch's ``TransformerEncoder`` get the names of ``SequenceEncoder``.

    Args:
        weights: the checkpoint's state dict.
        names: extra (pattern, replacement) pairs for a fork, applied before the built-in ones.
    """
    converted = {}
    for name, value in weights.items():
        name = _rename_key(name, [*names, *_HEAD_RENAMES])
        if ".in_proj_" in name:
            for projection, rows in zip(("query", "key", "value"), value.chunk(3)):
                converted[name.replace("in_proj_", f"{projection}.")] = rows
        elif name.startswith("classifier.decoder.3."):
            converted[name] = value.roll(-1, 0)
        else:
            converted[name] = value[1:] if name.endswith("_class.weight") else value
    for parameter in ("weight", "bias"):
        keys = [f"{group}_rel_compress.{parameter}" for group in "asc"]
        if all(name in converted for name in keys):
            converted[f"pairs.classifier.{parameter}"] = torch.cat([converted.pop(k) for k in keys])
    return converted
