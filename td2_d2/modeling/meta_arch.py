"""The ``VideoRelationNet`` meta-architecture: a frozen encoder and a trainable relation head."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from fvcore.common.config import CfgNode
from torch import nn

from ..checkpoint.frame_rate import set_frame_rate
from ..checkpoint.pretrained import read_pretrained
from ..config import copy_with_vocabulary, get_inference_task
from ..config.construction import build_from_config, get_registered_architecture, is_rcnn_class
from ..config.migrations import is_head_only_checkpoint
from ..errors import InputError, prefix_input_errors
from ..layers.linking import Linker
from ..structures import LabelStatistics, VideoRecord, VideoSceneGraph, find_name_indices
from ..structures.clip import ClipFeatures, check_pair_count
from ..utils.registry import get_registry_entry
from ..utils.stages import Pipeline
from .building import guard_model_construction
from .encoders import build_encoder
from .encoders.reader import FeatureReader
from .heads.base import RELATION_HEAD_REGISTRY, RelationHead
from .precision import is_large_head, select_dtype, use_bfloat16_autocast
from .scoring import WindowScorer, build_scoring_stages


def _apply_weights_settings(cfg: CfgNode) -> CfgNode:
    """Copy ``cfg`` and apply the settings of local ``MODEL.WEIGHTS``.

    This lets Detectron2's ``build_model`` build the network that matches those weights.
    """
    cfg, weights = cfg.clone(), cfg.MODEL.WEIGHTS
    cfg.defrost()
    if cfg.MODEL.DETECTOR.FROM_WEIGHTS and weights and Path(weights).expanduser().exists():
        read_pretrained(weights).apply_to_config(cfg)
    set_frame_rate(cfg, training=False)
    return cfg


class VideoRelationNet(nn.Module):
    """A frozen ``encoder`` turns frames into ``ClipFeatures``, and ``head`` scores their pairs."""

    HAS_ENCODER = True  # data loaders skip the images, which the model reads itself

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.cfg = cfg = copy_with_vocabulary(_apply_weights_settings(cfg))
        name = cfg.MODEL.RELATION_HEAD.NAME
        build_head = get_registry_entry(RELATION_HEAD_REGISTRY, "MODEL.RELATION_HEAD.NAME", name)
        with guard_model_construction():
            self.encoder = build_encoder(cfg)
            self._check_task(cfg.MODEL.TASK)
            self.head: RelationHead = build_from_config(build_head, cfg, self.encoder.shape)
        self.features = FeatureReader(cfg, self.encoder)
        self._has_large_head = is_large_head(self.head)

    @property
    def device(self) -> torch.device:
        return self.head.predicate_counts.device

    @property
    def detector(self) -> Any:
        """The encoder's Faster R-CNN, if it has one."""
        return getattr(self.encoder, "rcnn", None)

    @property
    def tasks(self) -> tuple[str, ...]:
        """The tasks that the encoder supports."""
        return self.encoder.tasks

    def _check_task(self, task: str) -> None:
        if task not in self.tasks:
            raise InputError(
                f"{type(self.encoder).__name__} cannot classify objects, which {task} requires; "
                "set MODEL.TASK predcls. To test on a detector's objects, set TEST.TASK sgdet "
                "and MODEL.DETECTOR.NAME, and in Python wrap the model in VideoPipeline"
            )

    def check_pairs(self, video: VideoSceneGraph) -> None:
        """Raise InputError if a frame of ``video`` has too many pairs, without encoding it."""
        label = find_name_indices(video.labels, self.head.vocabulary.objects)[video.object_label]
        with prefix_input_errors(f"video {video.video_id!r}"):
            check_pair_count(video.frames, video.object_frame, label, self.encoder.subject)

    def set_statistics(self, statistics: LabelStatistics) -> None:
        """Pass the label statistics of the training set to the head."""
        self.head.set_statistics(statistics)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        """Load the weights of the whole model, or those of a head-only checkpoint."""
        if is_head_only_checkpoint(state_dict):
            state_dict = {f"head.{name}": value for name, value in state_dict.items()}
        return super().load_state_dict(state_dict, *args, **options)

    def forward(self, inputs: Any, task: str | None = None) -> Any:
        """Compute the losses in training mode, or else predict scene graphs.

        Args:
            inputs: a list of records: clips in training, and otherwise videos of any length.
                ``ClipFeatures``, or a list of them, are passed directly to ``run_head``.
            task: predcls, sgcls or sgdet. By default, the config's task.

        Returns:
            In training, a dict of losses. Otherwise ``{"graph": VideoSceneGraph}`` for each record,
            with a score for every predicate of every pair.
        """
        if isinstance(inputs, ClipFeatures):
            inputs = [inputs]
        if isinstance(inputs[0], ClipFeatures):
            return self.run_head(ClipFeatures.cat(inputs), task or self.cfg.MODEL.TASK)
        if not self.training:
            return [
                {"graph": self._predict_graph(r, task or get_inference_task(self.cfg))}
                for r in inputs
            ]
        clips = self.features.build_training_batch(inputs, task := task or self.cfg.MODEL.TASK)
        with prefix_input_errors(
            ", ".join(f"video {record['graph'].video_id!r}" for record in inputs)
        ):
            return self.run_head(clips, task)

    def run_head(self, clips: ClipFeatures, task: str) -> Any:
        """Call ``RelationHead.forward`` at ``MODEL.PRECISION``, for training and inference alike.

        Args:
            clips: a batch of encoded clips.
            task: predcls, sgcls or sgdet.
        """
        if (
            select_dtype(self.cfg.MODEL.PRECISION, self.device, self._has_large_head)
            == torch.float32
        ):
            return self.head(clips, task)
        with use_bfloat16_autocast(self.device):
            return self.head(clips, task)

    def _predict_graph(self, record: VideoRecord, task: str) -> VideoSceneGraph:
        self._check_task(task)
        self.features.refresh_cache()
        chunks = self.features.get_video_features(record, task)
        video = chunks.record["graph"]
        linker = Linker.from_config(self.cfg, has_ids=task != "sgdet")
        stages = build_scoring_stages(self.cfg, video, WindowScorer(self, video, task), linker)
        return VideoSceneGraph.cat(list(Pipeline(stages).process_all(chunks)) or [video])


def get_architecture(cfg: CfgNode) -> Any:
    """Return the class or function that builds the config's model from ``cfg``."""
    if VideoRelationNet.__name__ == cfg.MODEL.META_ARCHITECTURE:
        return VideoRelationNet
    return get_registered_architecture(cfg)


def is_detector(cfg: CfgNode) -> bool:
    """Return whether the config's model is a Faster R-CNN, which takes images and not videos."""
    return is_rcnn_class(get_architecture(cfg))
