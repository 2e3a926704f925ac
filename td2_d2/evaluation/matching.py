"""Matching of predicted to true relations, and the rank of each match within its frame."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..errors import InputError
from ..structures import (
    VideoSceneGraph,
    Vocabulary,
    compute_box_iou,
    compute_index_in_run,
    find_run_starts,
    join_on_keys,
)

MIN_IOU = 0.5
SEMI_THRESHOLD = 0.9
MISSED_RANK = 255  # the rank of a true relation that none of the top 255 candidates recalls
BATCH_RELATIONS = 50_000  # amortizes NumPy's call overhead, and fits in the CPU cache

VideoPair = tuple[VideoSceneGraph, VideoSceneGraph]  # truth, prediction


def pair_videos(
    truth: Sequence[VideoSceneGraph], predictions: Sequence[VideoSceneGraph], vocabulary: Vocabulary
) -> Iterator[VideoPair]:
    """Yield each true video with its prediction, or with an empty graph if it has none.

    Args:
        truth, predictions: the graphs to pair by video id.
        vocabulary: both graphs of a pair are reindexed to it.
    """
    predicted = {graph.video_id: graph for graph in predictions}
    require_common_video([graph.video_id for graph in truth], predicted)
    for graph in truth:
        empty = VideoSceneGraph(graph.video_id, graph.width, graph.height)
        prediction = predicted.get(graph.video_id, empty)
        yield graph.in_vocabulary(vocabulary), prediction.in_vocabulary(vocabulary)


def require_common_video(true_ids: Iterable[str], predicted_ids: Iterable[str]) -> None:
    """Raise ``InputError`` unless at least one true video has a prediction.

    Args:
        true_ids, predicted_ids: the video ids of the truth and of the predictions.
    """
    true, predicted = set(true_ids), set(predicted_ids)
    if not true & predicted:
        raise InputError(
            f"there are predictions for none of the true videos: the truth has {sorted(true)[:2]}"
            f" and the predictions {sorted(predicted)[:2]}; use the same split and video ids"
        )


def stack_videos(graphs: Sequence[VideoSceneGraph]) -> VideoSceneGraph:
    """Concatenate videos into one graph, offsetting video i's frame numbers by i * 2**32."""
    joined = VideoSceneGraph.cat([replace(g, features={}) if g.features else g for g in graphs])
    video = np.repeat(np.arange(len(graphs)), [len(graph.frames) for graph in graphs])
    return replace(joined, frames=joined.frames + (video << 32))


def get_video_indices(frames: np.ndarray) -> np.ndarray:
    """Return the video index of each frame number from ``stack_videos``."""
    return frames >> 32


