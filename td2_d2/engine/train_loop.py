"""The training loop. Its random state depends only on (seed, iteration, rank)."""

import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..data.loader import MODEL_STREAM, Batches, seed_global_generators
from ..errors import NotFiniteError

_METRIC_FLUSH_PERIOD = 20  # steps whose losses are buffered on the device and read together


def wrap_distributed(model: nn.Module, find_unused: bool = False) -> nn.Module:
    """Wrap ``model`` in DistributedDataParallel if there are several processes.

    Args:
        model: the module to wrap, already on its device.
        find_unused: passed as ``find_unused_parameters``.
    """
    if comm.get_world_size() == 1:
        return model
    device = next(model.parameters()).device
    device_ids = [device] if device.type == "cuda" else None
    return DistributedDataParallel(
        model, device_ids, broadcast_buffers=False, find_unused_parameters=find_unused
    )


class TrainingLoop(TrainerBase):
    """Like Detectron2's ``SimpleTrainer``, but a step never synchronizes with the device.

    Args:
        data_loader: any iterable of batches, restarted when exhausted. Only ``Batches`` resumes at
            the exact batch where a run stopped.
        max_grad_norm: the gradient norm limit over the whole model; 0 disables clipping.

    Attributes:
        model: never wrapped, even with several processes.
        objective: the module that computes a batch's losses; by default the model. A hook may
            replace it, or ``data_loader``, in ``before_train``.
        find_unused_parameters: with several processes, set it if a step may skip parameters.
    """

    find_unused_parameters = False

    def __init__(
        self,
        model: nn.Module,
        data_loader: Iterable[Any],
        optimizer: Any,
        max_grad_norm: float = 0.0,
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.model, self.objective, self.data_loader = model, model, data_loader
        self.optimizer, self.max_grad_norm, self.seed = optimizer, max_grad_norm, seed
        self._pending: list[tuple[int, dict[str, Tensor], Tensor]] = []

    def before_train(self) -> None:
        super().before_train()
        self.objective = wrap_distributed(self.objective.train(), self.find_unused_parameters)
        self._batches = _cycle_batches(self.data_loader, self.start_iter)

    def after_train(self) -> None:
        self._batches = iter(())  # shuts down the loader's workers
        super().after_train()

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = next(self._batches)
        self.storage.put_scalar("data_time", time.perf_counter() - start)
        seed_global_generators(self.seed, self.iter, comm.get_rank(), MODEL_STREAM)
        try:
            losses = self.objective(batch)
        except FloatingPointError:  # raised by Detectron2's RPN before the losses are flushed
            self.flush_metrics()
            raise self._build_not_finite_error(self.iter) from None
        if isinstance(losses, Tensor):
            losses = {"loss": losses}
        if not all(torch.is_tensor(loss) and loss.numel() == 1 for loss in losses.values()):
            raise TypeError(f"each loss must be a tensor with one element, got {losses}")
        self.optimizer.zero_grad()
        sum(losses.values()).backward()
        norm = self._clip_gradients()
        self.optimizer.step()
        values = {name: loss.detach() for name, loss in losses.items()}  # frees the graph
        self._pending.append((self.iter, values, norm))
        if len(self._pending) >= _METRIC_FLUSH_PERIOD:
            self.flush_metrics()

    def _clip_gradients(self) -> Tensor:
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        return nn.utils.clip_grad_norm_(weights, self.max_grad_norm or math.inf, foreach=True)

    def _build_not_finite_error(self, iteration: int) -> NotFiniteError:
        location = f"at iteration {iteration}"
        if isinstance(self.data_loader, Batches):
            location += f", on {', '.join(self.data_loader.names(iteration))}"
        return NotFiniteError(
            f"the loss or its gradient is not finite {location}. The last checkpoint precedes that "
            "iteration; check those labels, or lower SOLVER.BASE_LR"
        )

    @torch.no_grad()
    def flush_metrics(self) -> None:
        """Log the pending steps, and raise if one was not finite. Call it before saving weights."""
        pending, self._pending = self._pending, []
        for iteration, losses, norm in pending:
            tensors = [tensor.float().reshape(()) for tensor in (*losses.values(), norm)]
            *values, grad_norm = torch.stack(tensors).tolist()
            # Gradients are averaged over the processes, so their norm stops all of them at once.
            if not math.isfinite(grad_norm + sum(values)):
                raise self._build_not_finite_error(iteration)
            scalars = dict(zip(losses, values), total_loss=sum(values), grad_norm=grad_norm)
            self.storage.put_scalars(**scalars)


def _cycle_batches(loader: Iterable[Any], start: int) -> Iterator[Any]:
    if isinstance(loader, Batches):
        yield from loader.from_step(start)
        return
    while True:
        batches = iter(loader)
        yield next(batches)  # an empty loader raises instead of looping forever
        yield from batches
