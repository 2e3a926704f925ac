"""Device error messages, logging and prefetching."""

from threading import current_thread, main_thread

import pytest
import torch
from model_samples import (
    C4,
    META,
    assert_refused,
    assert_same_weights,
    build_tiny_model,
    make_tiny_config,
    run_train_command,
)

from td2_d2.config import check_device
from td2_d2.data import feature_cache
from td2_d2.errors import InputError
from td2_d2.modeling.encoders.reader import FeatureReader
from td2_d2.modeling.precision import describe_device
from td2_d2.utils.device_errors import format_out_of_memory_error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2 MiB"), "is out of memory"),
        (RuntimeError("CUDA error: out of memory\nAdvice"), "is out of memory"),
        (RuntimeError("CUDA error: CUDA-capable device(s) is/are busy"), "does not work"),
        (RuntimeError("The NVIDIA driver on your system is too old"), "does not work"),
        (RuntimeError("CUDA error: invalid device ordinal"), "is not available"),
        (AssertionError("Torch not compiled with CUDA enabled"), "is not available"),
    ],
)
def test_check_device_classifies_and_quotes_error(monkeypatch, error, expected):
    def raise_error(*_, **__):
        raise error

    cfg = make_tiny_config({"MODEL.DEVICE": "cuda"})
    monkeypatch.setattr(torch, "zeros", raise_error)
    with pytest.raises(InputError, match=expected) as caught:
        check_device(cfg)
    assert f"({str(error).splitlines()[0]})" in str(caught.value)
    assert bool(format_out_of_memory_error(error)) == ("memory" in expected)


def test_out_of_memory_message_covers_cpu_allocation():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert "SOLVER.IMS_PER_BATCH" in format_out_of_memory_error(caught.value)


def test_train_logs_device_and_precision(data, tmp_path, capsys):
    assert run_train_command(data, tmp_path) == 0
    assert "Training on cpu, head in float32." in (tmp_path / "log.txt").read_text()
    capsys.readouterr()
    assert run_train_command(data, tmp_path, {"MODEL.PRECISION": "bfloat16"}, "--eval-only") == 0
    assert "Testing on cpu, head in bfloat16." in capsys.readouterr().out
    model = build_tiny_model(C4 | {"MODEL.PRECISION": "bfloat16"})
    assert describe_device(model) == "cpu, encoder in bfloat16, head in bfloat16"
    assert describe_device(model.detector) == "cpu, model in float32"


def test_train_rejects_mps_device(data, tmp_path, capsys):
    assert_refused(
        capsys, run_train_command(data, tmp_path, {"MODEL.DEVICE": "mps"}), "not supported; use cpu"
    )


@pytest.mark.parametrize("settings", [{}, META], ids=["plain", "meta"])
def test_prefetch_verifies_entries_in_background_without_changing_weights(
    data, tmp_path, monkeypatch, settings
):
    """Compare a run with prefetching against one without."""
    settings = C4 | settings | {"CACHE.DIR": tmp_path / "cache"}
    assert run_train_command(data, tmp_path / "plain", settings) == 0
    monkeypatch.setattr(FeatureReader, "should_prefetch", True)
    monkeypatch.setattr(feature_cache, "_verified", set())
    checksum, threads = feature_cache.compute_checksum, []
    monkeypatch.setattr(
        feature_cache,
        "compute_checksum",
        lambda *a: threads.append(current_thread()) or checksum(*a),
    )
    assert run_train_command(data, tmp_path / "prefetched", settings) == 0
    assert set(threads) - {main_thread()}
    assert_same_weights(*(tmp_path / name / "head.safetensors" for name in ("plain", "prefetched")))
