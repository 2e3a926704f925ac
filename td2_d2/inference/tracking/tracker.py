"""Linking per-frame boxes, from a detector or from a user, into tracks."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
from fvcore.common.config import CfgNode

from ...config import get_detector_profile
from ...config.stage_settings import PipelineSettings
from ...layers.linking import StepClock
from ...structures import ClassVotes, FrameBatch, VideoSceneGraph
from ...utils.stages import Stage
from .appearance import compute_color_histograms
from .association import Associator
from .optical_flow import clip_boxes, propagate_boxes


@dataclass
class _Track:
    # The first three describe the last frame that has the track.
    frame_index: int = 0  # within the shot
    step: float = 0.0
    detection_count: int = 0  # the shot's detected frames up to it
    box: np.ndarray = field(default_factory=lambda: np.zeros(4))
    top_scores: list[float] = field(default_factory=list)  # in descending order
    output_id: int | None = None  # assigned when the track is first emitted


@dataclass
class _PendingFrame:
    frame: FrameBatch
    boxes: dict[int, np.ndarray]  # by track key: the frame's own boxes, then interpolated ones


@dataclass
class _Shot:
    """The tracker's state between two cuts."""

    associator: Associator
    tracks: dict[int, _Track] = field(default_factory=dict)
    votes: ClassVotes = field(default_factory=ClassVotes)
    pending: deque[_PendingFrame] = field(default_factory=deque)
    frame_count: int = 0
    detection_count: int = 0  # the frames that the detector has seen
    scored_count: int = 0  # the frames that count toward a track's score
    previous: FrameBatch | None = None  # with the boxes of `previous_keys`
    previous_keys: list[int] = field(default_factory=list)
    previous_age: int = 0  # the frames from the last detected frame to `previous`


