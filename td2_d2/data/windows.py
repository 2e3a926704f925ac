"""Splitting videos into clips.

A clip has at most ``INPUT.WINDOW`` frames, about ``INPUT.FRAME_STEP`` ticks apart. Where the frames
are denser than that, several clips are interleaved: with a stride of 3, frames 0, 3, 6, ... are one
clip, 1, 4, 7, ... the next, and 2, 5, 8, ... the third. Every frame is therefore in a clip.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from fvcore.common.config import CfgNode

from ..structures import FrameBatch, VideoSceneGraph, find_run_starts
from ..structures.clip import ClipFeatures
from ..structures.timeline import TICK_TOLERANCE, compute_median_gap, find_absences, to_ticks
from ..utils.stages import Stage

_MAX_ABSENCE_STEPS = 3  # a longer absence starts a new clip
_CONTEXT_DIVISOR = 8  # a frame is scored with at least length // this steps of past context
_TAGGED_WINDOW_LENGTH = 512  # the frame limit of a clip that spans a whole tagged video


def _compute_clip_stride(ticks: np.ndarray, step: int) -> int:
    """Return the stride over ``ticks`` at which a clip's frames are about ``step`` ticks apart."""
    return max(1, min(round(round(step / compute_median_gap(ticks), 3)), len(ticks)))


def _split_at_absences(
    frames: np.ndarray, ticks: np.ndarray, fps: float, step: int
) -> list[np.ndarray]:
    """Split the frame rows at long absences. If ``fps`` is 0, return a single segment."""
    rows, is_long = np.arange(len(frames)), np.diff(ticks) > _MAX_ABSENCE_STEPS * step
    if not fps or not is_long.any():
        return [rows]
    return np.split(rows, np.flatnonzero(is_long & find_absences(frames, ticks / fps)) + 1)


def get_tick_rate(video: VideoSceneGraph, fps: float) -> float:
    """Return the ticks per second, or 0 if time is unknown and frames are counted instead.

    Args:
        video: the result is 0 if it has neither timestamps nor a frame rate.
        fps: the model's ``INPUT.FPS``, or at most 0 if unknown.
    """
    return fps if fps > 0 and video.seconds is not None else 0.0


def split_into_windows(
    video: VideoSceneGraph, length: int, step: int, fps: float
) -> list[np.ndarray]:
    """Return the frame rows of each training clip. Each frame is in exactly one clip.

    Args:
        video: if it has tags, each clip spans the whole video and may exceed ``length``.
        length: the maximum number of frames in a clip.
        step: the ticks between the frames of a clip.
        fps: the model's ``INPUT.FPS``.
    """
    ticks = to_ticks(video.frames, video.seconds, fps)
    stride = _compute_clip_stride(ticks, step)
    if video.tags and len(ticks):  # tags label the whole video, so each clip must span it
        stride = max(stride, math.ceil(len(ticks) / max(length, _TAGGED_WINDOW_LENGTH)))
        return [np.arange(offset, len(ticks), stride) for offset in range(stride)]
    segments = _split_at_absences(video.frames, ticks, get_tick_rate(video, fps), step)
    sequences = [rows[offset::stride] for rows in segments for offset in range(stride)]
    return [
        window
        for rows in sequences
        if len(rows)
        for window in np.array_split(rows, math.ceil(len(rows) / length))
    ]


