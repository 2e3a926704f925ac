"""A zero-shot prior for a head, from an image-text model's logits for the predicate names."""

from fvcore.common.config import CfgNode
from torch import Tensor, nn

from ...config import get_vocabulary
from ...errors import InputError
from ...structures.clip import ClipFeatures, as_tensor
from ..encoders import FeatureShape

_PROBE_GAIN = 10.0  # scales the unit-length crop embedding, so that the probe learns quickly
_PROBE_PENALTY = 0.04  # on the probe's squared weights, relative to the summed loss of all labels
_RESIDUAL_SCALE = 0.1  # scales the head's logits, which would otherwise overfit a few labels
_RESIDUAL_PENALTY = 20.0  # on the residual's mean square, relative to the same sum


class WordPrior(nn.Module):
    """Sums the zero-shot logits, a linear probe of the pair's crop, and the head's logits.

    The last two are initialized to 0. Their L2 penalty is divided by the number of training labels.
    """

    def __init__(self, cfg: CfgNode, shape: FeatureShape) -> None:
        super().__init__()
        if shape.union_side != 1:
            raise InputError(
                "MODEL.RELATION_HEAD.FROM_WORDS needs MODEL.ENCODER.NAME PairCropEncoder, got "
                f"{cfg.MODEL.ENCODER.NAME!r}"
            )
        self.probe = nn.Linear(shape.union_channels, len(get_vocabulary(cfg).predicates))
        for weight in self.probe.parameters():
            nn.init.zeros_(weight)

    def forward(
        self, clips: ClipFeatures, head_logits: Tensor, counts: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the (P, predicates) logits, and the penalty as an auxiliary loss.

        Args:
            clips: the output of ``PairCropEncoder``.
            head_logits: (P, predicates) the head's logits.
            counts: (predicates,) each predicate's training count.
        """
        assert clips.union is not None and clips.pair_union is not None
        like = self.probe.weight
        probe_logits = self.probe(_PROBE_GAIN * as_tensor(clips.union, like).flatten(1))
        logits = (
            as_tensor(clips.pair_extras["words"], like)
            + probe_logits[as_tensor(clips.pair_union, like)]
        )
        residual = _RESIDUAL_SCALE * head_logits
        penalty = _PROBE_PENALTY * (_PROBE_GAIN * like).square().sum()
        penalty = penalty + _RESIDUAL_PENALTY * residual.square().sum() / max(len(head_logits), 1)
        return logits + residual, {"loss_prior": penalty / counts.sum().clamp(min=1)}
