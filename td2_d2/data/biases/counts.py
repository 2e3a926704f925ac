"""MVSGG's conditional biases: how one element of a relation depends on others.

A *spatial* type conditions the subject's class, the predicate or the object's class on one or both
of the other two. A *temporal* type conditions it on the same element in the previous (forward) or
next (backward) frame that has relations. Relations of reversed groups are swapped back first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.special import entr

from ...errors import InputError
from ...structures import (
    VideoRecord,
    VideoSceneGraph,
    Vocabulary,
    find_run_starts,
    get_labeled_graph,
    join_on_keys,
)

ELEMENTS = ("subject", "predicate", "object")


@dataclass(frozen=True)
class BiasType:
    value: str  # the element that the bias predicts
    conditions: tuple[str, ...]  # the elements that it is conditioned on
    offset: int = 0  # the frame of the conditions: -1 previous, 0 this relation, 1 next

    @property
    def name(self) -> str:
        if self.offset:
            return f"{self.value}_{'forward' if self.offset < 0 else 'backward'}"
        return "_".join([self.value, "given", *self.conditions])

    @property
    def formula(self) -> str:
        frame_suffix = {-1: " in the previous frame", 0: "", 1: " in the next frame"}[self.offset]
        return f"P({self.value} | {', '.join(self.conditions)}{frame_suffix})"


def _build_bias_types() -> dict[str, BiasType]:
    types = []
    for value in ELEMENTS:
        first, second = (other for other in ELEMENTS if other != value)
        types += [
            BiasType(value, conditions) for conditions in [(first,), (second,), (first, second)]
        ]
    types += [BiasType(value, (value,), offset) for value in ELEMENTS for offset in (-1, 1)]
    return {bias.name: bias for bias in types}


BIAS_TYPES = _build_bias_types()


class _Relations:
    """The relations of several videos, in columnar form."""

    def __init__(self, graphs: Sequence[VideoSceneGraph], vocabulary: Vocabulary) -> None:
        tables = vocabulary.objects, vocabulary.predicates, vocabulary.objects
        self.names = dict(zip(ELEMENTS, tables))
        blocks, start = [np.zeros((8, 0), np.int64)], 0
        for video, graph in enumerate(graphs):
            pair_indices = np.array(graph.relation_pairs(vocabulary))
            subject, target = graph.object_label[pair_indices]
            frames, frame = np.unique(graph.relation_frame, return_inverse=True)
            columns = [subject, graph.relation_predicate, target, start + frame]
            columns += [np.full(len(frame), video), graph.frames[graph.relation_frame]]
            blocks.append(np.vstack([*columns, graph.object_id[pair_indices]]))
            start += len(frames) + 1  # a gap, so that frames of two videos are never adjacent
        table = np.concatenate(blocks, 1)
        self.elements = dict(zip(ELEMENTS, table))
        self.frame, self.video, self._pair_keys = table[3], table[4], table[4:]

    @cached_property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The pairs that have a relation, sorted by video, and each relation's pair index.

        A pair is a row of (video index, frame number, subject id, object id).
        """
        order = np.lexsort(self._pair_keys[::-1])
        is_first = find_run_starts(*self._pair_keys[:, order])
        return self._pair_keys.T[order[is_first]], (np.cumsum(is_first) - 1)[np.argsort(order)]

    def find_distinct_rows(self, element: str) -> np.ndarray:
        """Return one relation row for each value that ``element`` takes in each frame."""
        keys = self.frame * len(self.names[element]) + self.elements[element]
        return np.unique(keys, return_index=True)[1]

    def get_cells(self, bias: BiasType, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (rows, cells), with one entry for each condition of each relation.

        Args:
            bias: defines the cells, each of which is a (condition, value) combination.
            rows: the relation rows.
        """
        condition_rows = rows
        if bias.offset:
            distinct_rows = self.find_distinct_rows(bias.value)
            left, right = join_on_keys(self.frame[rows] + bias.offset, self.frame[distinct_rows])
            rows, condition_rows = rows[left], distinct_rows[right]
        indices = [self.elements[element][condition_rows] for element in bias.conditions]
        indices.append(self.elements[bias.value][rows])
        return rows, np.ravel_multi_index(indices, self.get_shape(bias))

    def get_shape(self, bias: BiasType) -> list[int]:
        return [len(self.names[element]) for element in (*bias.conditions, bias.value)]


class BiasCounts:
    """Sparse per-video counts of the (condition, value) cells of one bias type.

    A spatial type counts relations. A temporal type counts every combination of values in two
    adjacent frames. Only cells that occur are stored.
    """

    def __init__(self, bias: BiasType, relations: _Relations, video_count: int) -> None:
        self.bias, self._names, self._shape = bias, relations.names, relations.get_shape(bias)
        self._relations = relations
        self.value_names = relations.names[bias.value]
        rows = (
            relations.find_distinct_rows(bias.value)
            if bias.offset
            else np.arange(len(relations.frame))
        )
        rows, cells = relations.get_cells(bias, rows)
        shape = video_count, int(np.prod(self._shape))
        counts = sparse.csr_array((np.ones(len(rows)), (relations.video[rows], cells)), shape)
        self._cells, columns = np.unique(counts.indices, return_inverse=True)
        self.per_video = sparse.csr_array(
            (counts.data, columns, counts.indptr), (video_count, len(self._cells))
        )
        conditions, self.value = np.divmod(self._cells, len(self.value_names))  # for each cell
        self._conditions, self.condition = np.unique(conditions, return_inverse=True)

    @cached_property
    def total(self) -> np.ndarray:
        """(cells,) the counts summed over all videos."""
        return self.per_video.sum(0)

    @property
    def pairs(self) -> np.ndarray:
        """(pairs, 4) the pairs with a relation: video index, frame number and two object ids."""
        return self._relations.pairs[0]

    @cached_property
    def per_pair(self) -> sparse.csr_array:
        """(pairs, cells) the fraction of each pair's counts in each cell; a row may be empty."""
        relations = self._relations
        rows, cells = relations.get_cells(self.bias, np.arange(len(relations.frame)))
        pair, cell = relations.pairs[1][rows], np.searchsorted(self._cells, cells)
        shape = len(self.pairs), len(self._cells)
        return sparse.csr_array((1 / np.bincount(pair)[pair], (pair, cell)), shape)

    def sum_by_condition(self, counts: np.ndarray) -> np.ndarray:
        """Return the (conditions,) sums of the (cells,) ``counts``."""
        return np.bincount(self.condition, counts)

    def get_condition_name(self, condition: int) -> str:
        indices = np.unravel_index(self._conditions[condition], self._shape[:-1])
        return ", ".join(self._names[name][i] for name, i in zip(self.bias.conditions, indices))

    def compute_strength(self) -> tuple[float, float]:
        """Return the mutual information of condition and value, and the value entropy, in bits."""
        probabilities = self.total / self.total.sum()
        value, condition, joint = (
            float(entr(distribution).sum() / np.log(2))
            for distribution in (
                np.bincount(self.value, probabilities),
                self.sum_by_condition(probabilities),
                probabilities,
            )
        )
        return max(value + condition - joint, 0), value

    @cached_property
    def _marginals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each condition's count, and each value's probability."""
        by_value = np.bincount(self.value, self.total, len(self.value_names))
        return self.sum_by_condition(self.total), by_value / self.total.sum()

    def compute_lift(self, cells: np.ndarray) -> np.ndarray:
        """Return P(value | condition) - P(value) for ``cells``; 0 for an unseen condition."""
        conditions, values = np.divmod(cells, len(self.value_names))
        condition_totals, marginal = self._marginals
        condition_counts = _look_up_counts(self._conditions, condition_totals, conditions)
        conditional = _look_up_counts(self._cells, self.total, cells) / np.maximum(
            condition_counts, 1
        )
        return np.where(condition_counts > 0, conditional - marginal[values], 0)


def _look_up_counts(keys: np.ndarray, counts: np.ndarray, queries: np.ndarray) -> np.ndarray:
    indices = np.minimum(np.searchsorted(keys, queries), len(keys) - 1)
    return np.where(keys[indices] == queries, counts[indices], 0)


def count_biases(
    records: Sequence[VideoRecord], vocabulary: Vocabulary, bias_types: Sequence[str] = ()
) -> dict[str, BiasCounts]:
    """Return the counts of each bias type, by name.

    A type does not apply if one of its elements is constant, like Action Genome's subject: it would
    be constant or duplicate another type. Temporal types do not apply to still images.

    Args:
        records: the videos. Only their labeled frames are counted.
        vocabulary: the vocabulary of the records' graphs.
        bias_types: names from ``BIAS_TYPES``; empty selects all applicable types.
    """
    relations = _Relations([get_labeled_graph(record) for record in records], vocabulary)
    varying = {name for name, column in relations.elements.items() if (column != column[:1]).any()}
    has_time = bool((np.diff(np.unique(relations.frame)) == 1).any())
    applicable = [
        name
        for name, bias in BIAS_TYPES.items()
        if {bias.value, *bias.conditions} <= varying and (has_time or not bias.offset)
    ]
    for name in bias_types:
        if name not in applicable:
            problem = "does not apply to this dataset" if name in BIAS_TYPES else "is unknown"
            raise InputError(f"bias type {name!r} {problem}; choose from {applicable}")
    return {
        name: BiasCounts(BIAS_TYPES[name], relations, len(records))
        for name in applicable
        if name in bias_types or not bias_types
    }


def build_conflict_mask_functions(
    train_records: Sequence[VideoRecord], vocabulary: Vocabulary
) -> dict[str, Callable[[VideoSceneGraph], np.ndarray]]:
    """Return, for each bias type, a function from a ground-truth graph to its conflict mask.

    A relation conflicts with a bias if P(value | condition) < P(value) in the training set. A
    temporal type averages over the values of the adjacent frame. A relation with no adjacent frame,
    or with a condition not seen in training, does not conflict.

    Args:
        train_records: the training videos.
        vocabulary: the vocabulary of their graphs.
    """
    return {
        name: partial(compute_conflict_mask, counts, vocabulary)
        for name, counts in count_biases(train_records, vocabulary).items()
    }


def compute_conflict_mask(
    counts: BiasCounts, vocabulary: Vocabulary, *graphs: VideoSceneGraph
) -> np.ndarray:
    """Return a mask of the relations that conflict with a bias.

    Args:
        counts: the training set's counts for the bias type.
        vocabulary: the vocabulary of ``counts``.
        graphs: ground-truth graphs, whose relations are concatenated in the mask.
    """
    relations = _Relations([graph.in_vocabulary(vocabulary) for graph in graphs], vocabulary)
    rows, cells = relations.get_cells(counts.bias, np.arange(len(relations.frame)))
    return np.bincount(rows, counts.compute_lift(cells), len(relations.frame)) < -1e-12  # tolerance
