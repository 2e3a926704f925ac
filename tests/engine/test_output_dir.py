"""Locking of the output directory."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
from model_samples import CONFIG, assert_refused, run_train_command
from trainer_samples import run_trainer

from td2_d2 import RelationTrainer
from td2_d2.cli.main import main
from td2_d2.errors import InputError
from td2_d2.utils.lock import lock_directory

# The forked child, like a data loader worker, outlives the parent until stdin is closed.
LOCK_HOLDER_SCRIPT = """
import os, sys
from td2_d2.utils.lock import lock_directory
with lock_directory(sys.argv[1]):
    if os.fork() == 0:
        print("ready", flush=True)
    sys.stdin.read()
"""


@contextmanager
def hold_lock_in_subprocess(directory):
    command = [sys.executable, "-c", LOCK_HOLDER_SCRIPT, str(directory)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process


def test_locked_directory_rejects_every_command_and_is_unmodified(
    data, make_config, tmp_path, capsys
):
    out = tmp_path / "out"
    trainer = RelationTrainer(make_config())
    commands = [
        ["demo"],
        ["experiment", "grids/mvsgg.yaml", "--config-file", CONFIG],
        ["convert", "sttran", "--detector", "a", "--relations", "b", "--task", "sgdet"],
    ]

    def get_modification_times():
        return {path: path.stat().st_mtime_ns for path in (out, *out.rglob("*"))}

    with hold_lock_in_subprocess(out):
        before = get_modification_times()
        for flags in ([], ["--resume"], ["--eval-only"]):
            assert_refused(capsys, run_train_command(data, out, {}, *flags), "another run")
        for command in commands:
            assert_refused(capsys, main([*command, "--output", str(out)]), "another run")
        for call in (lambda: RelationTrainer(make_config()), trainer.resume_or_load, trainer.train):
            with pytest.raises(InputError, match="another run"):
                call()
        assert get_modification_times() == before


def test_killed_run_releases_lock_while_its_worker_is_alive(data, tmp_path):
    with hold_lock_in_subprocess(tmp_path) as process:
        process.kill()
        process.wait()
        assert run_train_command(data, tmp_path) == 0
    assert not [*tmp_path.glob(".*"), *tmp_path.glob("*lock*")]


def test_rejected_run_leaves_no_directory(tmp_path):
    with (
        pytest.raises(InputError),
        lock_directory(tmp_path / "out"),
        lock_directory(tmp_path / "out"),
    ):
        raise InputError
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("resume", [False, True])
def test_idle_trainer_does_not_overwrite_newer_run(make_config, resume):
    idle_trainer = RelationTrainer(make_config({"SEED": 1}))
    idle_trainer.resume_or_load(resume)
    run_trainer(RelationTrainer, make_config({"SEED": 2}))
    with pytest.raises(InputError, match="another OUTPUT_DIR"):
        idle_trainer.train()
