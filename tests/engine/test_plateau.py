import json

import numpy as np
import pytest
import torch
from detectron2.engine import HookBase
from model_samples import assert_refused, read_run_results, run_train_command
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from td2_d2.engine.hooks import Plateau, SchedulerHook
from td2_d2.engine.train_loop import TrainingLoop


class FakeValidationHook(HookBase):
    """Reports a score after every second step."""

    def __init__(self, scores):
        self.scores, self.rates = scores, []

    def before_step(self):
        self.rates.append(self.trainer.optimizer.param_groups[0]["lr"])

    def after_step(self):
        if self.trainer.iter % 2:
            self.trainer.storage.put_scalar("val/R", self.scores[self.trainer.iter // 2])


def record_learning_rates(scores, start=0, end=None, state=None):
    model = torch.nn.Linear(1, 1)
    loop = TrainingLoop(model, [torch.ones(1)], torch.optim.SGD(model.parameters(), 1.0))
    loop.scheduler = torch.optim.lr_scheduler.ExponentialLR(loop.optimizer, 0.9)
    validation, plateau, score_hook = FakeValidationHook(scores), Plateau("R"), HookBase()
    score_hook.after_step = validation.after_step
    validation.after_step = lambda: None
    loop.register_hooks([SchedulerHook(), score_hook, plateau, validation])
    if state:
        plateau.load_state_dict(state)
    loop.train(start, end or 2 * len(scores))
    return validation.rates, plateau.state_dict()


@pytest.mark.parametrize("seed", range(5))
def test_plateau_matches_torch_scheduler_on_top_of_base_schedule(seed):
    scores = np.random.default_rng(seed).normal(0.2, 1, 12).cumsum().round().tolist()
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    reference = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, 1, 0.01, "abs")
    factors = []
    for score in scores:
        factors += [optimizer.param_groups[0]["lr"]] * 2
        reference.step(score)
    assert factors[-1] < 1
    expected = factors * 0.9 ** np.arange(24)
    assert record_learning_rates(scores)[0] == pytest.approx(expected)
    assert record_learning_rates(scores, 13, state=record_learning_rates(scores, end=13)[1])[
        0
    ] == pytest.approx(expected[13:])


def test_validation_metrics_reach_tensorboard_schedule_and_model_selection(data, tmp_path, capsys):
    settings = {"SOLVER.PLATEAU": "with_constraint/R@20", "TEST.BEST_BY": "peak/F@10"}
    settings |= {"SOLVER.BASE_LR": 1e-12, "SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR"}
    assert (
        run_train_command(data, tmp_path, settings | {"SOLVER.EPOCHS": 4, "DATASETS.TEST": "val"})
        == 0
    )
    last = json.loads((tmp_path / "metrics.json").read_text().splitlines()[-1])
    assert last["lr"] == pytest.approx(0.5e-12, abs=0)
    results, accumulator = (
        read_run_results(tmp_path, "val"),
        EventAccumulator(str(tmp_path)).Reload(),
    )
    assert last["validation"] == max(point["F@10"] for point in results["curve"])
    for name in ("R@20", "mR@20"):
        logged = accumulator.Scalars(f"val/with_constraint/{name}")[-1].value
        assert logged == pytest.approx(results["with_constraint"][name])
    status = run_train_command(data, tmp_path / "other", {"SOLVER.PLATEAU": "R20"})
    assert_refused(capsys, status, "SOLVER.PLATEAU", "with_constraint/R@20")
