"""Eq. 2 of TD²-Net: the differentiable top-K selector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .groups import Neighborhoods


class TopKSelector(nn.Module):
    """Selects K neighbors for each object, with replacement.

    Training samples them by Gumbel-softmax at temperature 1. Inference takes K evenly spaced
    quantiles of the same distribution, which is deterministic and keeps the proportions of
    training.

    Args:
        width: the width of the tokens.
        selector_width: the width of queries and keys. With 0 there are none; sampling is uniform.
        k: the number of samples.
        hard: use straight-through one-hot samples. Soft ones make the loss smooth in every weight.
    """

    def __init__(self, width: int, selector_width: int, k: int, hard: bool = True) -> None:
        super().__init__()
        self.k, self.hard = k, hard
        self.is_learned = selector_width > 0
        if self.is_learned:
            self.query = nn.Linear(width, selector_width)
            self.key = nn.Linear(width, selector_width, bias=False)  # a bias would cancel

    def compute_logits(
        self, tokens: Tensor, encodings: Tensor, neighborhoods: Neighborhoods
    ) -> Tensor:
        """Return the (G, L, L) logits with which each token selects each token of its row.

        Args:
            tokens, encodings, neighborhoods: as for ``forward``.
        """
        if self.is_learned:
            query = neighborhoods.pack_tokens(self.query(tokens), 1)
            key = neighborhoods.pack_tokens(self.key(tokens), 1)
            scores = neighborhoods.compute_scores(query, key, self.key(encodings))[:, 0].to(
                tokens.dtype
            )
        else:
            scores = tokens.new_zeros(neighborhoods.mask.shape)
        return scores.masked_fill(~neighborhoods.mask, -torch.inf)

    def forward(self, tokens: Tensor, encodings: Tensor, neighborhoods: Neighborhoods) -> Tensor:
        """Return (G, L, K, L): for each slot, K one-hot vectors over the slots of its row.

        Args:
            tokens: (N, D) the object features.
            encodings: (T, D) the encodings of all time offsets.
            neighborhoods: the packed layout of ``tokens``.
        """
        logits = self.compute_logits(tokens, encodings, neighborhoods)[:, :, None]
        if self.training:
            uniform = torch.rand_like(logits.expand(-1, -1, self.k, -1)).clamp_min(1e-20)
            soft = (logits - (-uniform.log()).log()).softmax(-1)
            if not self.hard:
                return soft
            one_hot = torch.zeros_like(soft).scatter_(-1, soft.argmax(-1, keepdim=True), 1.0)
            return one_hot + (soft - soft.detach())
        quantiles = (torch.arange(self.k, device=logits.device)[:, None] + 0.5) / self.k
        cumulative_selection = (logits.softmax(-1).cumsum(-1) >= quantiles).to(logits.dtype)
        return cumulative_selection - F.pad(cumulative_selection[..., :-1], (1, 0))
