"""Conversion of spreadsheet rows, which name tracks and spans, to per-frame relations."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...errors import InputError, prefix_input_errors
from ...io.tabular.span_table import SpanRow
from ...structures import VideoSceneGraph, deduplicate_names, find_name_indices, normalize_name

MAX_OVERSHOOT = 1.0  # seconds by which a row's end may exceed the end of the video
_MAX_TIME_MISMATCH = 0.25  # seconds by which a row's seconds and its frames may differ
_MAX_DROPOUT = {"s": 0.5, "frames": 5}  # the longest gap in a track that does not cut a label
_TOLERANCE = 1e-3  # seconds


class FrameTimes:
    """The start time of each frame of a video: in seconds or, for a frame directory, in frames.

    Attributes:
        edges: (count + 1,) the start times, followed by the video's end.
    """

    def __init__(self, times: list[float | None], fps: float | None) -> None:
        self.frame_count = len(times)
        if None in times:
            self.unit, self.edges = "frames", np.arange(self.frame_count + 1.0)
        else:
            starts = np.array(times)
            last = np.median(np.diff(starts)) if self.frame_count > 1 else 1 / (fps or 1)
            self.unit, self.edges = "s", np.append(starts, starts[-1] + last)


@dataclass(frozen=True)
class SpanLabel:
    """The result of applying a row to the tracks. Times and lengths are in ``unit``."""

    row: SpanRow
    unit: str
    start: float
    end: float
    frame_count: int  # the number of frames that have the relation
    cut_length: float  # the total length of the gaps, in which either track lacks a box
    cut_start: float  # the start of the first gap
    cut_end: float  # the end of the last gap


class _TrackPair(NamedTuple):
    frames: np.ndarray  # the frames in which both tracks have a box
    subjects: np.ndarray  # the object rows in those frames
    targets: np.ndarray
    step: float  # the median interval between boxes
    gaps: np.ndarray  # (G, 2) the intervals without boxes, except short dropouts
    covered_ranges: np.ndarray  # (G - 1, 2) the frames [begin, stop) between the gaps


def _select_overlapping(intervals: np.ndarray, low: float, high: float) -> np.ndarray:
    """Return the rows of the sorted (N, 2) ``intervals`` that overlap ``[low, high)``."""
    begins, ends = intervals.T  # bisected in Python, since NumPy may copy an entire column
    return intervals[bisect_right(ends, low) : bisect_left(begins, high)]


def label_with_spans(
    graph: VideoSceneGraph, rows: list[SpanRow], timeline: FrameTimes
) -> tuple[VideoSceneGraph, list[SpanLabel]]:
    """Return ``graph`` with the relations of ``rows``, and a ``SpanLabel`` for each row.

    Args:
        graph: the tracks of one video.
        rows: span rows. Each adds a relation to the frames in which both tracks have a box.
        timeline: the video's frame times.
    """
    predicates = deduplicate_names(row.predicate for row in rows)
    tracks = Tracks(graph, timeline)
    relations, labels = [], []
    for row, predicate in zip(rows, find_name_indices([row.predicate for row in rows], predicates)):
        with prefix_input_errors(f"line {row.line}"):
            subject = tracks.find_track(row.subject, row.subject_id)
            target = tracks.find_track(row.object, row.object_id)
            if subject == target:
                raise InputError(f"subject and object are both track {subject}; change one")
            first, last = resolve_frame_range(row, timeline)
            pair = tracks.get_pair(subject, target)
            in_span = slice(*np.searchsorted(pair.frames, [first, last + 1]))
            if not (count := len(pair.frames[in_span])):
                raise InputError(
                    f"tracks {subject} and {target} never both have a box in frames {first} to "
                    f"{last}; correct the span, or add their boxes"
                )
        relations.append(
            np.c_[pair.subjects[in_span], np.full(count, predicate), pair.targets[in_span]]
        )
        start, end = timeline.edges[[first, min(last + 1, timeline.frame_count)]]
        cuts = _select_overlapping(pair.gaps, start, end).clip(start, end)
        cuts = cuts[cuts[:, 1] - cuts[:, 0] > pair.step + _TOLERANCE]  # shorter ones miss no box
        cut_bounds = (cuts[0, 0], cuts[-1, 1]) if len(cuts) else (end, end)
        labels.append(
            SpanLabel(row, timeline.unit, start, end, count, np.diff(cuts).sum(), *cut_bounds)
        )
    columns = np.unique(np.concatenate(relations), axis=0).T  # spans may overlap
    graph = replace(
        graph,
        predicates=predicates,
        relation_subject=columns[0],
        relation_predicate=columns[1],
        relation_object=columns[2],
        relation_score=np.ones(columns.shape[1]),
    )
    return graph, labels


class Tracks:
    """The tracks of one video, indexed so that the cost of a row is linear in its frame count.

    Attributes:
        classes: maps each track id to its class name.
    """

    def __init__(self, graph: VideoSceneGraph, timeline: FrameTimes) -> None:
        self._timeline = timeline
        order = np.argsort(graph.object_id, kind="stable")
        ids, starts = np.unique(graph.object_id[order], return_index=True)
        self._rows = dict(zip(ids.tolist(), np.split(order, starts[1:])))
        numbers = graph.frames[graph.object_frame]
        self._frames = {track: numbers[rows] for track, rows in self._rows.items()}
        self._default_step = (
            self._compute_median_step(graph.frames) if len(graph.frames) > 1 else 0.0
        )
        self._steps: dict[int, float] = {}
        self._pairs: dict[tuple[int, int], _TrackPair] = {}

        self._track_classes = [
            (track, graph.labels[label])
            for track, rows in self._rows.items()
            for label in np.unique(graph.object_label[rows]).tolist()
        ]
        self.classes = dict(self._track_classes)
        self._by_spelling = defaultdict(set)
        for track, label in self._track_classes:
            for spelling in ("{0}", "{0}.0", "{1}", "{1} {0}", "{1}{0}", "{1} #{0}", "{1}#{0}"):
                self._by_spelling[normalize_name(spelling.format(track, label))].add(track)

    def find_track(self, name: str, track_id: int | None) -> int:
        """Return the id of the only matching track, or raise an ``InputError``.

        Args:
            name: an id, a class or both: ``2``, ``cup``, ``cup 2`` or ``cup #2``.
            track_id: if not None, the id that the track must have.
        """
        matches = self._by_spelling[normalize_name(name)]
        if track_id is not None:
            matches = matches & {track_id}
        if len(matches) != 1:
            problem = "matches several tracks" if matches else "matches no track"
            id_note = "" if track_id is None else f" with the id {track_id}"
            choices = [
                f"{label} {track}"
                for track, label in self._track_classes
                if track in matches or not matches
            ]
            raise InputError(f"{name!r}{id_note} {problem}; write one of {', '.join(choices[:12])}")
        return next(iter(matches))

    def get_pair(self, subject: int, target: int) -> _TrackPair:
        """Return the common frames and the gaps of two tracks. The result is cached.

        Args:
            subject, target: the track ids of the subject and the object.
        """
        if (subject, target) not in self._pairs:
            self._pairs[subject, target] = self._build_pair(subject, target)
        return self._pairs[subject, target]

    def get_covered_ranges(
        self, subject: int, target: int, first: int, last: int
    ) -> list[tuple[int, int]]:
        """Return the inclusive (first, last) frame ranges of a span that are not cut by gaps.

        Args:
            subject, target: the track ids of the subject and the object.
            first, last: the span's inclusive frame range.
        """
        pair = self.get_pair(subject, target)
        begins, stops = _select_overlapping(pair.covered_ranges, first, last + 1).T
        begins, stops = np.maximum(begins, first), np.minimum(stops, last + 1)
        has_boxes = np.searchsorted(pair.frames, stops) > np.searchsorted(pair.frames, begins)
        return list(zip(begins[has_boxes].tolist(), (stops[has_boxes] - 1).tolist()))

    def _build_pair(self, subject: int, target: int) -> _TrackPair:
        # The shorter track is looked up in the longer one, which may be in many pairs.
        short, long = sorted((self._frames[subject], self._frames[target]), key=len)
        frames = short[long[np.searchsorted(long, short).clip(max=len(long) - 1)] == short]
        subjects, targets = (
            self._rows[track][np.searchsorted(self._frames[track], frames)]
            for track in (subject, target)
        )
        step = max(self._get_track_step(subject), self._get_track_step(target))
        edges = self._timeline.edges
        covered_to = np.maximum(edges[frames] + step, edges[frames + 1])
        gaps = np.c_[np.append(-np.inf, covered_to), np.append(edges[frames], np.inf)]
        max_gap = max(_MAX_DROPOUT[self._timeline.unit], 2 * step) + _TOLERANCE
        gaps = gaps[gaps[:, 1] - gaps[:, 0] > max_gap]
        covered_ranges = np.searchsorted(edges[:-1], np.c_[gaps[:-1, 1], gaps[1:, 0]] - _TOLERANCE)
        return _TrackPair(frames, subjects, targets, step, gaps, covered_ranges)

    def _get_track_step(self, track: int) -> float:
        """Return the sampling interval of ``track``, or the graph's if it has under 5 boxes."""
        if track not in self._steps:
            frames = self._frames[track]
            self._steps[track] = (
                self._compute_median_step(frames) if len(frames) >= 5 else self._default_step
            )
        return self._steps[track]

    def _compute_median_step(self, frames: np.ndarray) -> float:
        return float(np.median(np.diff(self._timeline.edges[frames])))


