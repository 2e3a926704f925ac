"""The files that earlier releases stored, and the programs that their manuals showed.

Each release wrote the files in its release_*/ directory, except manual.md, from the generated data
in release_0_1_0/data. `stopped` is the run of `boxes`, interrupted after its first checkpoint.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import build_model
from doc_samples import ROOT, blocks
from footage_samples import run_predict_command, write_clip
from model_samples import assert_same_weights, read_run_results

from td2_d2 import read_graphs
from td2_d2.checkpoint.model_directory import read_config
from td2_d2.cli.main import main
from td2_d2.io.serialization.weights import read_weights
from td2_d2.io.tracks import TrackFormat
from td2_d2.labeling.proposals import Proposer
from td2_d2.labeling.session import Session
from td2_d2.labeling.store import Store

FRAMES, TEST = "data/videos/video200", "data/test.jsonl.gz"
only_0_1_0 = pytest.mark.parametrize("release", ["0_1_0"], indirect=True)
only_0_2_0 = pytest.mark.parametrize("release", ["0_2_0"], indirect=True)


@pytest.fixture(autouse=True, params=["0_1_0", "0_2_0"])
def release(request, tmp_path, monkeypatch, no_gpu):
    """Work in a copy of one release's files."""
    monkeypatch.chdir(shutil.copytree(ROOT / f"tests/release_{request.param}", tmp_path / "copy"))
    shutil.copytree(ROOT / "tests/release_0_1_0/data", "data", dirs_exist_ok=True)
    for model in ("boxes", "pixels", "stopped"):
        shutil.copy(f"{model}/config.yaml", f"{model}.yaml")


def train(model, *arguments):
    config = ["--config-file", f"{model}.yaml", "--data", "data"]
    return main(["train", *config, "OUTPUT_DIR", model, *arguments])


def run_program(demo_data, statements):
    """Run the statements in a new interpreter, with the files that the manuals assume."""
    Path("my_data").symlink_to(demo_data)
    Path("configs").symlink_to(ROOT / "configs")
    write_clip(Path("clip.mp4"))
    shutil.copy("data/vocabulary.json", ".")
    script = "\n".join(
        [f"import sys; sys.path.append({str(ROOT / 'tests/support')!r})", *statements]
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "(0, 1, 'hold')" in result.stdout and Path("output/inference/results.json").exists()
    return result.stdout


def assert_same_graph(first, second):
    (first,), (second,) = read_graphs(first), read_graphs(second)
    assert len(first.relation_score)
    for name, value in vars(first).items():
        if isinstance(value, np.ndarray):
            tolerance = 2e-3 if name == "boxes" else 1e-5
            np.testing.assert_allclose(value, getattr(second, name), atol=tolerance, err_msg=name)
        elif name != "fps":  # a directory of frames takes that of its boxes
            assert value == getattr(second, name)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("boxes", [TEST, "--model", "boxes"]),
        ("pixels", [FRAMES, "--model", "pixels"]),
    ],
)
def test_model_directory_gives_the_same_predictions(name, arguments):
    assert run_predict_command(*arguments, "--all-scores", "--output", "now.json") == 0
    assert_same_graph("now.json", f"{name}.json.gz")


@pytest.mark.parametrize("model", ["boxes", "pixels"])
def test_model_directory_and_its_graph_give_the_same_metrics(model):
    assert train(model, "--eval-only") == 0
    files = ["--truth", TEST, "--predictions", f"{model}.json.gz", "--output", "graph.json"]
    assert main(["evaluate", "frames", *files, "--vocabulary", "data/vocabulary.json"]) == 0
    for results in (read_run_results(Path(model)), json.loads(Path("graph.json").read_text())):
        for constraint, metrics in json.loads(Path(f"{model}_results.json").read_text()).items():
            assert results[constraint] == pytest.approx(metrics)


@only_0_1_0
def test_head_only_checkpoint_loads_the_detector_in_its_directory():
    head = read_weights("pixels/model_final.pth")
    assert train("pixels", "--eval-only", "MODEL.WEIGHTS", "pixels/model_final.pth") == 0
    (graph,) = read_graphs("pixels/inference/test/predictions.jsonl.gz")
    np.testing.assert_allclose(graph.boxes, read_graphs("pixels.json.gz")[0].boxes, atol=2e-3)
    model = build_model(read_config("pixels"))
    DetectionCheckpointer(model).load("pixels/model_final.pth")
    torch.testing.assert_close(dict(model.head.state_dict()), head)


def test_resumed_run_equals_the_uninterrupted_run():
    assert train("stopped", "--resume") == 0
    actual, expected = (read_weights(f"{name}/head.safetensors") for name in ("stopped", "boxes"))
    # A key's bias does not affect attention, so Adam moves it by the CPU's rounding errors alone.
    for name in (name for name in expected if not name.endswith(".key.bias")):
        torch.testing.assert_close(actual[name], expected[name], rtol=0, atol=1e-4)


