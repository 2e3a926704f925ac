"""Merging a graph's frame-level relations into spans."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ..graph import VideoSceneGraph
from ..indexing import find_run_starts
from ..timeline import Timeline
from ..tracks import sort_relations_by_series


@dataclass(frozen=True)
class RelationSpan:
    """A relation between two tracks over the frames ``[begin, end)``."""

    subject: int
    object: int
    subject_label: str
    predicate: str
    object_label: str
    begin: int
    end: int
    score: float = 1.0  # the mean of subject x predicate x object
    start_seconds: float | None = None
    end_seconds: float | None = None

    @property
    def triplet(self) -> tuple[str, str, str]:
        """The subject class, the predicate and the object class."""
        return self.subject_label, self.predicate, self.object_label


def get_max_gaps(graph: VideoSceneGraph) -> np.ndarray:
    """Return the (R,) longest gap that each relation bridges, in ticks."""
    joining = graph.joining
    gaps = [0 if name in joining.unbridged else joining.max_gap for name in graph.predicates]
    return np.array(gaps, np.float64)[graph.relation_predicate]


def get_track_steps(graph: VideoSceneGraph) -> np.ndarray:
    """Return the (R,) step of each relation's sparser track. See ``SpanJoining.steps``."""
    ids, track = np.unique(graph.object_id, return_inverse=True)
    step_by_id = dict(graph.joining.steps)
    step = np.array([step_by_id.get(track_id, 0) for track_id in ids.tolist()], np.int64)[track]
    return np.maximum(step[graph.relation_subject], step[graph.relation_object])


@dataclass
class _Run:
    """A span that later chunks may extend."""

    first_row: int  # rows of the timeline
    last_row: int
    score_sum: float
    frame_count: int


class SpanMerger:
    """Merges the relations of a video's consecutive chunks, and stores only the spans."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        # By subject id, object id, subject class, predicate and object class.
        self._runs: dict[tuple[int, int, str, str, str], list[_Run]] = {}

    def add_chunk(self, chunk: VideoSceneGraph) -> None:
        """Extend or start spans with the relations of the video's next chunk."""
        order, is_start = sort_relations_by_series(chunk)
        chunk, has_break = chunk.select_relations(order), self._timeline.has_break_between
        row = np.searchsorted(self._timeline.frames, chunk.frames)[chunk.relation_frame]
        pair_rows = np.stack([chunk.relation_subject, chunk.relation_object])
        max_gap, step = get_max_gaps(chunk), get_track_steps(chunk)
        is_start |= find_run_starts(*chunk.object_label[pair_rows])
        is_start[1:] |= has_break(row[:-1], row[1:], max_gap[1:], step[1:])
        starts = np.flatnonzero(is_start)
        score_sums = np.add.reduceat(chunk.triplet_score, starts).tolist()
        for (start, stop), score_sum in zip(pairwise([*starts.tolist(), len(row)]), score_sums):
            subject_id, object_id = chunk.object_id[pair_rows[:, start]].tolist()
            subject_label, object_label = (
                chunk.labels[label] for label in chunk.object_label[pair_rows[:, start]]
            )
            predicate = chunk.predicates[chunk.relation_predicate[start]]
            key = subject_id, object_id, subject_label, predicate, object_label
            runs = self._runs.setdefault(key, [])
            run = _Run(row[start], row[stop - 1], score_sum, stop - start)
            if runs and not has_break(
                np.array(runs[-1].last_row), row[start], max_gap[start], step[start]
            ):
                previous = runs.pop()
                run.first_row = previous.first_row
                run.score_sum += previous.score_sum
                run.frame_count += previous.frame_count
            runs.append(run)

    def build_spans(self) -> list[RelationSpan]:
        """Return the spans, sorted by start frame."""
        timeline = self._timeline
        keyed_runs = [(key, run) for key, runs in self._runs.items() for run in runs]
        rows = [(run.first_row, run.last_row) for _, run in keyed_runs]
        first_rows, last_rows = np.array(rows, np.int64).reshape(-1, 2).T
        begins, ends = timeline.begins[first_rows], timeline.ends[last_rows]
        start_times, end_times = (
            [None] * len(keyed_runs) if seconds is None else seconds.tolist()
            for seconds in (timeline.get_seconds(begins), timeline.get_seconds(ends, is_end=True))
        )
        extents = zip(begins.tolist(), ends.tolist(), start_times, end_times)
        spans = [
            RelationSpan(*key, begin, end, run.score_sum / run.frame_count, start_time, end_time)
            for (key, run), (begin, end, start_time, end_time) in zip(keyed_runs, extents)
        ]
        return sorted(spans, key=lambda s: (s.begin, s.subject, s.object, s.predicate))


def list_spans(graph: VideoSceneGraph) -> list[RelationSpan]:
    """Return the spans of all relations in ``graph``, without thresholding, as outputs do."""
    merger = SpanMerger(Timeline(graph))
    merger.add_chunk(graph)
    return merger.build_spans()