def _iter_clip_rows(rows: np.ndarray, slots: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the rows of clips that each take one frame per slot, and together cover ``rows``.

    Where the frame rate varies, some slots have too few frames, and clips share them. The last slot
    may be truncated, so it is not shared.
    """
    starts = np.flatnonzero(find_run_starts(slots[rows]))
    sizes = np.diff(np.r_[starts, len(rows)])
    for clip_index in range(clip_count := sizes.max(initial=0)):
        indices = starts + np.r_[clip_index * sizes[:-1] // clip_count, clip_index]
        yield rows[indices[indices < len(rows)]]


def _get_ticks(frames: ClipFeatures | FrameBatch) -> np.ndarray:
    return frames.frame_number if frames.frame_tick is None else frames.frame_tick


class Window[Frames: (ClipFeatures, FrameBatch)](NamedTuple):
    """The input of one call of a model.

    Attributes:
        clips: a frame that is in several clips takes its result from the first.
        output_frames: the numbers of the frames whose results are used. The others are context.
    """

    clips: list[Frames]
    output_frames: np.ndarray


@dataclass
class _WindowStage[Frames: (ClipFeatures, FrameBatch)](Stage[Frames, Window[Frames]]):
    """Splits a video of any length into windows, in constant memory.

    Attributes:
        concatenate: joins consecutive chunks of frames.
        length: the maximum number of frames in a clip.
        step: the ticks between the frames of a clip.
        fps: from ``get_tick_rate``. If it is not 0, the chunks need their ``frame_tick``.
    """

    concatenate: Callable[[list[Frames]], Frames]
    length: int
    step: int
    fps: float = 0.0

    def _split_segments(self, frames: Frames) -> list[np.ndarray]:
        return _split_at_absences(frames.frame_number, _get_ticks(frames), self.fps, self.step)


@dataclass
class SlidingWindows[Frames: (ClipFeatures, FrameBatch)](_WindowStage[Frames]):
    """Overlapping windows, which do not depend on where the input chunks are split.

    Time is divided into slots of ``step`` ticks, and a window has ``length`` slots that contain a
    frame. An eighth of the window on each side is context, and is output by the adjacent window.
    """

    _buffer: list[Frames] = field(default_factory=list, init=False)
    _first_tick: float | None = field(default=None, init=False)
    _stride: int = field(default=0, init=False)
    _context_slots: int = field(default=0, init=False)  # leading slots that were already output

    def _compute_slots(self) -> np.ndarray:
        """Return each buffered frame's slot, counted from the first."""
        ticks = np.concatenate([_get_ticks(chunk) for chunk in self._buffer])
        if self.fps and len(ticks):
            self._first_tick = ticks[0] if self._first_tick is None else self._first_tick
            return (
                np.cumsum(find_run_starts((ticks - self._first_tick + TICK_TOLERANCE) // self.step))
                - 1
            )
        self._stride = self._stride or _compute_clip_stride(ticks[: self.length], self.step)
        return np.arange(len(ticks)) // self._stride

    def _split_clips(self, frames: Frames, slots: np.ndarray) -> list[Frames]:
        clips = (
            rows
            for segment in self._split_segments(frames)
            for rows in _iter_clip_rows(segment, slots)
        )
        return [frames.select_frames(np.isin(np.arange(len(slots)), rows)) for rows in clips]

    def update(self, chunk: Frames) -> Iterator[Window[Frames]]:
        self._buffer.append(chunk)
        length, margin = self.length, self.length // _CONTEXT_DIVISOR
        frame_count = sum(len(buffered.frame_number) for buffered in self._buffer)
        if frame_count <= length or (slots := self._compute_slots())[-1] < length:
            return
        frames = self.concatenate(self._buffer)
        while slots[-1] >= length:
            clips = self._split_clips(frames.select_frames(slots < length), slots[slots < length])
            is_output = (slots >= self._context_slots) & (slots < length - margin)
            yield Window(clips, frames.frame_number[is_output])
            keep = slots >= length - 2 * margin
            frames, slots = frames.select_frames(keep), slots[keep] - slots[keep][0]
            self._buffer, self._context_slots = [frames], margin

    def flush(self) -> Iterator[Window[Frames]]:
        if self._buffer:
            frames, slots = self.concatenate(self._buffer), self._compute_slots()
            output_frames = frames.frame_number[slots >= self._context_slots]
            yield Window(self._split_clips(frames, slots), output_frames)


@dataclass
class CausalWindows[Frames: (ClipFeatures, FrameBatch)](_WindowStage[Frames]):
    """One window for each single frame, whose only clip ends with that frame."""

    _history: deque[tuple[float, Frames]] = field(default_factory=deque, init=False)

    def update(self, frame: Frames) -> Iterator[Window[Frames]]:
        history, context_length = self._history, self.length // _CONTEXT_DIVISOR
        history.append((float(_get_ticks(frame)[0]), frame))
        selected = [history[-1]]
        for tick, earlier in reversed(history):
            if len(selected) > context_length:
                break
            if selected[-1][0] - tick >= self.step - TICK_TOLERANCE:
                selected.append((tick, earlier))
        while len(selected) > context_length and history[0][0] < selected[-1][0]:
            history.popleft()
        clip = self.concatenate([selected_frame for _, selected_frame in reversed(selected)])
        start = self._split_segments(clip)[-1][0]
        yield Window([clip.select_frames(np.arange(len(selected)) >= start)], frame.frame_number)


def build_window_stage(cfg: CfgNode, concatenate: Callable, fps: float, lookahead: float) -> Stage:
    """Return the stage that splits a video into the windows of a config's model.

    Args:
        cfg: supplies ``INPUT.WINDOW`` and ``INPUT.FRAME_STEP``.
        concatenate, fps: see ``_WindowStage``.
        lookahead: the frames that a window may wait for: ``math.inf`` or 0.
    """
    stage_class = SlidingWindows if lookahead else CausalWindows
    return stage_class(concatenate, cfg.INPUT.WINDOW, cfg.INPUT.FRAME_STEP, fps)


def batch_window_clips(clips: list[ClipFeatures]) -> ClipFeatures:
    """Batch a window's clips, giving those that overlap in time the same ``frame_stretch``."""
    batch = ClipFeatures.cat(clips)
    if batch.frame_tick is None or len(clips) < 2:
        return batch
    first_frames, last_frames = np.array([clip.frame_number[[0, -1]] for clip in clips]).T
    segment = np.cumsum(np.r_[False, first_frames[1:] > np.maximum.accumulate(last_frames)[:-1]])
    return replace(batch, frame_stretch=segment[batch.frame_clip])


def drop_duplicate_frames(window: VideoSceneGraph) -> VideoSceneGraph:
    """Sort the concatenated results of a window's clips, and keep each frame's first result."""
    window = window.in_frame_order()
    is_first = find_run_starts(window.frames)
    return window if is_first.all() else window.select_frames(is_first)
