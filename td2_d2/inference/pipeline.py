"""The one list of stages from a video's frames to its scores, for any model and any input."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from fvcore.common.config import CfgNode
from torch import nn

from ..config import get_detector_profile, get_inference_task, get_output_classes, get_vocabulary
from ..config.stage_settings import PipelineSettings
from ..data.frames import iter_frame_batches
from ..errors import InputError
from ..io.tracks.class_lists import extract_numbered_classes
from ..io.tracks.reader import has_track_ids
from ..layers.linking import Linker
from ..modeling import VideoRelationNet
from ..structures import FrameBatch, VideoRecord, VideoSceneGraph, build_task_input
from ..structures.proxy_classes import ProxyClasses
from ..utils.stages import Lookahead, MapStage, Pipeline, Stage
from .adapters import ModelAdapter, RelationNetAdapter
from .class_map import ClassMap, ClassRules
from .detection.build import Detector, load_detector
from .detection.function import DetectorFunction, FunctionDetector
from .job import VideoJob
from .objects import ObjectFinder
from .open_vocabulary.classes import OpenVocabulary
from .open_vocabulary.pair_crops import PairCropEmbedder
from .open_vocabulary.relations import OpenVocabularyRelations
from .resume.result_cache import NO_CACHE, ResultCache
from .tracking.shots import ShotDetector
from .tracking.tracker import Tracker


def _build_adapter(cfg: CfgNode, model: nn.Module) -> ModelAdapter:
    if isinstance(model, VideoRelationNet):
        return RelationNetAdapter(model)
    from .end_to_end import EndToEndAdapter  # needs Detectron2, as such a model does

    return EndToEndAdapter(cfg, model)


class VideoPipeline(nn.Module):
    """A model with the stages that ``td2 predict`` runs around it. It takes whole videos' records.

    In sgdet it runs the detector ``MODEL.DETECTOR.NAME``, if there is one. Its boxes go through the
    tracker, as do input boxes without ids. A model that is trained end to end gets the video in
    windows. Classes and predicates in ``MODEL.WORDS`` are added around any model.

    Args:
        cfg: the model's config.
        model: a ``VideoRelationNet`` or a custom meta-architecture, with its weights.
        class_map: from the named detector's class names to the model's, or to None.
        detector: a function to use as the named detector.
    """

    def __init__(
        self,
        cfg: CfgNode,
        model: nn.Module,
        class_map: ClassRules | None = None,
        detector: DetectorFunction | None = None,
    ) -> None:
        super().__init__()
        self.cfg, self.model, self.training = cfg, model, model.training
        self.vocabulary, self.settings = get_vocabulary(cfg), PipelineSettings.from_config(cfg)
        self.class_rules, self._detector_function = class_map or {}, detector
        ClassMap(get_output_classes(cfg), self.class_rules)  # validates the rules before any work
        self.words, self.adapter = OpenVocabulary(cfg), _build_adapter(cfg, model)
        self.relations = (
            OpenVocabularyRelations(cfg, self.words) if cfg.MODEL.WORDS.RELATIONS else None
        )
        self.tasks = getattr(model, "tasks", (cfg.MODEL.TASK,))  # those of the model itself

    @cached_property
    def detector(self) -> Detector | None:
        """The named detector, which is loaded at first use."""
        if function := self._detector_function:
            min_score = get_detector_profile(self.cfg).min_score
            return FunctionDetector(function, min_score, extract_numbered_classes(self.class_rules))
        return load_detector(self.cfg) if self.cfg.MODEL.DETECTOR.NAME else None

    @cached_property
    def object_finder(self) -> ObjectFinder | None:
        if self.detector is None:
            return None
        return ObjectFinder(self.cfg, self.detector, self.class_rules, self.words)

    @property
    def has_new_predicates(self) -> bool:
        """Whether ``--relations`` has predicates that are scored from crops."""
        return bool(self.relations and self.relations.new_predicates)

    @property
    def needs_pixels(self) -> bool:
        """Whether the frames' images are needed even if the boxes are supplied."""
        return self.adapter.reads_pixels or self.has_new_predicates

    def get_proxies(self, names: tuple[str, ...]) -> ProxyClasses:
        """Return the model's class for each name: itself, a synonym, or the nearest in meaning."""
        return ProxyClasses(self.vocabulary.objects, names, self.words.find_proxy_labels(names))

    def _add_relation_stages(
        self, model_stages: list[Stage], job: VideoJob, cache: ResultCache
    ) -> list[Stage]:
        """Surround the model's stages with those that replace its predicates by ``--relations``."""
        if (relations := self.relations) is None:
            return model_stages
        embed = cache.wrap_embedder(lambda images: self.words.model.embed_images(images))
        embedder, proxies = PairCropEmbedder(embed, self.settings.key_frames), job.proxy_classes

        def rescore_chunk(chunk: VideoSceneGraph) -> VideoSceneGraph:
            labels = proxies.proxy_labels[chunk.object_label] if proxies else chunk.object_label
            return relations.rescore_chunk(chunk, labels, embedder.embed_pairs)

        stages = [*model_stages, MapStage(rescore_chunk)]
        return [embedder, *stages] if self.has_new_predicates else stages

    def build_stages(
        self, job: VideoJob, lookahead: Lookahead, cache: ResultCache = NO_CACHE
    ) -> list[Stage]:
        """Return the stages from one video's frames to consecutive chunks of all its scores.

        The stages take ``FrameBatch`` objects with the job's input objects. A batch with an image
        must hold one frame.

        Args:
            job: the video.
            lookahead: the frames that the stages may wait for.
            cache: wraps the networks, so that a video can be resumed.
        """
        cfg, stages = self.cfg, list[Stage]()
        linker = Linker.from_config(cfg, has_ids=job.task != "sgdet")
        if job.task == "sgdet" and self.object_finder:
            stages += self.object_finder.build_stages(lookahead, cache)
            proxies, linker = self.get_proxies(get_output_classes(cfg)), None
            job = replace(job, task="predcls", proxy_classes=proxies)
        elif job.needs_tracking:
            stages += [ShotDetector(self.settings.shots), Tracker(cfg, lookahead.tracking)]
            job = replace(job, keeps_ids=True)
        if job.task not in self.tasks:
            raise InputError(f"this model cannot do {job.task}; use {' or '.join(self.tasks)}")
        model_stages = self.adapter.build_stages(job, linker, lookahead, cache)
        if not self.adapter.reads_pixels:  # releases the images before frames are buffered
            model_stages.insert(0, MapStage(lambda frames: FrameBatch(frames.graph)))
        return stages + self._add_relation_stages(model_stages, job, cache)

    @torch.no_grad()
    def forward(self, records: Sequence[VideoRecord]) -> list[dict[str, Any]]:
        """Return ``{"graph": VideoSceneGraph}`` for each record, in the config's task."""
        task = get_inference_task(self.cfg)
        detects = task == "sgdet" and self.detector is not None
        if self.adapter.uses_feature_cache and not detects:
            return self.model(records, task)  # the same scoring stages, on cached features
        outputs, lookahead = [], self.settings.tracker.get_lookahead(is_live=False)
        for record in records:
            video = build_task_input(record["graph"], task, self.vocabulary)
            record = {**record, "graph": video}
            needs_tracking = task != "sgdet" and not has_track_ids(video)
            job = VideoJob(video, task, needs_tracking=needs_tracking, record=record)
            decodes = detects or (self.adapter.reads_pixels and "images" not in record)
            frames = iter_frame_batches(
                record, list(np.arange(len(video.frames))[:, None]), decodes
            )
            chunks = list(Pipeline(self.build_stages(job, lookahead)).process_all(frames))
            outputs.append({"graph": VideoSceneGraph.cat(chunks or [video])})
        return outputs
