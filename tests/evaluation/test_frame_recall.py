import json
from dataclasses import replace

import numpy as np
import pytest
from evaluation_samples import build_noisy_prediction, shuffle_graph
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY, make_random_graph

from td2_d2.benchmark.loops import compute_frame_metrics
from td2_d2.errors import InputError
from td2_d2.evaluation import evaluate_frames, format_results, frame_recall
from td2_d2.evaluation.frame_recall import CONSTRAINTS
from td2_d2.io.graphs import read_graphs
from td2_d2.structures.action_genome import ACTION_GENOME
from td2_d2.structures.statistics import LabelStatistics


def compute_expected_metrics(*arguments):
    return pytest.approx(compute_frame_metrics(*arguments), abs=1e-5)


def build_case(seed, vocabulary=GROUPED_VOCABULARY, **noise):
    truths = [make_random_graph(10 * seed + index, vocabulary) for index in range(3)]
    return truths, [build_noisy_prediction(truth, vocabulary, seed, **noise) for truth in truths]


@pytest.mark.parametrize("task", ["predcls", "sgcls", "sgdet"])
def test_metrics_match_conformance_cases(shared, task):
    directory = shared / "conformance/frame_recall" / task
    graphs = (read_graphs(directory / f"{name}.jsonl.gz") for name in ("truth", "predictions"))
    results = evaluate_frames(*graphs, ACTION_GENOME)
    for constraint, metrics in json.loads((directory / "expected.json").read_text()).items():
        assert {key: results[constraint][key] for key in metrics} == pytest.approx(
            metrics, abs=1e-3
        )


@pytest.mark.parametrize("vocabulary", [GROUPED_VOCABULARY, FLAT_VOCABULARY])
@pytest.mark.parametrize("seed", range(3))
def test_metrics_match_naive_implementation(seed, vocabulary, monkeypatch):
    monkeypatch.setattr(frame_recall, "BATCH_RELATIONS", 10 ** (2 + seed))
    truths, predictions = build_case(seed, vocabulary)
    predictions[1] = predictions[1].select_frames(np.arange(6) % 3 > 0)
    results = evaluate_frames(truths, predictions, vocabulary)
    for constraint in CONSTRAINTS:
        assert results[constraint] == compute_expected_metrics(
            truths, predictions, vocabulary, constraint
        )
    mean = sum(results["recall_per_predicate@20"].values()) / len(vocabulary.predicates)
    assert mean == pytest.approx(results["with_constraint"]["mR@20"])


def test_curve_subsets_and_unseen_triplets_match_naive_implementation():
    truths, predictions = build_case(0)
    training = make_random_graph(99, objects=3)
    statistics = LabelStatistics.count([training], GROUPED_VOCABULARY)
    assert statistics.prior.all()
    subsets = {"holding": lambda graph: graph.relation_predicate == 5}
    subsets["none"] = lambda graph: graph.relation_predicate < 0
    results = evaluate_frames(truths, predictions, GROUPED_VOCABULARY, statistics, subsets)

    def compute_expected(graphs, weights=None):
        return compute_expected_metrics(
            graphs, predictions, GROUPED_VOCABULARY, "with_constraint", weights
        )

    taus = np.union1d(np.linspace(-1, 1, 21).round(2), np.linspace(-0.2, 0.2, 21).round(2))
    assert [point["tau"] for point in results["curve"]] == pytest.approx(taus)
    for point in results["curve"][::7]:
        metrics = {key: value for key, value in point.items() if key != "tau"}
        assert metrics == compute_expected(truths, list(statistics.prior ** -point["tau"]))

    def list_triplets(graph):
        labels = graph.object_label[[graph.relation_subject, graph.relation_object]]
        return list(zip(*labels, graph.relation_predicate))

    subsets["unseen_triplets"] = lambda g: np.array(
        [t not in list_triplets(training) for t in list_triplets(g)]
    )
    assert "unseen triplets" in format_results(results)
    assert results["subsets"]["none"] == {"relations": 0}
    for name in ("holding", "unseen_triplets"):
        selected = [truth.select_relations(subsets[name](truth)) for truth in truths]
        metrics = results["subsets"][name]
        assert metrics.pop("relations") == sum(len(graph.relation_score) for graph in selected)
        assert metrics == compute_expected(selected)


