"""TEMPURA's losses."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from td2_d2 import RELATION_LOSS_REGISTRY


@RELATION_LOSS_REGISTRY.register()
def mean_bce(cfg: CfgNode) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """Build binary cross-entropy averaged over a group's predicates, whereas ``bce`` sums it."""
    summed_bce = RELATION_LOSS_REGISTRY.get("bce")(cfg)
    return lambda logits, targets, weights: summed_bce(logits, targets, weights) / logits.shape[1]


def compute_contrastive_loss(features: Tensor, label: Tensor) -> Tensor:
    """Return a loss that pulls same-class objects together and pushes others to a distance of 1.

    Each of the two terms is a mean over the object pairs for which it is nonzero.

    Args:
        features: (N, D) the object features of one clip, which this function L2-normalizes.
        label: (N,) their classes.
    """
    normalized = F.normalize(features.to(torch.promote_types(features.dtype, torch.float32)), dim=1)
    with torch.autocast(normalized.device.type, enabled=False):
        distance = (2 - 2 * normalized @ normalized.T).clamp_min(1e-6).sqrt()
    is_same = label[:, None] == label
    terms = torch.stack([distance * is_same, (1 - distance).relu() * ~is_same]).triu(1).flatten(1)
    return (terms.sum(1) / (terms > 0).sum(1).clamp_min(1)).sum()
