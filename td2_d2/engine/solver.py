"""The optimizer and the learning rate schedule of a config."""

from typing import Any

import torch
from detectron2 import solver
from detectron2.config import CfgNode
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn

from ..config.migrations import upgrade_optimizer_state
from ..config.nodes import copy_with_settings
from ..errors import InputError


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """Build a fused AdamW or SGD optimizer with Detectron2's parameter groups.

    Args:
        cfg: provides the ``SOLVER`` keys.
        model: its parameters that require gradients are optimized.
    """
    solver_cfg = cfg.SOLVER
    groups = solver.get_default_optimizer_params(
        model,
        base_lr=solver_cfg.BASE_LR,
        weight_decay=solver_cfg.WEIGHT_DECAY,
        weight_decay_norm=solver_cfg.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver_cfg.BIAS_LR_FACTOR,
        weight_decay_bias=solver_cfg.WEIGHT_DECAY_BIAS,
    )
    options = {"lr": solver_cfg.BASE_LR, "weight_decay": solver_cfg.WEIGHT_DECAY, "fused": True}
    if solver_cfg.OPTIMIZER == "sgd":
        options |= {"momentum": solver_cfg.MOMENTUM, "nesterov": solver_cfg.NESTEROV}
    optimizer_class = torch.optim.SGD if solver_cfg.OPTIMIZER == "sgd" else torch.optim.AdamW
    return maybe_add_gradient_clipping(cfg, optimizer_class)(groups, **options)


def build_lr_scheduler(cfg: CfgNode, optimizer: torch.optim.Optimizer) -> Any:
    """Build Detectron2's learning rate scheduler.

    Args:
        cfg: its ``SOLVER.MAX_ITER`` must be the length of the run.
        optimizer: the optimizer whose learning rates are scheduled.
    """
    if not cfg.SOLVER.BASE_LR:  # Detectron2's main branch divides by it
        cfg = copy_with_settings(cfg, {"SOLVER.BASE_LR": 1.0})
    try:
        return solver.build_lr_scheduler(cfg, optimizer)
    except (AssertionError, ValueError) as error:
        raise InputError(
            f"invalid learning rate schedule ({error}); check SOLVER.LR_SCHEDULER_NAME, and "
            "SOLVER.STEPS, which must rise"
        ) from None


def compute_total_steps(cfg: CfgNode, steps_per_epoch: int | None) -> int:
    """Return the number of training steps: the smaller of the nonzero limits.

    Args:
        cfg: provides the limits ``SOLVER.EPOCHS`` and ``SOLVER.MAX_ITER``.
        steps_per_epoch: None if the loader has no length, which disables ``SOLVER.EPOCHS``.
    """
    limits = cfg.SOLVER.EPOCHS * (steps_per_epoch or 0), cfg.SOLVER.MAX_ITER
    if not any(limits):
        raise InputError(
            "training has no step limit: SOLVER.MAX_ITER is 0 and SOLVER.EPOCHS is "
            f"{cfg.SOLVER.EPOCHS}; set MAX_ITER, or EPOCHS if the data loader has a length"
        )
    return min(steps for steps in limits if steps)


class OptimizerState:
    """An optimizer's checkpoint state. Loading it keeps the scheduler's learning rates."""

    def __init__(self, optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
        self._optimizer, self._model = optimizer, model

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = upgrade_optimizer_state(state, self._optimizer, self._model)
        groups = [
            group | {key: current[key] for key in ("lr", "initial_lr") if key in current}
            for group, current in zip(state["param_groups"], self._optimizer.param_groups)
        ]
        self._optimizer.load_state_dict(state | {"param_groups": groups})
