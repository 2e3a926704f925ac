"""Eq. 9 of TD²-Net for any vocabulary: a loss for each predicate group, and one for classes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from fvcore.common.config import CfgNode
from fvcore.common.registry import Registry
from torch import Tensor, nn

from ..config import get_vocabulary
from ..config.construction import make_configurable
from ..layers import losses
from ..structures import Vocabulary
from ..structures.clip import ClipFeatures, as_tensor
from ..utils.registry import get_registry_entry

_NEGATIVE_LOGIT = -30.0  # its sigmoid is effectively 0

GroupLoss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Maps logits (P, K), bool targets (P, K) and predicate weights (K,) to a loss for each pair."""

RELATION_LOSS_REGISTRY = Registry("RELATION_LOSS")
"""Functions from ``cfg.MODEL.LOSS`` to a ``GroupLoss``, named by ``MODEL.LOSS.NAME``.

The loss is applied to each predicate group of K predicates, except to exclusive groups while
``MODEL.LOSS.EXCLUSIVE_SOFTMAX`` is on. It returns (P,), and is averaged over the labeled pairs.
"""


@RELATION_LOSS_REGISTRY.register()
def ar(cfg: CfgNode) -> GroupLoss:
    """Build TD²-Net's asymmetric reweighting loss (AR-Loss)."""
    return partial(
        losses.compute_asymmetric_loss,
        gamma_positive=cfg.GAMMA_POSITIVE,
        gamma_negative=cfg.GAMMA_NEGATIVE,
        margin=cfg.MARGIN,
        focus_gradient=cfg.FOCUS_GRADIENT,
    )


@RELATION_LOSS_REGISTRY.register()
def bce(cfg: CfgNode) -> GroupLoss:
    """Build the binary cross-entropy loss."""
    return losses.compute_asymmetric_loss


@RELATION_LOSS_REGISTRY.register()
def focal(cfg: CfgNode) -> GroupLoss:
    """Build the focal loss."""
    gamma = cfg.FOCAL_GAMMA
    return partial(losses.compute_asymmetric_loss, gamma_positive=gamma, gamma_negative=gamma)


@RELATION_LOSS_REGISTRY.register()
def mlm(cfg: CfgNode) -> GroupLoss:
    """Build STTran's multi-label margin loss."""
    return lambda logits, targets, weights: losses.compute_margin_loss(logits, targets)


def _average_over_clips(
    values: Tensor, clip: np.ndarray, is_included: np.ndarray, clips: ClipFeatures
) -> Tensor:
    """Return the mean of the per-clip means, so that a batch may be split between processes."""
    factor = is_included / np.maximum(np.bincount(clip, is_included), 1)[clip] / clips.num_clips
    if clips.clip_weight is not None:
        factor = factor * clips.clip_weight[clip]
    return (values * as_tensor(factor, values)).sum()


def _compute_mean_weight(weights: Tensor, clip: np.ndarray, is_included: np.ndarray) -> Tensor:
    """Return, for each pair, the mean weight of its clip's included pairs, or 1 if that is 0."""
    factor = as_tensor(is_included / np.maximum(np.bincount(clip, is_included), 1)[clip], weights)
    rows = as_tensor(clip, weights)
    means = weights.new_zeros(clip.max(initial=0) + 1).index_add(0, rows, weights * factor)
    return means.masked_fill(means == 0, 1)[rows]


def _compute_tag_loss(clips: ClipFeatures, logits: Tensor, predicate_mask: np.ndarray) -> Tensor:
    """Return the multiple-instance learning loss of the predicates in ``predicate_mask``.

    The candidate relations of a tag form a positive bag, whose maximum must be true. For each
    predicate, the clip's other unrelated pairs form a negative bag, whose maximum must be false.
    """
    assert clips.pair_tag is not None and clips.targets is not None
    has_tag = clips.pair_tag >= 0
    pair, predicate = np.nonzero(predicate_mask & (has_tag | ~clips.targets))
    keys = np.c_[
        clips.frame_clip[clips.pair_frame[pair]], predicate, clips.pair_tag[pair, predicate]
    ]
    bags, bag = np.unique(keys, axis=0, return_inverse=True)
    members = logits[as_tensor(pair, logits), as_tensor(predicate, logits)]
    pooled = losses.apply_softmax_pooling(members, as_tensor(bag.ravel(), logits), len(bags))
    is_true = as_tensor((bags[:, 2] >= 0).astype(np.float32), logits)
    weights = np.ones(clips.num_clips) if clips.clip_weight is None else clips.clip_weight
    factor = as_tensor(weights[bags[:, 0]] / clips.num_clips, logits)
    return (F.binary_cross_entropy_with_logits(pooled, is_true, reduction="none") * factor).sum()


