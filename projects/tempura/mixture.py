"""Gaussian mixture heads, whose learned variances model label noise."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MixtureHeads(nn.Module):
    """For each predicate group, a mixture of Gaussians over its logits.

    Training samples from each Gaussian, and inference takes its mean.

    Args:
        width: the input width.
        components: the number of Gaussians per mixture.
        sizes, softmax: for each group, its number of predicates and whether it is exclusive.
    """

    def __init__(
        self, width: int, components: int, sizes: Sequence[int], softmax: Sequence[bool]
    ) -> None:
        super().__init__()
        self.sizes, self.softmax = list(sizes), list(softmax)
        # (rows, components, width + 1): linear layers, each with its bias last.
        self.mean, self.variance, self.share = (
            nn.Parameter((2 * torch.rand(rows, components, width + 1) - 1) / width**0.5)
            for rows in (sum(sizes), sum(sizes), len(sizes))
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return (P, predicates) logits whose softmax or sigmoid is the mixture's probability."""
        features = F.pad(features, (0, 1), value=1)

        def apply_linear(weight: Tensor) -> Tensor:
            return torch.einsum("pw,rkw->prk", features, weight).to(weight.dtype)

        samples = apply_linear(self.mean)
        if self.training:
            deviation = (F.logsigmoid(apply_linear(self.variance)) / 2).exp()
            samples = samples + deviation * torch.randn_like(samples)
        log_weights = apply_linear(self.share).log_softmax(2).split(1, 1)
        groups = []
        for logits, log_weight, uses_softmax in zip(
            samples.split(self.sizes, 1), log_weights, self.softmax
        ):
            if uses_softmax:
                groups.append((log_weight + logits.log_softmax(1)).logsumexp(2))
            else:
                log_p, log_not_p = (
                    (log_weight + F.logsigmoid(s * logits)).logsumexp(2) for s in (1, -1)
                )
                groups.append(log_p - log_not_p)
        return torch.cat(groups, 1)
