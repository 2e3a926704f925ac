"""The timestamps of a graph's frames, and the range of video frames that each represents.

A model measures time in ticks. A tick is one frame at the rate of its training videos, so that its
settings have the same duration in seconds at any other frame rate.
"""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .graph import VideoSceneGraph

TICK_TOLERANCE = 0.25  # the tolerance of a length, in ticks, because containers round timestamps
NEIGHBOR_GAP_COUNT = 4  # the gaps on each side of a gap that estimate the local sampling interval
_SHORT_GAP_SECONDS = 0.5  # such a gap is never a pause, nor an absence between sampled frames
_LONG_GAP_SECONDS = 2.0  # a longer gap is an absence unless its neighbors are as long...
_JITTER_SECONDS = 0.15  # ...within this tolerance


def to_ticks(frames: np.ndarray, seconds: np.ndarray | None, fps: float) -> np.ndarray:
    """Return the (F,) time of each frame in ticks, or its number if the time is unknown.

    Args:
        frames: (F,) frame numbers.
        seconds: (F,) their timestamps, or None if unknown.
        fps: ticks per second, or at most 0 if unknown.
    """
    if seconds is None or fps <= 0:
        return frames.astype(np.float64)
    return np.maximum.accumulate(seconds * fps)


def compute_median_gap(ticks: np.ndarray) -> float:
    """Return the median difference of consecutive ``ticks``, or 1 if it is 0 or undefined."""
    return (float(np.median(np.diff(ticks))) if len(ticks) > 1 else 0.0) or 1.0


