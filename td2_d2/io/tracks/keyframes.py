"""Interpolation of tracks that a labeling tool stores as keyframes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...errors import MAX_INTERPOLATED_BOXES, InputError
from ...structures import VideoSceneGraph, deduplicate_names, find_name_indices
from ..graphs import check_graph, check_in_frame


class KeyframeTrack(NamedTuple):
    """A track with K keyframes in any order. Of two entries for one frame, the later is used."""

    id: int
    label: str
    frames: np.ndarray  # (K,)
    boxes: np.ndarray  # (K, 4) corners, in pixels
    is_visible: np.ndarray  # (K,) whether the keyframe itself has a box
    is_continued: np.ndarray  # (K,) whether it continues to the next keyframe or the video's end


def interpolate_boxes(frames: np.ndarray, keyframes: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return (F, 4) linearly interpolated boxes, constant outside the range of ``keyframes``.

    Args:
        frames: (F,) the frame numbers to interpolate at.
        keyframes: (K,) ascending frame numbers.
        boxes: (K, 4) the corners at ``keyframes``.
    """
    return np.column_stack([np.interp(frames, keyframes, corner) for corner in boxes.T])


def compute_rotated_bounds(boxes: np.ndarray, degrees: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """Return the (K, 4) axis-aligned bounding boxes of rotated boxes.

    Args:
        boxes: (K, 4) the corners before rotation.
        degrees: (K,) clockwise rotation angles.
        pivot: (K, 2) centers of rotation.
    """
    points = boxes[:, [0, 2, 2, 0]] + 1j * boxes[:, [1, 1, 3, 3]]
    center = pivot[:, :1] + 1j * pivot[:, 1:]
    points = center + (points - center) * np.exp(1j * np.radians(degrees))[:, None]
    return np.c_[points.real.min(1), points.imag.min(1), points.real.max(1), points.imag.max(1)]


def _interpolate_track(track: KeyframeTrack, frames: range) -> tuple[np.ndarray, np.ndarray]:
    """Return the members of ``frames`` in which ``track`` is visible, and its boxes in them."""
    keyframes, rows = np.unique(track.frames[::-1], return_index=True)
    boxes, is_visible, is_continued = (column[::-1][rows] for column in track[3:])
    stop = frames.stop if is_continued[-1] else min(keyframes[-1] + 1, frames.stop)
    first = max(keyframes[0], frames.start)
    indices = np.arange(first + (frames.start - first) % frames.step, stop, frames.step)
    previous = np.searchsorted(keyframes, indices, "right") - 1
    is_keyframe = indices == keyframes[previous]
    indices = indices[np.where(is_keyframe, is_visible[previous], is_continued[previous])]
    return indices, interpolate_boxes(indices, keyframes, boxes)


def build_interpolated_graph(
    tracks: Sequence[KeyframeTrack], frames: range, video: VideoSceneGraph
) -> VideoSceneGraph:
    """Return a validated copy of ``video`` with the interpolated boxes of ``tracks``.

    Args:
        tracks: the tracks. Those without keyframes are skipped.
        frames: the frame numbers to interpolate at.
        video: an empty graph with the video's id and size.
    """
    dense_tracks, box_count = [], 0
    for track in (track for track in tracks if len(track.frames)):
        if not np.isfinite(track.boxes).all() or not track.label.strip():
            raise InputError(f"track {track.id} must have a class and finite box coordinates")
        if max(box_count, len(frames)) > MAX_INTERPOLATED_BOXES:
            raise InputError(
                f"interpolation exceeds {MAX_INTERPOLATED_BOXES:,} boxes; split the video"
            )
        dense_tracks.append((track, *_interpolate_track(track, frames)))
        box_count += len(dense_tracks[-1][1])
    if not box_count:
        raise InputError(f"video {video.video_id!r} has no boxes; annotate it and export it again")
    originals, track_frames, boxes = zip(*dense_tracks)
    sizes = list(map(len, track_frames))
    labels = deduplicate_names(track.label for track in originals)
    frame_numbers, object_frame = np.unique(np.concatenate(track_frames), return_inverse=True)
    graph = replace(
        video,
        labels=labels,
        frames=frame_numbers,
        object_frame=object_frame,
        object_id=np.repeat([track.id for track in originals], sizes),
        object_label=np.repeat(
            find_name_indices([track.label for track in originals], labels), sizes
        ),
        boxes=np.concatenate(boxes).round(3),
        object_score=np.ones(box_count),
    ).in_frame_order()
    check_graph(graph)
    check_in_frame(graph)
    return graph
