"""MVSGG's support set, and for each bias type a query set on which that bias fails."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from ...errors import InputError
from ...structures import VideoRecord, Vocabulary
from .counts import BiasCounts, count_biases

STRATEGIES = ("farthest", "random", "uniform")
QUERY_FRACTION = 0.02  # the default fraction of the training videos in each query set
ALL_QUERIES_FRACTION = 0.15  # the cap on the sum of the default fractions of all bias types
_MAX_CANDIDATES = 4096  # videos compared per greedy step, which keeps the cost linear


@dataclass(frozen=True, eq=False)
class Episode:
    """One epoch's sorted video indices. Query sets may overlap each other but not the support set.

    If query sets consist of pairs, ``pairs`` holds their rows in ``EpisodeBuilder.pairs``.
    """

    support: np.ndarray
    queries: dict[str, np.ndarray]
    pairs: dict[str, np.ndarray] = field(default_factory=dict)


def _compute_n_log_n(counts: np.ndarray) -> np.ndarray:
    return counts * np.log(np.maximum(counts, 1e-300))


class Conditionals:
    """One bias type's distributions P(value | condition) over sets of videos.

    All videos have equal weight, as in training. With raw counts, the farthest set would be one
    outlier video padded with the shortest ones.
    """

    def __init__(self, counts: BiasCounts) -> None:
        self.counts = counts
        sizes = counts.per_video.sum(1)
        self.has_counts = sizes > 0  # (videos,)
        self._weight = sizes[self.has_counts].mean()
        self._cells = counts.per_video.copy()
        self._cells.data *= np.repeat(self._weight / sizes.clip(1), np.diff(self._cells.indptr))
        cells = np.arange(len(counts.condition))
        self._conditions = self._cells @ sparse.csr_array(
            (np.ones(len(cells)), (cells, counts.condition))
        )

    def sum_weights(self, videos: np.ndarray) -> np.ndarray:
        """Return the (cells,) counts of ``videos``, each video's scaled to the mean video total."""
        return self._cells[videos].sum(0)

    def sum_query_weights(self, episode: Episode) -> np.ndarray:
        """Return the (cells,) counts of this bias type's query set in ``episode``."""
        name = self.counts.bias.name
        if name in episode.pairs:
            return self.counts.per_pair[episode.pairs[name]].sum(0)
        return self.sum_weights(episode.queries[name])

    def compute_log_probabilities(self, videos: np.ndarray) -> np.ndarray:
        """Return (cells,) log P(value | condition), smoothed by one pseudocount per condition."""
        weights = self.sum_weights(videos)
        totals = self.counts.sum_by_condition(weights)[self.counts.condition]
        return np.log((weights + 1 / len(self.counts.value_names)) / (totals + 1))

    def compute_divergence(self, episode: Episode) -> float:
        """Return KL(query ‖ smoothed support) in nats, averaged over the query's conditions."""
        weights = self.sum_query_weights(episode)
        negative_entropy = (
            _compute_n_log_n(weights).sum()
            - _compute_n_log_n(self.counts.sum_by_condition(weights)).sum()
        )
        return float(
            (negative_entropy - weights @ self.compute_log_probabilities(episode.support))
            / max(weights.sum(), 1)
        )

    def compute_surprisal(self, videos: np.ndarray) -> np.ndarray:
        """Return (pairs,) -log P(value | condition) in ``videos``, averaged over a pair's cells."""
        return -(self.counts.per_pair @ self.compute_log_probabilities(videos))

    def compute_conflict(self, videos: np.ndarray) -> np.ndarray:
        """Return (pairs,) log P(value) - log P(value | condition) in ``videos``.

        Unlike the surprisal, this measures how misleading the condition is, not how rare the value.
        """
        totals = np.bincount(self.counts.value, self.sum_weights(videos)) + 1
        marginal = np.log(totals / totals.sum())[self.counts.value]
        return self.compute_surprisal(videos) + self.counts.per_pair @ marginal

    def select_greedily(
        self, pool: np.ndarray, size: int, reference: np.ndarray, sign: int
    ) -> np.ndarray:
        """Select videos one at a time to maximize or minimize the KL divergence from ``reference``.

        All videos have equal weight, so the divergence's denominator is the same for every
        candidate, and only the change in its sum matters.

        Args:
            pool: candidate video indices. A large pool is split into equal shards, each of which
                contributes its fraction of the selection.
            size: the number of videos to select.
            reference: (cells,) log probabilities.
            sign: 1 to maximize, -1 to minimize.
        """
        shard_count = math.ceil(len(pool) / _MAX_CANDIDATES)
        sums = np.zeros(self._cells.shape[1]), np.zeros(self._conditions.shape[1])
        selected: list[int] = []
        for shard_index in range(shard_count):
            shard = pool[shard_index::shard_count]
            cells = _RowAccumulator(self._cells[shard], sums[0])
            conditions = _RowAccumulator(self._conditions[shard], sums[1])
            surprisal = -(cells.rows @ reference)
            rows: list[int] = []
            for _ in range(shard_index, size, shard_count):
                scores = sign * (cells.compute_gains() - conditions.compute_gains() + surprisal)
                scores[rows] = -np.inf
                rows.append(int(scores.argmax()))
                cells.add_row(rows[-1])
                conditions.add_row(rows[-1])
            selected += shard[rows].tolist()
        return np.array(selected, pool.dtype)


