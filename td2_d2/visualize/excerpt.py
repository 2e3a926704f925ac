"""The frame range that a page or an annotated video shows."""

import math
import sys
from collections.abc import Iterator, Sequence

import numpy as np

from ..io.video.sources import Frame, FrameSource
from ..structures import VideoSceneGraph, compute_median_gap
from .style import get_playback_fps

ALL_FRAMES = range(sys.maxsize)
_MIN_TRIM_SECONDS = 1.0  # shorter margins are kept, so that a whole video keeps its length


def get_covered_frames(source: FrameSource, graphs: Sequence[VideoSceneGraph]) -> range:
    """Return the graphs' frame range, extended by one sampling step on each side.

    Args:
        source: the video, which supplies the frame count and rate.
        graphs: its graphs. If none has a frame, the result is ``ALL_FRAMES``.
    """
    if not (graphs := [graph for graph in graphs if len(graph.frames)]):
        return ALL_FRAMES
    step = max(max(math.ceil(compute_median_gap(g.frames)), g.joining.reach) for g in graphs)
    frames = np.concatenate([graph.frames for graph in graphs])
    first, stop = int(frames.min()) - step, int(frames.max()) + 1 + step
    min_trim_frames = _MIN_TRIM_SECONDS * get_playback_fps(source, graphs[0])
    keeps_end = source.frame_count is not None and source.frame_count - stop < min_trim_frames
    return range(0 if first < min_trim_frames else first, ALL_FRAMES.stop if keeps_end else stop)


def iter_frames_within(
    source: FrameSource, numbers: range, start: float | None, end: float | None
) -> Iterator[Frame]:
    """Yield the frames that are in both a frame range and a time range.

    Args:
        source: the video. It may end within the ranges, but not before ``numbers``.
        numbers: the frame numbers.
        start, end: the time range ``[start, end)``, in seconds.
    """
    for frame in source.iter_frames(start=start, end=end, images_from=numbers.start):
        if frame.number >= numbers.stop:
            return
        if frame.number >= numbers.start:
            yield frame
    if frame.number < numbers.start:
        raise source.build_missing_frame_error(numbers.start, frame.number)
