"""Detection of relations whose subject and object are swapped, as opposed to poor predictions."""

import logging
import math
from collections.abc import Mapping

import numpy as np

from ..errors import InputError, format_names
from ..structures import VideoSceneGraph, Vocabulary, compute_box_iou, find_run_starts
from .matching import Matching, get_video_indices

logger = logging.getLogger(__name__)

_CONFIDENT_MARGIN = 0.25  # a score difference between directions that untrained models stay below
_CONFUSABLE_IOU = 1 / 3  # from this IoU on, swapped labels can resemble a swapped relation
_MIN_SIDE_RATIO = 10  # of relations with the subject class on the wrong side to the correct side
_MIN_PREFERENCE_RATIO = 3  # of relations that score higher when swapped to those that score lower
_MIN_Z_SCORE = 3  # of the difference between those two counts

# Evidence types. Each is counted for the correct direction and for the wrong one.
_TRUE_SIDE = 0  # true relations, by the side that has the vocabulary's subject class
_PREDICTED_SIDE = 1  # the same for predicted ones
_PREFERRED = 2  # true relations with detected objects, by the direction that scores higher
_CONFIDENT = 3  # the same with a margin, and once for each pair of tracks


def _get_subject_sides(graph: VideoSceneGraph, vocabulary: Vocabulary) -> np.ndarray:
    """Return the side of each relation's pair that has the subject class.

    It is 1 if only the first object has that class, -1 if only the second has, and otherwise 0.
    """
    is_subject = (graph.object_label == vocabulary.subject_index).astype(np.int8)
    side = is_subject[graph.relation_subject] - is_subject[graph.relation_object]
    return np.where(vocabulary.is_reversed[graph.relation_predicate], -side, side)


def _has_direction(truth: VideoSceneGraph) -> np.ndarray:
    """Return a mask of the one-way relations whose boxes overlap too little to be confused."""
    subject, target = truth.relation_subject, truth.relation_object
    forward_keys, backward_keys = (
        (first * len(truth.boxes) + second) * len(truth.predicates) + truth.relation_predicate
        for first, second in ((subject, target), (target, subject))
    )
    iou = compute_box_iou(truth.boxes[subject], truth.boxes[target], inclusive=True)
    return ~np.isin(backward_keys, forward_keys) & (iou < _CONFUSABLE_IOU)


def _compute_confident_votes(truth: VideoSceneGraph, margins: np.ndarray) -> np.ndarray:
    """Return a vote per relation: 1 for the correct direction, -1 for the wrong one, or 0.

    An error on a pair of tracks repeats in each of their frames, so the majority vote of each
    (pair, predicate) is assigned to its first relation only.
    """
    subject, target = (
        truth.object_id[truth.relation_subject],
        truth.object_id[truth.relation_object],
    )
    columns = (
        get_video_indices(truth.frames)[truth.relation_frame],
        subject,
        target,
        truth.relation_predicate,
    )
    order = np.lexsort(columns)
    starts = np.flatnonzero(find_run_starts(*(column[order] for column in columns)))
    frame_votes = (margins > 0).astype(np.int64) - (margins < -_CONFIDENT_MARGIN)
    votes = np.zeros(len(margins), np.int64)
    votes[order[starts]] = np.sign(np.add.reduceat(frame_votes[order], starts))
    return votes


def compute_direction_evidence(
    truth: VideoSceneGraph, matching: Matching, vocabulary: Vocabulary, video_count: int
) -> np.ndarray:
    """Return counts of shape (videos, evidence types, predicates, 2): correct, then wrong.

    Args:
        truth: the true videos, from ``stack_videos``.
        matching: of ``truth`` with the predictions.
        vocabulary: defines the subject class and the reversed predicates.
        video_count: the number of videos in ``truth``.
    """
    shape = video_count, len(vocabulary.predicates), 3

    def count_votes(graph: VideoSceneGraph, votes: np.ndarray) -> np.ndarray:
        start = (
            get_video_indices(graph.frames)[graph.object_frame] * shape[1]
        )  # of each object's video
        cell = (start[graph.relation_subject] + graph.relation_predicate) * 3 + (1 - votes)
        return np.bincount(cell, minlength=math.prod(shape)).reshape(shape)[..., ::2]

    side = _get_subject_sides(matching.graph, vocabulary)
    if side.any() and side.min() >= 0:  # fast path: no predicted relation is swapped
        preferred = confident = np.sign(
            np.bincount(matching.true_rows, minlength=len(truth.relation_score))
        )
    else:
        margins = matching.compute_direction_margins() * _has_direction(truth)
        preferred, confident = (
            np.sign(margins).astype(np.int64),
            _compute_confident_votes(truth, margins),
        )
    counts = [
        count_votes(truth, _get_subject_sides(truth, vocabulary)),
        count_votes(matching.graph, side),
        count_votes(truth, preferred),
        count_votes(truth, confident),
    ]
    return np.stack(counts, 1).astype(np.int32)


