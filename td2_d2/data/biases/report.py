"""The strength of a dataset's biases, and the divergence of query sets from the support set."""

from collections.abc import Sequence

import numpy as np

from ...structures import VideoRecord, Vocabulary, get_labeled_graph
from .counts import compute_conflict_mask
from .episodes import STRATEGIES, Conditionals, Episode, EpisodeBuilder

_MAX_CONDITIONS = 6
_MAX_VALUES = 8


def compute_bias_table(
    records: Sequence[VideoRecord], vocabulary: Vocabulary, builder: EpisodeBuilder, draw_count: int
) -> dict[str, dict[str, float]]:
    """Return each bias type's strength, and the mean KL divergence of each query strategy.

    Args:
        records, vocabulary: the training videos and the vocabulary of their graphs.
        builder: the episode builder for ``records``.
        draw_count: the number of episodes to average the divergences over.
    """
    episodes = {
        strategy: [builder.sample_episode(0, epoch, strategy) for epoch in range(draw_count)]
        for strategy in STRATEGIES
    }
    graphs = [get_labeled_graph(record) for record in records]
    table = {}
    for name, conditionals in builder.conditionals.items():
        information, entropy = conditionals.counts.compute_strength()
        conflicts = compute_conflict_mask(conditionals.counts, vocabulary, *graphs)
        table[name] = {
            "bits": information,
            "percent_of_entropy": 100 * information / entropy if entropy > 0 else 0.0,
            "percent_against": 100 * float(conflicts.mean()),
        }
        for strategy, samples in episodes.items():
            divergences = [conditionals.compute_divergence(episode) for episode in samples]
            table[name][strategy] = float(np.mean(divergences))
    return table


def compare_conditionals(
    conditionals: Conditionals, episode: Episode
) -> dict[str, tuple[list[str], np.ndarray]]:
    """Compare the support and query distributions of the query set's most frequent conditions.

    Args:
        conditionals: the distributions of one bias type.
        episode: the support and query sets.

    Returns:
        For each condition name, the names of the most probable values, and their (2, values)
        probabilities in the support set and in the query set.
    """
    counts = conditionals.counts
    weights = np.stack(
        [conditionals.sum_weights(episode.support), conditionals.sum_query_weights(episode)]
    )
    totals = np.stack([counts.sum_by_condition(row) for row in weights])
    in_both = np.flatnonzero(totals.all(0))
    panels = {}
    for condition in in_both[np.argsort(-totals[1, in_both], kind="stable")][:_MAX_CONDITIONS]:
        cells = np.flatnonzero((counts.condition == condition) & weights.any(0))
        probabilities = weights[:, cells] / totals[:, [condition]]
        order = np.argsort(-probabilities.max(0), kind="stable")[:_MAX_VALUES]
        order = order[np.argsort(-probabilities[0, order], kind="stable")]
        names = [counts.value_names[value] for value in counts.value[cells[order]]]
        panels[counts.get_condition_name(condition)] = names, probabilities[:, order]
    return panels