def test_lookup_table_is_perfect_when_classes_determine_predicates():
    truth = make_random_graph(0)
    label = truth.object_label[truth.relation_pairs(GROUPED_VOCABULARY)[1]]
    first = np.array([0, 2, 5])[GROUPED_VOCABULARY.group_of[truth.relation_predicate]]
    truth = replace(truth, relation_predicate=first + label % 2)
    statistics = LabelStatistics.count([truth] * 9, GROUPED_VOCABULARY)
    results = evaluate_frames(
        [truth], [build_noisy_prediction(truth, GROUPED_VOCABULARY)], GROUPED_VOCABULARY, statistics
    )
    assert results["lookup_table"]["with_constraint"]["R@10"] == 100
    assert results["with_constraint"]["R@10"] < 100


@pytest.mark.parametrize("seed", range(4))
def test_tied_scores_are_order_independent(seed):
    truths, predictions = build_case(seed, decimals=0)
    reordered = [shuffle_graph(graph, seed) for graph in reversed(predictions)]
    expected = evaluate_frames(truths, predictions, GROUPED_VOCABULARY)
    assert evaluate_frames(truths[::-1], reordered, GROUPED_VOCABULARY) == expected


@pytest.mark.parametrize(("right", "recall"), [(4, 100), (3.9, 0)])
def test_iou_counts_pixels_inclusively(right, recall):
    truth = make_random_graph(0, FLAT_VOCABULARY)
    truth, prediction = (
        replace(truth, boxes=np.tile([0.0, 0, x, 9], (len(truth.boxes), 1))) for x in (9, right)
    )
    prediction.boxes[:, 0::2] += 1000
    truth.boxes[:, 0::2] += 1000
    assert (
        evaluate_frames([truth], [prediction], FLAT_VOCABULARY)["no_constraint"]["R@100"] == recall
    )


def test_missing_data_is_counted_and_reported():
    truths = [make_random_graph(seed, presence=1) for seed in range(3)]
    truths = [truth.select_relations(truth.relation_predicate != 7) for truth in truths]
    predictions = [truths[0], truths[1].select_frames(np.arange(6) > 1), make_random_graph(8)]
    results = evaluate_frames(truths, predictions, GROUPED_VOCABULARY)
    assert results["no_constraint"]["R@100"] == pytest.approx(100 * 10 / 18)
    counts = {"missing_videos": 1, "missing_frames": 8, "extra_videos": 1, "absent_predicates": 1}
    assert counts.items() <= results["counts"].items()
    assert "Frames with no prediction, which score 0: 8." in format_results(results)


@pytest.mark.parametrize("factor", [0.5, 1.4, 2.2])
def test_wrong_box_scale_raises(factor):
    truths, predictions = build_case(0, jitter=2)
    scaled = [replace(graph, boxes=graph.boxes * factor) for graph in predictions]
    with pytest.raises(InputError, match="another scale"):
        evaluate_frames(truths, scaled, GROUPED_VOCABULARY)
    predictions[2] = replace(scaled[2], width=int(320 * factor), height=int(240 * factor))
    with pytest.raises(InputError, match=r"another scale.*video2"):
        evaluate_frames(truths, predictions, GROUPED_VOCABULARY)


@pytest.mark.parametrize("seed", range(10))
def test_inaccurate_boxes_score_low_without_error(seed):
    truths, predictions = build_case(seed, jitter=60)
    predictions[0] = replace(predictions[0], width=999)
    assert evaluate_frames(truths, predictions, GROUPED_VOCABULARY)["with_constraint"]["R@100"] < 10


def test_invalid_input_raises():
    truth = make_random_graph(0)
    with pytest.raises(InputError, match=r"none of the true videos.*video0.*video1"):
        evaluate_frames([truth], [make_random_graph(1)], GROUPED_VOCABULARY)
    with pytest.raises(InputError, match="no relation"):
        evaluate_frames(
            [truth.select_relations(truth.relation_score < 0)], [truth], GROUPED_VOCABULARY
        )
    with pytest.raises(InputError, match="not finite"):
        broken = replace(truth, relation_score=truth.relation_score * np.nan)
        evaluate_frames([truth], [broken], GROUPED_VOCABULARY)
