"""Statistics of the training labels: counts, priors and the class lookup table."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .graph import VideoSceneGraph
from .indexing import join_on_keys
from .sparse_counts import SparseCounts
from .tags import get_pair_tags
from .vocabulary import Vocabulary


def find_candidate_pairs(
    object_frame: np.ndarray, object_label: np.ndarray, subject_index: int | None
) -> np.ndarray:
    """Return the (P, 2) object rows of the ordered pairs in each frame, by subject, then object.

    Args:
        object_frame, object_label: (N,) each object's frame row and class index.
        subject_index: the class that a subject must have, or None for any class.
    """
    starts = np.arange(len(object_frame))
    if subject_index is not None:
        starts = starts[object_label == subject_index]
    first, second = join_on_keys(object_frame[starts], object_frame)
    pairs = np.stack([starts[first], second], 1)
    return pairs[pairs[:, 0] != pairs[:, 1]]


def compute_tau_factors(prior: np.ndarray, tau: float) -> np.ndarray:
    """Return the (predicates,) factors ``prior ** -tau``, scaled so that the maximum is 1.

    They weight the selection within a group; on the curve, the selected predicate is ranked by its
    unweighted score.

    Args:
        prior: (predicates,) frequencies. A zero is replaced by the smallest positive one.
        tau: the exponent. A positive value favors rare predicates.
    """
    prior = np.asarray(prior, np.float64)
    positive = prior[prior > 0]
    exponents = -tau * np.log(np.maximum(prior, positive.min() if len(positive) else 1))
    return np.exp(exponents - exponents.max())


@dataclass(frozen=True, eq=False)
class LabelStatistics:
    """Counts by the classes of a pair. Relations of reversed groups are counted in pair order.

    ``triplets``, ``pairs`` and ``table`` are dense arrays, computed on first access. They take
    gigabytes with a thousand classes, unlike the sparse counts and ``rates``.
    """

    triplet_counts: SparseCounts  # (classes, classes, predicates) ground-truth relations
    pair_counts: SparseCounts  # (classes, classes) candidate pairs
    has_tags: bool = False  # each tag counts as one relation

    @classmethod
    def count(cls, graphs: Iterable[VideoSceneGraph], vocabulary: Vocabulary) -> "LabelStatistics":
        """Count the relations and candidate pairs of ground-truth graphs.

        Args:
            graphs: graphs with the vocabulary's indices and only their labeled frames.
            vocabulary: the classes and predicates to count.
        """
        graphs, class_count = list(graphs), len(vocabulary.objects)

        def get_triplet_indices(graph: VideoSceneGraph) -> np.ndarray:
            pair_labels = graph.object_label[np.array(graph.relation_pairs(vocabulary))]
            indices = np.vstack([pair_labels, graph.relation_predicate])
            return (
                np.c_[indices, get_pair_tags(graph, vocabulary).T[[0, 2, 1]]]
                if graph.tags
                else indices
            )

        def get_pair_indices(graph: VideoSceneGraph) -> np.ndarray:
            rows = find_candidate_pairs(
                graph.object_frame, graph.object_label, vocabulary.subject_index
            )
            return graph.object_label[rows.T]

        shape = class_count, class_count, len(vocabulary.predicates)
        return cls(
            SparseCounts.from_indices(shape, map(get_triplet_indices, graphs)),
            SparseCounts.from_indices(shape[:2], map(get_pair_indices, graphs)),
            any(graph.tags for graph in graphs),
        )

    @cached_property
    def triplets(self) -> np.ndarray:
        return self.triplet_counts.to_dense()

    @cached_property
    def pairs(self) -> np.ndarray:
        return self.pair_counts.to_dense()

    @property
    def predicate_counts(self) -> np.ndarray:
        """Return the (predicates,) number of relations."""
        return self.triplet_counts.sum_to_axes(2)

    @property
    def prior(self) -> np.ndarray:
        """Return each predicate's fraction of all relations, as a (predicates,) array."""
        counts = self.predicate_counts
        return counts / max(counts.sum(), 1)

    @cached_property
    def _trial_counts(self) -> SparseCounts:
        """Return the pair counts, raised to each class pair's highest triplet count."""
        return self.pair_counts.compute_maximum(self.triplet_counts)

    @cached_property
    def _class_rates(self) -> list[np.ndarray]:
        """Return the (classes, predicates) P(predicate | class) for subjects and for objects."""
        positives, trials = self.triplet_counts, self._trial_counts
        overall_rate = (self.predicate_counts + 1 / (positives.shape[2] + 1)) / (
            trials.counts.sum() + 1
        )
        return [
            (positives.sum_to_axes(axis, 2) + overall_rate)
            / (trials.sum_to_axes(axis)[:, None] + 1)
            for axis in (0, 1)
        ]

    def rates(self, subjects: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """Return the (N, predicates) smoothed P(predicate | both classes), which is positive.

        Each cell gets one pseudo-observation with the geometric mean of the two classes' marginal
        rates, which back off to the overall rate in the same way.

        Args:
            subjects, objects: (N,) the class indices of each pair.
        """
        by_subject, by_object = self._class_rates
        pseudo_count = np.sqrt(by_subject[subjects] * by_object[objects])
        positives = self.triplet_counts.get_counts(subjects, objects)
        return (positives + pseudo_count) / (
            self._trial_counts.get_counts(subjects, objects)[:, None] + 1
        )

    @cached_property
    def table(self) -> np.ndarray:
        """Return the (classes, classes, predicates) rates of all class pairs."""
        table = np.empty(self.triplet_counts.shape)
        classes = np.arange(len(table))
        for subject in classes:
            table[subject] = self.rates(np.full_like(classes, subject), classes)
        return table
