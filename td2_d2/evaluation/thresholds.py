"""Score thresholds for predicates, fitted on validation videos."""

from collections.abc import Sequence

import numpy as np

from ..structures import VideoSceneGraph, Vocabulary
from ..structures.blocks import count_blocks, select_frame_numbers, split_frame_numbers
from ..structures.indexing import find_rows_by_value
from .matching import Matching, pair_videos

MIN_EXAMPLES = 10  # a predicate with fewer true relations takes the pooled threshold


def _find_best_threshold(
    scores: np.ndarray, correct: np.ndarray, recall_scores: np.ndarray, precision_weight: float
) -> float:
    """Return the threshold with the highest F, lowered halfway to the next lower score.

    ``correct`` is a mask over ``scores``. ``recall_scores`` holds the best score that recalls each
    true relation, and at least one must be finite.
    """
    candidates = np.unique(recall_scores[np.isfinite(recall_scores)])

    def count_passing(values: np.ndarray) -> np.ndarray:
        return len(values) - np.searchsorted(np.sort(values), candidates)

    precision = count_passing(scores[correct]) / count_passing(scores)
    recall = count_passing(recall_scores) / len(recall_scores)
    threshold = candidates[np.argmax(precision * recall / (precision + precision_weight * recall))]
    lower = scores[scores < threshold]
    return float((threshold + lower.max()) / 2 if len(lower) else threshold)


def fit_thresholds(
    truth: Sequence[VideoSceneGraph],
    predictions: Sequence[VideoSceneGraph],
    vocabulary: Vocabulary,
    precision_weight: float = 1.0,
) -> list[float]:
    """Return the score threshold that maximizes F for each predicate.

    F is the weighted harmonic mean of precision and recall.

    Args:
        truth: validation videos. Only their frames count, so omit unlabeled frames.
        predictions: all scores for those videos.
        vocabulary: defines the predicates and their order.
        precision_weight: the weight of precision relative to recall; ``beta ** -2`` in F-beta.
    """
    columns = []
    blocks = (
        (select_frame_numbers(true, numbers), select_frame_numbers(predicted, numbers))
        for true, predicted in pair_videos(truth, predictions, vocabulary)
        for numbers in split_frame_numbers(true.frames, count_blocks(len(predicted.relation_score)))
    )
    for true, predicted in blocks:
        matching = Matching(true, predicted, vocabulary)
        scores = matching.graph.relation_score
        correct = np.zeros(len(scores), bool)
        correct[matching.predicted_rows] = True
        best_scores = np.full(len(true.relation_score), -np.inf)
        np.maximum.at(best_scores, matching.true_rows, scores[matching.predicted_rows])
        columns.append(
            (
                matching.graph.relation_predicate,
                scores,
                correct,
                true.relation_predicate,
                best_scores,
            )
        )
    predicate, scores, correct, true_predicate, best_scores = map(np.concatenate, zip(*columns))
    matches = predicate, scores, correct, true_predicate, best_scores
    return fit_thresholds_on_matches(*matches, ~vocabulary.is_exclusive, precision_weight)


def fit_thresholds_on_matches(
    predicate: np.ndarray,
    scores: np.ndarray,
    correct: np.ndarray,
    true_predicate: np.ndarray,
    best_scores: np.ndarray,
    is_pooled: np.ndarray,
    precision_weight: float,
) -> list[float]:
    """Return the threshold that maximizes F for each predicate, from matched predictions.

    Args:
        predicate, scores, correct: of each prediction.
        true_predicate, best_scores: of each true relation; the highest score that recalls it.
        is_pooled: (predicates,) mask of those pooled to fit the threshold for rare predicates.
        precision_weight: as in ``fit_thresholds``.
    """

    def fit_threshold(
        rows: np.ndarray, true_rows: np.ndarray, min_examples: int, fallback: float
    ) -> float:
        recall_scores = best_scores[true_rows]
        if len(recall_scores) < min_examples or not np.isfinite(recall_scores).any():
            return fallback
        return _find_best_threshold(scores[rows], correct[rows], recall_scores, precision_weight)

    pooled = fit_threshold(is_pooled[predicate], is_pooled[true_predicate], 1, 0.5)
    indices = np.arange(len(is_pooled))
    return [
        fit_threshold(rows, true_rows, MIN_EXAMPLES, pooled)
        for rows, true_rows in zip(
            find_rows_by_value(predicate, indices), find_rows_by_value(true_predicate, indices)
        )
    ]
