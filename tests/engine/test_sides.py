"""Training on left and right predicates."""

from dataclasses import replace

import numpy as np
from model_samples import assert_refused, read_run_results
from samples import make_random_graph

from td2_d2 import write_graphs
from td2_d2.cli.main import main


def build_side_graph(seed):
    """Return a graph with a cup on one side of a person."""
    graph, is_left = make_random_graph(seed, frames=4, objects=2, presence=1), seed % 2 == 0
    boxes = np.tile([[130.0, 40, 190, 200], [0, 100, 20, 120]], (4, 1))
    boxes[1::2, ::2] += (80 if is_left else 220) + seed % 7
    return replace(
        graph,
        labels=("person", "cup"),
        predicates=("left_of", "right_of"),
        object_label=graph.object_id,
        boxes=boxes,
        relation_subject=np.arange(0, 8, 2),
        relation_object=np.arange(1, 8, 2),
        relation_predicate=np.full(4, int(is_left)),
        relation_score=np.ones(4),
    )


def test_fine_tuning_learns_left_and_right_and_rejects_mirroring(tmp_path, capsys):
    for split, seeds in (("train", range(8)), ("val", range(10, 12)), ("test", range(20, 26))):
        write_graphs(tmp_path / f"{split}.jsonl", map(build_side_graph, seeds))
    command = ["train", "--config-file", "starter/fine_tune.yaml", "--data", str(tmp_path)]
    command += ["OUTPUT_DIR", str(tmp_path / "out")]
    assert_refused(capsys, main([*command, "INPUT.MIRROR", "True"]), "'left_of'")
    assert main(command) == 0
    assert read_run_results(tmp_path / "out")["events"]["F1"] == 100
