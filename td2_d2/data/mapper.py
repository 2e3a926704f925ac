"""The video equivalent of Detectron2's ``DatasetMapper``: maps a record to a model input."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from ..config.checks import is_rgb
from ..structures import VideoRecord, mirror_boxes
from .frames import read_frames

Mapper = Callable[[VideoRecord], VideoRecord]


def has_encoder(cfg: CfgNode) -> bool:
    """Return whether the model of ``cfg`` reads frames itself, through the feature cache."""
    name = cfg.MODEL.META_ARCHITECTURE
    return hasattr(META_ARCH_REGISTRY.get(name), "HAS_ENCODER")


class _LazyRecord(dict):
    """The record of an entire video, whose "images" are decoded on each access and not cached.

    ``VideoPipeline`` never accesses them: it decodes one window at a time.
    """

    def __init__(self, record: VideoRecord, decode: Callable[[VideoRecord], Tensor]) -> None:
        super().__init__(record)
        self._decode = decode

    def __missing__(self, key: str) -> Any:
        if key != "images":
            raise KeyError(key)
        return self._decode(cast(VideoRecord, self))


class VideoMapper:
    """Adds ``images`` to a record: an (F, 3, H, W) uint8 tensor in ``INPUT.FORMAT``.

    Frames are resized by ``INPUT.MIN_SIZE_*`` and ``MAX_SIZE_*``, but ``graph`` keeps its boxes in
    the original resolution. In training, ``INPUT.MIRROR`` flips both in half of the clips.

    No images are added if ``MODEL.APPEARANCE`` is False, nor for ``VideoRelationNet``, whose
    encoder opens a frame only if its features are not in the cache.
    """

    def __init__(self, cfg: CfgNode, is_train: bool = True) -> None:
        input_cfg = cfg.INPUT
        self.is_train, self._rgb = is_train, is_rgb(cfg)
        self.decodes = cfg.MODEL.APPEARANCE and not has_encoder(cfg)
        self._mirror = input_cfg.MIRROR and not has_encoder(cfg)
        if is_train:
            sizes = (
                input_cfg.MIN_SIZE_TRAIN,
                input_cfg.MAX_SIZE_TRAIN,
                input_cfg.MIN_SIZE_TRAIN_SAMPLING,
            )
            self._resize = ResizeShortestEdge(*sizes)
        else:
            self._resize = ResizeShortestEdge(input_cfg.MIN_SIZE_TEST, input_cfg.MAX_SIZE_TEST)

    def to_tensor(self, images: Iterable[np.ndarray]) -> Tensor:
        """Convert one or more BGR frames to a tensor, applying the same resize to all."""
        resized, transform = [], None
        for image in images:
            transform = transform or self._resize.get_transform(image)
            resized.append(transform.apply_image(image))
        pixels = torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2)
        return (pixels.flip(1) if self._rgb else pixels).contiguous()

    def _decode_frames(self, record: VideoRecord) -> Tensor:
        return self.to_tensor(read_frames(record, np.arange(len(record["graph"].frames))))

    def __call__(self, record: VideoRecord) -> VideoRecord:
        if not self.is_train:
            return (
                cast(VideoRecord, _LazyRecord(record, self._decode_frames))
                if self.decodes
                else record
            )
        record = record.copy()
        if self.decodes:
            record["images"] = self._decode_frames(record)
        if self._mirror and np.random.rand() < 0.5:
            graph = record["graph"]
            record["graph"] = replace(graph, boxes=mirror_boxes(graph.boxes, graph.width))
            if self.decodes:
                record["images"] = record["images"].flip(3)
        return record
