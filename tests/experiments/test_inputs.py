"""An experiment reuses a run only while its inputs are the same."""

import json
import os
import sys
from pathlib import Path

import pytest
from model_samples import (
    CONFIG,
    assert_refused,
    build_overrides,
    make_small_graph,
    run_train_command,
    write_data,
)

from td2_d2 import plugins
from td2_d2.cli.main import main
from td2_d2.engine import testing
from td2_d2.experiments import grid, report

RUN_DIRECTORY = Path("out/plain/seed=0")


@pytest.fixture(autouse=True)
def write_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(testing, "plot_results", lambda *_: None)
    monkeypatch.setattr(report, "plot_curves", lambda *_: None)
    write_data(Path("data"), train=2, val=1, test=1)
    Path("grid.yaml").write_text("{variants: {plain: {}}, tables: {All: [plain]}}")
    Path("base.yaml").write_text(f"_BASE_: {CONFIG}")
    Path("top.yaml").write_text("_BASE_: base.yaml")
    Path("plugin.py").write_text("A = 1")
    yield
    plugins.import_plugins([])


def run_experiment(*extra_arguments):
    command = "experiment grid.yaml --config-file top.yaml --data data --output out --seeds 1"
    return main([*command.split(), "--import", "plugin.py", *build_overrides({}), *extra_arguments])


def edit_code():
    Path("plugin.py").write_text("A = 2")
    later = Path("plugin.py").stat().st_mtime + 1
    os.utime("plugin.py", (later, later))


def edit_base():
    Path("base.yaml").write_text(f"_BASE_: {CONFIG}\nSOLVER: {{MAX_ITER: 77}}")


def edit_labels():
    write_data(Path("data"), train=3)


def downgrade_to_release_0_1_0():
    (RUN_DIRECTORY / "inputs.json").unlink()
    (RUN_DIRECTORY / "code.json").unlink()
    run = json.loads((RUN_DIRECTORY / "run.json").read_text())
    del run["tested_on"]
    (RUN_DIRECTORY / "run.json").write_text(json.dumps(run))


@pytest.mark.parametrize("state", ["finished", "interrupted", "0.1.0"])
@pytest.mark.parametrize(
    ("edit", "expected"),
    [(edit_code, "your code"), (edit_base, "MAX_ITER"), (edit_labels, "labels")],
)
def test_run_with_changed_inputs_is_rejected_and_preserved(capsys, state, edit, expected):
    assert run_experiment() == 0
    if state == "interrupted":
        (RUN_DIRECTORY / "run.json").unlink()
    elif state == "0.1.0":
        downgrade_to_release_0_1_0()
    weights = (RUN_DIRECTORY / "head.safetensors").read_bytes()
    edit()
    assert_refused(capsys, run_experiment(), expected)
    assert run_experiment("--trust-edits") == (0 if edit is edit_code else 2)
    assert (RUN_DIRECTORY / "head.safetensors").read_bytes() == weights


def test_release_0_1_0_run_reproduces_table():
    assert run_experiment() == 0
    table = Path("out/results.md").read_text()
    downgrade_to_release_0_1_0()
    assert run_experiment() == 0 and Path("out/results.md").read_text() == table


def test_changed_initial_weights_are_rejected(capsys):
    assert run_train_command("data", "start") == 0 and run_experiment("MODEL.WEIGHTS", "start") == 0
    assert run_train_command("data", "start", {"SOLVER.EPOCHS": 3}, "--resume") == 0
    assert_refused(capsys, run_experiment("MODEL.WEIGHTS", "start"), "starting weights")


def test_changed_test_labels_trigger_reevaluation():
    assert run_experiment() == 0
    write_data(Path("data"), test=[make_small_graph(seed) for seed in (500, 501)])
    assert run_experiment() == 0
    assert (
        json.loads((RUN_DIRECTORY / "run.json").read_text())["results"]["test"]["counts"]["videos"]
        == 2
    )


def test_code_may_change_before_first_checkpoint(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(grid, "run_training", None)
        run_experiment()
    edit_code()
    assert run_experiment() == 0


def test_edit_during_experiment_is_detected(monkeypatch, capsys):
    variant = grid.Experiment.run_variant
    monkeypatch.setattr(
        grid.Experiment, "run_variant", lambda *arguments: (variant(*arguments), edit_base())[0]
    )
    assert_refused(capsys, run_experiment(), "MAX_ITER")


def test_seed_override_is_rejected_with_multiple_seeds(capsys):
    assert_refused(capsys, run_experiment("--seeds", "2", "SEED", "1"), "SEED")
