import pytest
from model_samples import CONFIG, build_overrides

from td2_d2 import load_config, use_folder
from td2_d2.engine import testing


@pytest.fixture(autouse=True)
def disable_plots(monkeypatch):
    """Skip plotting, which takes longer than training a tiny model. Subprocesses still plot."""
    monkeypatch.setattr(testing, "plot_results", lambda results, directory: None)


@pytest.fixture
def make_config(data, tmp_path):
    def build_config(settings=None):
        cfg = load_config(
            CONFIG, build_overrides({"OUTPUT_DIR": tmp_path / "out"} | (settings or {}))
        )
        use_folder(cfg, data)
        cfg.freeze()
        return cfg

    return build_config