def resolve_frame_range(row: SpanRow, timeline: FrameTimes) -> tuple[int, int]:
    """Return the first and the last frame of a row's span.

    Args:
        row: a row with seconds, frames, or both, which must then agree.
        timeline: the frame times of the row's video.
    """
    count, edges = timeline.frame_count, timeline.edges
    if row.frames and row.frames[1] > count:  # count itself is accepted, as an exclusive end
        raise InputError(
            f"end_frame is {row.frames[1]}, but the last frame is {count - 1}; lower it"
        )
    if row.seconds is None or timeline.unit != "s":
        if row.frames is None:
            raise InputError("a frame directory has no timestamps; give start_frame and end_frame")
        return row.frames
    if row.seconds[1] > edges[-1] + MAX_OVERSHOOT:
        raise InputError(
            f"the span ends at {row.seconds[1]:g} s, but the video at {edges[-1]:.1f} s; write "
            "seconds (a spreadsheet may turn 1:30 into 01:30:00), or if these are frames or "
            "milliseconds, name the columns start_frame and end_frame, or start (ms) and end (ms)"
        )
    first, stop = np.searchsorted(edges[:-1], np.array(row.seconds) - _TOLERANCE).tolist()
    if row.frames is None:
        return first, stop - 1
    # At a low frame rate, a time may be far from the start of the frame that it maps to.
    frame_seconds = edges[[row.frames[0], min(row.frames[1] + 1, count)]]
    mismatch = np.minimum(
        abs(frame_seconds - row.seconds), abs(frame_seconds - edges[[first, stop]])
    )
    if mismatch.max() > _MAX_TIME_MISMATCH + _TOLERANCE:
        raise InputError(
            f"its seconds ({row.seconds[0]:g} to {row.seconds[1]:g}) are frames {first} to "
            f"{stop - 1}, not {row.frames[0]} to {row.frames[1]}; empty the seconds or the frames, "
            "whichever are out of date"
        )
    return row.frames