def _compute_local_medians(gaps: np.ndarray) -> np.ndarray:
    """Return the lower median of each gap's neighbors, or NaN if it has none.

    Where the sampling interval changes, the median of the sparser side applies.
    """
    padded = np.pad(gaps.astype(np.float64), NEIGHBOR_GAP_COUNT, constant_values=np.nan)
    neighbors = np.delete(
        sliding_window_view(padded, 2 * NEIGHBOR_GAP_COUNT + 1), NEIGHBOR_GAP_COUNT, 1
    )
    count = np.count_nonzero(~np.isnan(neighbors), axis=1)
    side_medians = np.sort(np.nan_to_num(neighbors).reshape(-1, 2, NEIGHBOR_GAP_COUNT))[
        ..., (NEIGHBOR_GAP_COUNT - 1) // 2
    ]
    return np.maximum(
        np.sort(neighbors)[np.arange(len(gaps)), (count - 1) // 2], side_medians.max(1)
    )


def _find_pauses(seconds: np.ndarray) -> np.ndarray:
    """Return a mask of the gaps that are far longer than their neighbors: recording pauses."""
    gaps = np.diff(seconds)
    is_long = gaps > _SHORT_GAP_SECONDS
    return is_long & (gaps > 10 * _compute_local_medians(gaps)) if is_long.any() else is_long


def find_absences(frames: np.ndarray, seconds: np.ndarray | None) -> np.ndarray:
    """Return an (F - 1,) mask of the gaps that are too long to result from sampling.

    Frames may be sampled by number or by time, so a gap that is regular in either is no absence.

    Args:
        frames: (F,) ascending frame numbers.
        seconds: (F,) their timestamps, or None if unknown.
    """
    skipped = np.diff(frames)
    pauses = np.zeros(len(skipped), bool) if seconds is None else _find_pauses(seconds)
    if not (skipped > 1).any():
        return pauses
    median_skipped = _compute_local_medians(skipped)
    if seconds is None:
        return skipped > 2 * median_skipped
    gaps = np.diff(seconds)
    median_seconds = _compute_local_medians(gaps)
    is_regular = (np.abs(skipped - median_skipped) <= 1) | (
        np.abs(gaps - median_seconds) <= _JITTER_SECONDS
    )
    is_outlier = (skipped > 2 * median_skipped) & (
        gaps > 2.1 * median_seconds
    )  # allows a missed sample
    is_outlier &= (median_skipped == 1) | (gaps > _SHORT_GAP_SECONDS + 1e-3)
    return pauses | ((skipped > 1) & np.where(gaps > _LONG_GAP_SECONDS, ~is_regular, is_outlier))


class Timeline:
    """Each frame represents the video up to the midpoints to its neighbors, excluding absences.

    Attributes:
        frames, times: the graph's (F,) frame numbers, and their seconds or None.
        absences: (F - 1,) whether there is no data between a frame and the next.
        starts, stops: (F,) each frame represents the video's frames ``[start, stop)``.
        begins, ends: the same ranges, widened to the segment of radius ``SpanJoining.reach``.
    """

    def __init__(self, graph: VideoSceneGraph) -> None:
        self.frames, self.times, self.joining = graph.frames, graph.seconds, graph.joining
        self._fps, frames, radius = graph.fps, graph.frames, graph.joining.reach
        self.absences = find_absences(frames, self.times)
        begins, ends = np.maximum(frames - radius, 0), frames + max(radius, 1)
        midpoints = (frames[:-1] + frames[1:] + 1) // 2
        self.starts, self.stops = begins.copy(), ends.copy()
        self.starts[1:] = np.where(self.absences, np.maximum(midpoints, begins[1:]), midpoints)
        self.stops[:-1] = np.where(self.absences, np.minimum(midpoints, ends[:-1]), midpoints)
        self.begins, self.ends = np.minimum(begins, self.starts), np.maximum(ends, self.stops)
        if length := self.joining.length:
            self.ends = np.minimum(self.ends, np.maximum(length, frames + 1))
        self._start_ticks, self._stop_ticks = (
            self.get_ticks(self.starts),
            self.get_ticks(self.stops, True),
        )
        self._pauses_before = np.zeros(len(frames), np.int64)
        if self.times is not None:
            self._pauses_before[1:] = np.cumsum(_find_pauses(self.times))

    @classmethod
    def from_chunks(cls, chunks: Iterable[VideoSceneGraph]) -> "Timeline":
        """Return the timeline of a video that is split into one or more consecutive chunks."""
        frame_graphs = [
            VideoSceneGraph("", 0, 0, c.fps, frames=c.frames, times=c.times, joining=c.joining)
            for c in chunks
        ]
        return cls(VideoSceneGraph.cat(frame_graphs))

    def get_seconds(self, frame_numbers: np.ndarray, is_end: bool = False) -> np.ndarray | None:
        """Return the start time of each frame in seconds, or None if there are no timestamps.

        Args:
            frame_numbers: frame numbers of the video, which need not be in the graph.
            is_end: return the end time of each preceding frame instead.
        """
        frames, times = self.frames, self.times
        if times is None or not len(frames):
            return None
        mean_interval = (times[-1] - times[0]) / max(frames[-1] - frames[0], 1)
        # Within an absence, time is extrapolated from the adjacent frame instead of interpolated.
        after = np.searchsorted(frames, frame_numbers)
        nearest = (after - is_end).clip(0, len(frames) - 1)
        extrapolated = times[nearest] + (frame_numbers - frames[nearest]) * (
            1 / self._fps if self._fps else mean_interval
        )
        return np.where(
            np.r_[True, self.absences, True][after],
            extrapolated,
            np.interp(frame_numbers, frames, times),
        )

    def get_ticks(self, frame_numbers: np.ndarray, is_end: bool = False) -> np.ndarray:
        """Return the start time of each frame in ticks, the unit of the span settings.

        Args:
            frame_numbers: frame numbers of the video, which need not be in the graph.
            is_end: return the end time of each preceding frame instead.
        """
        seconds = self.get_seconds(frame_numbers, is_end) if self.joining.fps else None
        return frame_numbers if seconds is None else seconds * self.joining.fps

    def has_break_between(
        self, before: np.ndarray, after: np.ndarray, max_gap: np.ndarray | float, step: np.ndarray
    ) -> np.ndarray:
        """Return whether a relation's span breaks between each pair of frames.

        Args:
            before, after: the rows of the earlier and the later frames.
            max_gap: the longest gap that is bridged, in ticks.
            step: the video frames between the boxes of the relation's sparser track, or 0.
        """
        has_pause = self._pauses_before[after] > self._pauses_before[before]
        is_next = self.starts[after] <= self.stops[before]
        is_next |= self.frames[after] - self.frames[before] < 1.5 * step
        gap = self._start_ticks[after] - self._stop_ticks[before]
        is_bridged = (max_gap > 0) & (gap <= max_gap + TICK_TOLERANCE)
        return np.where(has_pause, ~is_bridged | (not self.joining.fps), ~(is_next | is_bridged))
