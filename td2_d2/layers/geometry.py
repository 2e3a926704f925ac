"""Shape, layout and motion features, computed from boxes alone.

All are invariant to translating and scaling the image, so a model transfers between cameras.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..structures.boxes import compute_box_area, compute_box_intersection
from ..structures.clip import ClipFeatures
from ..structures.timeline import TICK_TOLERANCE

LAGS = (-3, -1, 1, 3)  # the offsets, in steps of a clip, over which motion is measured
_SPEED_FRAMES = 30  # speeds are in box sizes per this many ticks

SHAPE_WIDTH = 1
TIMING_WIDTH = 2 * len(LAGS)
MOTION_WIDTH = 5 * len(LAGS)
LAYOUT_WIDTH = 24
PAIR_MOTION_WIDTH = 6 * len(LAGS)


def _compress_range(values: np.ndarray) -> np.ndarray:
    """Apply a function that is linear near 0 and logarithmic far from it."""
    return np.arcsinh(2 * values)


def _compute_center_and_sides(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    boxes = boxes.astype(np.float32)
    return (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(boxes[:, 2:] - boxes[:, :2], 1.0)


def _compute_norm(vectors: np.ndarray) -> np.ndarray:
    return np.hypot(vectors[..., 0], vectors[..., 1])


def compute_shape_features(boxes: np.ndarray) -> np.ndarray:
    """Return the (N, SHAPE_WIDTH) log aspect ratios of (N, 4) ``boxes``."""
    sides = _compute_center_and_sides(boxes)[1]
    return np.log(sides[:, :1] / sides[:, 1:])


def layout_features(subjects: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Return (P, LAYOUT_WIDTH) features of each object's box relative to its subject's.

    Args:
        subjects, objects: (P, 4) the two boxes of each pair, as x1, y1, x2, y2.
    """
    subjects, objects = subjects.astype(np.float32), objects.astype(np.float32)
    (center_s, sides_s), (center_o, sides_o) = map(_compute_center_and_sides, (subjects, objects))
    offset = center_o - center_s
    size_s = np.sqrt(sides_s[:, :1] * sides_s[:, 1:])
    gap = np.abs(offset) - (sides_s + sides_o) / 2  # negative where the boxes overlap
    edges = objects - subjects
    intersection = compute_box_intersection(subjects, objects)
    area_s, area_o = (np.maximum(compute_box_area(boxes), 1.0) for boxes in (subjects, objects))
    lengths = [offset / sides_s, offset / sides_o, np.abs(offset) / size_s, gap / size_s]
    lengths += [edges / np.tile(sides_s, 2), edges / np.tile(sides_o, 2)]
    lengths += [_compute_norm(np.maximum(gap, 0))[:, None] / size_s]
    overlaps = [
        intersection / area_s,
        intersection / area_o,
        intersection / np.maximum(area_s + area_o - intersection, 1),
    ]
    ratios = np.log(sides_o / sides_s)
    aspects = compute_shape_features(subjects), compute_shape_features(objects)
    return np.column_stack([_compress_range(np.hstack(lengths)), ratios, *aspects, *overlaps])


