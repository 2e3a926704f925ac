"""The examples of docs/tutorials/extending.md, run verbatim."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from doc_samples import ROOT, blocks
from samples import FLAT_VOCABULARY, make_random_graph

from td2_d2 import read_graphs, write_graphs
from td2_d2.io.serialization.weights import read_weights

HEAD, LOSS, ENCODER, ONE_STAGE, PROJECT, META = blocks("tutorials/extending.md", "python")
HEAD_YAML, ONE_STAGE_YAML = blocks("tutorials/extending.md", "yaml")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("tools", "configs"):
        Path(name).symlink_to(ROOT / name)


def run_command(line, expected_status=0):
    program, *argv = shlex.split(line)
    command = [sys.executable, *(["-m", "td2_d2"] if program == "td2" else []), *argv]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == expected_status, result.stderr
    return result.stderr


def read_metrics(directory):
    lines = Path(directory, "metrics.json").read_text().splitlines()
    return {key: value for line in lines for key, value in json.loads(line).items()}


def create_depth_graph(seed):
    """The nearer object chases the farther, which watches it. Only depth is informative."""
    graph = make_random_graph(seed, FLAT_VOCABULARY, frames=8, objects=2, presence=1)
    rows = np.arange(16)
    is_near = (rows + np.random.default_rng(seed).integers(0, 2, 8).repeat(2)) % 2 == 0
    return replace(
        graph,
        features={"depth": np.where(is_near, 0.0, 2.0)[:, None]},
        relation_subject=rows,
        relation_object=rows ^ 1,
        relation_predicate=np.where(
            is_near, *map(FLAT_VOCABULARY.predicates.index, ("chase", "watch"))
        ),
        relation_score=np.ones(16),
    )


def get_triplets(graph):
    subjects = graph.object_id[graph.relation_subject]
    names = np.array(graph.predicates)[graph.relation_predicate]
    return set(zip(graph.relation_frame, subjects, names))


def test_a_head_with_a_custom_key_input_and_loss():
    for split, seeds in (("train", range(20)), ("val", [30, 31]), ("test", [40, 41])):
        write_graphs(f"my_data/{split}.jsonl.gz", map(create_depth_graph, seeds))
    Path("depth_head.py").write_text(HEAD)
    Path("depth.yaml").write_text(HEAD_YAML)
    *_, predict = lines = blocks("tutorials/extending.md", "sh")[0].splitlines()
    for line in lines:
        run_command(line)

    plain, meta = read_metrics("output/depth"), read_metrics("output/meta")
    assert plain["loss_penalty"] > 0 and "loss_query" not in plain
    assert meta["loss_penalty"] > 0 and meta["loss_query"] > 0
    for name in ("depth", "meta"):
        results = json.loads(Path(f"output/{name}/inference/test/results.json").read_text())
        assert (
            results["with_constraint"]["R@10"] > results["lookup_table"]["with_constraint"]["R@10"]
        )
        assert results["with_constraint"]["R@10"] == 100
    assert read_metrics("output/grid/plain/PENALTY=0,seed=0")["loss_penalty"] == 0
    assert read_metrics("output/grid/plain/PENALTY=1,seed=0")["loss_penalty"] > 0
    assert "PENALTY" in Path("output/grid/results.md").read_text()
    assert len(read_graphs("graphs.jsonl")) == 2
    run_command(
        f"{predict} TEST.SPANS.SMOOTH 0 TEST.SPANS.HYSTERESIS 0 TEST.SPANS.MAX_GAP 0"
    )  # depths jump
    for seed, graph in zip([40, 41], read_graphs("graphs.jsonl"), strict=True):
        assert len(get_triplets(graph) ^ get_triplets(create_depth_graph(seed))) <= 2

    message = run_command(predict.replace("--import depth_head.py", ""), expected_status=2)
    assert "--import depth_head.py" in message and message.count("\n") == 1
    write_graphs("my_data/test.jsonl.gz", [replace(create_depth_graph(40), features={})])
    assert (
        "video40" in (message := run_command(predict, expected_status=2)) and "'depth'" in message
    )


@pytest.mark.usefixtures("no_gpu")
def test_a_loss_and_an_encoder_in_two_processes(demo_data, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    Path("my_loss.py").write_text(LOSS)
    Path("color.py").write_text(ENCODER)
    options = "--import my_loss --import color.py"
    keys = "MODEL.LOSS.NAME brier MODEL.ENCODER.NAME MeanColor SOLVER.EPOCHS 1 OUTPUT_DIR out"
    config = f"--config-file custom/td2_boxes.yaml --data {demo_data}"
    run_command(f"python tools/train_net.py {options} {config} --num-gpus 2 {keys}")
    assert read_weights("out/head.safetensors")["appearance.1.weight"].shape[1] == 3
    video, boxes = demo_data / "videos/test000.mp4", demo_data / "test.jsonl.gz"
    run_command(
        f"td2 predict {video} {options} --model out --boxes {boxes} --all-scores --output a.json"
    )
    tested = read_graphs("out/inference/test/predictions.jsonl.gz")[0]
    np.testing.assert_allclose(read_graphs("a.json")[0].relation_score, tested.relation_score)


@pytest.mark.usefixtures("no_gpu")
def test_a_one_stage_model_trains_its_backbone_is_tested_and_predicts(demo_data):
    Path("toy.py").write_text(ONE_STAGE)
    Path("toy.yaml").write_text(ONE_STAGE_YAML)
    train = f"td2 train --import toy.py --config-file toy.yaml --data {demo_data}"
    run_command(f"{train} OUTPUT_DIR out SOLVER.WEIGHT_DECAY 0 SOLVER.CHECKPOINT_PERIOD 20")
    before, after = read_weights("out/model_0000019.pth"), read_weights("out/model_final.pth")
    backbone = [name for name in after if name.startswith("backbone.")]
    assert backbone and not any(torch.equal(before[name], after[name]) for name in backbone)

    tested = read_graphs("out/inference/test/predictions.jsonl.gz")[0]
    assert tested.frames.tolist() == list(range(16))  # more than one window
    assert len(set(tested.object_id)) == 2
    video = demo_data / "videos/test000.mp4"
    run_command(
        f"td2 predict {video} --import toy.py --model out --all-scores --output a.json --csv a.csv"
    )
    (predicted,) = read_graphs("a.json")
    for column in ("boxes", "object_id", "relation_score"):
        np.testing.assert_allclose(getattr(predicted, column), getattr(tested, column))
    assert "--import toy.py" in run_command(
        f"td2 predict {video} --model out --output a.json", expected_status=2
    )


@pytest.mark.usefixtures("no_gpu")
def test_detectron2_api_with_a_frozen_config(demo_data):
    Path("my_data").symlink_to(demo_data)
    namespace = {}
    exec(PROJECT, namespace)
    assert namespace["cfg"].is_frozen() and not namespace["cfg"].MODEL.VOCABULARY.OBJECTS
    assert read_metrics("output/project")["weight_norm"] > 0
    config = "--config-file custom/td2_boxes.yaml --data my_data SOLVER.EPOCHS 2"
    run_command(f"td2 train {config} OUTPUT_DIR out")
    final = [
        read_weights(f"{directory}/model_final.pth") for directory in ("out", "output/project")
    ]
    torch.testing.assert_close(*final, rtol=0, atol=0)
    keys = "OUTPUT_DIR e MODEL.WEIGHTS out/model_final.pth"
    run_command(f"python tools/train_net.py {config} --eval-only {keys}")
    expected = json.loads(Path("e/inference/test/results.json").read_text())
    assert (
        namespace["results"]["with_constraint"] and namespace["results"].items() <= expected.items()
    )

    exec(META, namespace)
    assert read_metrics("output/default")["loss_query"] > 0
    assert read_weights("output/default/model_final.pth").keys() == final[0].keys()