class RelationLoss(nn.Module):
    """The relation, tag and object classification losses of a batch of clips.

    Args:
        vocabulary: defines the predicate groups.
        group_loss: the loss of each group that takes no softmax.
        weight_function: maps the predicates' training counts to their weights.
        exclusive_softmax: exclusive groups use softmax and cross-entropy, not ``group_loss``.
        exclusive_weight_function: if set, the cross-entropy is a mean over a clip's pairs with
            these weights. Otherwise it is multiplied by the weights of ``weight_function``.
        unrelated_pairs: include labeled pairs that have no relation, as negatives.

    Attributes:
        sizes, softmax: for each group, its number of predicates and whether it takes a softmax.
    """

    @make_configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        group_loss: GroupLoss,
        weight_function: Callable[[Tensor], Tensor] = torch.ones_like,
        exclusive_softmax: bool = True,
        exclusive_weight_function: Callable[[Tensor], Tensor] | None = None,
        unrelated_pairs: bool = True,
    ) -> None:
        super().__init__()
        self.group_loss, self.weight_function, self.unrelated_pairs = (
            group_loss,
            weight_function,
            unrelated_pairs,
        )
        self.exclusive_weight_function = exclusive_weight_function
        self.sizes = vocabulary.group_sizes
        self.has_tags = False  # whether some of the training labels are tags
        self.softmax = [exclusive_softmax and g.exclusive for g in vocabulary.predicate_groups]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        node = cfg.MODEL.LOSS
        weight_functions = {
            "paper": lambda counts: (
                node.SCALE * losses.compute_effective_number_weights(counts, node.BETA)
            ),
            "relative": lambda counts: losses.compute_relative_weights(
                counts, node.SATURATION, node.POWER
            ),
            "none": torch.ones_like,
        }
        return {
            "vocabulary": get_vocabulary(cfg),
            "group_loss": get_registry_entry(RELATION_LOSS_REGISTRY, "MODEL.LOSS.NAME", node.NAME)(
                node
            ),
            "weight_function": weight_functions[node.WEIGHTS if node.NAME == "ar" else "none"],
            "exclusive_softmax": node.EXCLUSIVE_SOFTMAX,
            "exclusive_weight_function": weight_functions.get(node.EXCLUSIVE_WEIGHTS)
            if node.NAME == "ar"
            else None,
            "unrelated_pairs": node.UNRELATED_PAIRS,
        }

    def compute_scores(self, logits: Tensor) -> Tensor:
        """Convert (P, predicates) ``logits`` to scores between 0 and 1."""
        groups = zip(logits.split(self.sizes, 1), self.softmax)
        return torch.cat(
            [
                group_logits.softmax(1) if uses_softmax else group_logits.sigmoid()
                for group_logits, uses_softmax in groups
            ],
            1,
        )

    def _compute_cross_entropy(
        self,
        logits: Tensor,
        targets: Tensor,
        weights: Tensor,
        clip: np.ndarray,
        is_included: np.ndarray,
    ) -> Tensor:
        loss = losses.compute_exclusive_loss(logits, targets, weights)
        if self.exclusive_weight_function is None:
            return loss
        return loss / _compute_mean_weight(
            losses.compute_target_weights(targets, weights).sum(1), clip, is_included
        )

    def forward(
        self, clips: ClipFeatures, logits: Tensor, class_logits: Tensor | None, counts: Tensor
    ) -> dict[str, Tensor]:
        """Return the scalar losses by name.

        Args:
            clips: the batch, with its targets.
            logits: (P, predicates) the relation logits.
            class_logits: (N, classes + 1) with the background last, or None for no object loss.
            counts: (predicates,) each predicate's training count.
        """
        assert clips.targets is not None and clips.pair_labelled is not None
        logits = logits.to(counts.dtype)
        result = {}
        if self.has_tags:
            assert clips.pair_tag is not None
            result["loss_tags"] = _compute_tag_loss(
                clips, logits, ~np.repeat(self.softmax, self.sizes)
            )
            is_undetermined = as_tensor((clips.pair_tag >= 0) & ~clips.targets, logits)
            logits = logits.masked_fill(is_undetermined, _NEGATIVE_LOGIT)  # so these have zero loss
        is_included = clips.pair_labelled & (self.unrelated_pairs | clips.targets.any(1))
        pair_clip = clips.frame_clip[clips.pair_frame]
        weights = self.weight_function(counts)
        if self.exclusive_weight_function is not None and any(self.softmax):
            is_exclusive = as_tensor(np.repeat(self.softmax, self.sizes), logits)
            weights = torch.where(is_exclusive, self.exclusive_weight_function(counts), weights)
        columns = logits, as_tensor(clips.targets, logits), weights
        groups = zip(self.softmax, *(column.split(self.sizes, -1) for column in columns))
        cross_entropy = partial(
            self._compute_cross_entropy, clip=pair_clip, is_included=is_included
        )
        per_pair = torch.stack(
            [
                (cross_entropy if uses_softmax else self.group_loss)(*arguments)
                for uses_softmax, *arguments in groups
            ]
        ).sum(0)
        result["loss_relations"] = _average_over_clips(per_pair, pair_clip, is_included, clips)
        if class_logits is not None:
            labels = as_tensor(clips.label % class_logits.shape[1], logits)  # -1 is the background
            per_object = F.cross_entropy(class_logits.to(counts.dtype), labels, reduction="none")
            result["loss_objects"] = _average_over_clips(
                per_object, clips.object_clip, np.ones(len(labels), bool), clips
            )
        return result
