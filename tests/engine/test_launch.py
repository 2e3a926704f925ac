"""Two processes on this machine, over gloo."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from detectron2.utils import comm
from model_samples import (
    C4,
    META,
    NOISELESS,
    assert_refused,
    assert_same_weights,
    build_train_argv,
    read_run_results,
    run_train_command,
)

from td2_d2 import RelationTrainer
from td2_d2.cli.main import main
from td2_d2.config import checks
from td2_d2.errors import InputError

# Plain SGD, so that the weights differ just as the gradients do. Seven clips in batches of up to
# three are odd numbers on purpose.
SGD = NOISELESS | {"SOLVER.OPTIMIZER": "sgd", "SOLVER.IMS_PER_BATCH": 3, "SOLVER.MAX_GRAD_NORM": 0}
TORCHRUN = [
    "torch.distributed.run",
    "--standalone",
    "--local-addr",
    "127.0.0.1",
    "--nproc-per-node",
    "2",
    "-m",
]


def run_two_processes(arguments, torchrun=False):
    command = ["td2_d2", "train", *arguments]
    command = [*TORCHRUN, *command] if torchrun else [*command, "--num-gpus", "2"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, "-m", *command], env=env, capture_output=True, text=True, timeout=300
    )


@pytest.mark.parametrize(
    ("settings", "torchrun"),
    [(C4 | {"MODEL.TASK": "sgcls"}, False), (META | {"META.QUERY": 0.15}, True)],
    ids=["cold cache", "meta under torchrun"],
)
def test_two_processes_match_single_process(data, tmp_path, settings, torchrun):
    single, parallel = tmp_path / "one", tmp_path / "two"
    process = run_two_processes(build_train_argv(data, parallel, SGD | settings), torchrun)
    assert process.returncode == 0, process.stderr
    assert run_train_command(data, single, SGD | settings | {"CACHE.ENABLED": False}) == 0
    assert_same_weights(single / "model_final.pth", parallel / "model_final.pth", 2e-5)
    assert read_run_results(single) == read_run_results(parallel)
    assert read_run_results(parallel)["counts"]["videos"] == 3


def test_input_error_in_one_process_stops_both_without_traceback(data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    (tmp_path / "data/videos/video3/1.png").write_bytes(b"not a picture")
    process = run_two_processes(build_train_argv(tmp_path / "data", tmp_path / "out", C4))
    assert process.returncode == 2 and "video3" in process.stderr, process.stderr
    assert "Traceback" not in process.stderr, process.stderr


@pytest.fixture
def two_gpus(monkeypatch):
    """Simulate rank 1 of 2 under torchrun, and record the selected GPU and backend."""
    selections = []
    for name, value in {"LOCAL_WORLD_SIZE": 2, "WORLD_SIZE": 2, "RANK": 1, "LOCAL_RANK": 1}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", selections.append)

    def init_process_group(backend, *_):
        selections.append(backend)
        raise KeyboardInterrupt

    monkeypatch.setattr(torch.distributed, "init_process_group", init_process_group)
    return selections


@pytest.mark.parametrize(("device", "expected"), [("cpu", ["gloo"]), ("cuda", [1, "nccl"])])
def test_backend_follows_configured_device(two_gpus, tmp_path, device, expected):
    (tmp_path / "a.yaml").write_text(f"MODEL: {{DEVICE: {device}}}")
    main(["train", "--config-file", str(tmp_path / "a.yaml")])
    assert two_gpus == expected


@pytest.mark.parametrize("torchrun", [True, False])
def test_launch_rejects_shared_gpu(two_gpus, tmp_path, monkeypatch, capsys, torchrun):
    if not torchrun:
        monkeypatch.delenv("TORCHELASTIC_RUN_ID")
    status = run_train_command("data", tmp_path, {"MODEL.DEVICE": "cuda:0"}, "--num-gpus", "2")
    assert_refused(capsys, status, "one GPU", "CUDA_VISIBLE_DEVICES")


@pytest.mark.parametrize(("device", "expected"), [("cuda:0", "one GPU"), ("cpu", "uses NCCL")])
def test_trainer_validates_external_process_group(make_config, monkeypatch, device, expected):
    monkeypatch.setattr(checks.torch, "zeros", lambda *_, **__: torch.ones(1))
    monkeypatch.setattr(comm, "get_world_size", lambda: 2)
    monkeypatch.setattr(comm, "all_gather", lambda value: [value, value])
    monkeypatch.setattr(torch.distributed, "get_backend", lambda: "nccl")
    with pytest.raises(InputError, match=expected):
        RelationTrainer(make_config({"MODEL.DEVICE": device}))
