"""The frequency baseline, which predicts the training predicate frequencies of each class pair."""

from typing import Any

import torch
from torch import Tensor

from ...config.construction import make_configurable
from ...layers.labels import append_mean
from ...structures.clip import ClipFeatures
from ...structures.statistics import LabelStatistics
from .base import RELATION_HEAD_REGISTRY, RelationHead


@RELATION_HEAD_REGISTRY.register()
class FrequencyHead(RelationHead):
    """A head without learnable weights, whose table comes from the label statistics."""

    table: Tensor

    @make_configurable
    def __init__(self, **base: Any) -> None:
        super().__init__(**base)
        class_count, predicate_count = len(self.vocabulary.objects), len(self.vocabulary.predicates)
        self.register_buffer("table", torch.empty(class_count, class_count, predicate_count))
        self.table.fill_(0.5)  # after registration, which checks the size limit

    def set_statistics(self, statistics: LabelStatistics) -> None:
        super().set_statistics(statistics)
        self.table.copy_(torch.as_tensor(statistics.table))

    def score_pairs(self, clips: ClipFeatures, objects: Tensor | None) -> Tensor:
        """Return the logits of the table's frequencies for each pair's two classes.

        Args:
            clips, objects: as for ``RelationHead.score_pairs``.
        """
        subject_label, object_label = self.tensor(clips.label[clips.pairs.T])
        table = append_mean(append_mean(self.table), 1)
        groups = zip(
            table[subject_label, object_label].split(self.loss.sizes, 1), self.loss.softmax
        )
        return torch.cat(
            [
                p.clamp_min(1e-9).log() if uses_softmax else p.logit(1e-7)
                for p, uses_softmax in groups
            ],
            1,
        )
