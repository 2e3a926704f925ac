"""Per-track operations on a graph: class voting, and sorting and smoothing of relations."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from itertools import islice

import msgspec
import numpy as np

from .boxes import compute_box_iou
from .graph import VideoSceneGraph
from .indexing import find_run_starts
from .timeline import TICK_TOLERANCE, to_ticks

_MAX_VOTED_IDS = 4096  # bounds the memory of an unbounded stream
_SAME_OBJECT_IOU = 0.3  # the minimum IoU at which an id that changes class is the same object


class ClassVotes:
    """Accumulates scores by id and class, to give each id the class with the highest sum."""

    def __init__(self) -> None:
        self._votes: dict[int, dict[int, float]] = {}  # ordered by when each id last had a vote

    def add_votes(self, ids: Iterable[int], labels: Iterable[int], scores: Iterable[float]) -> None:
        """Count one vote for each object.

        Args:
            ids, labels, scores: each object's id, class and score.
        """
        for track_id, label, score in zip(ids, labels, scores):
            self._votes[track_id] = votes = self._votes.pop(track_id, {})
            votes[label] = votes.get(label, 0.0) + score

    def get_labels(self, ids: Iterable[int]) -> np.ndarray:
        """Return the leading class of each id, all of which must have a vote."""
        all_votes = (self._votes[track_id] for track_id in ids)
        return np.array([max(votes, key=votes.__getitem__) for votes in all_votes], np.int64)

    def retain_ids(self, ids: Container[int]) -> None:
        """Discard the votes of all other ids."""
        self._votes = {key: votes for key, votes in self._votes.items() if key in ids}

    def relabel_graph(
        self, chunk: VideoSceneGraph, max_ids: int = _MAX_VOTED_IDS
    ) -> VideoSceneGraph:
        """Count the votes of a video's next chunk, and return it with the top-voted classes.

        Args:
            chunk: its ``labels`` are those of the earlier chunks.
            max_ids: afterwards, the least recently seen ids beyond this many are discarded.
        """
        ids, track = np.unique(chunk.object_id, return_inverse=True)
        class_count = max(len(chunk.labels), 1)
        keys, key_row = np.unique(track * class_count + chunk.object_label, return_inverse=True)
        sums = np.bincount(key_row, chunk.object_score + 1e-9)
        self.add_votes(
            ids[keys // class_count].tolist(), (keys % class_count).tolist(), sums.tolist()
        )
        chunk = replace(chunk, object_label=self.get_labels(ids.tolist())[track])
        for track_id in list(islice(self._votes, max(len(self._votes) - max_ids, 0))):
            del self._votes[track_id]
        return chunk


def unify_classes_by_id(graph: VideoSceneGraph) -> VideoSceneGraph:
    """Return the graph with each id's highest-scoring class in all its frames."""
    return ClassVotes().relabel_graph(graph)


def apply_last_classes(
    read_chunks: Callable[[], Iterable[VideoSceneGraph]],
) -> Iterator[VideoSceneGraph]:
    """Yield a video's chunks with each id's last class, which is the result of a running vote.

    ``read_chunks`` is called twice, so the chunks need not fit in memory.
    """
    last_labels: dict[int, int] = {}
    for chunk in read_chunks():
        last_labels.update(zip(chunk.object_id.tolist(), chunk.object_label.tolist()))
    for chunk in read_chunks():
        labels = [last_labels[track_id] for track_id in chunk.object_id.tolist()]
        yield replace(chunk, object_label=np.array(labels, np.int64))


def _find_id_reuses(graph: VideoSceneGraph) -> tuple[np.ndarray, np.ndarray]:
    """Return the object rows sorted by id, and a mask over them of where an id is reused."""
    order = np.argsort(graph.object_id, kind="stable")
    ids, boxes = graph.object_id[order], graph.boxes[order]
    reused = find_run_starts(graph.object_label[order]) & ~find_run_starts(ids) & (ids >= 0)
    rows = np.flatnonzero(reused)
    reused[rows] = compute_box_iou(boxes[rows - 1], boxes[rows]) < _SAME_OBJECT_IOU
    return order, reused


def has_reused_ids(graph: VideoSceneGraph) -> bool:
    """Return whether an id changes both class and location, as with per-frame object indices."""
    return bool(_find_id_reuses(graph)[1].any())