_TrackPoints = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each object and lag, a point on its track: two object rows and an interpolation fraction."""


def _find_points_by_index(track: np.ndarray) -> _TrackPoints:
    """Return the track points at ``LAGS``, where a step is one box of the track."""
    order = np.argsort(track, kind="stable")
    first, end = np.searchsorted(track[order], [track, track + 1])[..., None]
    lagged_rows = order[np.clip(np.argsort(order)[:, None] + LAGS, first, end - 1)]
    return lagged_rows, lagged_rows, np.zeros(lagged_rows.shape, np.float32)


def _find_points_by_time(track: np.ndarray, time: np.ndarray, step: int) -> _TrackPoints:
    """Return the track points at ``LAGS``, where a step is ``step`` ticks.

    Near either end of a track, a lag is clamped to the number of whole steps that fit.
    """
    # Offset the tracks so that they do not overlap in time, and one search covers all of them.
    position = time + track * (time.max(initial=0) + 1)
    order = np.argsort(position, kind="stable")
    first, end = np.searchsorted(track[order], [track, track + 1])[..., None]
    sorted_position, current = position[order], position[:, None]
    steps = np.clip(
        LAGS,
        -((current - sorted_position[first] + TICK_TOLERANCE) // step),
        (sorted_position[end - 1] - current + TICK_TOLERANCE) // step,
    )
    target = np.clip(current + step * steps, sorted_position[first], sorted_position[end - 1])
    before = np.searchsorted(sorted_position, target, "right") - 1
    after = np.minimum(before + 1, end - 1)
    fraction = (target - sorted_position[before]) / np.maximum(
        sorted_position[after] - sorted_position[before], 1e-9
    )
    return order[before], order[after], fraction.astype(np.float32)


class Motion:
    """The displacement of each object along its track, at offsets of ``LAGS`` steps.

    If the clips have ticks, a step is ``step`` ticks, and boxes between frames are interpolated.
    The features are therefore independent of the frame rate.
    """

    def __init__(self, clips: ClipFeatures, step: int = 1) -> None:
        ticks = clips.frame_tick
        time = (clips.frame_number if ticks is None else ticks)[clips.object_frame]
        if clips.frame_stretch is not None:  # also use the frames of the stretch's other clips
            clips = replace(clips, frame_clip=clips.frame_stretch)
        track = clips.object_tracks
        points = (
            _find_points_by_index(track)
            if ticks is None
            else _find_points_by_time(track, time, step)
        )
        before, after, fraction = points[0], points[1], points[2][..., None]

        def interpolate_at_lags(values: np.ndarray) -> np.ndarray:
            return values[before] + fraction * (values[after] - values[before])

        self._elapsed = (interpolate_at_lags(time[:, None])[..., 0] - time[:, None]).astype(
            np.float32
        )
        # The rate is 0 at either end of a track, where no time elapses.
        self._rate = _SPEED_FRAMES / np.where(self._elapsed == 0, np.inf, self._elapsed)[..., None]
        center, sides = _compute_center_and_sides(clips.boxes)
        self._size = np.sqrt(sides[:, 0] * sides[:, 1])[:, None, None]
        self._velocity = (interpolate_at_lags(center) - center[:, None]) * self._rate
        self._growth = np.log(interpolate_at_lags(sides) / sides[:, None]) * self._rate

    def compute_timing_features(self) -> np.ndarray:
        """Return (N, TIMING_WIDTH): per lag, whether the track continues, and the log tick gap."""
        return np.hstack([self._elapsed != 0, np.log1p(np.abs(self._elapsed)) / 3])

    def compute_object_features(self) -> np.ndarray:
        """Return (N, MOTION_WIDTH): per lag, the velocity, the speed and the growth rate."""
        velocity = self._velocity / self._size
        features = [velocity, _compute_norm(velocity)[..., None], self._growth]
        return _compress_range(np.concatenate(features, -1)).reshape(-1, MOTION_WIDTH)

    def compute_pair_features(self, pairs: np.ndarray) -> np.ndarray:
        """Return (P, PAIR_MOTION_WIDTH): per lag, the relative velocity, speeds and co-motion."""
        subject_velocity, object_velocity = (
            self._velocity[rows] / self._size[pairs[:, 0]] for rows in pairs.T
        )
        relative_velocity = object_velocity - subject_velocity
        speeds = np.stack(
            [
                _compute_norm(subject_velocity),
                _compute_norm(object_velocity),
                _compute_norm(relative_velocity),
            ],
            -1,
        )
        co_motion = 1 - speeds[..., 2:] / (speeds[..., :1] + speeds[..., 1:2] + 0.1)
        features = [_compress_range(relative_velocity), _compress_range(speeds), co_motion]
        return np.concatenate(features, -1).reshape(-1, PAIR_MOTION_WIDTH)


def compute_box_masks(pair_boxes: Tensor, side: int) -> Tensor:
    """Return (P, 2, side, side) masks of each box's coverage of the cells of the union box.

    Values range from -0.5 to 0.5. As in STTran, the coverages of a cell's two edges are multiplied.

    Args:
        pair_boxes: (P, 2, 4) the two boxes of each pair.
        side: the number of cells along each axis.
    """
    low = pair_boxes[..., :2].amin(1, keepdim=True)
    extent = (pair_boxes[..., 2:].amax(1, keepdim=True) - low).clamp_min(1e-6)
    start, end = ((corner - low) * side / extent for corner in pair_boxes.split(2, -1))
    cell = torch.arange(side, device=pair_boxes.device)
    coverage = (cell + 1 - start[..., None]).clamp(0, 1) * (end[..., None] - cell).clamp(0, 1)
    return coverage[:, :, 1, :, None] * coverage[:, :, 0, None, :] - 0.5
