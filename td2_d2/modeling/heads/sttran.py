"""STTran (Cong et al., ICCV 2021), the baseline of the TD²-Net paper."""

from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from fvcore.common.config import CfgNode
from torch import Tensor, nn

from ...config.construction import build_from_config, make_configurable
from ...structures.clip import ClipFeatures, as_tensor
from .base import RELATION_HEAD_REGISTRY, FeatureShape, RelationHead
from .pairs import PAIR_ROWS, PairScorer

OBJECT_ROWS = {  # for an ObjectClassifier in a head's `classifier` attribute
    "classifier.embedding": "objects",
    "classifier.decoder.3.weight": "objects",
    "classifier.decoder.3.bias": "objects",
}


class _BatchNorm(nn.BatchNorm1d):
    """BatchNorm that uses its running statistics for a batch of fewer than two rows.

    The running statistics are a cumulative average until its update weight falls below
    ``momentum``. With STTran's 0.001 alone, a short run would end with statistics far from those of
    its data.
    """

    def __init__(self, size: int, momentum: float = 0.1) -> None:
        super().__init__(size)
        self._min_momentum = momentum

    def forward(self, rows: Tensor) -> Tensor:
        mean, variance, batch_count = self.running_mean, self.running_var, self.num_batches_tracked
        assert mean is not None and variance is not None and batch_count is not None
        if len(rows) < 2 or not self.training:
            return F.batch_norm(rows, mean, variance, self.weight, self.bias)
        # The weight stays a tensor, so that no step synchronizes with the device.
        update_weight = (1 / batch_count.add_(1)).clamp(min=self._min_momentum).to(mean.dtype)
        batch_mean, batch_variance = mean.clone(), variance.clone()
        rows = F.batch_norm(
            rows, batch_mean, batch_variance, self.weight, self.bias, True, momentum=1
        )
        mean.lerp_(batch_mean, update_weight)
        variance.lerp_(batch_variance, update_weight)
        return rows


class ObjectTokens(nn.Module):
    """Encodes an object as [appearance, probabilities × embedding, encoded center and size].

    Attributes:
        width: the output width.
    """

    def __init__(self, cfg: CfgNode, shape: FeatureShape) -> None:
        super().__init__()
        head, class_count = cfg.MODEL.RELATION_HEAD, len(cfg.MODEL.VOCABULARY.OBJECTS)
        self.width = shape.appearance + head.CLASS_WIDTH + 128
        self.embedding = nn.Parameter(torch.randn(class_count, head.CLASS_WIDTH))
        self.position = nn.Sequential(
            _BatchNorm(4, momentum=0.001), nn.Linear(4, 128), nn.ReLU(), nn.Dropout(head.DROPOUT)
        )

    def forward(self, clips: ClipFeatures) -> Tensor:
        """Return the (N, width) object tokens."""
        like = self.embedding
        boxes = as_tensor(clips.boxes, like)
        sides = boxes[:, 2:] - boxes[:, :2] + 1
        components = [] if clips.appearance is None else [as_tensor(clips.appearance, like)]
        components.append(as_tensor(clips.probs, like) @ self.embedding)
        components.append(self.position(torch.cat([boxes[:, :2] + sides / 2, sides], 1)))
        return torch.cat(components, 1)


class ObjectClassifier(ObjectTokens):
    """``ObjectTokens`` with a ``decoder`` to class logits (N, classes + 1), background last."""

    def __init__(self, cfg: CfgNode, shape: FeatureShape) -> None:
        super().__init__(cfg, shape)
        self.decoder = nn.Sequential(
            nn.Linear(self.width, 1024),
            _BatchNorm(1024),
            nn.ReLU(),
            nn.Linear(1024, len(self.embedding) + 1),
        )


@RELATION_HEAD_REGISTRY.register()
class STTranHead(RelationHead):
    """STTran's head, which does not refine object features. Without pixels they are constant."""

    VOCABULARY_ROWS: ClassVar[dict[str, str]] = PAIR_ROWS | OBJECT_ROWS

    @make_configurable
    def __init__(
        self, *, classifier: ObjectClassifier | None, pairs: PairScorer, **base: Any
    ) -> None:
        super().__init__(**base)
        self.classifier, self.pairs = classifier, pairs

    @classmethod
    def from_config(cls, cfg: CfgNode, shape: FeatureShape) -> dict[str, Any]:
        """Return the keyword arguments of ``__init__``. PredCLS has no object classifier.

        Args:
            cfg, shape: as for ``RelationHead.from_config``.
        """
        classifier = None if cfg.MODEL.TASK == "predcls" else ObjectClassifier(cfg, shape)
        return super().from_config(cfg, shape) | {
            "classifier": classifier,
            "pairs": build_from_config(
                PairScorer, cfg, shape, shape.appearance or 1, batch_norm=True
            ),
            "demote_repeats": True,
        }

    def encode_objects(self, clips: ClipFeatures) -> tuple[Tensor, Tensor | None]:
        if clips.appearance is None:
            return self.tensor(np.ones((len(clips.boxes), 1))), None
        logits = self.classifier.decoder(self.classifier(clips)) if self.classifier else None
        return self.tensor(clips.appearance), logits

    def classify(self, clips: ClipFeatures, logits: Tensor | None, task: str) -> ClipFeatures:
        """Classify the objects, keeping the detector's classes in sgdet.

        Args:
            clips, logits, task: as for ``RelationHead.classify``.
        """
        return super().classify(clips, None if task == "sgdet" else logits, task)

    def score_pairs(self, clips: ClipFeatures, objects: Tensor | None) -> Tensor:
        return self.pairs(clips, objects)
