"""The ``Encoder`` base class, and the boxes-only encoder."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from fvcore.common.config import CfgNode
from fvcore.common.registry import Registry
from torch import Tensor, nn

from ...config.recording import record_key_reads
from ...structures import FrameBatch, find_name_indices
from ...structures.clip import ClipFeatures
from ...utils.optional_dependencies import require_detectron2
from ...utils.registry import get_registry_entry

ENCODER_REGISTRY = Registry("ENCODER")
"""Subclasses of ``Encoder``, named by ``MODEL.ENCODER.NAME``. Called with (cfg)."""


class FeatureShape(NamedTuple):
    """The sizes of an encoder's features; 0 for a feature that it does not produce."""

    appearance: int = 0
    union_channels: int = 0
    union_side: int = 0


class Encoder(nn.Module):
    """Maps frames, and their input objects if any, to ``ClipFeatures``.

    The same encoder serves training, testing and prediction. It is frozen and always in eval mode,
    and its weights are saved in the model directory. A subclass sets ``shape`` and overrides
    ``describe``. One that detects or classifies objects overrides ``forward`` instead, and lists
    its ``tasks``.

    Features computed from pixels are cached. The cache is invalidated by a change to the weights,
    the subclass's source file, the user code that it imports, or a config key that ``__init__``
    read. Config keys must therefore be read only in ``__init__``.

    Attributes:
        shape: the sizes of ``appearance`` and ``union``, from which heads are built.
        tasks: the tasks that ``forward`` supports.
        reads_pixels: if False, no image is opened and nothing is cached.
        subject: the class index of every pair's subject, or None for any class.
        settings: the config keys that ``__init__`` read, with their values.
    """

    shape = FeatureShape()
    tasks: tuple[str, ...] = ("predcls",)
    reads_pixels = True
    settings: dict[str, Any]
    _anchor: Tensor

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        node = cfg.MODEL.VOCABULARY
        subject = find_name_indices([node.SUBJECT], node.OBJECTS)[0]
        self.subject = int(subject) if node.SUBJECT else None
        self.register_buffer("_anchor", torch.zeros(0), persistent=False)  # tracks the device

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def dtype(self) -> torch.dtype:
        """Return the dtype of the features."""
        return torch.float32

    @property
    def in_int8(self) -> bool:
        """Return whether the backbone computes in int8 where possible."""
        return False

    @property
    def batch(self) -> int:
        """Return the maximum number of frames per call."""
        return 16 if self.reads_pixels else 4096

    def describe(self, images: Sequence[np.ndarray], clips: ClipFeatures) -> ClipFeatures:
        """Add features to the input objects and their pairs.

        Args:
            images: an (H, W, 3) BGR uint8 array for each frame of ``clips``, at the video's size.
            clips: has ``boxes`` in those pixels, and ``pairs``. Either may be empty.

        Returns:
            ``dataclasses.replace(clips, ...)`` with any of ``appearance``, ``union`` and
            ``pair_union``, ``extras`` and ``pair_extras``, all on the CPU.
        """
        return clips

    def forward(
        self, images: Sequence[np.ndarray], given: ClipFeatures, task: str, training: bool = False
    ) -> ClipFeatures:
        """Return the objects of a batch of frames, with their pairs and features.

        Args:
            images: as for ``describe``.
            given: the frames with their unpaired input objects. In training these are the ground
                truth; otherwise they have only what ``task`` provides.
            task: one of ``tasks``.
            training: if True, the result must have each object's true class in ``label`` (-1 for
                background) and its true id in ``track``.
        """
        return self.describe(images, given.paired(self.subject))

    @torch.no_grad()
    def encode(self, frames: FrameBatch, task: str, training: bool = False) -> ClipFeatures:
        """Run ``forward`` without gradients. All feature extraction goes through this method.

        Args:
            frames: the images and their scene graph.
            task, training: as for ``forward``.
        """
        return self(frames.images, ClipFeatures.from_graph(frames.graph), task, training)

    def train(self, mode: bool = True) -> "Encoder":
        return super().train(False)


@ENCODER_REGISTRY.register()
class BoxEncoder(Encoder):
    """Passes only the input boxes, classes and ``features`` to the head."""

    reads_pixels = False


def build_encoder(cfg: CfgNode) -> Encoder:
    """Build the config's frozen encoder, and record the keys that it reads in its ``settings``."""
    name = cfg.MODEL.ENCODER.NAME or ("RCNNEncoder" if cfg.MODEL.APPEARANCE else "BoxEncoder")
    if name == "RCNNEncoder":
        require_detectron2("a model with an R-CNN")
    with record_key_reads(cfg) as (recorder, settings):
        encoder = get_registry_entry(ENCODER_REGISTRY, "MODEL.ENCODER.NAME", name)(recorder)
    encoder.settings = settings
    return encoder.eval().requires_grad_(False)
