"""Eq. 6 to 8 of TD²-Net, and the paper's baseline losses. Each loss returns one value per pair."""

import torch
import torch.nn.functional as F
from torch import Tensor


def compute_asymmetric_loss(
    logits: Tensor,
    targets: Tensor,
    weights: Tensor | float = 1.0,
    gamma_positive: float = 0.0,
    gamma_negative: float = 0.0,
    margin: float = 0.0,
    focus_gradient: bool = True,
) -> Tensor:
    """Return AR-Loss, summed over predicates.

    The defaults give BCE, and equal gammas give the focal loss.

    Args:
        logits, targets: (P, K); targets are bool.
        weights: (K,) the weights of positives.
        gamma_positive, gamma_negative: the focusing exponents of positives and negatives.
        margin: subtracted from the probability of negatives, so that easy ones have zero loss.
        focus_gradient: if False, the focusing factors are detached.
    """
    log_p, log_not_p = F.logsigmoid(logits), F.logsigmoid(-logits)
    if margin:
        shifted = (log_p.exp() - margin).clamp_min(1e-12)
        negative_focus, negative = shifted.pow(gamma_negative), -torch.log1p(-shifted)
    else:
        negative_focus, negative = (gamma_negative * log_p).exp(), -log_not_p
    focus = torch.where(targets, (gamma_positive * log_not_p).exp(), negative_focus)
    if not focus_gradient:
        focus = focus.detach()
    return (focus * torch.where(targets, -weights * log_p, negative)).sum(1)


def compute_margin_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the multi-label margin loss on probabilities, which STTran trains with.

    Probabilities differ by less than the margin of 1, so every hinge is active and the sum over
    (positive, negative) pairs has a closed form. Unlike torch's, it has a second derivative.

    Args:
        logits, targets: (P, K); targets are bool.
    """
    p = logits.sigmoid()
    positives, negatives = targets.sum(1), (~targets).sum(1)
    total = negatives * ((1 - p) * targets).sum(1) + positives * (p * ~targets).sum(1)
    return total / logits.shape[1]


def compute_target_weights(targets: Tensor, weights: Tensor) -> Tensor:
    """Return the (P, K) target weights of an exclusive predicate group.

    Args:
        targets: (P, K) bool. A pair with several targets splits its weight among them.
        weights: (K,) the predicate weights.
    """
    return weights * targets / targets.sum(1, keepdim=True).clamp_min(1)


def compute_exclusive_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted cross-entropy of an exclusive group, or 0 for a pair with no target.

    Args:
        logits, targets: (P, K); targets are bool.
        weights: (K,) the predicate weights.
    """
    return -(compute_target_weights(targets, weights) * logits.log_softmax(1)).sum(1)


def compute_effective_number_weights(counts: Tensor, beta: float) -> Tensor:
    """Return the predicate weights of Eq. 7.

    Args:
        counts: (K,) each predicate's training count. A count of 0 is treated as 1.
        beta: β of the effective number of samples.
    """
    weights = (1 - beta) / (1 - beta ** counts.double().clamp_min(1))
    return weights.to(counts.dtype)


def compute_relative_weights(counts: Tensor, saturation: float, power: float) -> Tensor:
    """Return the weights of Eq. 7 with β tied to the dataset size, so duplication has no effect.

    ``βⁿ`` becomes ``exp(-fraction / saturation)``, with the predicate's fraction of all labels. The
    weights are normalized to a mean of 1 over the positives.

    Args:
        counts: (K,) each predicate's training count. A count of 0 is treated as the lowest other.
        saturation: the fraction of labels around which the effective number saturates.
        power: the exponent of the weights, before normalization.
    """
    fraction = counts / counts.sum().clamp_min(1)
    fraction = torch.maximum(fraction, torch.where(fraction > 0, fraction, 1.0).min())
    weights = (-torch.expm1(-fraction / saturation)) ** -power
    return weights / ((weights * fraction).sum() / fraction.sum())


def apply_softmax_pooling(values: Tensor, group: Tensor, count: int) -> Tensor:
    """Return the (count,) smooth maximum of each group: its softmax-weighted mean.

    Args:
        values, group: (N,) the values and their group indices.
        count: the number of groups.
    """
    zeros = values.new_zeros(count)
    group_max = zeros.scatter_reduce(0, group, values.detach(), "amax", include_self=False)
    weights = (values - group_max[group]).exp()
    return zeros.index_add(0, group, weights * values) / zeros.index_add(0, group, weights)