class _RowAccumulator:
    """Adds selected rows of a sparse matrix to ``total``, in place. No row may be empty."""

    def __init__(self, rows: sparse.csr_array, total: np.ndarray) -> None:
        self.rows, self._sum = rows, total

    def compute_gains(self) -> np.ndarray:
        """Return (rows,) the change in the total's Σ n log n if each row were added."""
        columns = self.rows.indices
        change = (
            _compute_n_log_n(self._sum[columns] + self.rows.data)
            - _compute_n_log_n(self._sum)[columns]
        )
        return np.add.reduceat(change, self.rows.indptr[:-1])

    def add_row(self, row: int) -> None:
        entries = slice(*self.rows.indptr[row : row + 2])
        self._sum[self.rows.indices[entries]] += self.rows.data[entries]


class EpisodeBuilder:
    """Counts the training labels once, then samples each epoch's support and query sets.

    Args:
        records, vocabulary: the training videos and the vocabulary of their graphs.
        support_fraction: the fraction of videos sampled for the support set. Query sets are
            selected from the remaining videos.
        query_fraction: the fraction of all videos in each query set; at least one video. 0 selects
            0.02, or less if the query sets together would exceed 0.15.
        strategy: query sets are ``farthest`` from the support set's conditionals, ``random``, or
            have the conditionals nearest to ``uniform``.
        bias_types: names from ``BIAS_TYPES``; empty selects all applicable types.
        pair_fraction: if not 0, a query set is this fraction of the pairs outside the support set,
            instead of entire videos, in which few pairs conflict with a bias.

    Attributes:
        pairs: see ``BiasCounts.pairs``.
    """

    def __init__(
        self,
        records: Sequence[VideoRecord],
        vocabulary: Vocabulary,
        support_fraction: float = 0.6,
        query_fraction: float = 0,
        strategy: str = "farthest",
        bias_types: Sequence[str] = (),
        pair_fraction: float = 0,
    ) -> None:
        if strategy not in STRATEGIES:
            raise InputError(f"unknown query strategy {strategy!r}; choose from {STRATEGIES}")
        counts = count_biases(records, vocabulary, bias_types)
        if not counts:
            raise InputError(
                "no bias type applies: the training relations must differ in two of subject, "
                "predicate and object, or in one over time; add labels, or train without MVSGG"
            )
        if not query_fraction:
            query_fraction = min(QUERY_FRACTION, ALL_QUERIES_FRACTION / len(counts))
        for set_name, fraction in (("support", support_fraction), ("query", query_fraction)):
            if not 0 < fraction < 1:
                raise InputError(f"{set_name} fraction must be between 0 and 1, got {fraction}")
        self.strategy, self.pair_fraction = strategy, pair_fraction
        self.conditionals = {name: Conditionals(counts[name]) for name in counts}
        self.bias_types = tuple(counts)
        self._video_count = len(records)
        self.support_size = max(round(support_fraction * self._video_count), 1)
        self.query_size = max(round(query_fraction * self._video_count), 1)
        if self._video_count - self.support_size <= self.query_size:
            raise InputError(
                f"{self._video_count} training videos are too few to split: a support set of "
                f"{self.support_size} leaves no choice for query sets of {self.query_size}; add "
                "videos, lower the support or query fraction, or train without MVSGG"
            )

    @property
    def pairs(self) -> np.ndarray:
        return self.conditionals[self.bias_types[0]].counts.pairs

    def sample_episode(self, seed: int, epoch: int, strategy: str | None = None) -> Episode:
        """Sample an episode deterministically. The support set does not depend on ``strategy``.

        Args:
            seed, epoch: together they seed the sampling.
            strategy: overrides the builder's query strategy.
        """
        rng, strategy = np.random.default_rng([seed % 2**64, epoch]), strategy or self.strategy
        support, candidates = np.split(rng.permutation(self._video_count), [self.support_size])
        episode = Episode(np.sort(support), {})
        for name, conditionals in self.conditionals.items():
            if self.pair_fraction:
                episode.pairs[name] = self._select_query_pairs(
                    conditionals, support, candidates, strategy, rng
                )
                videos = self.pairs[episode.pairs[name], 0]
            else:
                videos = self._select_query_videos(
                    conditionals, support, rng.permutation(candidates), strategy
                )
            episode.queries[name] = np.unique(videos)
        return episode

    def _select_query_pairs(
        self,
        conditionals: Conditionals,
        support: np.ndarray,
        candidates: np.ndarray,
        strategy: str,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the sorted rows of a query set of pairs from the videos ``candidates``."""
        has_counts = np.diff(conditionals.counts.per_pair.indptr) > 0
        pool = rng.permutation(np.flatnonzero(np.isin(self.pairs[:, 0], candidates) & has_counts))
        scores = np.zeros(len(pool))
        if strategy == "farthest":
            scores = conditionals.compute_conflict(support)[pool]
        elif strategy == "uniform":  # Gumbel-top-k sampling, weighted by 1 / P(value | condition)
            scores = conditionals.compute_surprisal(candidates)[pool] + rng.gumbel(size=len(pool))
        size = math.ceil(self.pair_fraction * len(pool))
        return np.sort(pool[np.argsort(-scores, kind="stable")[:size]])

    def _select_query_videos(
        self, conditionals: Conditionals, support: np.ndarray, candidates: np.ndarray, strategy: str
    ) -> np.ndarray:
        """Return a query set from shuffled ``candidates``. Videos without counts are padding."""
        has_counts = conditionals.has_counts[candidates]
        pool = candidates[has_counts]
        if strategy == "random" or len(pool) <= self.query_size:
            return np.r_[pool, candidates[~has_counts]][: self.query_size]
        if strategy == "uniform":
            # Uniform log probabilities, up to a constant.
            uniform = np.zeros(len(conditionals.counts.value))
            return conditionals.select_greedily(pool, self.query_size, uniform, -1)
        return conditionals.select_greedily(
            pool, self.query_size, conditionals.compute_log_probabilities(support), 1
        )
