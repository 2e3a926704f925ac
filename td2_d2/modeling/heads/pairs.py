"""Eq. 5 of TD²-Net, shared with STTran: predicate logits from two objects and their union box."""

from typing import Any

import numpy as np
import torch
from fvcore.common.config import CfgNode
from torch import Tensor, nn

from ...config import get_vocabulary
from ...config.construction import make_configurable
from ...errors import InputError
from ...layers import geometry
from ...layers.attention import MessagePassing, build_feed_forward
from ...layers.frame_windows import FrameWindowTransformer
from ...layers.labels import append_mean
from ...layers.sequences import SequenceEncoder
from ...structures.clip import ClipFeatures, as_tensor
from .base import FeatureShape, RelationHead

PAIR_ROWS = RelationHead.VOCABULARY_ROWS | {
    "pairs.subject_class.weight": "objects",
    "pairs.object_class.weight": "objects",
    "pairs.classifier.weight": "predicates",
    "pairs.classifier.bias": "predicates",
}


def get_transformer_arguments(cfg: CfgNode, key: str, width: int) -> dict[str, Any]:
    """Return the keyword arguments of ``MessagePassing`` and ``FrameWindowTransformer``.

    Args:
        cfg, key: ``cfg.MODEL[key]`` has the transformer's sizes.
        width: the token width, which its ``HEADS`` must divide.
    """
    node = cfg.MODEL[key]
    if width % node.HEADS:
        raise InputError(f"MODEL.{key}.HEADS is {node.HEADS}, but must divide the width {width}")
    return {
        "width": width,
        "heads": node.HEADS,
        "hidden": node.HIDDEN,
        "temporal_layers": node.TEMPORAL_LAYERS,
        "spatial_layers": node.SPATIAL_LAYERS,
        "dropout": cfg.MODEL.RELATION_HEAD.DROPOUT,
    }


def sequence_encoder(cfg: CfgNode, key: str, layers: str, width: int) -> SequenceEncoder:
    """Build a ``SequenceEncoder`` from config keys.

    Args:
        cfg, key: ``cfg.MODEL[key]`` has the transformer's sizes.
        layers: the key of that node with the layer count, such as "TEMPORAL_LAYERS".
        width: the token width.
    """
    sizes = get_transformer_arguments(cfg, key, width)
    depth = cfg.MODEL[key][layers]
    return SequenceEncoder(width, sizes["heads"], sizes["hidden"], depth, sizes["dropout"])


