from dataclasses import replace

import numpy as np
import pytest
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY, make_random_graph

from td2_d2.config import get_span_settings
from td2_d2.config.loading import create_default_config
from td2_d2.evaluation import fit_thresholds
from td2_d2.evaluation.frame_recall import build_lookup_graph
from td2_d2.structures import select_span_relations
from td2_d2.structures.statistics import LabelStatistics


def list_triplets(graph):
    return list(zip(graph.relation_subject, graph.relation_predicate, graph.relation_object))


def build_scored_graph(truth, vocabulary, seed):
    """Return all candidates with noisy scores that favor the true ones, and a mask of those."""
    graph = build_lookup_graph(truth, vocabulary, LabelStatistics.count([], vocabulary))
    true = set(list_triplets(truth))
    correct = np.array([triplet in true for triplet in list_triplets(graph)])
    noise = np.random.default_rng(seed).random(len(correct))
    scores = (0.7 * noise + 0.3 * correct) ** (1 + graph.relation_predicate)
    return replace(graph, relation_score=scores), correct


def compute_f_score(selected, correct, weight):
    return (1 + weight) * (selected & correct).sum() / (weight * selected.sum() + correct.sum())


@pytest.mark.parametrize(("seed", "weight"), [(0, 1), (1, 1), (2, 1), (3, 4), (4, 0.25)])
def test_thresholds_maximize_f_score(seed, weight):
    truth = make_random_graph(seed, FLAT_VOCABULARY, frames=12)
    rare = truth.relation_predicate == 2
    truth = truth.select_relations(~rare | (rare.cumsum() < 3))
    graph, correct = build_scored_graph(truth, FLAT_VOCABULARY, seed)
    thresholds = fit_thresholds([truth], [graph], FLAT_VOCABULARY, weight)
    for predicate, threshold in enumerate(thresholds):
        rows = (graph.relation_predicate == predicate) | (predicate == 2)  # rare: all are pooled
        scores, is_correct = graph.relation_score[rows], correct[rows]
        best = max(compute_f_score(scores >= level, is_correct, weight) for level in scores)
        assert compute_f_score(scores >= threshold, is_correct, weight) == pytest.approx(best)


def test_frames_missing_from_truth_are_ignored():
    truth = make_random_graph(0, FLAT_VOCABULARY, frames=12)
    graph, _ = build_scored_graph(truth, FLAT_VOCABULARY, 0)
    is_first_half = np.arange(12) < 6
    expected = fit_thresholds(
        [truth.select_frames(is_first_half)], [graph.select_frames(is_first_half)], FLAT_VOCABULARY
    )
    assert (
        fit_thresholds([truth.select_frames(is_first_half)], [graph], FLAT_VOCABULARY) == expected
    )


def test_threshold_defaults_to_half_without_matches():
    truth = make_random_graph(0, FLAT_VOCABULARY)
    assert (
        fit_thresholds([truth], [replace(truth, boxes=truth.boxes + 99)], FLAT_VOCABULARY)
        == [0.5] * 3
    )


def test_selection_keeps_best_of_exclusive_group_and_scores_above_threshold():
    graph, _ = build_scored_graph(make_random_graph(1), GROUPED_VOCABULARY, 0)
    thresholds = [2, 0, 0.2, 0.1, 0.1, 0.05, 2, 0]
    scores = graph.relation_score.reshape(-1, 8)
    keep = scores >= thresholds
    keep[:, :2] = scores[:, :2] == scores[:, :2].max(1, keepdims=True)
    expected = list_triplets(graph.select_relations(keep.ravel()))
    settings = get_span_settings(create_default_config(), GROUPED_VOCABULARY, thresholds)
    assert sorted(list_triplets(select_span_relations(graph, settings))) == sorted(expected)
    assert not list_triplets(
        select_span_relations(graph.select_frames(np.zeros(6, bool)), settings)
    )
