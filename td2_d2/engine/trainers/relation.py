"""The trainer of every model that predicts scene graphs from video."""

import logging
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.evaluation import DatasetEvaluator, inference_context, inference_on_dataset
from detectron2.utils import comm
from torch import nn
from torch.utils.data import DataLoader

from ...checkpoint import model_directory
from ...checkpoint.pretrained import read_pretrained
from ...config import get_inference_task, get_vocabulary
from ...data.clips import TrainingClips
from ...data.loader import Batches
from ...data.mapper import Mapper, VideoMapper, has_encoder
from ...data.splits import get_datasets
from ...errors import InputError
from ...inference.pipeline import VideoPipeline
from ...modeling.meta_arch import VideoRelationNet, is_detector
from ...structures import LabelStatistics, get_labeled_graph, has_labels
from ...utils.progress import create_progress_bar
from ..defaults import complete_config
from ..features import PrefetchHook, check_cache_space
from ..hooks import Plateau
from ..ignored_keys import reject_ineffective_keys
from ..meta import EpisodeBatches, MetaHook
from ..testing import build_evaluator, compute_validation_metrics, fit_validation_thresholds
from .base import BaseTrainer

logger = logging.getLogger(__name__)

_FALLBACK_VIDEO_COUNT = 20  # training videos for fitting thresholds when there is no validation set
_DIRECTIONAL = re.compile(r"(?<![a-z])(left|right|(anti|counter)?clockwise)", re.IGNORECASE)


def _check_mirroring(cfg: CfgNode) -> None:
    directional = list(filter(_DIRECTIONAL.search, get_vocabulary(cfg).predicates))
    if cfg.INPUT.MIRROR and directional:
        raise InputError(
            f"INPUT.MIRROR is True, which invalidates {directional[0]!r} labels; set it to False"
        )


def _add_progress_bar(loader: Any) -> Any:
    return create_progress_bar(loader, "Predicting", "video", hidden=comm.get_rank() > 0)