class Tracker(Stage[FrameBatch, FrameBatch]):
    """Links one video's boxes, ends all tracks at a cut, and votes on each track's class.

    A user's boxes are all emitted, with their own scores. A detector's tracks are refined:

    - Short gaps are interpolated.
    - Each box gets the score that its track reaches in ``MODEL.DETECTOR.SURE_FRAMES`` frames, or in
      half the frames of a shorter shot. A track with fewer boxes than that is dropped.
    - Between key frames, boxes move by optical flow. Only the first such frame counts toward a
      score, so one detection confirms no track.

    Args:
        cfg: the model's config.
        lookahead: the frames by which the output is delayed.
        detect: returns one frame's objects. With it the boxes are a detector's, and a new object
            is detected again in the next frame, because it may be gone by the next key frame.
    """

    def __init__(
        self,
        cfg: CfgNode,
        lookahead: int,
        detect: Callable[[FrameBatch], VideoSceneGraph] | None = None,
    ) -> None:
        self._cfg, self._lookahead, self._detect = cfg, lookahead, detect
        self._settings = PipelineSettings.from_config(cfg)
        self._confirmation_frames = max(1, cfg.MODEL.DETECTOR.SURE_FRAMES) if detect else 0
        self._confirmation_score = get_detector_profile(cfg).sure_score if detect else 0.0
        self._clock, self._step = StepClock.from_config(cfg), 0.0
        self._next_id = self._redetection_cooldown = 0
        self._shot = self._create_shot()

    def _create_shot(self) -> _Shot:
        return _Shot(Associator(self._settings.association, self._cfg.MODEL.LINKING.MAX_GAP))

    def _has_unconfirmed_track(self) -> bool:
        """Return whether the previous frame detected a confident box of an unconfirmed track.

        A shot's first frame is excluded, because all its tracks are new.
        """
        shot, min_score = self._shot, self._confirmation_score
        if shot.previous is None or shot.previous_age or shot.frame_count == 1:
            return False
        keys = compress(shot.previous_keys, shot.previous.graph.object_score >= min_score)
        counts = (sum(score >= min_score for score in shot.tracks[key].top_scores) for key in keys)
        return any(count < self._confirmation_frames for count in counts)

    def _complete_objects(self, frame: FrameBatch) -> tuple[FrameBatch, int]:
        """Return the frame with its objects, and the number of frames since they were detected."""
        shot = self._shot
        self._redetection_cooldown -= 1
        if frame.is_key_frame or self._detect is None:
            return frame, 0
        if shot.previous is None or (
            self._redetection_cooldown <= 0 and self._has_unconfirmed_track()
        ):
            self._redetection_cooldown = self._settings.tracker.redetection_interval
            return replace(frame, graph=self._detect(frame)), 0
        graph = replace(shot.previous.graph, frames=frame.graph.frames, times=frame.graph.times)
        return replace(frame, graph=graph), shot.previous_age + 1

    def _associate_boxes(self, frame: FrameBatch, fixed_keys: list[int] | None = None) -> list[int]:
        graph, colors = frame.graph, None
        if frame.thumbnail is not None:
            relative_boxes = graph.boxes / np.tile([graph.width, graph.height], 2)
            colors = compute_color_histograms(frame.thumbnail, relative_boxes)
        steps = self._clock.advance_to_frame(graph, self._cfg.INPUT.FPS)
        self._step += steps
        fixed_ids = None if fixed_keys is None else np.array(fixed_keys, np.int64)
        return self._shot.associator.assign_ids(graph, steps, colors, fixed_ids).tolist()

    def _locate_tracks(self, frame: FrameBatch, age: int) -> dict[int, np.ndarray]:
        """Return each track's box in this frame, in the order of the frame's objects."""
        shot = self._shot
        if shot.previous is None or not (age or shot.previous_age):
            return dict(zip(self._associate_boxes(frame), frame.graph.boxes))
        previous, keys, image = shot.previous, shot.previous_keys, frame.images[0]
        flow_size = self._settings.tracker.flow_size
        propagated = propagate_boxes(previous.images[0], image, previous.graph.boxes, flow_size)
        if age:
            self._associate_boxes(
                replace(frame, graph=replace(frame.graph, boxes=propagated)), keys
            )
            return dict(zip(keys, propagated))
        boxes = dict(zip(self._associate_boxes(frame), frame.graph.boxes))
        # Propagated boxes drift, so the detector's correction is spread over them.
        for key, box in zip(keys, propagated):
            if key not in boxes:
                self._remove_last_boxes(key, min(shot.previous_age // 2, len(shot.pending) - 1))
                continue
            for offset in range(1, min(shot.previous_age, len(shot.pending)) + 1):
                earlier, weight = shot.pending[-offset].boxes, 1 - offset / (shot.previous_age + 1)
                earlier[key] = clip_boxes(earlier[key] + weight * (boxes[key] - box), image)
        return boxes

    def _remove_last_boxes(self, key: int, count: int) -> None:
        """Remove a lost track's boxes that are nearer to the detection that lacks it."""
        pending, track = self._shot.pending, self._shot.tracks[key]
        for offset in range(1, count + 1):
            del pending[-offset].boxes[key]
            track.frame_index -= 1
            track.box = pending[-offset - 1].boxes[key]

    def _interpolate_gap(self, key: int, track: _Track, box: np.ndarray) -> None:
        shot = self._shot
        distance = shot.frame_count - track.frame_index
        missed_one_detection = shot.detection_count - track.detection_count == 2 and distance > 2
        is_short = self._step - track.step < self._settings.tracker.max_interpolated_steps + 1.5
        if is_short or missed_one_detection:
            for offset in range(1, min(distance, len(shot.pending) + 1)):
                shot.pending[-offset].boxes[key] = box + (track.box - box) * offset / distance

    def _add_frame(self, frame: FrameBatch, age: int) -> None:
        shot, boxes, is_scored = self._shot, self._locate_tracks(frame, age), age <= 1
        graph = replace(frame.graph, boxes=np.array(list(boxes.values())).reshape(-1, 4))
        shot.detection_count += not age
        for (key, box), score in zip(boxes.items(), graph.object_score.tolist()):
            track = shot.tracks.setdefault(key, _Track(shot.frame_count))
            if self._confirmation_frames:
                self._interpolate_gap(key, track, box)
            track.frame_index, track.step, track.box = shot.frame_count, self._step, box
            track.detection_count = shot.detection_count
            if is_scored:
                scores = [*track.top_scores, score]
                track.top_scores = heapq.nlargest(self._confirmation_frames, scores)
        if is_scored:
            weights = (graph.object_score + 1e-9).tolist()
            shot.votes.add_votes(boxes, graph.object_label.tolist(), weights)
        shot.previous, shot.previous_keys = replace(frame, graph=graph), list(boxes)
        shot.pending.append(_PendingFrame(frame, boxes))
        shot.previous_age = age
        shot.frame_count += 1
        shot.scored_count += is_scored

    def _emit_frame(self) -> FrameBatch:
        shot = self._shot
        pending = shot.pending.popleft()
        graph, keys = pending.frame.graph, list(pending.boxes)
        if self._confirmation_frames:
            rank = min(self._confirmation_frames, (shot.scored_count + 1) // 2)
            keys = [key for key in sorted(keys) if len(shot.tracks[key].top_scores) >= rank]
            graph = replace(
                graph,
                object_frame=np.zeros(len(keys), np.int64),
                boxes=np.array([pending.boxes[key] for key in keys]).reshape(-1, 4).round(2),
                object_score=np.array([shot.tracks[key].top_scores[rank - 1] for key in keys]),
            )
        for track in (shot.tracks[key] for key in keys):
            if track.output_id is None:
                track.output_id, self._next_id = self._next_id, self._next_id + 1
        graph = replace(
            graph,
            object_id=np.array([shot.tracks[key].output_id for key in keys], np.int64),
            object_label=shot.votes.get_labels(keys),
        )
        active_keys, oldest_index = shot.associator.active_ids, shot.frame_count - len(shot.pending)
        shot.tracks = {
            key: track
            for key, track in shot.tracks.items()
            if key in active_keys or track.frame_index >= oldest_index
        }
        shot.votes.retain_ids(shot.tracks)
        return replace(pending.frame, graph=graph)

    def update(self, frames: FrameBatch) -> Iterator[FrameBatch]:
        for frame in frames.split_frames():
            if frame.starts_shot:
                yield from self.flush()
            self._add_frame(*self._complete_objects(frame))
            if len(self._shot.pending) > self._lookahead:
                yield self._emit_frame()

    def flush(self) -> Iterator[FrameBatch]:
        while self._shot.pending:
            yield self._emit_frame()
        self._shot = self._create_shot()
