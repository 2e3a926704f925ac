import errno
import os

import pytest
import torch
from model_samples import (
    C4,
    DETECTOR,
    FPN,
    HEADS,
    META,
    NOISELESS,
    assert_refused,
    assert_same_weights,
    read_run_results,
    run_train_command,
)

from td2_d2.engine.train_loop import TrainingLoop
from td2_d2.io.graphs import read_graphs
from td2_d2.io.serialization.weights import read_weights
from td2_d2.modeling.loss import RelationLoss

RUN_SETTINGS = {
    "SOLVER.EPOCHS": 2,
    "SOLVER.CHECKPOINT_PERIOD": 3,
    "MODEL.RELATION_HEAD.DROPOUT": 0.1,
}
CASES = {
    "plain": {"SEED": 5},
    "meta": META | {"SOLVER.IMS_PER_BATCH": 1},
    "sttran": C4 | HEADS["sttran"] | {"MODEL.TASK": "sgcls", "SOLVER.OPTIMIZER": "sgd"},
    "detector": FPN | DETECTOR | {"INPUT.DETECTOR_FRAME_STEP": 4},
}


def raise_on_call(patch, target, name, call_number, error):
    """Patch ``target.name`` to raise ``error`` on call ``call_number``, counted from 1."""
    original, calls = getattr(target, name), []

    def call_or_raise(*arguments, **options):
        calls.append(None)
        if len(calls) == call_number:
            raise error
        return original(*arguments, **options)

    patch.setattr(target, name, call_or_raise)


@pytest.mark.parametrize("case", CASES)
def test_repeatedly_interrupted_run_matches_uninterrupted_run(data, tmp_path, capsys, case):
    settings, uninterrupted, interrupted = (
        RUN_SETTINGS | CASES[case],
        tmp_path / "whole",
        tmp_path / "stopped",
    )
    assert run_train_command(data, uninterrupted, settings) == 0
    disk_full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    interruptions = [
        (TrainingLoop, "run_step", 2, KeyboardInterrupt, 130),  # before any checkpoint
        (TrainingLoop, "run_step", 6, KeyboardInterrupt, 130),  # after a validation, from step 3
        (torch, "save", 2, disk_full, 2),  # at the last checkpoint, from step 6
    ]
    for *failure, status in interruptions:
        with pytest.MonkeyPatch.context() as patch:
            raise_on_call(patch, *failure)
            assert_refused(
                capsys, run_train_command(data, interrupted, settings, "--resume"), expected=status
            )
        assert not list(interrupted.rglob(".partial*"))
    (interrupted / ".partial-1-model_final.pth").touch()  # left by a killed process
    assert run_train_command(data, interrupted, settings, "--resume") == 0
    weights_file = "detector.safetensors" if case == "detector" else "head.safetensors"
    for name in (weights_file, "model_final.pth"):
        assert_same_weights(uninterrupted / name, interrupted / name)
    assert (uninterrupted / "model.json").read_text() == (interrupted / "model.json").read_text()
    assert read_run_results(uninterrupted) == read_run_results(interrupted)
    assert not list(interrupted.rglob(".partial*"))


def test_non_finite_loss_reports_clip_and_is_not_saved(data, tmp_path, capsys, monkeypatch):
    original, steps = RelationLoss.forward, []

    def inject_nan(self, clips, logits, *arguments):
        steps.append(clips)
        return original(self, clips, logits * (torch.nan if len(steps) == 5 else 1), *arguments)

    monkeypatch.setattr(RelationLoss, "forward", inject_nan)
    status = run_train_command(
        data, tmp_path, RUN_SETTINGS | NOISELESS | {"SOLVER.IMS_PER_BATCH": 1}
    )
    graphs = read_graphs(data / "train.jsonl")
    (name,) = (graph.video_id for graph in graphs if graph.boxes[0, 0] == steps[4].boxes[0, 0])
    assert_refused(capsys, status, "iteration 4", f"{name} (frames 0 to 3)", expected=1)
    assert (tmp_path / "last_checkpoint").read_text() == "model_0000002.pth"
    assert all(w.isfinite().all() for w in read_weights(tmp_path / "model_0000002.pth").values())
    assert not (tmp_path / "head.safetensors").exists()


@pytest.mark.parametrize("settings", [{}, FPN | DETECTOR], ids=["relations", "detector"])
def test_diverging_run_suggests_lower_learning_rate(data, tmp_path, capsys, settings):
    solver_settings = {"SOLVER.BASE_LR": 1e30, "SOLVER.MAX_GRAD_NORM": 0}
    assert_refused(
        capsys,
        run_train_command(data, tmp_path, settings | solver_settings),
        "SOLVER.BASE_LR",
        expected=1,
    )
