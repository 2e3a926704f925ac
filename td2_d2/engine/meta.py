"""MVSGG: minimize ``L_support(ω) + Σ L_query(ω - α ∇L_support(ω))``, for any model."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed.nn.functional as differentiable
from detectron2.engine import HookBase
from detectron2.utils import comm
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..data.biases.batches import EpisodeBatches, MetaBatch
from ..utils.private_apis import get_simple_trainer, set_batches
from .train_loop import TrainingLoop, wrap_distributed


def _average_across_processes(gradients: Sequence[Tensor]) -> Sequence[Tensor]:
    """Average ``gradients`` differentiably, so the inner step matches a single process's."""
    if comm.get_world_size() == 1:
        return gradients
    flat = differentiable.all_reduce(torch.cat([gradient.flatten() for gradient in gradients]))
    chunks = (flat / comm.get_world_size()).split([gradient.numel() for gradient in gradients])
    return [chunk.view_as(gradient) for chunk, gradient in zip(chunks, gradients)]


class MetaObjective(nn.Module):
    """Wraps a model that returns a dict of losses.

    The entire objective is computed in ``forward``, as DistributedDataParallel requires.

    Args:
        alpha: the inner step size. At 0 the queries are plain training data.
        first_order: treat the inner gradient as a constant.
    """

    def __init__(self, model: nn.Module, alpha: float, first_order: bool = False) -> None:
        super().__init__()
        self.model, self.alpha, self.first_order = model, alpha, first_order

    def forward(self, batch: Any, *arguments: Any) -> Any:
        if not isinstance(batch, MetaBatch):
            return self.model(batch, *arguments)
        if not batch.queries:
            return self.model(batch.support)
        # A module registered under several names must be swapped only once.
        weights: dict[str, Tensor] = {
            name: weight
            for prefix, module in self.model.named_modules()
            for name, weight in module.named_parameters(prefix, False, remove_duplicate=False)
            if weight.requires_grad
        }
        with sdpa_kernel(SDPBackend.MATH):  # fused kernels have no second derivative
            losses = self.model(batch.support)
        if self.alpha:
            gradients = torch.autograd.grad(
                sum(losses.values()),
                list(weights.values()),
                retain_graph=True,
                create_graph=not self.first_order,
                materialize_grads=True,
            )
            pairs = zip(weights.items(), _average_across_processes(gradients))
            weights = {name: w.sub(gradient, alpha=self.alpha) for (name, w), gradient in pairs}
        query_losses = [
            functional_call(self.model, weights, (q,), tie_weights=False) for q in batch.queries
        ]
        query_loss = sum(sum(values.values()) for values in query_losses)
        return losses | {"loss_query": batch.query_weight * query_loss}


class MetaHook(HookBase):
    """Turns the steps of ``TrainingLoop``, ``SimpleTrainer`` or ``DefaultTrainer`` into meta steps.

    Each epoch's support and query sets are derived from the seed, so there is no state to save.

    Args:
        batches: replaces the trainer's data loader.
        alpha: the inner step size.
        first_order: treat the inner gradient as a constant; otherwise the model must be twice
            differentiable.
    """

    def __init__(self, batches: EpisodeBatches, alpha: float, first_order: bool = False) -> None:
        self.batches, self.alpha, self.first_order = batches, alpha, first_order

    def before_train(self) -> None:
        if isinstance(self.trainer, TrainingLoop):
            self.trainer.objective = MetaObjective(self.trainer.model, self.alpha, self.first_order)
            self.trainer.data_loader = self.batches
            return
        trainer = get_simple_trainer(self.trainer)
        model = getattr(trainer.model, "module", trainer.model)
        trainer.model = wrap_distributed(MetaObjective(model, self.alpha, self.first_order))
        set_batches(trainer, self.batches.from_step(self.trainer.start_iter))
