"""The memory of predicate prototypes, which blends rare predicates' features into all pairs."""

import torch
from detectron2.utils import comm
from torch import Tensor, nn


class PrototypeMemory(nn.Module):
    """Stores one prototype per predicate: the mean feature of its pairs over the last epoch.

    In training, each pair attends to the prototypes. The output is ``input_weight`` times the input
    plus ``1 - input_weight`` times the attention output. The first epoch and inference skip this.
    """

    prototypes: Tensor
    sums: Tensor
    counts: Tensor

    def __init__(self, predicate_count: int, width: int, input_weight: float) -> None:
        super().__init__()
        self.input_weight = input_weight
        self.query, self.key, self.value, self.out = (
            nn.Linear(width, width, bias=False) for _ in range(4)
        )
        self.register_buffer("prototypes", torch.zeros(predicate_count, width))
        self.register_buffer("sums", torch.zeros(predicate_count, width))  # over the current epoch
        self.register_buffer("counts", torch.zeros(predicate_count))

    def forward(self, features: Tensor) -> Tensor:
        prototypes = self.prototypes.clone()  # since they may change before the backward pass
        scores = self.query(features) @ self.key(prototypes).T / features.shape[1] ** 0.5
        attended = self.out(scores.softmax(1) @ self.value(prototypes))
        memory_weight = (1 - self.input_weight) * prototypes.any()
        return features + memory_weight * (attended - features)

    @torch.no_grad()
    def accumulate_features(self, features: Tensor, targets: Tensor, epoch_size: Tensor) -> None:
        """Add pairs to their predicates' sums, and update the prototypes after each epoch.

        Args:
            features: (P, width) the pair features.
            targets: (P, predicates) mask of each pair's predicates.
            epoch_size: the number of relations in one epoch.
        """
        targets = targets.to(self.sums.dtype)
        for total, increment in (
            (self.sums, targets.T @ features.to(targets)),
            (self.counts, targets.sum(0)),
        ):
            if comm.get_world_size() > 1:
                torch.distributed.all_reduce(increment)
            total += increment
        is_epoch_end = self.counts.sum() >= epoch_size  # a tensor, to avoid a GPU sync
        means = self.sums / self.counts.clamp_min(1)[:, None]
        self.prototypes.copy_(torch.where(is_epoch_end, means, self.prototypes))
        self.sums *= ~is_epoch_end
        self.counts *= ~is_epoch_end
