"""Integration of ``VideoRelationNet``'s feature cache with training datasets."""

import logging
import shutil
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial

from detectron2.engine import HookBase
from torch import nn

from ..data.clips import TrainingClips
from ..data.loader import Batches
from ..errors import InputError
from ..modeling import VideoRelationNet
from ..structures import VideoRecord, find_candidate_pairs

logger = logging.getLogger(__name__)


def check_cache_space(
    model: nn.Module, records: Sequence[VideoRecord], task: str, training: bool
) -> None:
    """Log the disk space that the missing cache entries need, and raise if less is free.

    Args:
        model: only a ``VideoRelationNet`` with a feature cache is checked.
        records: the videos to encode.
        task: "predcls", "sgcls" or "sgdet".
        training: whether the features are for training or for inference.
    """
    if not isinstance(model, VideoRelationNet) or task not in model.tasks:
        return
    model.features.refresh_cache()
    has_named_detector = task == "sgdet" and not training and model.cfg.MODEL.DETECTOR.NAME
    if (cache := model.features.cache) is None or has_named_detector:
        return
    shape, item_bytes = model.encoder.shape, model.encoder.dtype.itemsize
    cell_count = shape.union_side**2
    union_bytes = shape.union_channels * (
        cell_count + 4 if cache.compact else cell_count * item_bytes
    )
    subject = None if task == "sgcls" and not training else model.encoder.subject
    required_bytes = 0.0
    for record in records:
        graph = record["graph"]
        pair_count = len(find_candidate_pairs(graph.object_frame, graph.object_label, subject))
        video_bytes = len(graph.boxes) * shape.appearance * item_bytes
        video_bytes += pair_count * union_bytes // (2 if subject is None else 1)
        keys = model.features.get_video_features(record, task, training).keys
        required_bytes += (
            video_bytes
            * sum(not cache.get_entry_path(key).exists() for key in keys)
            / max(len(keys), 1)
        )
    if required_bytes:
        cache.directory.mkdir(parents=True, exist_ok=True)
        free_bytes = shutil.disk_usage(cache.directory).free
        qualifier = "at least" if task == "sgdet" else "about"
        message = (
            f"{cache.directory}: the features of {len(records)} videos need {qualifier} "
            f"{required_bytes / 1e9:.3g} GB more, and {free_bytes / 1e9:.3g} GB are free"
        )
        if required_bytes > free_bytes:
            raise InputError(
                f"{message}; set CACHE.DIR to a larger disk, CACHE.COMPACT True or "
                "CACHE.ENABLED False"
            )
        logger.info(message)


class PrefetchHook(HookBase):
    """Reads the next step's cache entries from disk during each step on a GPU."""

    def __init__(self, model: VideoRelationNet, batches: Batches, clips: TrainingClips) -> None:
        self._model, self._batches, self._clips = model, batches, clips
        self._pending_read: Future | None = None

    def before_step(self) -> None:
        if self._pending_read:
            self._pending_read.result()
        reader, next_step = self._model.features, self.trainer.iter + 1
        starts_epoch = next_step % self._batches.steps_per_epoch == 0  # not yet sampled
        if reader.cache is None or not reader.should_prefetch or starts_epoch:
            return
        keys = []
        for index in self._batches.own_examples(next_step):
            record = self._clips.records[self._clips.video_indices[index]]
            features = reader.get_training_video_features(record, self._model.cfg.MODEL.TASK)
            keys += features.get_cache_keys(self._clips.frame_rows[index])
        self._pending_read = reader.cache.prefetch_entries(keys)


def training_clips(model: VideoRelationNet, records: Sequence[VideoRecord]) -> TrainingClips:
    """Return clips whose batches are ``ClipFeatures`` with targets instead of records.

    They can train any module that takes ``ClipFeatures``, in any trainer.

    Args:
        model: provides the config and encodes the features.
        records: the labeled training videos.
    """
    task = model.cfg.MODEL.TASK
    check_cache_space(model, records, task, training=True)
    return TrainingClips(
        model.cfg, records, collate=partial(model.features.build_training_batch, task=task)
    )
