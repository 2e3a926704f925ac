"""Drawing of boxes and relations on video frames."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import cv2
import numpy as np

from ..io.video.sources import Frame, FrameSource
from ..io.video.writer import open_video_writer
from ..structures import Timeline, VideoSceneGraph, join_on_keys
from ..text.names import to_display_name
from ..utils.file_io import StrPath
from .excerpt import ALL_FRAMES, iter_frames_within
from .style import compute_box_lifetime, get_playback_fps, get_track_color
from .text_rendering import LabelPlacer, render_chip

_MIN_LONG_SIDE = 720  # pixels; smaller frames are upscaled so that text fits
_MAX_PAIRS = 12
_DARK_COLOR = "#14181f"


def _to_bgr(color: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(color[1:]))[::-1]


def _upscale_image(image: np.ndarray) -> np.ndarray:
    factor = _MIN_LONG_SIDE / max(image.shape[:2])
    if factor <= 1:
        return image.copy()
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)


def _select_top_pairs(graph: VideoSceneGraph, row: int) -> list[tuple[tuple[int, int], list[str]]]:
    """Return the frame's top-scoring (subject row, object row) pairs, each with its predicates."""
    graph = graph.select_relations(graph.relation_frame == row)
    pairs: dict[tuple[int, int], list[str]] = {}
    for index in np.argsort(-graph.relation_score, kind="stable"):
        pair = graph.relation_subject[index], graph.relation_object[index]
        pairs.setdefault(pair, []).append(
            to_display_name(graph.predicates[graph.relation_predicate[index]])
        )
    return sorted(list(pairs.items())[:_MAX_PAIRS])  # a stable order keeps labels from jumping


def draw_frame(image: np.ndarray, graph: VideoSceneGraph, row: int) -> np.ndarray:
    """Return a copy of ``image``, upscaled if it is small, with one frame's graph drawn on it.

    Args:
        image: (H, W, 3) BGR.
        graph: supplies the boxes and relations.
        row: the index into ``graph.frames``.
    """
    canvas = _upscale_image(image)
    size = np.array(canvas.shape[1::-1])
    font_size = max(14, round(size.max() / 56))
    line_width = max(2, round(font_size / 7))
    scale = np.tile(size / (graph.width, graph.height), 2)

    def get_corners(index: int) -> np.ndarray:
        return (graph.boxes[index] * scale).reshape(2, 2).clip(0, size - 1)

    def to_point(position: np.ndarray) -> list[int]:
        return position.round().astype(int).tolist()

    names, predicates = [], []
    for index in np.flatnonzero(graph.object_frame == row).tolist():
        track, (low, high) = int(graph.object_id[index]), get_corners(index)
        color = get_track_color(track)
        cv2.rectangle(
            canvas, to_point(low), to_point(high), _to_bgr(color), line_width, cv2.LINE_AA
        )
        name = to_display_name(graph.labels[graph.object_label[index]]) + (
            f" {track}" if track >= 0 else ""
        )
        sprite = render_chip(name, font_size, _DARK_COLOR, color)
        names.append((sprite, low[0] - line_width / 2, low[1] - len(sprite)))
    for (subject, target), predicate_names in _select_top_pairs(graph, row):
        tail, head = get_corners(subject).mean(0), get_corners(target).mean(0)
        length = max(math.dist(tail, head), font_size)
        offset = (
            (head - tail)[::-1] * (-1, 1) * 0.4 * font_size / length
        )  # clears the reverse arrow
        tail, head = tail + offset, head + offset
        color = get_track_color(int(graph.object_id[subject]))
        tip = 0.7 * font_size / length
        for stroke_color, width in ((_DARK_COLOR, line_width + 2), (color, line_width)):
            cv2.arrowedLine(
                canvas,
                to_point(tail),
                to_point(head),
                _to_bgr(stroke_color),
                width,
                cv2.LINE_AA,
                0,
                tip,
            )
        sprite = render_chip(
            ", ".join(sorted(predicate_names)), font_size, color, _DARK_COLOR + "e0"
        )
        predicates.append((sprite, *((tail + head - sprite.shape[1::-1]) / 2)))
    placer = LabelPlacer(canvas)
    for label in names + predicates:
        placer.draw_chip(*label)
    return canvas