def _is_mostly_wrong(correct: int, wrong: int) -> bool:
    return wrong > _MIN_SIDE_RATIO * correct


def _is_significant(correct: int, wrong: int) -> bool:
    return wrong > _MIN_PREFERENCE_RATIO * correct and wrong - correct >= _MIN_Z_SCORE * math.sqrt(
        wrong + correct
    )


def _format_swap_message(
    relations: str, source: str, vocabulary: Vocabulary, predicate: int
) -> str:
    triplet = [vocabulary.subject, vocabulary.predicates[predicate], "OBJECT"]
    example = " ".join(map(str, triplet[::-1] if vocabulary.is_reversed[predicate] else triplet))
    return (
        f"{relations} in the {source} points the wrong way: the vocabulary has them as "
        f"`{example}`; swap their subject and object, or change `reversed` in the vocabulary"
    )


def _check_group(
    evidence: np.ndarray, vocabulary: Vocabulary, group_index: int, strict: bool
) -> None:
    """Check one predicate group. ``evidence`` covers all videos, and only its predicates."""
    name, first_predicate = (
        vocabulary.predicate_groups[group_index].name,
        vocabulary.group_of.tolist().index(group_index),
    )
    total = evidence.sum((0, 2))

    def format_message(evidence_type: int, source: str) -> str:
        amount = "nearly every" if total[evidence_type, 0] else "every"
        return _format_swap_message(
            f"{amount} {name} relation", source, vocabulary, first_predicate
        )

    if _is_mostly_wrong(*total[_TRUE_SIDE]):
        raise InputError(format_message(_TRUE_SIDE, "truth"))

    correct, wrong = total[_PREFERRED]
    mismatch = (
        f"the group {name!r} points the wrong way in the predictions or in the truth: {wrong} true "
        f"relations score higher with subject and object swapped, and {correct} as written; "
        "use the same direction in both files"
    )
    error = warning = ""
    if wrong and _is_mostly_wrong(*total[_PREDICTED_SIDE]):
        error = format_message(_PREDICTED_SIDE, "predictions")
    elif _is_significant(*total[_CONFIDENT]):
        error = mismatch
    elif _is_significant(correct, wrong) or (total[_CONFIDENT, 1] and not correct):
        warning = f"unless the model is very inaccurate, {mismatch}"
    if error and strict:
        raise InputError(error)
    if error or warning:
        logger.warning(f"Warning: {error or warning}.")


def check_directions(
    evidence: Mapping[str, np.ndarray], vocabulary: Vocabulary, strict: bool
) -> None:
    """Raise ``InputError`` for a clearly swapped predicate group, and warn of possible swaps.

    Args:
        evidence: the result of ``compute_direction_evidence``, by video id.
        vocabulary: defines the predicate groups.
        strict: if False, swapped predictions only log a warning, as is needed during training.
    """
    counts = np.stack(list(evidence.values()))
    for index in range(len(vocabulary.predicate_groups)):
        _check_group(counts[:, :, vocabulary.group_of == index], vocabulary, index, strict)

    # Relations may still be swapped in only some videos, or for only some predicates.
    never_correct = counts[:, _PREDICTED_SIDE, :, 0] == 0
    predicted = counts[:, _PREFERRED, :, 1] * (
        never_correct & (counts[:, _PREDICTED_SIDE, :, 1] > 0)
    )
    for source, wrong in (("truth", counts[:, _TRUE_SIDE, :, 1]), ("predictions", predicted)):
        if wrong.any():
            names = [vocabulary.predicates[row] for row in np.flatnonzero(wrong.any(0))]
            logger.warning(
                f"Warning: {wrong.sum()} relations ({format_names(names)}) point the wrong way in "
                f"the {source}, as in video {list(evidence)[wrong.sum(1).argmax()]!r}; swap their "
                "subject and object."
            )