def unify_classes_by_track(graph: VideoSceneGraph) -> VideoSceneGraph:
    """Apply ``unify_classes_by_id`` to a graph whose ids may be missing (negative) or reused."""
    order, reused = _find_id_reuses(graph)
    ids, labels = graph.object_id[order], graph.object_label[order]
    starts = find_run_starts(ids) | reused | (ids < 0)
    changes = find_run_starts(labels) & ~starts
    if not changes.any():
        return graph
    track = np.cumsum(starts)
    track = np.where(np.isin(track, track[changes]), track, -1 - labels)  # the others need no vote
    voted = unify_classes_by_id(replace(graph, object_id=track[np.argsort(order)]))
    return replace(graph, object_label=voted.object_label)


def attach_track_steps(graph: VideoSceneGraph) -> VideoSceneGraph:
    """Return the graph with ``joining.steps`` set for its sparse, evenly sampled tracks."""
    order = np.argsort(graph.object_id, kind="stable")
    ids, rows = graph.object_id[order], graph.object_frame[order]
    track_starts, steps = np.flatnonzero(find_run_starts(ids)), []
    for track_id, track_rows in zip(ids[track_starts].tolist(), np.split(rows, track_starts[1:])):
        if track_id >= 0 and len(track_rows) >= 5 and np.mean(np.diff(track_rows) > 1) >= 0.8:
            gaps = np.diff(graph.frames[track_rows])
            if np.mean(np.abs(gaps - (step := int(np.median(gaps)))) <= 1) >= 0.8:
                steps.append((track_id, step))
    return replace(graph, joining=msgspec.structs.replace(graph.joining, steps=tuple(steps)))


def compute_series_keys(graph: VideoSceneGraph) -> np.ndarray:
    """Return (R,) keys that identify and sort by (subject id, object id, predicate)."""
    ids, track = np.unique(graph.object_id, return_inverse=True)
    pair = track[graph.relation_subject] * len(ids) + track[graph.relation_object]
    return pair * len(graph.predicates) + graph.relation_predicate


def sort_relations_by_series(graph: VideoSceneGraph) -> tuple[np.ndarray, np.ndarray]:
    """Sort relations by (subject id, object id, predicate, frame).

    Returns:
        The sorted relation rows, and a mask over them of where each series starts. A series is
        one (subject id, object id, predicate).
    """
    key = compute_series_keys(graph)
    order = np.lexsort((graph.relation_frame, key))
    return order, find_run_starts(key[order])


def smooth_scores(
    graph: VideoSceneGraph, radius: float, fps: float = 0.0, weights: np.ndarray | None = None
) -> VideoSceneGraph:
    """Return the graph with each relation's score averaged over nearby frames.

    The mean covers only the frames that list the same predicate for the same two tracks.

    Args:
        graph: its object ids must be track ids.
        radius: the half-width of the averaging window, in ticks.
        fps: ticks per second. If it is 0, ``radius`` counts the video's frames.
        weights: (F,) the weight of each frame in the mean.
    """
    if radius <= 0 or not len(graph.relation_score):
        return graph
    order, starts = sort_relations_by_series(graph)
    ticks, row = to_ticks(graph.frames, graph.seconds, fps), graph.relation_frame[order]
    first = np.searchsorted(ticks, ticks - radius - TICK_TOLERANCE, "left")
    stop = np.searchsorted(ticks, ticks + radius + TICK_TOLERANCE, "right")
    offset = np.cumsum(starts) * (len(ticks) + 1)
    low, high = np.searchsorted(offset + row, [offset + first[row], offset + stop[row]])

    def sum_windows(values: np.ndarray) -> np.ndarray:
        # Not a running sum, whose rounding would depend on where a long video was split.
        return np.add.reduceat(np.append(values, 0), np.c_[low, high].ravel())[::2]

    sorted_scores, scores = graph.relation_score[order], np.empty(len(order))
    if weights is None:
        scores[order] = sum_windows(sorted_scores) / (high - low)
    else:
        scores[order] = sum_windows(sorted_scores * weights[row]) / sum_windows(weights[row])
    return replace(graph, relation_score=scores)
