"""Running a model that takes clips of images and has no encoder, on a video of any length."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from fvcore.common.config import CfgNode
from torch import nn

from ..config import get_vocabulary
from ..data.mapper import VideoMapper
from ..data.windows import Window, build_window_stage, drop_duplicate_frames, get_tick_rate
from ..errors import InputError, NotFiniteError
from ..layers.linking import Linker
from ..structures import FrameBatch, VideoRecord, VideoSceneGraph
from ..structures.blocks import select_frame_numbers
from ..structures.clip import ClipFeatures
from ..utils.stages import FlatMapStage, Lookahead, MapStage, Stage
from .job import VideoJob
from .resume.result_cache import ResultCache


def _validate_output(graph: VideoSceneGraph, clip: VideoSceneGraph) -> VideoSceneGraph:
    """Return the model's result for a clip, with the clip's metadata."""
    if not np.array_equal(graph.frames, clip.frames):
        raise ValueError("the model must return a graph with the `frames` of the record's graph")
    columns = graph.boxes, graph.object_score, graph.relation_score
    if not all(np.isfinite(column).all() for column in columns):
        raise NotFiniteError(f"the boxes or scores for {clip.video_id!r} are not finite")
    if any(((scores < 0) | (scores > 1)).any() for scores in columns[1:]):
        raise ValueError("the model must return scores from 0 to 1, not logits")
    if (graph.boxes[:, 2:] < graph.boxes[:, :2]).any():
        raise ValueError("the model must return boxes as x1, y1, x2, y2, and none inverted")
    names = "video_id", "width", "height", "fps", "times", "joining"
    return replace(graph, **{name: getattr(clip, name) for name in names}, features={})


class EndToEndAdapter:
    """The ``ModelAdapter`` of a custom meta-architecture: convert images, window, score and link.

    If a mapper has added "images" to a job's record, they replace the decoded frames. The other
    keys that it added are passed to the model with every clip.
    """

    uses_feature_cache = False

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        self._cfg, self._model, self.reads_pixels = cfg, model, cfg.MODEL.APPEARANCE
        self._mapper = VideoMapper(cfg, is_train=False)

    def check_pairs(self, video: VideoSceneGraph) -> None:
        """Accept any number of pairs, because the model forms them itself."""

    def _convert_images(self, job: VideoJob, fps: float, frames: FrameBatch) -> FrameBatch:
        images: list[Any] = []
        if job.record and "images" in job.record:
            rows = np.searchsorted(job.objects.frames, frames.frame_number)
            images = [job.record["images"][row] for row in rows]
        elif frames.images:
            images = list(self._mapper.to_tensor(frames.images))
        return FrameBatch(frames.graph, images, fps)

    @torch.no_grad()
    def _predict_clip(self, job: VideoJob, clip: FrameBatch) -> VideoSceneGraph:
        proxies, video = job.proxy_classes, clip.graph
        model_input = proxies.to_model_classes(video) if proxies else video
        vocabulary = get_vocabulary(self._cfg).extended(model_input.labels, ())
        record = {
            k: v for k, v in (job.record or {}).items() if k not in VideoRecord.__annotations__
        }
        record["graph"] = replace(model_input, predicates=vocabulary.predicates)
        if clip.images:
            record["images"] = torch.stack(list(clip.images))
        graph = _validate_output(self._model([record])[0]["graph"], video).in_vocabulary(vocabulary)
        restores_classes = proxies is not None and proxies.names != proxies.model_classes
        has_input_objects = np.array_equal(graph.object_frame, video.object_frame)
        if (job.keeps_ids or restores_classes) and not has_input_objects:
            raise ValueError("where objects are given, the model must return those, in their order")
        if proxies and restores_classes:
            graph = replace(graph, labels=proxies.names, object_label=video.object_label)
        return replace(graph, object_id=video.object_id) if job.keeps_ids else graph

    def _score_window(self, job: VideoJob, window: Window[FrameBatch]) -> Iterator[VideoSceneGraph]:
        graphs = [self._predict_clip(job, clip) for clip in window.clips]
        yield select_frame_numbers(
            drop_duplicate_frames(VideoSceneGraph.cat(graphs)), window.output_frames
        )

    @staticmethod
    def _link_objects(linker: Linker, fps: float, chunk: VideoSceneGraph) -> VideoSceneGraph:
        clips = ClipFeatures.from_graph(chunk).with_ticks(chunk.fps, fps)
        return replace(chunk, object_id=linker.link_objects(clips))

    def build_stages(
        self, job: VideoJob, linker: Linker | None, lookahead: Lookahead, cache: ResultCache
    ) -> list[Stage]:
        cfg = self._cfg
        if cfg.TEST.TAU or cfg.TEST.STEADY:
            raise InputError(
                "TEST.TAU and TEST.STEADY apply only to VideoRelationNet; set them to 0"
            )
        fps = get_tick_rate(job.objects, cfg.INPUT.FPS)
        stages: list[Stage] = [
            MapStage(partial(self._convert_images, job, fps)),
            build_window_stage(cfg, FrameBatch.cat, fps, lookahead.other),
            FlatMapStage(cache.wrap_scorer(partial(self._score_window, job))),
        ]
        if linker and not job.keeps_ids:
            stages.append(
                MapStage(partial(self._link_objects, Linker.build_for_output_ids(cfg), fps))
            )
        return stages