class UnionEncoder(nn.Module):
    """Encodes the union box's features, summed with the encoded masks of the pair's two boxes."""

    def __init__(self, shape: FeatureShape, channels: int, width: int, batch_norm: bool) -> None:
        super().__init__()

        def build_norm(size: int) -> nn.Module:
            return nn.BatchNorm2d(size, momentum=0.01) if batch_norm else nn.GroupNorm(1, size)

        self.mask_side = 4 * shape.union_side - 1
        self.reduce = nn.Conv2d(shape.union_channels, channels, 1)
        self.masks = nn.Sequential(
            nn.Conv2d(2, channels // 2, 7, stride=2, padding=3),
            nn.ReLU(inplace=True),
            build_norm(channels // 2),
            nn.MaxPool2d(3, stride=2, padding=1),
            nn.Conv2d(channels // 2, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            build_norm(channels),
        )
        self.project = nn.Linear(channels * shape.union_side**2, width)

    def forward(self, clips: ClipFeatures) -> Tensor:
        assert clips.union is not None and clips.pair_union is not None
        like = self.project.weight
        union = self.reduce(as_tensor(clips.union, like))
        masks = geometry.compute_box_masks(
            as_tensor(clips.boxes[clips.pairs], like), self.mask_side
        )
        summed = union.index_select(0, as_tensor(clips.pair_union, like)) + self.masks(masks)
        return self.project(summed.flatten(1))


class PairTokens(nn.Module):
    """Encodes a pair as ``[W_s x_i, W_o x_j, x_ij, c_i, c_j]``.

    The result is projected to ``MODEL.RTRANS.WIDTH`` if that is set. ``x_ij`` is the sum of the
    union box's features and the encoded layout and motion features. The constructor takes ``(cfg,
    shape, features, batch_norm)``; see ``from_config``.

    Attributes:
        width: the output width.
    """

    @make_configurable
    def __init__(
        self,
        *,
        num_classes: int,
        in_width: int,
        object_width: int,
        union_width: int,
        class_width: int,
        union: UnionEncoder | None,
        layout: bool,
        motion: bool,
        step: int,
        fuse: nn.Module,
        width: int,
    ) -> None:
        super().__init__()
        self.subject, self.object = (nn.Linear(in_width, object_width) for _ in range(2))
        self.subject_class, self.object_class = (
            nn.Embedding(num_classes, class_width) for _ in range(2)
        )
        self.union, self.layout, self.motion, self.step = union, layout, motion, step
        geometry_width = layout * geometry.LAYOUT_WIDTH + motion * geometry.PAIR_MOTION_WIDTH
        self.measures = (
            build_feed_forward(geometry_width, 2 * union_width, union_width)
            if geometry_width
            else None
        )
        self.fuse, self.width = fuse, width

    @classmethod
    def from_config(
        cls, cfg: CfgNode, shape: FeatureShape, features: int, batch_norm: bool = False
    ) -> dict[str, Any]:
        """Return the keyword arguments of ``__init__``.

        Args:
            cfg, shape: the full config, and the sizes of the encoder's features.
            features: the width of the object features.
            batch_norm: use STTran's BatchNorm in the union encoder, and not GroupNorm.
        """
        head, vocabulary = cfg.MODEL.RELATION_HEAD, get_vocabulary(cfg)
        union = None
        if shape.union_channels:
            union = UnionEncoder(shape, head.UNION_CHANNELS, head.UNION_WIDTH, batch_norm)
        concatenated_width = 2 * (head.OBJECT_WIDTH + head.CLASS_WIDTH)
        concatenated_width += head.UNION_WIDTH if union or head.GEOMETRY or head.MOTION else 0
        width = cfg.MODEL.RTRANS.WIDTH or concatenated_width
        return {
            "num_classes": len(vocabulary.objects),
            "in_width": features,
            "object_width": head.OBJECT_WIDTH,
            "union_width": head.UNION_WIDTH,
            "class_width": head.CLASS_WIDTH,
            "union": union,
            "layout": head.GEOMETRY,
            "motion": head.MOTION,
            "step": cfg.INPUT.FRAME_STEP,
            "fuse": build_feed_forward(concatenated_width, 2 * width, width)
            if cfg.MODEL.RTRANS.WIDTH
            else nn.Identity(),
            "width": width,
        }

    def _compute_geometry_features(self, clips: ClipFeatures) -> np.ndarray:
        components = [geometry.layout_features(*clips.boxes[clips.pairs.T])] if self.layout else []
        if self.motion:
            components.append(geometry.Motion(clips, self.step).compute_pair_features(clips.pairs))
        return np.hstack(components)

    def forward(self, clips: ClipFeatures, objects: Tensor) -> Tensor:
        """Return the (P, width) pair tokens.

        Args:
            clips: the batch, with its pairs and labels.
            objects: (N, features) the object features.
        """
        like = self.subject.weight
        subject_rows, object_rows = as_tensor(clips.pairs.T.copy(), like)
        labels = clips.label[clips.pairs.T] % (self.subject_class.num_embeddings + 1)
        subject_label, object_label = as_tensor(labels, like)
        pair_terms = [self.union(clips)] if self.union else []
        if self.measures:
            pair_terms.append(
                self.measures(as_tensor(self._compute_geometry_features(clips), like))
            )
        components = [
            self.subject(objects).index_select(0, subject_rows),
            self.object(objects).index_select(0, object_rows),
            *([sum(pair_terms[1:], pair_terms[0])] if pair_terms else []),
            append_mean(self.subject_class.weight).index_select(0, subject_label),
            append_mean(self.object_class.weight).index_select(0, object_label),
        ]
        return self.fuse(torch.cat(components, 1)).to(like.dtype)


class PairScorer(PairTokens):
    """``classifier(transformer(tokens))``, with the transformer of ``MODEL.RTRANS``."""

    @make_configurable
    def __init__(self, *, transformer: nn.Module, classifier: nn.Module, **tokens: Any) -> None:
        super().__init__(**tokens)
        self.transformer, self.classifier = transformer, classifier

    @classmethod
    def from_config(
        cls, cfg: CfgNode, shape: FeatureShape, features: int, batch_norm: bool = False
    ) -> dict[str, Any]:
        """Return the arguments of ``PairTokens``, plus the transformer and the classifier.

        Args:
            cfg, shape, features, batch_norm: as for ``PairTokens.from_config``.
        """
        tokens = super().from_config(cfg, shape, features, batch_norm)
        is_sttran = cfg.MODEL.RTRANS.KIND == "sttran"
        transformer_class = FrameWindowTransformer if is_sttran else MessagePassing
        return tokens | {
            "transformer": transformer_class(
                **get_transformer_arguments(cfg, "RTRANS", tokens["width"])
            ),
            "classifier": nn.Linear(tokens["width"], len(get_vocabulary(cfg).predicates)),
        }

    def features(self, clips: ClipFeatures, objects: Tensor) -> Tensor:
        """Return the transformer's (P, width) output.

        Args:
            clips, objects: as for ``PairTokens.forward``.
        """
        tokens, frame = super().forward(clips, objects), clips.pair_frame
        return self.transformer(tokens, clips.pair_tracks, frame, clips.frame_step[frame])

    def forward(self, clips: ClipFeatures, objects: Tensor) -> Tensor:
        """Return the (P, predicates) logits.

        Args:
            clips, objects: as for ``PairTokens.forward``.
        """
        return self.classifier(self.features(clips, objects))
