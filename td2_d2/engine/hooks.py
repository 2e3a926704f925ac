"""Trainer hooks for the learning rate, weight averaging, validation and checkpoints.

Checkpoints store a hook's state under its class name, so stateful hooks cannot be renamed.
"""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from detectron2.engine import HookBase
from torch import nn

from ..utils.private_apis import lerp_all_

logger = logging.getLogger(__name__)


class SchedulerHook(HookBase):
    """Steps the trainer's learning rate scheduler.

    A resumed run replays the earlier steps, so there is no state to save and its length may change.
    """

    def before_train(self) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*lr_scheduler.step")  # before optimizer.step
            for _ in range(self.trainer.start_iter):
                self.trainer.scheduler.step()

    def before_step(self) -> None:
        if self.trainer.iter > self.trainer.start_iter:
            self.trainer.scheduler.step()
        _log_learning_rate(self.trainer)


def _log_learning_rate(trainer: Any) -> None:
    group = max(trainer.optimizer.param_groups, key=lambda group: len(group["params"]))
    trainer.storage.put_scalar("lr", group["lr"], smoothing_hint=False)


class Plateau(HookBase):
    """STTran's schedule, applied on top of the trainer's.

    The learning rate is halved whenever two consecutive validations do not improve ``metric``.
    """

    _MIN_GAIN = 0.01  # percentage points
    _MIN_FACTOR = 0.01

    def __init__(self, metric: str) -> None:
        self._scalar_name = f"val/{metric}"
        self._best, self._stalled_count, self._factor = -math.inf, 0, 1.0

    def before_step(self) -> None:
        groups = self.trainer.optimizer.param_groups
        self._rates = [group["lr"] for group in groups]
        if self._factor < 1:
            for group in groups:
                group["lr"] *= self._factor
            _log_learning_rate(self.trainer)

    def after_step(self) -> None:
        for group, rate in zip(self.trainer.optimizer.param_groups, self._rates):
            group["lr"] = rate  # some schedulers compute the next rate from this one
        value, iteration = self.trainer.storage.latest().get(self._scalar_name, (0, -1))
        if iteration != self.trainer.iter:
            return
        if value > self._best + self._MIN_GAIN:
            self._best, self._stalled_count = value, 0
        elif self._stalled_count:
            self._stalled_count, self._factor = 0, max(self._factor / 2, self._MIN_FACTOR)
        else:
            self._stalled_count = 1

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "waited": self._stalled_count, "factor": self._factor}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best, self._factor = state["best"], state["factor"]
        self._stalled_count = state["waited"]


class WeightAverage(HookBase):
    """A moving average of the weights over about the last ``fraction`` of the elapsed steps."""

    def __init__(self, module: nn.Module, fraction: float) -> None:
        self._weights = [w.detach() for w in module.parameters() if w.requires_grad and fraction]
        self._average, self._fraction = [weight.clone() for weight in self._weights], fraction

    def after_step(self) -> None:
        if self._weights:
            rate = 1 / (1 + self._fraction * self.trainer.iter)
            lerp_all_(self._average, self._weights, rate)

    @contextmanager
    def apply_average(self) -> Iterator[None]:
        """Replace the module's weights with their averages for the duration of the context."""
        raw_weights = [weight.clone() for weight in self._weights]
        for weight, average in zip(self._weights, self._average):
            weight.copy_(average)
        yield
        for weight, value in zip(self._weights, raw_weights):
            weight.copy_(value)

    def state_dict(self) -> dict[str, Any]:
        return {"average": self._average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for average, value in zip(self._average, state["average"]):
            average.copy_(value)


class KeepBest(HookBase):
    """Validates every ``period`` steps and after the last, and saves the best model so far."""

    def __init__(self, period: int, average: WeightAverage) -> None:
        self._period, self._average = period, average
        self.best_score = -math.inf

    def after_step(self) -> None:
        step_count = self.trainer.iter + 1
        if step_count % self._period and step_count != self.trainer.max_iter:
            return
        self.trainer.flush_metrics()
        with self._average.apply_average():
            score, save = self.trainer.validate()
            if score is not None:
                self.trainer.storage.put_scalar("validation", score, smoothing_hint=False)
                metrics = {f"val/{name}": value for name, value in self.trainer.figures.items()}
                self.trainer.storage.put_scalars(**metrics, smoothing_hint=False)
                steps_per_epoch = self.trainer.steps_per_epoch
                progress_label = (
                    f"Epoch {step_count / steps_per_epoch:.3g}"
                    if steps_per_epoch
                    else f"Step {step_count}"
                )
                note = (
                    "the best so far" if score >= self.best_score else f"best {self.best_score:.2f}"
                )
                logger.info(f"{progress_label}: {score:.2f} on the validation videos ({note})")
            if score is None or score >= self.best_score:
                self.trainer.info.iteration = step_count
                save()
                self.best_score = -math.inf if score is None else score

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best_score}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best_score = state["best"]


class CheckpointHook(HookBase):
    """Saves every ``period`` steps and after the last, once the losses are verified as finite."""

    def __init__(self, period: int) -> None:
        self._period = period

    def after_step(self) -> None:
        iteration = self.trainer.iter
        is_last = iteration + 1 == self.trainer.max_iter
        if is_last or (self._period and (iteration + 1) % self._period == 0):
            self.trainer.flush_metrics()
            name = "model_final" if is_last else f"model_{iteration:07d}"
            self.trainer.checkpointer.save(
                name, iteration=iteration, data_key=self.trainer.info.data_key
            )
