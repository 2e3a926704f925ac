import json
import subprocess
import sys

import pytest
from evaluation_samples import build_annotation_json
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY, make_random_graph

from td2_d2.cli.main import main
from td2_d2.io.challenge import read_annotation, write_predictions
from td2_d2.io.graphs import write_graphs
from td2_d2.utils.file_io import write_json

FRAMES = "evaluate frames --truth truth.jsonl --predictions predicted.jsonl --output out.json"
CUSTOM_FRAMES = FRAMES + " --vocabulary vocabulary.json"
VIDEOS = "evaluate videos --truth test --predictions spans.json --output out.json"


@pytest.fixture(autouse=True)
def write_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, seed in (("truth", 0), ("predicted", 0), ("train", 1)):
        write_graphs(f"{name}.jsonl", [make_random_graph(seed)])
    write_graphs("pets.jsonl", [make_random_graph(0, FLAT_VOCABULARY)])
    write_json("vocabulary.json", GROUPED_VOCABULARY)
    write_json("test/v.json", build_annotation_json())
    write_json("train/w.json", build_annotation_json("w") | {"relation_instances": []})
    write_predictions("spans.json", {"v": read_annotation("test/v.json").to_tracked_relations()})


def test_evaluate_frames_runs_without_torch_and_detectron2(tmp_path):
    code = (
        "import sys; sys.modules.update(torch=None, detectron2=None, fvcore=None);"
        "from td2_d2.cli.main import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", code, *CUSTOM_FRAMES.split(), "--train", "train.jsonl"]
    assert "lookup table" in subprocess.check_output(command, text=True)
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["no_constraint"]["R@100"] == 100 and len(results["curve"]) == 37
    assert (tmp_path / "out_curve.png").exists()


def test_evaluate_videos_reports_zero_shot(tmp_path, capsys):
    assert main([*VIDEOS.split(), "--train", "train"]) == 0
    results = json.loads((tmp_path / "out.json").read_text())
    assert results["zero_shot"]["relation_detection"]["mAP"] == 100
    assert "zero-shot (1)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (FRAMES + " --truth pets.jsonl", "is not in the vocabulary (person, bag"),
        (
            CUSTOM_FRAMES + " --predictions train.jsonl",
            "train.jsonl, against truth.jsonl: there are",
        ),
        (CUSTOM_FRAMES + " --train predicted.jsonl", "'video0' is also in truth.jsonl"),
        (CUSTOM_FRAMES + " --output truth.jsonl", "also an input"),
        (VIDEOS + " --output test/v.json", "also an input"),
        (VIDEOS + " --train test", "'v' is also in test"),
        (VIDEOS + " --truth nowhere", "nowhere: not a directory"),
    ],
)
def test_invalid_input_exits_with_message(command, message, tmp_path, capsys):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out.json").exists()
