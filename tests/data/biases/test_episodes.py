from collections import Counter, defaultdict
from math import log

import numpy as np
import pytest
from dataset_samples import count_bias_cells
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY, make_random_graph

from td2_d2.data.biases.counts import BIAS_TYPES
from td2_d2.data.biases.episodes import STRATEGIES, EpisodeBuilder
from td2_d2.data.biases.report import compare_conditionals
from td2_d2.errors import InputError


def make_sparse_graph(seed):
    """Return a graph with 30% of the relations. With all of them, videos would tie."""
    graph = make_random_graph(seed, FLAT_VOCABULARY, frames=8 + seed % 5)
    return graph.select_relations(
        np.random.default_rng(seed).random(len(graph.relation_score)) < 0.3
    )


RECORDS = [{"graph": make_sparse_graph(seed)} for seed in range(100)]


def compute_reference_divergence(videos, query, support, values=3):
    """Return KL(query ‖ support), or the divergence from uniform if ``support`` is empty."""
    mean = np.mean([cells.total() for cells in videos if cells])

    def sum_weights(selected):
        joint, condition_counts = Counter(), Counter()
        for video in selected:
            for (c, v), n in videos[video].items():
                joint[c, v] += n * mean / videos[video].total()
                condition_counts[c] += n * mean / videos[video].total()
        return joint, condition_counts

    (q, q_conditions), (s, s_conditions) = sum_weights(query), sum_weights(support)
    return sum(
        n / q.total() * log(n / q_conditions[c] * (s_conditions[c] + 1) / (s[c, v] + 1 / values))
        for (c, v), n in q.items()
    )


@pytest.mark.parametrize("name", ["predicate_given_subject_object", "predicate_backward"])
@pytest.mark.parametrize("strategy", ["farthest", "uniform"])
def test_greedy_selection_matches_exhaustive_search(name, strategy):
    builder = EpisodeBuilder(RECORDS[:30], FLAT_VOCABULARY, 0.5, 0.15, strategy, [name])
    videos = [
        count_bias_cells(record["graph"], FLAT_VOCABULARY, BIAS_TYPES[name])
        for record in RECORDS[:30]
    ]
    episode = builder.sample_episode(1, 2)
    select_best, reference = (max, episode.support) if strategy == "farthest" else (min, [])
    selected = []
    for _ in range(builder.query_size):
        pool = set(range(30)) - {*episode.support, *selected}
        selected.append(
            select_best(
                pool, key=lambda v: compute_reference_divergence(videos, [*selected, v], reference)
            )
        )
    assert episode.queries[name].tolist() == sorted(selected)
    assert builder.conditionals[name].compute_divergence(episode) == pytest.approx(
        compute_reference_divergence(videos, selected, episode.support)
    )


def test_select_greedily_shards_large_pool(monkeypatch):
    monkeypatch.setattr("td2_d2.data.biases.episodes._MAX_CANDIDATES", 8)
    name = "predicate_given_subject_object"
    conditionals = EpisodeBuilder(RECORDS[:30], FLAT_VOCABULARY, bias_types=[name]).conditionals[
        name
    ]
    videos = [
        count_bias_cells(record["graph"], FLAT_VOCABULARY, BIAS_TYPES[name])
        for record in RECORDS[:30]
    ]
    support, pool, selected = np.arange(10), np.arange(10, 30), []
    for shard in (0, 0, 1, 1, 2):
        candidates = set(pool[shard::3]) - set(selected)
        selected.append(
            max(
                candidates,
                key=lambda v: compute_reference_divergence(videos, [*selected, v], support),
            )
        )
    assert (
        conditionals.select_greedily(
            pool, 5, conditionals.compute_log_probabilities(support), 1
        ).tolist()
        == selected
    )


def test_episodes_are_disjoint_and_deterministic_and_farthest_diverges_most():
    builder = EpisodeBuilder(RECORDS, FLAT_VOCABULARY, query_fraction=0.05)
    episodes = [builder.sample_episode(3, 1, strategy) for strategy in STRATEGIES]
    support = episodes[0].support
    assert len(support) == 60 and not np.array_equal(builder.sample_episode(3, 2).support, support)
    np.testing.assert_equal(vars(builder.sample_episode(3, 1)), vars(episodes[0]))
    for name, conditionals in builder.conditionals.items():
        for episode in episodes:
            assert np.array_equal(episode.support, support)
            assert len(set(episode.queries[name]) - set(support)) == 5
        farthest, *others = map(conditionals.compute_divergence, episodes)
        assert farthest > max(others)