class RelationTrainer(BaseTrainer):
    """Trains ``VideoRelationNet``, or any registered meta-architecture with this contract:

    - It is built from ``cfg``, and ``get_vocabulary(cfg)`` returns its classes and predicates.
    - In training mode it takes a list of clip records, and returns a dict of scalar losses. A
      record's "graph" is the ground truth, and its "images" come from ``VideoMapper``.
    - In evaluation mode it returns ``{"graph": VideoSceneGraph}`` for each record: the same frames,
      boxes in the video's pixels, and scores from 0 to 1. Ids need only be unique within a frame.

    If the model has ``set_statistics``, it is called with the training set's ``LabelStatistics``.
    See ``BaseTrainer`` for the methods.
    """

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        if is_detector(cfg):
            raise InputError(
                f"MODEL.META_ARCHITECTURE is {cfg.MODEL.META_ARCHITECTURE}, a detector; use "
                "DetectorTrainer, or put base/defaults.yaml among the config's _BASE_"
            )
        if cfg.MODEL.WORDS.OBJECTS or cfg.MODEL.WORDS.RELATIONS:
            raise InputError("MODEL.WORDS.OBJECTS and RELATIONS are for `td2 predict`; remove them")
        super().check_config(cfg)

    @classmethod
    def build_trained_model(cls, cfg: CfgNode) -> nn.Module:
        """Build the model and load ``MODEL.WEIGHTS``: a model directory, or a checkpoint in one."""
        cfg, pretrained = complete_config(cfg), read_pretrained(cfg.MODEL.WEIGHTS)
        if not pretrained.is_relation_model:
            raise InputError(f"{pretrained.source} is not a relation model; set MODEL.WEIGHTS")
        if pretrained.vocabulary != get_vocabulary(cfg):
            raise InputError(
                f"MODEL.VOCABULARY differs from that of {pretrained.source}; use set_vocabulary"
            )
        model = cls.build_model(cfg)
        model_directory.load_state_dicts(model, pretrained.state_dicts, pretrained.source)
        return model

    @classmethod
    def build_train_loader(cls, cfg: CfgNode, mapper: Mapper | None = None) -> Iterable[Any]:
        """Build an infinite loader of clip record lists, excluding the held-out videos.

        An override may return any iterable of batches, but exact resuming and MVSGG need this one.

        Args:
            cfg: provides ``DATASETS.TRAIN`` and the ``INPUT`` and ``DATALOADER`` keys.
            mapper: by default a ``VideoMapper``; see ``TrainingClips``.
        """
        reject_ineffective_keys(cfg, "DATALOADER.", *(() if mapper else ["INPUT."]))
        default_mapper = VideoMapper(cfg := complete_config(cfg))
        clips = TrainingClips(cfg, get_datasets(cfg).train, mapper or default_mapper)
        workers = cfg.DATALOADER.NUM_WORKERS if default_mapper.decodes else 0
        return Batches.from_config(cfg, clips, workers=workers)

    @classmethod
    def build_test_loader(
        cls, cfg: CfgNode, dataset_name: str, mapper: Mapper | None = None
    ) -> Any:
        """Build a loader of this process's shard of a dataset, one whole video per batch.

        Args:
            cfg: provides the datasets and the ``INPUT`` keys.
            dataset_name: a registered name, or "val" for the validation videos, held out or not.
            mapper: by default a ``VideoMapper``.
        """
        records = get_datasets(cfg := complete_config(cfg)).get_test_data(dataset_name)[1]
        shard: Any = records[comm.get_rank() :: comm.get_world_size()]
        mapper = mapper or VideoMapper(cfg, is_train=False)
        return DataLoader(shard, collate_fn=lambda batch: list(map(mapper, batch)))

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        """Build the evaluator of ``TEST.PROTOCOLS``.

        An override is also used for validation if the protocols lack the ``TEST.BEST_BY`` metric.

        Args:
            cfg: provides the protocols and the thresholds.
            dataset_name: the results are written to ``OUTPUT_DIR/inference/<dataset_name>``.
        """
        return build_evaluator(complete_config(cfg), dataset_name)

    def _build_loader(self) -> Iterable[Any]:
        self.datasets.check_relations(training=True)
        _check_mirroring(self.cfg)
        if self.datasets.has_tags and (self.cfg.META.ENABLED or not has_encoder(self.cfg)):
            raise InputError(
                "clip labels require a VideoRelationNet and META.ENABLED False; use "
                "custom/td2_pixels.yaml, or give every row a start and an end"
            )
        loader: Any = super()._build_loader()
        if not self.cfg.META.ENABLED:
            return loader
        if not isinstance(getattr(loader, "examples", None), TrainingClips):
            raise InputError("META.ENABLED needs the loader of RelationTrainer.build_train_loader")
        return EpisodeBatches.from_config(self.cfg, loader.examples, workers=loader.workers)

    def build_hooks(self) -> list[HookBase]:
        hooks, meta = super().build_hooks(), self.cfg.META
        if isinstance(self.data_loader, EpisodeBatches):
            hooks.insert(0, MetaHook(self.data_loader, meta.ALPHA, meta.FIRST_ORDER))
        model, loader = self.model, self.data_loader
        if (
            isinstance(model, VideoRelationNet)
            and isinstance(loader, Batches)
            and isinstance(loader.examples, TrainingClips)
        ):
            hooks.insert(1, PrefetchHook(model, loader, loader.examples))
        if self.cfg.SOLVER.PLATEAU:  # after validation, and before its state is saved
            hooks.insert(-1, Plateau(self.cfg.SOLVER.PLATEAU))
        return hooks

    def _prepare_training(self) -> None:
        cfg, data = self.cfg, self.datasets
        if isinstance(self.model, VideoRelationNet):
            for record in chain(data.train, data.val, *data.tests.values()):
                self.model.check_pairs(record["graph"])
        if set_statistics := getattr(self.model, "set_statistics", None):
            set_statistics(
                LabelStatistics.count(map(get_labeled_graph, data.train), data.vocabulary)
            )
        self.info.frame_gap = TrainingClips(cfg, data.train).compute_frame_gap()
        check_cache_space(self.model, data.train, cfg.MODEL.TASK, training=True)
        validation_records = data.val or data.train[:_FALLBACK_VIDEO_COUNT]
        check_cache_space(self.model, validation_records, get_inference_task(cfg), training=False)
        self._pipeline = VideoPipeline(cfg, self.model)
        self._has_saved = False
        self._val_vocabulary = data.get_test_data("val")[0]
        if data.val:  # score the ground truth to reject an invalid TEST.BEST_BY before training
            record = next(record for record in data.val if has_labels(record["graph"]))
            self._score_predictions([(record, record["graph"])] if comm.is_main_process() else [])
        else:
            logger.warning("There are no validation videos, so the last epoch is kept.")
        super()._prepare_training()

    def _score_predictions(self, predictions: Any) -> tuple[float, dict[str, float]]:
        build_custom_evaluator = partial(self.build_evaluator, self.cfg, "val")
        return compute_validation_metrics(
            self.cfg, self._val_vocabulary, predictions, build_custom_evaluator
        )

    def validate(self) -> tuple[float | None, Callable[[], None]]:
        """Return the score (None without validation videos) and a function that saves the model."""
        cfg, data = self.cfg, self.datasets
        if data.val:
            loader = self.build_test_loader(cfg, "val")
        else:
            video_ids = {record["graph"].video_id for record in data.train[:_FALLBACK_VIDEO_COUNT]}
            batches = (b for name in cfg.DATASETS.TRAIN for b in self.build_test_loader(cfg, name))
            loader = [batch for batch in batches if batch[0]["graph"].video_id in video_ids]
        predictions: list[Any] = []
        with inference_context(self.model):
            for batch in _add_progress_bar(loader):
                predictions += zip(batch, (output["graph"] for output in self._pipeline(batch)))
        score, self.figures = self._score_predictions(predictions) if data.val else (None, {})

        def save_model() -> None:
            thresholds = fit_validation_thresholds(cfg, self._val_vocabulary, predictions)
            self.info.thresholds = thresholds[: len(data.vocabulary.predicates)]
            self.info.validation = score
            # The frozen detector is written once.
            self.save_model(skip=[model_directory.DETECTOR_FILE] if self._has_saved else [])
            self._has_saved = True

        return score, save_model

    @classmethod
    def _evaluate_dataset(
        cls, cfg: CfgNode, model: nn.Module, name: str, evaluator: Any
    ) -> dict[str, Any]:
        data = get_datasets(cfg)
        data.check_relations(training=False)
        check_cache_space(
            model, data.get_test_data(name)[1], get_inference_task(cfg), training=False
        )
        loader = _add_progress_bar(cls.build_test_loader(cfg, name))
        return inference_on_dataset(VideoPipeline(cfg, model), loader, evaluator)
