import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import sigmoid_focal_loss

from td2_d2.layers import losses

COUNTS = torch.tensor([90_000.0, 4_000, 30, 1, 0])


@pytest.fixture
def logits_and_targets():
    torch.manual_seed(0)
    return 3 * torch.randn(40, 5).double(), torch.rand(40, 5) < 0.3


def test_asymmetric_loss_reduces_to_bce_and_focal_loss(logits_and_targets):
    logits, targets = logits_and_targets
    bce = F.binary_cross_entropy_with_logits(logits, targets.double(), reduction="none")
    torch.testing.assert_close(losses.compute_asymmetric_loss(*logits_and_targets), bce.sum(1))
    focal = sigmoid_focal_loss(logits, targets.double(), alpha=-1, gamma=2)
    torch.testing.assert_close(
        losses.compute_asymmetric_loss(*logits_and_targets, 1.0, 2, 2), focal.sum(1)
    )


@pytest.mark.parametrize("margin", [0, 0.05])
@pytest.mark.parametrize(("positive", "negative"), [(0, 4), (1, 2), (0.5, 0)])
def test_asymmetric_loss_matches_equation_8(logits_and_targets, margin, positive, negative):
    logits, targets = logits_and_targets
    weights, p = torch.rand(5).double(), logits.sigmoid()
    shifted = (p - margin).clamp_min(0)
    expected = -(targets * weights * (1 - p) ** positive * p.log())
    expected -= ~targets * shifted**negative * (1 - shifted).log()
    actual = losses.compute_asymmetric_loss(logits, targets, weights, positive, negative, margin)
    torch.testing.assert_close(actual, expected.sum(1))


@pytest.mark.parametrize("margin", [0, 0.05])
@pytest.mark.parametrize("gamma", [0, 0.5, 4])
def test_asymmetric_loss_has_finite_derivatives_at_extreme_logits(margin, gamma):
    logits = torch.tensor([[-200.0, -20, 0, 20, 200]] * 2, requires_grad=True)
    targets = torch.tensor([[True], [False]]).expand(2, 5)
    loss = losses.compute_asymmetric_loss(logits, targets, 1.0, gamma, gamma, margin).sum()
    (first,) = torch.autograd.grad(loss, logits, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), logits)
    assert all(value.isfinite().all() for value in (loss, first, second))


def test_margin_loss_matches_torch(logits_and_targets):
    logits, targets = logits_and_targets
    target_indices = torch.where(targets, torch.arange(5), -1).sort(descending=True)[0]
    expected = F.multilabel_margin_loss(logits.sigmoid(), target_indices, reduction="none")
    torch.testing.assert_close(losses.compute_margin_loss(*logits_and_targets), expected)


def test_exclusive_loss_is_weighted_cross_entropy(logits_and_targets):
    labels, weights = torch.randint(-1, 5, (40,)), torch.rand(5).double()
    expected = F.cross_entropy(
        logits_and_targets[0], labels, weights, ignore_index=-1, reduction="none"
    )
    actual = losses.compute_exclusive_loss(
        logits_and_targets[0], labels[:, None] == torch.arange(5), weights
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("beta", [0.0, 0.9, 0.99999])
def test_effective_number_weights_match_equation_7(beta):
    expected = [(1 - beta) / (1 - beta ** max(n, 1)) for n in COUNTS.tolist()]
    assert losses.compute_effective_number_weights(COUNTS, beta).tolist() == pytest.approx(expected)


def test_relative_weights_ignore_duplication_and_handle_zero_counts():
    weights = losses.compute_relative_weights(COUNTS, 0.08, 0.5)
    torch.testing.assert_close(losses.compute_relative_weights(7 * COUNTS, 0.08, 0.5), weights)
    assert (weights.diff()[:3] > 0).all() and weights[4] == weights[3]
    assert float(weights @ COUNTS / COUNTS.sum()) == pytest.approx(1, abs=0.01)
    assert losses.compute_relative_weights(0 * COUNTS, 0.08, 0.5).tolist() == pytest.approx([1] * 5)
