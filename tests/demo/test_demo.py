import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from td2_d2.cli.main import main
from td2_d2.demo.scenes import VOCABULARY, render_scene
from td2_d2.io.graphs import read_graphs, read_vocabulary, write_graphs
from td2_d2.io.serialization.weights import read_weights
from td2_d2.io.video.sources import open_video


@pytest.fixture(scope="module")
def demo_output(tmp_path_factory):
    output = tmp_path_factory.mktemp("demo") / "demo"
    assert main(["demo", "--output", str(output)]) == 0
    return output


def test_rendered_relations_are_consistent_with_boxes():
    seen = set()
    for seed in range(20):
        for frame in render_scene(seed, 32):
            (_, person, _), *objects = frame.objects
            for _, box, (_, spatial, contact) in objects:
                seen |= {spatial, contact}
                if contact != "not_contacting":
                    assert (box[:2] < person[2:]).all() and (person[:2] < box[2:]).all()
                if box[0] > person[2]:
                    assert spatial in ("right_of", "above")
    assert seen == set(VOCABULARY.predicates[2:])


def test_demo_learns_relations_and_renders_video(demo_output):
    results = json.loads((demo_output / "inference/test/results.json").read_text())
    assert results["with_constraint"]["R@20"] >= 60
    table = results["lookup_table"]["with_constraint"]
    assert results["with_constraint"]["mR@20"] > table["mR@20"] + 30
    graph = read_graphs(demo_output / "unseen_graph.json")[0]
    assert len(open_video(demo_output / "unseen_graph.mp4").read_times()) == len(graph.frames) == 96
    assert "holding" in graph.predicates


def test_model_directory_is_relocatable(demo_output, tmp_path):
    shutil.copytree(
        demo_output, tmp_path / "m", ignore=shutil.ignore_patterns("data", "detector", "cache")
    )
    command = ["predict", demo_output / "unseen.mp4", "--model", tmp_path / "m"]
    assert main([*map(str, command), "--output", str(tmp_path / "g.json")]) == 0
    assert (tmp_path / "g.json").read_bytes() == (demo_output / "unseen_graph.json").read_bytes()


def test_fine_tuning_keeps_weights_of_shared_vocabulary(demo_output, demo_data, tmp_path):
    """Use a learning rate of 0, so that transferred weights are unchanged."""
    renamed = {"cup": "amphora", "kicking": "booting"}
    for split in ("train", "test"):
        graphs = [
            replace(
                graph,
                labels=tuple(renamed.get(name, name) for name in graph.labels),
                predicates=tuple(renamed.get(name, name) for name in graph.predicates),
            )
            for graph in read_graphs(demo_data / f"{split}.jsonl.gz")
        ]
        write_graphs(tmp_path / f"{split}.jsonl", graphs)
    (tmp_path / "videos").symlink_to(demo_data / "videos")
    command = ["train", "--config-file", "demo/td2_sgdet.yaml", "--data", tmp_path]
    command += ["MODEL.TASK", "sgcls", "MODEL.WEIGHTS", demo_output]
    command += ["OUTPUT_DIR", tmp_path / "tuned"]
    assert main([*map(str, command), "SOLVER.BASE_LR", "0", "SOLVER.EPOCHS", "1"]) == 0

    old, new = (read_weights(f / "head.safetensors") for f in (demo_output, tmp_path / "tuned"))
    vocabulary = read_vocabulary(tmp_path / "tuned/vocabulary.json")
    for weight, field in (
        ("class_embedding", "objects"),
        ("pairs.classifier.weight", "predicates"),
    ):
        before, after = getattr(VOCABULARY, field), getattr(vocabulary, field)
        assert before != after and len(np.intersect1d(before, after)) >= 4
        for name, row in zip(after, new[weight]):
            equal = [
                known for known, old_row in zip(before, old[weight]) if torch.equal(old_row, row)
            ]
            assert equal == [name] * (name in before)
