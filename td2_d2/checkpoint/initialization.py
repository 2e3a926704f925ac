"""Initializing a model from pretrained weights, for training."""

import logging
from itertools import compress
from typing import Any

from detectron2.checkpoint.c2_model_loading import align_and_update_state_dicts
from fvcore.common.config import CfgNode
from torch import nn

from ..config import get_vocabulary
from ..errors import InputError, prefix_input_errors
from ..io.serialization.weights import Weights
from ..structures.vocabulary import find_name_indices
from .matching import DETECTOR_ROWS, remap_vocabulary
from .model_directory import DETECTOR_FILE, HEAD_FILE, MODEL_FILE, get_state_dicts, load_state_dicts
from .pretrained import Pretrained

logger = logging.getLogger(__name__)


def _match_by_name(current: Weights, weights: Weights) -> Weights:
    """Overwrite the tensors whose name suffix and shape match, as Detectron2 loads a backbone."""
    aligned = align_and_update_state_dicts(current, weights, c2_conversion="conv1_w" in weights)
    matches = {
        n: value for n, value in aligned.items() if n in current and value.shape == current[n].shape
    }
    if not matches:
        raise InputError(
            "none of its weights matches the model by name and shape; check the config"
        )
    logger.info(f"Loaded {len(matches)} of {len(current)} tensors from MODEL.WEIGHTS.")
    return current | matches


def initialize_from_pretrained(model: nn.Module, pretrained: Pretrained, cfg: CfgNode) -> list[str]:
    """Load initial weights, which may have another vocabulary and may lack some components.

    Args:
        model: the model to initialize.
        pretrained: the content of ``MODEL.WEIGHTS``.
        cfg: the config that the model was built from.

    Returns:
        The classes that the model's frozen detector, if it has one, was not trained on.
    """
    current, loaded, vocabulary = (
        get_state_dicts(model),
        dict(pretrained.state_dicts),
        get_vocabulary(cfg),
    )
    source_vocabulary, unknown_classes = pretrained.vocabulary or vocabulary, []
    row_types = {DETECTOR_FILE: DETECTOR_ROWS, MODEL_FILE: getattr(model, "VOCABULARY_ROWS", {})}
    if not loaded:
        if DETECTOR_FILE in current:
            logger.warning("MODEL.WEIGHTS is empty, so the detector starts with random weights.")
        return []
    with prefix_input_errors(pretrained.source):
        if DETECTOR_FILE in current and DETECTOR_FILE not in loaded:
            raise InputError("it has no detector; set MODEL.WEIGHTS to a detector's weights")
        has_roi_heads = any(name.startswith("roi_heads.") for name in loaded.get(DETECTOR_FILE, ()))
        if HEAD_FILE in current:
            head: Any = model.head
            row_types[HEAD_FILE] = head.VOCABULARY_ROWS
            if HEAD_FILE in loaded and not list(head.parameters()):  # its statistics are recomputed
                loaded[HEAD_FILE], row_types[HEAD_FILE] = current[HEAD_FILE], {}
            elif HEAD_FILE in loaded:  # unused selector weights only filtered attention's input
                kept_names = (
                    n for n in loaded[HEAD_FILE] if n in current[HEAD_FILE] or ".selector." not in n
                )
                loaded[HEAD_FILE] = {name: loaded[HEAD_FILE][name] for name in kept_names}
            if DETECTOR_FILE in current:
                is_unknown = find_name_indices(vocabulary.objects, source_vocabulary.objects) < 0
                unknown_classes = list(compress(vocabulary.objects, is_unknown))
        elif DETECTOR_FILE in loaded and not (
            DETECTOR_FILE in current and has_roi_heads
        ):  # only a backbone
            loaded = {
                file: _match_by_name(current[file], loaded[DETECTOR_FILE]) for file in current
            }
            source_vocabulary = vocabulary
        if not loaded.keys() & current.keys():
            raise InputError("the model uses none of these weights; leave MODEL.WEIGHTS empty")
        if unknown_classes and cfg.MODEL.TASK == "sgdet":
            raise InputError(
                f"this detector has no weights for {', '.join(unknown_classes)}, so sgdet cannot "
                "detect them; fine-tune it first, with a config from detectors/"
            )
    for file in loaded.keys() & current.keys():
        current[file] = remap_vocabulary(
            loaded[file], current[file], row_types[file], source_vocabulary, vocabulary
        )
    load_state_dicts(model, current, pretrained.source)
    return unknown_classes