def _iter_frame_graphs(chunks: Iterable[VideoSceneGraph]) -> Iterator[VideoSceneGraph]:
    """Yield the graph of each frame. Bisection keeps the cost of a long graph near-linear."""
    for chunk in chunks:
        if len(chunk.frames) > 1:
            is_first_half = np.arange(len(chunk.frames)) < len(chunk.frames) // 2
            yield from _iter_frame_graphs(
                [chunk.select_frames(is_first_half), chunk.select_frames(~is_first_half)]
            )
        elif len(chunk.frames):
            yield chunk


def _interpolate_boxes(near: VideoSceneGraph, far: VideoSceneGraph, number: int) -> VideoSceneGraph:
    """Return ``near`` with the boxes that ``far`` also has interpolated to frame ``number``."""
    near_rows, far_rows = join_on_keys(near.object_id, far.object_id)
    labels = np.array(near.labels, object), np.array(far.labels, object)
    is_same_track = labels[0][near.object_label[near_rows]] == labels[1][far.object_label[far_rows]]
    is_same_track &= near.object_id[near_rows] >= 0
    fraction = (number - near.frames[0]) / (far.frames[0] - near.frames[0])
    boxes = near.boxes.copy()
    boxes[near_rows[is_same_track]] += fraction * (
        far.boxes[far_rows[is_same_track]] - boxes[near_rows[is_same_track]]
    )
    return replace(near, boxes=boxes)


class _GraphInterpolator:
    """Computes the graph of any frame from a stream of sampled frames, in ascending order."""

    def __init__(self, chunks: Iterable[VideoSceneGraph], timeline: Timeline, fps: float) -> None:
        self._remaining, self._timeline, self._fps = _iter_frame_graphs(chunks), timeline, fps
        self._before: VideoSceneGraph | None = None
        self._row = -1  # of `_before`, in the timeline
        self.upcoming = next(self._remaining, None)
        self._lifetime = compute_box_lifetime(timeline, fps)

    def get_graph(self, frame: Frame) -> VideoSceneGraph | None:
        while self.upcoming and self.upcoming.frames[0] <= frame.number:
            self._before, self.upcoming = self.upcoming, next(self._remaining, None)
            self._row += 1
        timeline, row, before, after = self._timeline, self._row, self._before, self.upcoming
        if before and after and not timeline.absences[row]:
            near, far = (before, after) if frame.number < timeline.stops[row] else (after, before)
            return _interpolate_boxes(near, far, frame.number)
        if after and frame.number >= timeline.starts[row + 1]:
            return after
        if not before or frame.number < timeline.stops[row]:
            return before
        age = (frame.number - before.frames[0]) / self._fps
        if frame.time is not None and before.times is not None:
            age = frame.time - before.times[0]
        return before.without_relations() if age <= self._lifetime else None


def write_overlay(
    source: FrameSource,
    chunks: Iterable[VideoSceneGraph],
    timeline: Timeline,
    path: StrPath,
    start: float | None = None,
    end: float | None = None,
    numbers: range = ALL_FRAMES,
) -> None:
    """Write an annotated MP4.

    Between sampled frames, boxes are interpolated and relations are those of the nearer frame.

    Args:
        source: the input video.
        chunks: consecutive chunks of its graph, which are read lazily.
        timeline: of the whole graph.
        path: the output file.
        start, end: the time range ``[start, end)`` to write, in seconds.
        numbers: the frame numbers to write.
    """
    chunks = iter(chunks)
    first = next(chunks, None)
    fps = get_playback_fps(source, first)
    interpolator = _GraphInterpolator(chain([first] if first else [], chunks), timeline, fps)
    with open_video_writer(path, fps) as writer:
        for frame in iter_frames_within(source, numbers, start, end):
            graph = interpolator.get_graph(frame)
            image = draw_frame(frame.image, graph, 0) if graph else _upscale_image(frame.image)
            writer.write(image, frame.time)
        if interpolator.upcoming and end is None:
            raise source.build_missing_frame_error(interpolator.upcoming.frames[0], frame.number)
