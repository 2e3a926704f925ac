import json
from dataclasses import replace

import pytest

from td2_d2.cli.main import main
from td2_d2.io.graphs import read_graphs, write_graphs


@pytest.mark.parametrize("head", ["TD2Head", "STTranHead", "FrequencyHead"])
def test_class_absent_from_training_is_predicted_and_scored(demo_data, tmp_path, head):
    write_graphs(tmp_path / "train.jsonl", read_graphs(demo_data / "train.jsonl.gz"))
    test = [
        replace(g, labels=tuple(n if n == "person" else f"new {n}" for n in g.labels))
        for g in read_graphs(demo_data / "test.jsonl.gz")
    ]
    write_graphs(tmp_path / "test.jsonl", test)
    command = ["train", "--config-file", "custom/td2_boxes.yaml", "--data", str(tmp_path)]
    command += ["OUTPUT_DIR", str(tmp_path / "run"), "MODEL.RELATION_HEAD.NAME", head]
    command += ["TEST.PROTOCOLS", "['frames', 'videos']"]
    assert main([*command, "SOLVER.EPOCHS", "4", "SOLVER.WARMUP_ITERS", "0"]) == 0

    directory = tmp_path / "run/inference/test"
    results = json.loads((directory / "results.json").read_text())
    assert results["counts"]["relations"] == sum(len(graph.relation_score) for graph in test)
    assert results["no_constraint"]["R@100"] > 80
    predicted = read_graphs(directory / "predictions.jsonl.gz")
    assert [set(graph.labels) for graph in predicted] == [set(graph.labels) for graph in test]
    assert results["video_counts"]["relations"] < results["counts"]["relations"]
    assert "mAP" in (log := (tmp_path / "run/log.txt").read_text()) and "mR@10" in log
    assert "new" not in (tmp_path / "run/vocabulary.json").read_text()