@only_0_1_0
def test_resumed_run_keeps_the_defaults_of_its_version():
    assert train("stopped", "--resume", "MODEL.LINKING.MIN_SCORE", "0.5") == 2
    assert train("stopped", "--resume", "MODEL.LINKING.MIN_SCORE", "0", "META.ALPHA", "0.05") == 0
    assert_same_weights("stopped/head.safetensors", "boxes/head.safetensors", 1e-4)
    assert train("stopped", "--resume", "SOLVER.EPOCHS", "9") == 0
    assert read_config("stopped").MODEL.LOSS.EXCLUSIVE_WEIGHTS == "shared"


@only_0_1_0
def test_run_with_ignored_keys_resumes():
    config = Path("stopped/config.yaml")
    ignored = "SOLVER.BIAS_LR_FACTOR: 1.000001\nSOLVER.AMP.ENABLED: true\nSOLVER.MOMENTUM: 0.5\n"
    config.write_text(config.read_text() + ignored)
    assert train("stopped", "--resume", "SOLVER.BIAS_LR_FACTOR", "1.000001") == 0
    assert_same_weights("stopped/head.safetensors", "boxes/head.safetensors", 1e-4)


# These avoid a download, and define the `model` and `loader` that the last example assumes.
USE_MOCK_DETECTOR = """
import footage_samples, td2_d2.inference.pipeline as pipeline
pipeline.load_detector = lambda cfg: footage_samples.ColorDetector()
"""
DEFINE_MODEL_AND_LOADER = """
from td2_d2.benchmark.inputs import generate_labeled_video
from td2_d2.config import load_config, set_vocabulary
from td2_d2.structures.action_genome import ACTION_GENOME
cfg = load_config("custom/td2_boxes.yaml")
set_vocabulary(cfg, ACTION_GENOME)
model, loader = build_model(cfg), [[{"graph": generate_labeled_video(0)}]]
"""


@only_0_1_0
def test_the_programs_of_the_first_manual_run_unchanged(demo_data):
    *extending, own_video, datasets, evaluation = blocks(Path("manual.md").absolute(), "python")
    check = "assert 'loss_query' in trainer.storage.histories()"
    examples = [USE_MOCK_DETECTOR, own_video, datasets, DEFINE_MODEL_AND_LOADER, evaluation]
    run_program(demo_data, [*extending, check, *examples])
    assert len(list(Path("output").glob("*/head.safetensors"))) == 3


@only_0_2_0
def test_the_programs_of_the_second_manual_run_unchanged(demo_data):
    manual = Path("manual.md").absolute()
    head, *extending, own_video, live, datasets, evaluation = blocks(manual, "python")
    Path("depth_head.py").write_text(head)
    for name, text in zip(("depth", "one_stage"), blocks(manual, "yaml"), strict=True):
        Path(f"{name}.yaml").write_text(text)
    train_extensions = """
from dataclasses import replace
from td2_d2 import read_graphs, write_graphs
from td2_d2.cli.main import main
for split in ("train", "val"):
    graphs = read_graphs(f"my_data/{split}.jsonl.gz")
    graphs = [replace(graph, features={"depth": graph.boxes[:, :1]}) for graph in graphs]
    write_graphs(f"depth/{split}.jsonl", graphs)
for index, arguments in enumerate([
    "depth.yaml --data depth --import depth_head.py",
    "one_stage.yaml --data my_data",
    "custom/td2_boxes.yaml --data my_data MODEL.LOSS.NAME brier MODEL.ENCODER.NAME MeanColour",
]):
    short = f"SOLVER.MAX_ITER 2 DATALOADER.NUM_WORKERS 0 OUTPUT_DIR output/{index}"
    assert main(f"train --config-file {arguments} {short}".split()) == 0
"""
    frames = "frames = [footage_samples.draw_sample_frame()] * 5"
    examples = [USE_MOCK_DETECTOR, own_video, frames, live, datasets, DEFINE_MODEL_AND_LOADER]
    output = run_program(demo_data, [*extending, train_extensions, *examples, evaluation])
    assert "0.0 start person hold cell phone" in output


@only_0_2_0
def test_a_label_directory_opens_whole():
    session = Session(Store(Path("labels"), TrackFormat()), Proposer(None, {}))
    spans = session.request_clip(0).result().clip.spans
    assert {(span.predicate, span.first, span.last, span.is_proposed) for span in spans} == {
        ("listen to", 3, 12, False),
        ("hold", 0, 18, True),
        ("talk_on_phone", 0, 18, True),
    }
    assert "wave at" in session.store.list_predicates()
    session.close()
