"""The trainer of a Faster R-CNN, on the labeled frames of any video dataset."""

import io
import logging
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetCatalog, MetadataCatalog, build_detection_test_loader
from detectron2.evaluation import COCOEvaluator, DatasetEvaluator, inference_on_dataset
from detectron2.utils import comm
from torch import nn

from ...checkpoint.initialization import initialize_from_pretrained
from ...checkpoint.pretrained import read_pretrained
from ...config import get_vocabulary, is_rgb
from ...data.catalog import unregister_dataset
from ...data.images import ImageMapper, TrainingImages, build_frame_dicts
from ...data.loader import Batches, strip_worker_tracebacks
from ...data.splits import get_datasets
from ...errors import InputError
from ...modeling.detector.build import check_detector
from ...modeling.meta_arch import is_detector
from ...utils.file_io import write_json
from ...utils.private_apis import add_coco_info
from ..defaults import complete_config
from ..ignored_keys import reject_ineffective_keys
from .base import BaseTrainer

logger = logging.getLogger(__name__)

_COCO_NAME = "td2_frames"  # COCOEvaluator takes a registered name


class BoxEvaluator(COCOEvaluator):
    """``COCOEvaluator`` for frames. It always reconverts the ground truth, so no file is stale."""

    def __init__(self, cfg: CfgNode, frames: list[dict[str, Any]], directory: Path | None) -> None:
        unregister_dataset(_COCO_NAME)
        DatasetCatalog.register(_COCO_NAME, lambda: frames)
        MetadataCatalog.get(_COCO_NAME).thing_classes = list(get_vocabulary(cfg).objects)
        self._temporary_directory, self._directory = TemporaryDirectory(), directory
        with redirect_stdout(io.StringIO()):  # silences pycocotools
            super().__init__(_COCO_NAME, ("bbox",), output_dir=self._temporary_directory.name)
        add_coco_info(self)

    def evaluate(self) -> dict[str, Any]:
        with self._temporary_directory, redirect_stdout(io.StringIO()):
            results = super().evaluate()
        if self._directory and comm.is_main_process():
            write_json(self._directory / "results.json", results)
            box_metrics = results.get("bbox", {})
            summary = f"AP {box_metrics.get('AP', 0):.1f}, AP50 {box_metrics.get('AP50', 0):.1f}"
            logger.info(f"Detector on {self._directory.name}: {summary}")
        return results


def _load_frames(cfg: CfgNode, name: str) -> list[dict[str, Any]]:
    return build_frame_dicts(cfg, get_datasets(cfg).get_records(name))


class DetectorTrainer(BaseTrainer):
    """Trains ``GeneralizedRCNN`` or a subclass. See ``BaseTrainer`` for the methods.

    Batches are Detectron2's standard lists of images. The best epoch has the highest box AP.
    """

    @classmethod
    def check_config(cls, cfg: CfgNode) -> None:
        if not is_detector(cfg):
            raise InputError(
                f"MODEL.META_ARCHITECTURE is {cfg.MODEL.META_ARCHITECTURE}, which is not a "
                "detector; use RelationTrainer"
            )
        check_detector(cfg)
        is_rgb(cfg)
        super().check_config(cfg)

    @classmethod
    def build_trained_model(cls, cfg: CfgNode) -> nn.Module:
        """Build the model and load any detector's ``MODEL.WEIGHTS``, matching classes by name."""
        cfg = complete_config(cfg)
        model = cls.build_model(cfg)
        initialize_from_pretrained(model, read_pretrained(cfg.MODEL.WEIGHTS), cfg)
        return model

    @classmethod
    def build_train_loader(cls, cfg: CfgNode, mapper: Any = None) -> Iterable[Any]:
        """Build an infinite loader of the labeled training frames.

        Args:
            cfg: provides ``DATASETS.TRAIN`` and the ``DATALOADER`` keys.
            mapper: maps a frame dict to a model input; by default Detectron2's ``DatasetMapper``.
        """
        cfg = complete_config(cfg)
        reject_ineffective_keys(cfg, "DATALOADER.")
        frames = build_frame_dicts(cfg, get_datasets(cfg).train)
        if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
            frames = [frame for frame in frames if frame["annotations"]]
        images = TrainingImages(frames, mapper or ImageMapper(cfg, is_train=True))
        return Batches.from_config(cfg, images, workers=cfg.DATALOADER.NUM_WORKERS)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str, mapper: Any = None) -> Any:
        """Build a loader of the labeled frames of a dataset.

        Args:
            cfg: provides the ``INPUT`` and ``DATALOADER`` keys.
            dataset_name: a registered name, or "val" for the validation videos.
            mapper: maps a frame dict to a model input; by default Detectron2's ``DatasetMapper``.
        """
        cfg = complete_config(cfg)
        mapper = mapper or ImageMapper(cfg, is_train=False)
        options = {"mapper": mapper, "num_workers": cfg.DATALOADER.NUM_WORKERS}
        return build_detection_test_loader(_load_frames(cfg, dataset_name), **options)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        """Build a COCO box evaluator that writes to ``OUTPUT_DIR/inference/<dataset_name>``.

        Args:
            cfg: provides the vocabulary and ``OUTPUT_DIR``.
            dataset_name: the dataset to evaluate.
        """
        cfg = complete_config(cfg)
        directory = Path(cfg.OUTPUT_DIR) / "inference" / dataset_name
        return BoxEvaluator(cfg, _load_frames(cfg, dataset_name), directory)

    def validate(self) -> tuple[float | None, Callable[[], None]]:
        """Return the box AP (None without validation videos) and a function to save the model."""
        if not self.datasets.val:
            return None, self.save_model
        evaluator = BoxEvaluator(self.cfg, _load_frames(self.cfg, "val"), None)
        results = comm.all_gather(self._evaluate_dataset(self.cfg, self.model, "val", evaluator))[0]
        return float(np.nan_to_num(results.get("bbox", {}).get("AP", 0))), self.save_model

    @classmethod
    def _evaluate_dataset(
        cls, cfg: CfgNode, model: nn.Module, name: str, evaluator: Any
    ) -> dict[str, Any]:
        with strip_worker_tracebacks():
            return inference_on_dataset(model, cls.build_test_loader(cfg, name), evaluator)
