import subprocess
import sys

import numpy as np
import pytest

from td2_d2.cli.main import main
from td2_d2.io.graphs import read_graphs
from td2_d2.structures.action_genome import ACTION_GENOME


@pytest.fixture(scope="module")
def checkpoints(shared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sttran")
    subprocess.run(
        [sys.executable, shared / "tools/make_sttran_checkpoints.py", directory], check=True
    )
    return directory


def extract_relations(graph):
    """Return rows of (frame, subject, predicate, object), their boxes, and their three scores."""
    first, second = graph.relation_subject, graph.relation_object
    frames = graph.frames[graph.relation_frame]
    names = [
        frames,
        graph.object_label[first],
        graph.relation_predicate,
        graph.object_label[second],
    ]
    scores = [graph.object_score[first], graph.relation_score, graph.object_score[second]]
    return np.stack(names, 1), np.c_[graph.boxes[first], graph.boxes[second]], np.stack(scores, 1)


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize(
    ("task", "tolerance", "min_agreement"),
    [("predcls", 1e-4, 1), ("sgcls", 1e-4, 1), ("sgdet", 1e-2, 0.95)],
)
def test_converted_model_matches_sttran_predictions(
    shared, checkpoints, tmp_path, task, tolerance, min_agreement
):
    case, model, output = shared / "conformance/sttran", tmp_path / "model", tmp_path / "out.json"
    files = [
        "--detector",
        checkpoints / "faster_rcnn_ag.pth",
        "--relations",
        checkpoints / "sttran.tar",
    ]
    assert (
        main(list(map(str, ["convert", "sttran", *files, "--task", task, "--output", model]))) == 0
    )
    boxes = [] if task == "sgdet" else ["--boxes", case / "boxes.json"]
    command = ["predict", case / "frames", "--model", model, *boxes, "--output", output]
    assert main(list(map(str, [*command, "MODEL.PRECISION", "float32", "--all-scores"]))) == 0

    expected = extract_relations(read_graphs(case / f"expected/{task}.json.gz", ACTION_GENOME)[0])
    names, boxes, scores = extract_relations(read_graphs(output, ACTION_GENOME)[0])
    errors = []
    for name, box, score in zip(*expected):
        is_match = (names == name).all(1) & (abs(boxes - box).max(1) <= 0.1)
        errors.append(abs(scores[is_match] - score).max(1).min(initial=1))
    print(f"{task}: {np.mean(np.array(errors) <= tolerance):.2%} agree, worst {max(errors):.1e}")
    assert np.mean(np.array(errors) <= tolerance) >= min_agreement
    assert len(names) <= len(errors) / min_agreement
