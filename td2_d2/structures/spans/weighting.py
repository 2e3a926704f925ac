"""Adjusting relation thresholds by the detection scores of the objects."""

from dataclasses import dataclass

import numpy as np

from ..graph import VideoSceneGraph
from ..vocabulary import find_name_indices

_EPSILON = 1e-12
_MIN_LAYOUT_ODDS = 0.5  # the minimum odds of a layout class, relative to a typical object's


def _to_odds(scores: np.ndarray | float) -> np.ndarray:
    scores = np.clip(scores, 1e-6, 1 - 1e-6)
    return scores / (1 - scores)


def _compute_group_ids(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (R,) ids that are equal for rows that are equal in both columns."""
    return np.unique(first * (second.max(initial=0) + 1) + second, return_inverse=True)[1]


def _compute_group_max(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Return the (R,) maximum value in each row's group."""
    maxima = np.zeros(len(values))
    np.maximum.at(maxima, group, values)
    return maxima[group]


def _score_competition(graph: VideoSceneGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return each relation's (R,) dominance, from 0 to 1, and whether its object is outranked.

    Dominance is the relation's fraction of the triplet scores of its subject and predicate,
    squared, times its score relative to the pair's best predicate. The square fits V-COCO's
    training images best. A relation without competitors has a dominance of 1.
    """
    triplet, scores = graph.triplet_score, graph.relation_score + _EPSILON
    action = _compute_group_ids(graph.relation_subject, graph.relation_predicate)
    pair = _compute_group_ids(graph.relation_subject, graph.relation_object)
    fraction = (triplet + _EPSILON) / np.bincount(action, triplet + _EPSILON)[action]
    return fraction**2 * scores / _compute_group_max(scores, pair), triplet < _compute_group_max(
        triplet, action
    )


@dataclass(frozen=True)
class ObjectWeighting:
    """Raises a relation's threshold if its object's score is low, and lowers it if it is high.

    Competing relations also raise it, because a detector outputs several boxes for one object.

    Attributes:
        sure_score: the minimum score of a relation's subject. A track below it is reported only
            while it is its subject's best object for some predicate.
        typical_score, top_score: a predicate's odds are multiplied by the odds of its object's
            score, capped at ``top_score``, and divided by the odds of ``typical_score``.
        uncalibrated_classes: classes for which ``sure_score`` replaces both of those scores.
        triplet_predicates: predicates whose threshold applies to subject x predicate x object.
        layout_classes: classes whose odds have a lower bound, so the predicate's score dominates.
        photo_odds: multiplies the odds of a photograph's objects, except in
            ``uncalibrated_classes``. In
            video it would extend a low-confidence relation for as long as its object is visible.
    """

    sure_score: float
    typical_score: float
    top_score: float
    uncalibrated_classes: tuple[str, ...] = ()
    triplet_predicates: tuple[str, ...] = ()
    layout_classes: tuple[str, ...] = ()
    photo_odds: float = 1.0

    def _compute_relative_odds(self, graph: VideoSceneGraph) -> np.ndarray:
        """Return the (N,) odds of each object, relative to a typical object's."""

        def is_in_classes(classes: tuple[str, ...]) -> np.ndarray:
            return (find_name_indices(graph.labels, classes) >= 0)[graph.object_label]

        odds = _to_odds(graph.object_score)
        scaled_odds = odds * (self.photo_odds if graph.is_photograph else 1)
        relative = np.where(
            is_in_classes(self.uncalibrated_classes),
            np.minimum(odds / _to_odds(self.sure_score), 1),
            np.minimum(scaled_odds, _to_odds(self.top_score)) / _to_odds(self.typical_score),
        )
        return np.maximum(relative, _MIN_LAYOUT_ODDS * is_in_classes(self.layout_classes))

    def compute_thresholds(self, graph: VideoSceneGraph, base_thresholds: np.ndarray) -> np.ndarray:
        """Return the (R,) threshold of each relation, which is infinite if it is suppressed.

        Args:
            graph: the scored objects and relations.
            base_thresholds: (R,) the thresholds for a typical object.
        """
        subject, target = graph.relation_subject, graph.relation_object
        dominance, is_outranked = _score_competition(graph)
        odds = _to_odds(base_thresholds) / (self._compute_relative_odds(graph)[target] * dominance)
        weighted = np.where(
            (base_thresholds <= 0) | (base_thresholds >= 1), base_thresholds, odds / (1 + odds)
        )
        uses_triplet_score = find_name_indices(graph.predicates, self.triplet_predicates) >= 0
        pair_scores = np.maximum(graph.object_score[subject] * graph.object_score[target], 1e-6)
        weighted = np.where(
            uses_triplet_score[graph.relation_predicate], base_thresholds / pair_scores, weighted
        )
        is_low_confidence = graph.object_score < self.sure_score
        return np.where(
            is_low_confidence[subject] | (is_low_confidence[target] & is_outranked),
            np.inf,
            weighted,
        )

    def drop_low_confidence_objects(self, graph: VideoSceneGraph) -> VideoSceneGraph:
        """Return the graph without the objects below ``sure_score`` that are in no relation."""
        keep = graph.object_score >= self.sure_score
        keep[graph.relation_subject] = keep[graph.relation_object] = True
        return graph.select_objects(keep)
