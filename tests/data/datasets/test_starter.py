"""The starter's data, and the metrics of its model card. ``pytest -s`` prints them."""

from itertools import islice

import numpy as np
from footage_samples import get_label_triplets, run_predict_command

from td2_d2 import VideoPredictor, read_graphs, write_graphs
from td2_d2.checkpoint.model_directory import STARTER_DIRECTORY
from td2_d2.cli.main import main
from td2_d2.data.datasets.starter import NO_INTERACTION, is_held_out
from td2_d2.structures import select_span_relations


def get_relation_scores(graphs):
    return {
        (graph.video_id, subject, target, graph.predicates[predicate]): score
        for graph in graphs
        for subject, target, predicate, score in zip(
            graph.object_id[graph.relation_subject].tolist(),
            graph.object_id[graph.relation_object].tolist(),
            graph.relation_predicate.tolist(),
            graph.relation_score.tolist(),
        )
    }


def test_starter_is_under_5_mb():
    assert sum(path.stat().st_size for path in STARTER_DIRECTORY.iterdir()) < 5e6


def test_starter_meets_accuracy_on_vcoco(shared, tmp_path):
    test, output = shared / "data/vcoco/test.jsonl.gz", tmp_path / "scores.jsonl"
    assert run_predict_command(test, "--all-scores", "--output", output) == 0
    graphs, truth = read_graphs(output), get_relation_scores(read_graphs(test))
    ranked = {key[3]: [] for key in truth}
    for key, _ in sorted(get_relation_scores(graphs).items(), key=lambda item: -item[1]):
        ranked.get(key[3], []).append(key in truth)
    assert sum(map(sum, ranked.values())) == len(truth)
    precisions = (np.cumsum(hits) / np.arange(1, len(hits) + 1) for hits in ranked.values())
    mean_ap = np.mean([p[hits].mean() for p, hits in zip(precisions, ranked.values())])
    settings = VideoPredictor().span_settings
    reported = get_relation_scores(select_span_relations(graph, settings) for graph in graphs)
    hits = len(reported.keys() & truth.keys())
    precision, recall = hits / len(reported), hits / len(truth)
    print(f"mean AP {mean_ap:.1%}, precision {precision:.1%}, recall {recall:.1%}")
    assert mean_ap >= 0.82 and precision >= 0.8 and recall >= 0.7


def test_starter_rarely_relates_no_interaction_pairs(shared):
    images = read_graphs(shared / "data/hico_det/test.jsonl.gz")
    images = [
        image for image in images if is_held_out(image) and NO_INTERACTION in image.predicates
    ]
    pairs = {key[:3] for key in get_relation_scores(images) if key[3] == NO_INTERACTION}
    related = pairs & {key[:3] for key in get_relation_scores(map(VideoPredictor(), images))}
    print(f"{len(related)} of {len(pairs)} pairs in {len(images)} images")
    assert len(related) / len(pairs) < 0.15


def test_prepared_splits_are_disjoint_and_exclude_held_out_images(shared, tmp_path):
    sources = {}
    for name in ("vcoco/train.jsonl.gz", "hico_det/test.jsonl.gz"):
        sources[name[0]] = list(islice(read_graphs(shared / "data" / name), 150))
        write_graphs(tmp_path / name, sources[name[0]])
    assert main(["prepare", "starter", str(tmp_path), "--output", str(tmp_path / "out")]) == 0

    def get_box_set(graphs):
        return {tuple(box) for graph in graphs for box in graph.boxes.tolist()}

    train, val = (read_graphs(tmp_path / "out" / f"{name}.jsonl.gz") for name in ("train", "val"))
    assert get_box_set(sources["v"]) <= get_box_set(train + val)
    assert not get_box_set(train) & get_box_set(val)
    held_out = get_box_set(filter(is_held_out, sources["h"]))
    assert held_out and not held_out & get_box_set(train + val)
    assert all(len(set(pack.object_id)) == len(pack.boxes) for pack in train + val)
    assert ("person", "sit_at", "dining table") in set().union(*map(get_label_triplets, train))