def argsort_within_groups(group: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the row order by ascending group and descending score. The sort is stable.

    Args:
        group, scores: (N,) the primary and the secondary sort key.
    """
    # Complex numbers sort by their real part first. Unlike np.lexsort, this is faster when
    # the groups are already sorted.
    return np.argsort(group - 1j * scores, kind="stable")


class Candidates:
    """A graph's relations sorted by frame, pair and predicate, independently of file order.

    Objects are ordered by class and box. That order also breaks ties between scores.
    """

    def __init__(self, graph: VideoSceneGraph, vocabulary: Vocabulary) -> None:
        columns = graph.object_id, graph.object_score, *graph.boxes.T, graph.object_label
        self._object_rank = np.argsort(np.lexsort((*columns, graph.object_frame)))
        self._vocabulary = vocabulary
        keys = self.compute_keys(*graph.relation_pairs(vocabulary), graph.relation_predicate)
        order = np.argsort(keys, kind="stable")
        self.keys = keys[order]
        self.graph = graph.select_relations(order)
        predicate = self.graph.relation_predicate
        first = find_run_starts(self.keys - predicate, vocabulary.group_of[predicate])
        self._group_starts = np.flatnonzero(first)
        self._group = np.cumsum(first) - 1

    def compute_keys(
        self, first: np.ndarray, second: np.ndarray, predicate: np.ndarray
    ) -> np.ndarray:
        """Return a unique integer key for each (pair, predicate).

        Args:
            first, second: object rows, in pair direction.
            predicate: predicate indices.
        """
        pair = self._object_rank[first] * len(self._object_rank) + self._object_rank[second]
        return pair * len(self._vocabulary.predicates) + predicate

    def select_best_in_groups(self, scores: np.ndarray) -> np.ndarray:
        """Return the row with the highest score in each predicate group of each pair."""
        best = np.maximum.reduceat(scores, self._group_starts)
        rows = np.flatnonzero(scores == best[self._group])
        return rows[find_run_starts(self._group[rows])]

    def select_confident(self, is_above_threshold: np.ndarray) -> np.ndarray:
        """Return the best row of each exclusive group, and other groups' rows above threshold."""
        exclusive = self._vocabulary.is_exclusive[self.graph.relation_predicate]
        best = np.zeros(len(is_above_threshold), bool)
        best[self.select_best_in_groups(self.graph.relation_score)] = True
        return np.flatnonzero(np.where(exclusive, best, is_above_threshold))


def select_top_k_with_constraint(
    graph: VideoSceneGraph, vocabulary: Vocabulary, k: int
) -> VideoSceneGraph:
    """Return ``graph`` with only the relations that R@k with constraint counts.

    Args:
        graph: one video's predictions.
        vocabulary: defines the predicate groups.
        k: the number of relations to keep per frame.
    """
    candidates = Candidates(graph, vocabulary)
    graph = candidates.graph
    graph = graph.select_relations(candidates.select_best_in_groups(graph.relation_score))
    order = argsort_within_groups(graph.relation_frame, graph.triplet_score)
    return graph.select_relations(
        order[compute_index_in_run(find_run_starts(graph.relation_frame[order])) < k]
    )


class Matching:
    """Every (true relation, candidate) with the same triplet and both IoUs at least MIN_IOU."""

    def __init__(
        self, truth: VideoSceneGraph, prediction: VideoSceneGraph, vocabulary: Vocabulary
    ) -> None:
        self.candidates = Candidates(prediction, vocabulary)
        self.graph = self.candidates.graph
        self._group_of = vocabulary.group_of
        self._true_count = len(truth.relation_score)
        self._frame = self.graph.relation_frame
        self._triplet_score = self.graph.triplet_score

        class_keys = [
            graph.frames[graph.object_frame] * len(vocabulary.objects) + graph.object_label
            for graph in (truth, prediction)
        ]
        self.same_class_pairs = true, detected = join_on_keys(*class_keys)  # same frame and class
        is_match = (
            compute_box_iou(truth.boxes[true], prediction.boxes[detected], inclusive=True)
            >= MIN_IOU
        )
        self._object_matches = true[is_match], detected[is_match]
        self._true_pairs = truth.relation_pairs(vocabulary)
        self._true_predicate = truth.relation_predicate
        self.true_rows, self.predicted_rows = self._match_pairs(*self._true_pairs)

    def _match_pairs(
        self,
        first: np.ndarray,
        second: np.ndarray,
        override: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of the matching true relations and candidates.

        Args:
            first, second: the object rows of each true relation.
            override: replaces the true predicates and the candidates' keys.
        """
        predicate, candidate_keys = override or (self._true_predicate, self.candidates.keys)
        true, detected = self._object_matches
        relation, first_match = join_on_keys(first, true)
        pair_rows, second_match = join_on_keys(second[relation], true)
        relation = relation[pair_rows]
        keys = self.candidates.compute_keys(
            detected[first_match[pair_rows]], detected[second_match], predicate[relation]
        )
        matched, predicted_rows = join_on_keys(keys, candidate_keys)
        return relation[matched], predicted_rows

    def get_best_predicates(self) -> np.ndarray:
        """Return the predicted predicate for each true relation, or -1 if no pair matches.

        It is the best predicate of the true one's group, on the best pair whose classes and boxes
        match.
        """
        rows = self.candidates.select_best_in_groups(self.graph.relation_score)
        predicate = self.graph.relation_predicate[rows]
        keys = self.candidates.keys[rows] - predicate + self._group_of[predicate]
        true, detected = self._match_pairs(
            *self._true_pairs, (self._group_of[self._true_predicate], keys)
        )
        order = np.lexsort((detected, -self._triplet_score[rows[detected]], true))
        best = order[find_run_starts(true[order])]
        best_predicates = np.full(self._true_count, -1, np.int32)
        best_predicates[true[best]] = predicate[detected[best]]
        return best_predicates

    def compute_direction_margins(self) -> np.ndarray:
        """Return each true relation's best score minus that with subject and object swapped.

        A missing candidate scores 0.
        """
        best = np.zeros((2, self._true_count))
        directions = (
            (self.true_rows, self.predicted_rows),
            self._match_pairs(*self._true_pairs[::-1]),
        )
        for scores, (true, predicted) in zip(best, directions):
            np.maximum.at(scores, true, self.graph.relation_score[predicted])
        return best[0] - best[1]

    def rank_with_constraint(self, factors: np.ndarray | None = None) -> np.ndarray:
        """Return each true relation's rank among the best predicates of each pair's groups.

        ``factors`` weights each predicate in the selection within its group, not in the ranking.
        """
        scores = self.graph.relation_score
        if factors is not None:
            scores = scores * factors[self.graph.relation_predicate]
        return self._compute_ranks(self.candidates.select_best_in_groups(scores))

    def rank_semi_constraint(self) -> np.ndarray:
        return self._compute_ranks(
            self.candidates.select_confident(self.graph.relation_score > SEMI_THRESHOLD)
        )

    def rank_no_constraint(self) -> np.ndarray:
        return self._compute_ranks(np.arange(len(self._frame)))

    def _compute_ranks(self, rows: np.ndarray) -> np.ndarray:
        """Return, for each true relation, the 0-based rank of its first match among ``rows``."""
        frame = self._frame[rows]
        order = argsort_within_groups(frame, self._triplet_score[rows])
        rank = np.full(len(self._frame), MISSED_RANK, np.uint8)
        rank[rows[order]] = np.minimum(compute_index_in_run(find_run_starts(frame)), MISSED_RANK)
        first = np.full(self._true_count, MISSED_RANK, np.uint8)
        np.minimum.at(first, self.true_rows, rank[self.predicted_rows])
        return first
