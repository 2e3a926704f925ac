"""Building the span settings that evaluation and all prediction outputs share."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
from fvcore.common.config import CfgNode

from ..errors import InputError, format_names
from ..structures import (
    ObjectWeighting,
    SpanSettings,
    Vocabulary,
    find_first_true,
    find_name_indices,
)
from ..text.verbs import find_verb_indices
from .detector_profiles import get_detector_profile
from .vocabulary import get_vocabulary

# DETR's scores for these are calibrated differently from other classes': furniture in use is mostly
# occluded and has low scores, while people nearly always have high scores.
_UNCALIBRATED_CLASSES = ("bed", "bench", "chair", "couch", "dining table", "person")
# COCO has no desk class, so a table at which someone sits may have a very low detection score.
_LAYOUT_CLASSES = ("dining table",)


def _build_object_weighting(cfg: CfgNode, vocabulary: Vocabulary) -> ObjectWeighting:
    """Build the weighting by detection score for ``MODEL.DETECTOR.NAME``.

    Open-vocabulary predicates are scored from the objects' pixels, so a high detection score does
    not lower their threshold.
    """
    profile, model_predicates = get_detector_profile(cfg), get_vocabulary(cfg).predicates
    prompted = compress(
        vocabulary.predicates, find_verb_indices(vocabulary.predicates, model_predicates) < 0
    )
    confirmed = profile.sure_score
    typical, top = profile.typical_score or confirmed, profile.top_score or confirmed
    return ObjectWeighting(
        confirmed,
        typical,
        top,
        _UNCALIBRATED_CLASSES,
        tuple(prompted),
        _LAYOUT_CLASSES,
        profile.photo_odds,
    )


def get_span_settings(
    cfg: CfgNode, vocabulary: Vocabulary, thresholds: Sequence[float] | float, detects: bool = False
) -> SpanSettings:
    """Return the settings in ``TEST.SPANS``.

    Args:
        cfg: the model's config.
        vocabulary: the reported classes and predicates.
        thresholds: the model's thresholds, which apply if ``TEST.SPANS.THRESHOLD`` is negative.
        detects: whether the objects come from a detector instead of the input.
    """
    options = {key.lower(): value for key, value in cfg.TEST.SPANS.items()}
    names, predicate_count = options.pop("predicates"), len(vocabulary.predicates)
    rows = find_name_indices(names, vocabulary.predicates)
    if (row := find_first_true(rows < 0)) is not None:
        raise InputError(
            f"TEST.SPANS.PREDICATES has the unknown predicate {names[row]!r}; choose among "
            f"{format_names(vocabulary.predicates, 30)}"
        )
    is_requested = np.isin(np.arange(predicate_count), rows) | (not names)
    threshold = thresholds if options["threshold"] < 0 else options["threshold"]
    options["threshold"] = np.where(is_requested, threshold, np.inf).tolist()
    exclusive = np.where(vocabulary.is_exclusive, vocabulary.group_of, -1).tolist()
    if detects and cfg.MODEL.DETECTOR.NAME and cfg.MODEL.DETECTOR.WEAK_TRACKS:
        options["weighing"] = _build_object_weighting(cfg, vocabulary)
    return SpanSettings(**options, fps=max(cfg.INPUT.FPS, 0), exclusive=exclusive)
