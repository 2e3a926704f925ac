import os
from pathlib import Path

import pytest

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"

# Pin HF_HOME, so that tests that change XDG_CACHE_HOME do not download hub models again.
os.environ.setdefault(
    "HF_HOME", str(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "huggingface"))
)


@pytest.fixture(scope="session")
def shared():
    if not SHARED_DIRECTORY.is_dir():
        pytest.skip("needs the conformance cases and real labels in ../shared")
    return SHARED_DIRECTORY


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Redirect the cache of session and module fixtures away from the user's cache directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def label_cache(tmp_path_factory, monkeypatch):
    """Give each test an empty cache directory for labels and features."""
    directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(directory))
    return directory


@pytest.fixture
def no_gpu(monkeypatch):
    """Hide all GPUs, for tests that need exact CPU results or two processes on one device."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # for subprocesses


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    """Return a ``--data`` directory with a few of the demo's videos."""
    from td2_d2.demo.run import render_dataset

    directory = tmp_path_factory.mktemp("demo_data")
    render_dataset(directory, {"train": 12, "val": 2, "test": 2}, frames=16)
    return directory


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Return a tiny ``--data`` directory with frames. Tests must not modify it."""
    from model_samples import write_data

    return write_data(tmp_path_factory.mktemp("data"), pixels=True, train=7, val=1, test=3)
