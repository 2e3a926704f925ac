"""Assigning boxes to tracks by motion, class and color, one frame at a time.

A box's state is its center and the logarithms of its sides. Each of these four values has its own
constant-velocity Kalman filter.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...config.stage_settings import AssociationSettings
from ...structures import VideoSceneGraph, compute_box_iou


def _to_states(boxes: np.ndarray) -> np.ndarray:
    sides = np.maximum(boxes[:, 2:] - boxes[:, :2], 1.0)
    return np.c_[(boxes[:, :2] + boxes[:, 2:]) / 2, np.log(sides)]


def _to_boxes(states: np.ndarray) -> np.ndarray:
    half = np.exp(states[..., 2:]) / 2
    return np.concatenate([states[..., :2] - half, states[..., :2] + half], -1)


@dataclass
class _Tracks:
    """One row for each active track."""

    id: np.ndarray
    label: np.ndarray  # of its last box
    score: np.ndarray  # a moving average
    color: np.ndarray  # a moving average
    missed_steps: np.ndarray  # since its last box
    mean: np.ndarray  # (T, 4, 2) position and velocity
    covariance: np.ndarray  # (T, 4, 2, 2) in the units of the noise

    def __getitem__(self, rows: np.ndarray | slice) -> "_Tracks":
        return _Tracks(*(column[rows] for column in vars(self).values()))

    def __add__(self, other: "_Tracks") -> "_Tracks":
        return _Tracks(*map(np.concatenate, zip(vars(self).values(), vars(other).values())))


class Associator:
    """Assigns track ids to the boxes of consecutive frames.

    Args:
        settings: the filters' noise and the matching costs.
        max_gap: a track survives this many steps without a box.
        first_id: new tracks are numbered from here.
    """

    def __init__(self, settings: AssociationSettings, max_gap: int, first_id: int = 0) -> None:
        self._settings, self._max_gap, self._next_id = settings, max_gap, first_id
        self._measurement_variance = np.square(settings.measurement_noise)
        self._active: _Tracks | None = None

    @property
    def active_ids(self) -> set[int]:
        """The ids that a later box can still get."""
        return set() if self._active is None else set(self._active.id.tolist())

    def _predict_tracks(self, tracks: _Tracks, steps: float) -> _Tracks:
        tracks.missed_steps = tracks.missed_steps + steps
        tracks = tracks[tracks.missed_steps < self._max_gap + 1.5]
        transition = np.array([[1, steps], [0, 1]])
        tracks.mean = tracks.mean @ transition.T
        tracks.covariance = transition @ tracks.covariance @ transition.T
        tracks.covariance[..., 0, 0] += steps * np.square(self._settings.position_noise)
        tracks.covariance[..., 1, 1] += steps * np.square(self._settings.velocity_noise)
        return tracks

    def _estimate_camera_shift(self, tracks: _Tracks, observed: _Tracks) -> np.ndarray:
        """Return the translation of the whole image that aligns the most tracks with boxes."""
        min_count, max_count = self._settings.min_camera_tracks, self._settings.max_camera_tracks
        recent = tracks[tracks.missed_steps <= tracks.missed_steps.min(initial=np.inf)]
        before, after = (
            each.mean[np.argsort(-each.score, kind="stable")[:max_count], :, 0]
            for each in (recent[recent.score > 0.5], observed[observed.score > 0.5])
        )
        if min(len(before), len(after)) < min_count:
            return np.zeros(2)
        change = after[None] - before[:, None]
        shifts = np.r_[[[0, 0]], change[np.abs(change[..., 2:]).max(-1) < 0.15][:, :2]]
        shifts = shifts[np.argsort(np.hypot(*shifts.T), kind="stable")[: 2 * max_count]]
        shifted = _to_boxes(before)[None] + np.tile(shifts, 2)[:, None]
        overlap = compute_box_iou(shifted[:, :, None], _to_boxes(after)).max(2)
        best = (overlap**2).sum(1).argmax()
        return shifts[best] if (overlap[best] > 0.5).sum() >= min_count else np.zeros(2)

    def _compute_costs(self, tracks: _Tracks, observed: _Tracks, diagonal: float) -> np.ndarray:
        """Return the (tracks, boxes) negative log-likelihoods."""
        settings, position = self._settings, tracks.mean[..., 0]
        size = np.exp(position[:, 2:].mean(1)) + settings.size_offset * diagonal
        units = np.c_[size, size, np.ones((len(size), 2))]
        variance = tracks.covariance[..., 0, 0] + self._measurement_variance
        error = (observed.mean[None, :, :, 0] - position[:, None]) / units[:, None]
        deviations, freedom = (
            np.abs(error) / np.sqrt(variance)[:, None],
            settings.degrees_of_freedom,
        )
        cost = (freedom + 1) / 2 * np.log1p(deviations**2 / freedom).sum(2)
        cost[deviations[..., :2].max(2) > settings.max_deviations] = np.inf
        track_cost = np.log(variance / self._measurement_variance).sum(1) / 2
        track_cost += settings.track_score_cost * (1 - tracks.score)
        track_cost += settings.missed_step_cost * np.log(np.maximum(tracks.missed_steps, 1))
        cost += track_cost[:, None] + settings.box_score_cost * (1 - observed.score)
        cost += settings.class_change_cost * (tracks.label[:, None] != observed.label)
        if observed.color.shape[1]:
            bhattacharyya = np.sqrt(tracks.color) @ np.sqrt(observed.color).T
            cost += settings.color_change_cost * (1 - bhattacharyya)
        return cost

    def _correct_tracks(self, tracks: _Tracks, observed: _Tracks) -> _Tracks:
        """Return each track updated with the box in the same row of ``observed``."""
        score_rate, color_rate = self._settings.score_update_rate, self._settings.color_update_rate
        first_row = tracks.covariance[..., 0, :]
        gain = first_row / (first_row[..., :1] + self._measurement_variance[:, None])
        return _Tracks(
            tracks.id,
            observed.label,
            (1 - score_rate) * tracks.score + score_rate * observed.score,
            (1 - color_rate) * tracks.color + color_rate * observed.color,
            observed.missed_steps,
            tracks.mean + gain * (observed.mean - tracks.mean)[..., :1],
            tracks.covariance - gain[..., None] * first_row[..., None, :],
        )

    def assign_ids(
        self,
        frame: VideoSceneGraph,
        steps: float,
        colors: np.ndarray | None = None,
        fixed_ids: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the (N,) track ids of the next frame's boxes.

        Args:
            frame: one frame, with its objects.
            steps: the time since the previous frame.
            colors: (N, bins) histograms that each sum to 1.
            fixed_ids: (N,) ids below ``first_id`` that are kept, or -1. With them, a box must
                also overlap its track, so that no other object gets a user's id.
        """
        count = len(frame.boxes)
        mean, covariance = np.zeros((count, 4, 2)), np.zeros((count, 4, 2, 2))
        mean[..., 0] = _to_states(frame.boxes)
        covariance[..., 0, 0] = self._measurement_variance
        covariance[..., 1, 1] = np.square(self._settings.initial_velocity_noise)
        ids = np.full(count, -1) if fixed_ids is None else fixed_ids.copy()
        colors = np.zeros((count, 0)) if colors is None else colors
        scores = frame.object_score.clip(0, 1)
        observed = _Tracks(
            ids, frame.object_label, scores, colors, np.zeros(count), mean, covariance
        )
        tracks = observed[:0] if self._active is None else self._predict_tracks(self._active, steps)
        tracks.mean[:, :2, 0] += self._estimate_camera_shift(tracks, observed)

        costs = self._compute_costs(tracks, observed, np.hypot(frame.width, frame.height))
        gain = np.maximum(self._settings.new_track_cost - costs, 0)
        if fixed_ids is not None:
            gain *= compute_box_iou(_to_boxes(tracks.mean[:, None, :, 0]), frame.boxes) > 0
            has_same_id = tracks.id[:, None] == ids
            gain = np.where(has_same_id.any(1, keepdims=True) | (ids >= 0), has_same_id, gain)
        rows, columns = linear_sum_assignment(gain, maximize=True)
        rows, columns = (indices[gain[rows, columns] > 0] for indices in (rows, columns))
        ids[columns] = tracks.id[rows]
        unmatched = np.flatnonzero(ids < 0)
        ids[unmatched] = self._next_id + np.arange(len(unmatched))
        self._next_id += len(unmatched)
        corrected = self._correct_tracks(tracks[rows], observed[columns])
        started = observed[np.delete(np.arange(count), columns)]
        self._active = corrected + started + tracks[np.delete(np.arange(len(gain)), rows)]
        return ids