def test_pair_query_set_has_highest_conflict_pairs():
    name, records = "predicate_given_object", RECORDS[:30]
    builder = EpisodeBuilder(records, FLAT_VOCABULARY, bias_types=[name], pair_fraction=0.2)
    episode = builder.sample_episode(0, 0)
    videos = [
        count_bias_cells(record["graph"], FLAT_VOCABULARY, BIAS_TYPES[name]) for record in records
    ]
    joint, condition_counts = Counter(), Counter()
    for video in episode.support:
        for (condition, value), count in videos[video].items():
            weight = count * np.mean([cells.total() for cells in videos]) / videos[video].total()
            joint[condition[0], value] += weight
            condition_counts[condition[0]] += weight
    conflicts = defaultdict(list)
    for video in set(range(30)) - set(episode.support):
        graph = records[video]["graph"]
        for a, p, b in zip(graph.relation_subject, graph.relation_predicate, graph.relation_object):
            label, pair = graph.object_label[b], (graph.object_frame[a], *graph.object_id[[a, b]])
            marginal = (sum(joint[c, p] for c in condition_counts) + 1) / (
                condition_counts.total() + 3
            )
            conditional = (joint[label, p] + 1 / 3) / (condition_counts[label] + 1)
            conflicts[(video, *pair)].append(log(marginal / conditional))
    selected = set(map(tuple, builder.pairs[episode.pairs[name]]))
    assert len(selected) == np.ceil(0.2 * len(conflicts))
    others = [np.mean(values) for pair, values in conflicts.items() if pair not in selected]
    assert min(np.mean(conflicts[pair]) for pair in selected) >= max(others) - 1e-9
    assert episode.queries[name].tolist() == sorted({pair[0] for pair in selected})


def test_pair_query_sets_diverge_more_than_video_sets_and_controls():
    videos, pairs = (
        EpisodeBuilder(RECORDS, FLAT_VOCABULARY, 0.6, 0.08, pair_fraction=f) for f in (0, 0.2)
    )
    for name in ("predicate_given_subject_object", "object_given_predicate", "predicate_forward"):
        episodes = [
            *(pairs.sample_episode(0, 0, strategy) for strategy in STRATEGIES),
            videos.sample_episode(0, 0),
        ]
        farthest, *others = map(pairs.conditionals[name].compute_divergence, episodes)
        assert farthest > max(others)


def test_default_query_size_depends_on_bias_type_count():
    grouped = [{"graph": make_random_graph(seed, frames=3)} for seed in range(100)]
    assert EpisodeBuilder(grouped, GROUPED_VOCABULARY).query_size == 2
    assert EpisodeBuilder(RECORDS, FLAT_VOCABULARY).query_size == 1


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_query_sets_select_unlabeled_videos_last(strategy):
    records = [
        {**record, "labelled": np.full(len(record["graph"].frames), index % 2 == 0)}
        for index, record in enumerate(RECORDS)
    ]
    small = EpisodeBuilder(records, FLAT_VOCABULARY, 0.5, 0.05, strategy).sample_episode(0, 0)
    assert all((query % 2 == 0).all() for query in small.queries.values())
    large = EpisodeBuilder(records, FLAT_VOCABULARY, 0.5, 0.45, strategy).sample_episode(0, 0)
    assert all(len(set(query)) == 45 for query in large.queries.values())


def test_compare_conditionals_returns_query_probabilities():
    name = "predicate_given_object"
    builder = EpisodeBuilder(RECORDS, FLAT_VOCABULARY, bias_types=[name])
    episode = builder.sample_episode(0, 0)
    episode.queries[name] = np.array([4])
    cells = count_bias_cells(RECORDS[4]["graph"], FLAT_VOCABULARY, BIAS_TYPES[name])
    names, probabilities = compare_conditionals(builder.conditionals[name], episode)["ball"]
    counts = np.array(
        [cells[(0,), FLAT_VOCABULARY.predicates.index(predicate)] for predicate in names]
    )
    np.testing.assert_allclose(probabilities[1], counts / counts.sum())


@pytest.mark.parametrize(
    "count, options, message",
    [
        (3, {}, "3 training videos are too few"),
        (0, {}, "no bias type applies"),
        (50, {"query_fraction": 0.5}, "too few"),
        (50, {"support_fraction": 60}, "between 0 and 1"),
        (50, {"strategy": "nearest"}, "farthest"),
    ],
)
def test_episode_builder_rejects_invalid_settings(count, options, message):
    with pytest.raises(InputError, match=message):
        EpisodeBuilder(RECORDS[:count], FLAT_VOCABULARY, **options)
