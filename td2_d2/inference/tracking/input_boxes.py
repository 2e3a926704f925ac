"""Preparing a user's boxes for a model: an id for each box, and one class for each track."""

import logging
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from fvcore.common.config import CfgNode

from ...config.stage_settings import PipelineSettings
from ...data.windows import get_tick_rate
from ...layers.linking import StepClock
from ...structures import (
    FrameBatch,
    VideoSceneGraph,
    has_reused_ids,
    to_ticks,
    unify_classes_by_track,
)
from ...utils.stages import Stage
from .association import Associator

logger = logging.getLogger(__name__)

MAX_TRACK_ID = 2**62 - 1
"""The largest id that a stream accepts. Those above it mark boxes that continue no track."""


def _build_associator(cfg: CfgNode, first_id: int) -> Associator:
    settings = PipelineSettings.from_config(cfg).association
    return Associator(settings, cfg.MODEL.LINKING.MAX_GAP, first_id)


class MissingIdFiller(Stage[FrameBatch, FrameBatch]):
    """Gives a box with a negative id that of a track which it continues, or else drops it.

    It cannot start a track, because any new id could collide with a later one of the caller's.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self._associator = _build_associator(cfg, MAX_TRACK_ID + 1)
        self._clock, self._fps = StepClock.from_config(cfg), cfg.INPUT.FPS

    def update(self, frame: FrameBatch) -> Iterable[FrameBatch]:
        graph, steps = frame.graph, self._clock.advance_to_frame(frame.graph, self._fps)
        ids = self._associator.assign_ids(graph, steps, fixed_ids=graph.object_id.clip(-1))
        graph = replace(graph, object_id=ids).select_objects(ids <= MAX_TRACK_ID)
        return (replace(frame, graph=graph),)


def _fill_missing_ids(boxes: VideoSceneGraph, cfg: CfgNode) -> VideoSceneGraph:
    """Give each box with no id that of a track which it continues, or else an unused id."""
    is_missing = boxes.object_id < 0
    ids = np.unique(boxes.object_id[~is_missing])
    fps = get_tick_rate(boxes, cfg.INPUT.FPS)
    ticks = to_ticks(boxes.frames, boxes.seconds, fps)
    offsets = np.searchsorted(boxes.object_frame, np.arange(len(ticks) + 1))
    track = np.where(is_missing, -1, np.searchsorted(ids, boxes.object_id))
    # Forward and then backward, because many trackers assign an id only after a few frames.
    for direction in (1, -1):
        clock, associator = StepClock.from_config(cfg), _build_associator(cfg, len(ids))
        track[track >= len(ids)] = -1
        for index in range(len(ticks))[::direction]:
            rows = slice(offsets[index], offsets[index + 1])
            steps = clock.advance_to_tick(direction * ticks[index] if fps else None)
            frame = boxes.objects_in(np.array([index]))
            track[rows] = associator.assign_ids(frame, steps, fixed_ids=track[rows])
    unused_ids = ids[-1] + 1 + np.arange(track.max() + 1 - len(ids))
    return replace(boxes, object_id=np.r_[ids, unused_ids][track])


def _drop_low_scores(boxes: VideoSceneGraph, cfg: CfgNode) -> VideoSceneGraph:
    """Drop the false positives of a detector's raw output, which would each become a track."""
    min_score = cfg.MODEL.DETECTOR.MIN_BOX_SCORE
    is_low = boxes.object_score < min_score
    if is_low.any():
        logger.warning(
            f"{boxes.video_id}: left out {is_low.sum():,} of {len(is_low):,} boxes, which have "
            f"no id and score under {min_score:g}. MODEL.DETECTOR.MIN_BOX_SCORE 0 keeps them."
        )
    return boxes.select_objects(~is_low)


def prepare_tracks(
    boxes: VideoSceneGraph, cfg: CfgNode, is_table: bool, all_scores: bool
) -> tuple[VideoSceneGraph, bool]:
    """Return the boxes with final ids and classes, and whether the results show these ids.

    Boxes that are returned with no id at all are linked by the tracker.

    Args:
        boxes: a whole video's.
        cfg: the model's config.
        is_table: a table's ids are tracks. A scene graph file's need be unique only within a frame,
            as a benchmark's are, unless the model trusts them.
        all_scores: the results are for evaluation, so objects that are not tracks stay unchanged.
    """
    are_tracks = is_table or cfg.MODEL.LINKING.TRUST_IDS
    if not are_tracks and has_reused_ids(boxes):
        if all_scores:
            return boxes, False
        return replace(boxes, object_id=-1 - np.arange(len(boxes.boxes))), False
    if (is_missing := boxes.object_id < 0).all() and is_missing.any():
        return _drop_low_scores(boxes, cfg), False
    if is_missing.any():
        boxes = _fill_missing_ids(boxes, cfg)
    if are_tracks or not all_scores:
        boxes = unify_classes_by_track(boxes)
    return boxes, True
