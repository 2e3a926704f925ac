import json

import pytest
from footage_samples import ColorDetector, write_clip
from network_samples import save_tiny_detr
from words_samples import patch_image_text_model

from td2_d2 import read_graphs
from td2_d2.benchmark import starter
from td2_d2.benchmark.timing import Baseline, Cost
from td2_d2.cli.main import main
from td2_d2.inference import pipeline

SMALL_MODEL = {
    "INPUT.MIN_SIZE_TEST": 64,
    "MODEL.RESNETS.DEPTH": 50,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 4,
    "MODEL.DTRANS.WIDTH": 16,
    "MODEL.RTRANS.WIDTH": 16,
    "SOLVER.EPOCHS": 1,
}


def test_benchmark_times_each_stage_against_baseline(tmp_path):
    overrides = [str(argument) for item in SMALL_MODEL.items() for argument in item]
    assert main(["benchmark", "--quick", "--output", str(tmp_path / "b.json"), *overrides]) == 0
    rows = json.loads((tmp_path / "b.json").read_text())["rows"]
    compared = [row for row in rows if row["baseline"]]
    assert len(compared) == 7 and sum(len(row["peak_mb"]) == 2 for row in rows) == 4
    for row in compared:
        assert row["ratio"] == pytest.approx(row["baseline_seconds"] / row["seconds"])


def test_baseline_ignores_transient_slowdown():
    stock = Baseline(iter([2.0, 1.0, 1.5, 1.4]).__next__)
    assert [stock.measure_seconds() for _ in range(3)] == [1.0, 1.0, 1.4]


def test_starter_benchmark_loops_short_video(tmp_path, monkeypatch):
    def fake_measure_command(*arguments):
        """Return a fixed startup time plus 0.1 seconds per predicted frame."""
        assert main(list(map(str, arguments))) == 0
        return Cost(7 + len(read_graphs(arguments[-1])[0].frames) / 10, 1)

    monkeypatch.setattr(starter, "measure_command", fake_measure_command)
    monkeypatch.setattr(starter, "load_hub_detector", lambda _: save_tiny_detr(tmp_path / "detr"))
    monkeypatch.setattr(starter, "ImageTextModel", type(patch_image_text_model(monkeypatch)))
    monkeypatch.setattr(pipeline, "load_detector", lambda _: ColorDetector())
    command = ["benchmark", "--quick", "--only", "starter", "--output", str(tmp_path / "b.json")]
    assert main(command) == 2
    assert main([*command, "--footage", str(write_clip(tmp_path / "a.mp4", frames=4))]) == 0
    _, *rows = json.loads((tmp_path / "b.json").read_text())["rows"]
    assert [row["seconds"] for row in rows] == pytest.approx([0.5, 0.5])
