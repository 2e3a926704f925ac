"""The stages from a video's ``ClipFeatures`` to its scores: linking, windows and the head."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from fvcore.common.config import CfgNode

from ..data.windows import Window, batch_window_clips, build_window_stage, get_tick_rate
from ..errors import NotFiniteError, prefix_input_errors
from ..layers.linking import Linker
from ..structures import VideoSceneGraph, compute_tau_factors
from ..structures.blocks import count_blocks
from ..structures.clip import ClipFeatures
from ..structures.proxy_classes import ProxyClasses
from ..utils.stages import FlatMapStage, MapStage, Stage
from .postprocessing import ScoredPairs, apply_tau

type ScoreFunction = Callable[[Window], Iterator[VideoSceneGraph]]
"""Yields every predicate of every pair in a window's output frames, in consecutive chunks."""


@dataclass(frozen=True)
class WindowScorer:
    """The ``ScoreFunction`` of a ``VideoRelationNet``.

    Attributes:
        model: the ``VideoRelationNet``.
        video: supplies the id, the size, the frame rate and the names of the input classes.
        task: predcls, sgcls or sgdet.
        proxy_classes: names the clips' ``output_label``, if they have that column.
    """

    model: Any
    video: VideoSceneGraph
    task: str
    proxy_classes: ProxyClasses | None = None

    @torch.no_grad()
    def __call__(self, window: Window[ClipFeatures]) -> Iterator[VideoSceneGraph]:
        cfg, head, video = self.model.cfg, self.model.head, self.video
        clips, vocabulary = batch_window_clips(window.clips), head.vocabulary
        scores = np.zeros((0, len(vocabulary.predicates)))
        chunk_count = count_blocks(len(clips.pairs) * scores.shape[1])
        if len(clips.boxes):
            with prefix_input_errors(f"video {video.video_id!r}"):
                clips, score_tensor = self.model.run_head(clips, self.task)
            scores = score_tensor.numpy()
        if not np.isfinite(scores).all():
            raise NotFiniteError(f"the scores for {video.video_id!r} are not finite")
        class_names = vocabulary.objects
        if self.proxy_classes:
            class_names = self.proxy_classes.names
        elif clips.probs.shape[1] > len(class_names):  # input classes that the model lacks
            class_names = video.labels
        scored = ScoredPairs.from_clips(
            replace(video, labels=class_names), clips, scores, vocabulary
        )
        scored.smooth_scores(cfg.TEST.STEADY, get_tick_rate(video, cfg.INPUT.FPS))
        for graph in scored.iter_graphs(window.output_frames, chunk_count):
            scores = graph.relation_score.reshape(-1, scores.shape[1])
            if cfg.TEST.TAU:  # after smoothing, so that results match the curve's point at this τ
                factors = compute_tau_factors(head.predicate_counts.cpu().numpy(), cfg.TEST.TAU)
                scores = apply_tau(scores, factors, vocabulary)
            yield replace(graph, relation_score=scores.ravel().round(9))


def build_scoring_stages(
    cfg: CfgNode,
    video: VideoSceneGraph,
    score: ScoreFunction,
    linker: Linker | None,
    lookahead: float = math.inf,
) -> list[Stage]:
    """Return the stages from consecutive ``ClipFeatures``, cut anywhere, to chunks of all scores.

    Args:
        cfg: the model's config.
        video: supplies the frame rate.
        score: a ``WindowScorer``, which may be wrapped in a cache.
        linker: links the tracks that the head follows; None takes the input ids as tracks.
        lookahead: the frames that a window may wait for.
    """
    fps = get_tick_rate(video, cfg.INPUT.FPS)
    stages: list[Stage] = [MapStage(lambda clips: clips.with_ticks(video.fps, fps))]
    if linker and linker.min_score < cfg.MODEL.LINKING.ID_SCORE:
        stages.append(MapStage(Linker.build_for_output_ids(cfg).assign_output_ids))
    if linker:
        stages.append(MapStage(linker.assign_tracks))
    concatenate = partial(ClipFeatures.cat, one_clip=True)
    return [*stages, build_window_stage(cfg, concatenate, fps, lookahead), FlatMapStage(score)]
