import json
from dataclasses import replace

import cv2
from samples import FLAT_VOCABULARY, make_random_graph

from td2_d2.cli.main import main
from td2_d2.io.graphs import write_graphs


def test_bias_reports_data_directory(tmp_path, capsys):
    """Each class has a distinct predicate, so the object fully determines the predicate."""
    graphs = []
    for seed in range(12):
        graph = make_random_graph(seed, FLAT_VOCABULARY, frames=1, presence=1)
        graph = graph.select_relations(graph.relation_subject == 0)
        predicates = graph.object_label[graph.relation_object]
        graphs.append(replace(graph, relation_predicate=predicates, labels=("a", r"$\x$", "c")))
    write_graphs(tmp_path / "train.jsonl", graphs)
    assert main(["bias", "--data", str(tmp_path), "--output", str(tmp_path / "out")]) == 0
    types = json.loads((tmp_path / "out/biases.json").read_text())["types"]
    assert list(types) == ["predicate_given_object", "object_given_predicate"]
    for name, row in types.items():
        assert round(row["percent_of_entropy"], 6) == 100 and row["percent_against"] == 0
        assert cv2.imread(str(tmp_path / f"out/{name}.png")).std() > 10
    assert "12 videos; support set 7" in capsys.readouterr().out
