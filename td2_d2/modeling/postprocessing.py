"""Converting a relation head's scores to a scene graph."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..data.windows import drop_duplicate_frames
from ..structures import VideoSceneGraph, Vocabulary, compute_median_gap, smooth_scores, to_ticks
from ..structures.blocks import (
    count_blocks,
    iter_subject_blocks,
    select_frame_numbers,
    split_frame_numbers,
)
from ..structures.clip import ClipFeatures


def apply_tau(scores: np.ndarray, factors: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    """Reweight the scores within each predicate group, preserving the new top predicate's score.

    Args:
        scores: (P, predicates), from 0 to 1.
        factors: (predicates,) the weights for ``TEST.TAU``.
        vocabulary: supplies the predicate groups.
    """
    weighted = scores * factors
    for group in range(len(vocabulary.predicate_groups)):
        columns = vocabulary.group_of == group
        weighted[:, columns] /= factors[columns][weighted[:, columns].argmax(1), None]
    return weighted


def _smooth_graph(graph: VideoSceneGraph, half_width: int, fps: float) -> VideoSceneGraph:
    """Average scores over ``half_width`` (``TEST.STEADY``) ticks on each side.

    If the graph's frames are further apart than that, ``half_width`` counts those frames instead.
    """
    if not half_width:
        return graph
    radius, gap = half_width + 0.5, compute_median_gap(to_ticks(graph.frames, graph.seconds, fps))
    if not fps:
        return smooth_scores(graph, int(radius * gap))
    return smooth_scores(graph, radius if gap < radius else radius * gap, fps)


@dataclass(frozen=True)
class ScoredPairs:
    """A window's scores as one table, which takes a quarter of the memory of their graph.

    Attributes:
        pairs: the objects, with one relation for each pair. Its ``relation_predicate`` is the
            pair's row in ``scores``.
        scores: (P, predicates), from 0 to 1.
    """

    pairs: VideoSceneGraph
    scores: np.ndarray
    vocabulary: Vocabulary

    @classmethod
    def from_clips(
        cls, video: VideoSceneGraph, clips: ClipFeatures, scores: np.ndarray, vocabulary: Vocabulary
    ) -> "ScoredPairs":
        """Build the table from a relation head's output.

        Args:
            video: supplies the id, the size, the frame rate and the class names.
            clips: clips of ``video``.
            scores: (P, predicates) for the pairs of ``clips``.
            vocabulary: supplies the predicate names and directions.
        """
        pairs = replace(
            video,
            predicates=vocabulary.predicates,
            frames=clips.frame_number,
            times=None if np.isnan(clips.frame_time).any() else clips.frame_time,
            object_frame=clips.object_frame,
            object_id=clips.track if clips.given_id is None else clips.given_id,
            object_label=clips.label if clips.output_label is None else clips.output_label,
            boxes=clips.boxes,
            object_score=clips.score.round(8),
            features={},
            relation_subject=clips.pairs[:, 0],
            relation_predicate=np.arange(len(scores)),
            relation_object=clips.pairs[:, 1],
            relation_score=np.zeros(len(scores)),
        )
        return cls(drop_duplicate_frames(pairs), scores, vocabulary)

    def _expand_predicates(self, pairs: VideoSceneGraph) -> VideoSceneGraph:
        """Return a graph with one relation for each predicate of each pair in ``pairs``."""
        first, second = pairs.relation_subject[:, None], pairs.relation_object[:, None]
        return replace(
            pairs,
            relation_subject=np.where(self.vocabulary.is_reversed, second, first).ravel(),
            relation_predicate=np.tile(np.arange(self.scores.shape[1]), len(first)),
            relation_object=np.where(self.vocabulary.is_reversed, first, second).ravel(),
            relation_score=self.scores[pairs.relation_predicate].ravel(),
        )

    def smooth_scores(self, half_width: int, fps: float) -> None:
        """Average the scores over time, in place.

        Args:
            half_width: ``TEST.STEADY``, the ticks on each side. 0 disables smoothing.
            fps: ticks per second, or 0 to count frames.
        """
        if not half_width:
            return
        for rows in iter_subject_blocks(self.pairs, count_blocks(self.scores.size)):
            pairs = self.pairs.select_relations(rows)
            scores = _smooth_graph(self._expand_predicates(pairs), half_width, fps).relation_score
            self.scores[pairs.relation_predicate] = scores.reshape(-1, self.scores.shape[1])

    def iter_graphs(self, frames: np.ndarray, max_chunks: int) -> Iterator[VideoSceneGraph]:
        """Yield graphs with one relation for each predicate of each pair.

        Args:
            frames: the numbers of the frames to include.
            max_chunks: the maximum number of graphs to split them into.
        """
        for numbers in split_frame_numbers(frames, max_chunks):
            yield self._expand_predicates(select_frame_numbers(self.pairs, numbers))
