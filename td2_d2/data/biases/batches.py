"""MVSGG's support and query sets, as the batches of each step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from detectron2.config import CfgNode

from ..clips import TrainingClips
from ..loader import Batches, shard_batch
from .episodes import Episode, EpisodeBuilder


class MetaBatch(NamedTuple):
    support: Any
    queries: Sequence[Any] = ()
    query_weight: float = 1.0  # the loss weight of each query batch


@dataclass
class EpisodeBatches(Batches):
    """The batches of MVSGG, from support and query sets that are resampled for each epoch.

    Args:
        episodes: samples the support and query sets.
        is_dense: every step has a query batch, filled round-robin from the query sets. Its loss
            estimates the sum of their losses, as in the objective, and an epoch has as many steps
            as without MVSGG. Otherwise an epoch passes once over the support set and each query
            set, with the query batches spread evenly, so most steps have none and are cheap.
        query_weight: the loss weight of each query set.
    """

    examples: TrainingClips
    episodes: EpisodeBuilder
    is_dense: bool = field(default=True, kw_only=True)
    query_weight: float = field(default=1.0, kw_only=True)

    @classmethod
    def from_config(cls, cfg: CfgNode, examples: Any, **arguments: Any) -> "EpisodeBatches":
        """Build an MVSGG loader from a config.

        Args:
            cfg: provides the ``META`` settings, and those of ``Batches.from_config``.
            examples: ``TrainingClips``, such as the ``examples`` of a trainer's loader.
            arguments: additional constructor arguments.
        """
        meta_cfg = cfg.META
        pair_fraction = meta_cfg.QUERY_PAIRS if meta_cfg.SETS == "pairs" else 0
        options = (
            meta_cfg.SUPPORT,
            meta_cfg.QUERY,
            meta_cfg.STRATEGY,
            meta_cfg.BIAS_TYPES,
            pair_fraction,
        )
        arguments |= {
            "episodes": EpisodeBuilder(examples.records, examples.vocabulary, *options),
            "is_dense": meta_cfg.SCHEDULE == "dense",
            "query_weight": meta_cfg.QUERY_WEIGHT,
        }
        return super().from_config(cfg, examples, **arguments)

    @property
    def steps_per_epoch(self) -> int:
        fraction = 1 if self.is_dense else self.episodes.support_size / len(self.examples.records)
        return math.ceil(fraction * len(self.examples) / self.batch_size)

    @cached_property
    def _pair_clip(self) -> np.ndarray:
        return self.examples.find_clips(*self.episodes.pairs.T[:2])

    @cached_property
    def _pair_offsets(self) -> np.ndarray:
        """(videos + 1,) the first row of each video in ``episodes.pairs``, then the row count."""
        return np.searchsorted(self.episodes.pairs[:, 0], np.arange(len(self.examples.records) + 1))

    def _get_video_clips(self, videos: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self.examples.video_indices, videos))

    def _get_query_sets(self, episode: Episode) -> dict[int, np.ndarray]:
        """Return the clips of each non-empty query set, by index; one per pair in a pair set."""
        query_sets = [self._pair_clip[pairs] for pairs in episode.pairs.values()]
        query_sets = query_sets or list(map(self._get_video_clips, episode.queries.values()))
        return {set_index: clips for set_index, clips in enumerate(query_sets) if len(clips)}

    def plan(self, epoch: int, rng: np.random.Generator) -> list[Any]:
        """Return, for each step, its support clips followed by its query batches.

        A query batch is a (2, N) array: clip indices, and the indices of their query sets.

        Args:
            epoch: the zero-based epoch index, which determines the support and query sets.
            rng: the epoch's random generator.
        """
        self._episode = episode = self.episodes.sample_episode(self.seed, epoch)
        support, query_sets = self._get_video_clips(episode.support), self._get_query_sets(episode)
        count = self.steps_per_epoch
        self._weight = self.query_weight * (len(query_sets) if self.is_dense else 1)
        if self.is_dense:
            support = np.resize(rng.permutation(support), len(self.examples))
        steps = [[batch] for batch in self.split(support, count, rng)]
        is_dense = self.is_dense and query_sets
        plan_queries = self._plan_dense_queries if is_dense else self._plan_sparse_queries
        queries = plan_queries(query_sets, rng)
        for position, index in enumerate(rng.permutation(len(queries))):
            steps[position * count // len(queries)].append(queries[index])
        return steps

    def _plan_dense_queries(
        self, query_sets: dict[int, np.ndarray], rng: np.random.Generator
    ) -> list[Any]:
        set_indices = np.resize(
            rng.permutation(list(query_sets)), (self.steps_per_epoch, self.batch_size)
        )
        sampled_clips = np.empty_like(set_indices)
        for set_index, clips in query_sets.items():
            in_set = set_indices == set_index
            sampled_clips[in_set] = np.resize(rng.permutation(clips), in_set.sum())
        return list(np.stack([sampled_clips, set_indices], 1))

    def _plan_sparse_queries(
        self, query_sets: dict[int, np.ndarray], rng: np.random.Generator
    ) -> list[Any]:
        if self.episodes.pair_fraction:  # as many clips as a set of videos would have
            fraction = self.episodes.query_size / len(self.examples.records)
            size = math.ceil(fraction * len(self.examples))
            query_sets = {
                set_index: rng.choice(clips, size) for set_index, clips in query_sets.items()
            }
        return [
            np.stack([batch, np.full(len(batch), set_index)])
            for set_index, clips in query_sets.items()
            for batch in self.split(clips, math.ceil(len(clips) / self.batch_size), rng)
        ]

    def _get_step_batches(self, planned: Any) -> list[np.ndarray]:
        support, *queries = planned
        return [support, *(clips for clips, _ in queries)]

    def _get_query_pairs(self, set_index: int, clip: int) -> np.ndarray:
        """Return a query set's pairs in the video of ``clip``, as a record's "query_pairs"."""
        rows, video = (
            list(self._episode.pairs.values())[set_index],
            self.examples.video_indices[clip],
        )
        first, last = np.searchsorted(rows, self._pair_offsets[[video, video + 1]])
        return self.episodes.pairs[rows[first:last], 1:]

    def _load_query_batch(self, planned: np.ndarray, rng: np.random.Generator) -> Any:
        columns, weights = shard_batch(np.arange(planned.shape[1]), self._rank, self._world_size)
        clips, set_indices = planned[:, columns]
        query_pairs = (
            list(map(self._get_query_pairs, set_indices, clips)) if self._episode.pairs else []
        )
        return self.examples.build_batch(clips, rng, weights, query_pairs)

    def load(self, planned: Any, rng: np.random.Generator) -> MetaBatch:
        """Load this process's support and query batches for one step.

        Args:
            planned: the step's entry of ``plan``.
            rng: the step's random generator.
        """
        support, *queries = planned
        batch = super().load(support, rng)
        return MetaBatch(
            batch, [self._load_query_batch(clips, rng) for clips in queries], self._weight
        )
