import numpy as np
import pytest
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY, make_random_graph

from td2_d2.evaluation import evaluate_frames
from td2_d2.io.graphs import read_vocabulary
from td2_d2.structures.action_genome import ACTION_GENOME
from td2_d2.structures.sparse_counts import SparseCounts
from td2_d2.structures.statistics import LabelStatistics, compute_tau_factors, find_candidate_pairs


@pytest.mark.parametrize("subject", [None, 0, 7])
def test_candidate_pairs_match_nested_loop(subject):
    rng = np.random.default_rng(0)
    frame, label = np.sort(rng.integers(0, 6, 20)), rng.integers(0, 3, 20)
    expected = [
        [a, b]
        for a in range(20)
        for b in range(20)
        if a != b and frame[a] == frame[b] and subject in (None, label[a])
    ]
    pairs = find_candidate_pairs(frame, label, subject)
    assert pairs.tolist() == expected and pairs.shape[1] == 2


@pytest.mark.parametrize("vocabulary", [GROUPED_VOCABULARY, FLAT_VOCABULARY])
def test_reversed_relations_are_counted_in_pair_order(vocabulary):
    graphs = [make_random_graph(seed, vocabulary) for seed in range(4)]
    statistics = LabelStatistics.count(graphs, vocabulary)
    expected = np.zeros_like(statistics.triplets)
    for graph in graphs:
        for a, p, b in zip(graph.relation_subject, graph.relation_predicate, graph.relation_object):
            a, b = (b, a) if vocabulary.is_reversed[p] else (a, b)
            expected[graph.object_label[a], graph.object_label[b], p] += 1
    assert (statistics.triplets == expected).all()
    assert statistics.prior.sum() == pytest.approx(1)
    if vocabulary is GROUPED_VOCABULARY:  # each candidate pair has exactly one attention label
        assert (statistics.pairs == expected[..., :2].sum(2)).all()


def to_sparse_counts(counts):
    return SparseCounts(counts.shape, np.flatnonzero(counts), counts[counts > 0])


@pytest.mark.parametrize("seed", range(10))
def test_sparse_rates_match_dense_reference(seed):
    rng = np.random.default_rng(seed)
    triplets, pairs = (rng.poisson(3, s) * (rng.random(s) < 0.3) for s in ((5, 5, 4), (5, 5)))
    trials = np.maximum(pairs, triplets.max(2))[..., None]

    def compute_rate(axis, fallback):
        positives = triplets.sum(axis, keepdims=True)
        return (positives + fallback) / (trials.sum(axis, keepdims=True) + 1)

    overall = compute_rate((0, 1), 1 / 5)
    expected = compute_rate((), np.sqrt(compute_rate(0, overall) * compute_rate(1, overall)))
    statistics = LabelStatistics(to_sparse_counts(triplets), to_sparse_counts(pairs))
    first, second, predicate = rng.integers(4, size=(3, 30))
    assert np.array_equal(statistics.table, expected)
    assert np.array_equal(statistics.rates(first, second), expected[first, second])
    actual = statistics.triplet_counts.get_counts(first, second, predicate)
    assert np.array_equal(actual, triplets[first, second, predicate])


def test_vocabulary_too_large_for_dense_table_gives_same_metrics():
    graphs = [make_random_graph(seed, FLAT_VOCABULARY) for seed in range(4)]
    large_vocabulary = FLAT_VOCABULARY.extended(
        map(str, range(100_000)), map(str, range(20))
    )  # 2 TB as a dense array
    small, large = (
        evaluate_frames(
            graphs[:2],
            graphs[:2],
            v,
            LabelStatistics.count([g.in_vocabulary(v) for g in graphs[2:]], v),
        )
        for v in (FLAT_VOCABULARY, large_vocabulary)
    )
    small_metrics, large_metrics = (r["subsets"]["unseen_triplets"] for r in (small, large))
    assert (
        small_metrics["relations"] == large_metrics["relations"] > 0
        and small_metrics["R@20"] == large_metrics["R@20"]
    )


def test_table_follows_counts_and_backs_off():
    triplets, pairs = np.zeros((3, 3, 3), int), np.zeros((3, 3), int)
    triplets[0, 1], pairs[0, 1] = [900, 100, 0], 1000
    triplets[0, 2], pairs[0, 2] = [100, 900, 0], 1000
    table = LabelStatistics(to_sparse_counts(triplets), to_sparse_counts(pairs)).table
    assert table[0, 1] == pytest.approx([0.9, 0.1, 0], abs=1e-3)
    assert table[2, 1].argmax() == 0 and table[1, 2].argmax() == 1
    for values in (table, LabelStatistics.count([], FLAT_VOCABULARY).table):
        assert ((values > 0) & (values < 1)).all()


def test_tau_factors_are_normalized_and_handle_zero_prior():
    prior = np.array([0.8, 0.2, 0.0])
    assert compute_tau_factors(prior, 0).tolist() == [1, 1, 1]
    assert compute_tau_factors(prior, 0.5) == pytest.approx([0.5, 1, 1])
    assert compute_tau_factors(prior, -1) == pytest.approx([1, 0.25, 0.25])
    assert compute_tau_factors(np.zeros(2), 1).tolist() == [1, 1]


def test_action_genome_vocabulary_matches_conformance_file(shared):
    assert read_vocabulary(shared / "conformance/action_genome_vocabulary.json") == ACTION_GENOME
