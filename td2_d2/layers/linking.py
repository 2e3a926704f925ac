"""Eq. 1 of TD²-Net: link objects over time by class probabilities and overlap."""

from collections import deque
from dataclasses import replace
from itertools import pairwise
from statistics import median_low

import numpy as np
from fvcore.common.config import CfgNode

from ..structures import VideoSceneGraph, compute_box_iou, to_ticks
from ..structures.clip import ClipFeatures


class StepClock:
    """Counts the steps in which a track's gaps are measured.

    A step is a frame. Where frames have ticks, it lasts at least ``interval`` of them, and a long
    absence counts as the frames that would have filled it.
    """

    def __init__(self, interval: float = 1.0) -> None:
        self._interval = interval
        self._last_tick: float | None = None
        self._gaps: deque[float] = deque(maxlen=9)  # the ticks between the latest frames

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "StepClock":
        """Return a clock whose interval follows ``TEST.RATE``, or else ``INPUT.FRAME_STEP``."""
        fps, rate = cfg.INPUT.FPS, cfg.TEST.RATE
        return cls(fps / rate if rate and fps > 0 else cfg.INPUT.FRAME_STEP)

    def advance_to_frame(self, graph: VideoSceneGraph, fps: float) -> float:
        """Return the steps since the previous frame.

        Args:
            graph: one frame.
            fps: the model's ``INPUT.FPS``. Without it or without times, frames are counted.
        """
        if fps <= 0 or graph.seconds is None:
            return self.advance_to_tick(None)
        return self.advance_to_tick(float(to_ticks(graph.frames, graph.seconds, fps)[0]))

    def advance_to_tick(self, tick: float | None) -> float:
        """Return the steps from the previous frame to the frame at ``tick``, or 1 if unknown."""
        previous_tick, self._last_tick = self._last_tick, tick
        if tick is None or previous_tick is None:
            return 1.0
        self._gaps.append(tick - previous_tick)
        return self._gaps[-1] / max(self._interval, median_low(self._gaps))


class Linker:
    """Greedy one-to-one linking by ``cos(p_i, p_j) + IoU(b_i, b_j)``, a chunk of frames at a time.

    Args:
        min_score: a link needs at least this score, out of 2. The paper has no such threshold,
            which would split a track at a detector error, where D-Trans needs the track.
        max_gap: a track survives this many of the ``clock``'s steps without an object.
    """

    def __init__(self, min_score: float, max_gap: int, clock: StepClock | None = None) -> None:
        self.min_score, self.max_gap, self._clock = min_score, max_gap, clock or StepClock()
        self._step, self._track_count = 0.0, 0
        # One row for each active track: its id, its last step, its last box and probabilities.
        self._active_tracks: np.ndarray | None = None

    @classmethod
    def from_config(cls, cfg: CfgNode, has_ids: bool) -> "Linker | None":
        """Return the linker of one video, or None if its input ids are taken as the tracks.

        Args:
            cfg: supplies ``MODEL.LINKING``.
            has_ids: whether the objects come with ids.
        """
        node = cfg.MODEL.LINKING
        if has_ids and node.TRUST_IDS:
            return None
        return cls(node.MIN_SCORE, node.MAX_GAP, StepClock.from_config(cfg))

    @classmethod
    def build_for_output_ids(cls, cfg: CfgNode) -> "Linker":
        """Return a stricter linker, for result ids that must not switch between objects."""
        node = cfg.MODEL.LINKING
        return cls(max(node.MIN_SCORE, node.ID_SCORE), node.MAX_GAP, StepClock.from_config(cfg))

    def assign_tracks(self, chunk: ClipFeatures) -> ClipFeatures:
        """Return the video's next frames with ``track`` set."""
        return replace(chunk, track=self.link_objects(chunk))

    def assign_output_ids(self, chunk: ClipFeatures) -> ClipFeatures:
        """Return the video's next frames with ``given_id`` set, unless it already is."""
        return (
            replace(chunk, given_id=self.link_objects(chunk)) if chunk.given_id is None else chunk
        )

    def link_objects(self, chunk: ClipFeatures) -> np.ndarray:
        """Return the (N,) track ids of the objects in the video's next frames."""
        boxes, probs, object_frame = chunk.boxes, chunk.probs, chunk.object_frame
        num_frames = len(chunk.frame_number)
        unit_probs = probs / np.maximum(np.linalg.norm(probs, axis=1, keepdims=True), 1e-12)
        rows = np.column_stack([np.full(len(boxes), -1), np.zeros(len(boxes)), boxes, unit_probs])
        active = rows[:0] if self._active_tracks is None else self._active_tracks
        frame_bounds = np.searchsorted(object_frame, np.arange(num_frames + 1)).tolist()
        ticks = [None] * num_frames if chunk.frame_tick is None else chunk.frame_tick.tolist()
        for tick, (start, end) in zip(ticks, pairwise(frame_bounds)):
            self._step += self._clock.advance_to_tick(tick)
            detections = rows[start:end]
            detections[:, 1] = self._step
            active = active[self._step - active[:, 1] < self.max_gap + 1.5]
            iou = compute_box_iou(active[:, None, 2:6], detections[None, :, 2:6])
            score = active[:, 6:] @ detections[:, 6:].T + iou
            unmatched = np.ones(len(active), bool)
            for _ in range(min(score.shape)):
                track, detection = divmod(int(score.argmax()), len(detections))
                if score[track, detection] < self.min_score:
                    break
                detections[detection, 0], unmatched[track] = active[track, 0], False
                score[track] = score[:, detection] = -np.inf
            unlinked = np.flatnonzero(detections[:, 0] < 0)
            detections[unlinked, 0] = self._track_count + np.arange(len(unlinked))
            self._track_count += len(unlinked)
            active = np.concatenate([detections, active[unmatched]])
        self._active_tracks = active
        return rows[:, 0].astype(np.int64)
