"""A training loader whose batch for any step depends only on (seed, iteration, rank)."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Protocol, cast

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.utils.data import DataLoader

from ..errors import InputError

_POOL_BATCH_COUNT = 32  # batches whose examples are sorted by size together
MODEL_STREAM, BATCH_STREAM, MAPPER_STREAM = range(3)  # independent RNG streams of a step


class Examples(Protocol):
    """The training examples of a model: clips, or a detector's images.

    Attributes:
        sizes: the size of each example. Examples of similar size are batched together.
    """

    sizes: np.ndarray

    def get_name(self, index: int) -> str: ...
    def build_batch(
        self, indices: np.ndarray, rng: np.random.Generator, weights: np.ndarray
    ) -> Any: ...


def seed_global_generators(seed: int, *step: int) -> None:
    """Seed the global random generators of torch, NumPy and Python.

    Args:
        seed: the run's seed.
        step: (iteration, rank, stream) to seed one step, or empty to seed the run.
    """
    value = int(np.random.default_rng([seed, *step]).integers(2**32)) if step else seed
    torch.manual_seed(value)
    np.random.seed(value)
    random.seed(value)


def sample_batches(
    items: np.ndarray, sizes: np.ndarray, batch_count: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Partition ``items`` into random batches, grouping items of similar size.

    Args:
        items: example indices. They repeat only if there are fewer than ``batch_count``.
        sizes: the size of every example, indexed by the values of ``items``.
        batch_count: the number of batches to return.
        rng: shuffles the items and the batches.
    """
    items = np.resize(rng.permutation(items), max(len(items), batch_count))
    unsorted = np.array_split(items, batch_count)
    batches = []
    for start in range(0, batch_count, _POOL_BATCH_COUNT):
        pool = np.concatenate(unsorted[start : start + _POOL_BATCH_COUNT])
        pool = pool[np.argsort(sizes[pool], kind="stable")]
        batches += np.array_split(pool, len(unsorted[start : start + _POOL_BATCH_COUNT]))
    return [batches[index] for index in rng.permutation(batch_count)]


def shard_batch(batch: np.ndarray, rank: int, world_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one process's items of ``batch``, and their loss weights.

    Shards are padded to equal length by repeating items with weight 0. The mean over processes of
    the mean weighted loss is then the batch's mean loss.

    Args:
        batch: the items of all processes.
        rank, world_size: the index of this process, and the number of processes.
    """
    size = math.ceil(len(batch) / world_size) * world_size
    weights = (np.arange(size) < len(batch)) * size / len(batch)
    return np.resize(batch, size)[rank::world_size], weights[rank::world_size]


@dataclass
class Batches:
    """An infinite iterable of batches, in which an epoch contains each example once.

    ``batches[iteration]`` returns the batch of any step, which makes resuming exact.

    Args:
        examples: the training examples.
        batch_size: the total over all processes.
        seed: determines the batches of every epoch.
        workers: the number of loader processes; 0 loads in the main process.
        group_by_size: batch examples of similar size together, to reduce padding.
    """

    examples: Examples
    batch_size: int
    seed: int
    workers: int = field(default=0, kw_only=True)
    group_by_size: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        # Read in the main process: in a loader worker, `comm` reports rank 0 of 1.
        self._rank, self._world_size = comm.get_rank(), comm.get_world_size()
        self._epoch = -1
        self._plan: list[Any] = []

    @classmethod
    def from_config(cls, cfg: CfgNode, examples: Any, **arguments: Any) -> Any:
        """Build a loader from a config.

        Args:
            cfg: provides ``SOLVER.IMS_PER_BATCH``, ``SEED`` and ``ASPECT_RATIO_GROUPING``.
            examples: the training ``Examples``.
            arguments: additional constructor arguments.
        """
        arguments["group_by_size"] = cfg.DATALOADER.ASPECT_RATIO_GROUPING
        return cls(examples, cfg.SOLVER.IMS_PER_BATCH, cfg.SEED % 2**32, **arguments)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.examples.sizes) / self.batch_size)

    def split(self, indices: np.ndarray, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Split examples into random batches.

        Args:
            indices: the example indices.
            count: the number of batches.
            rng: shuffles the examples and the batches.
        """
        sizes = self.examples.sizes if self.group_by_size else np.zeros_like(self.examples.sizes)
        return sample_batches(indices, sizes, count, rng)

    def plan(self, epoch: int, rng: np.random.Generator) -> list[Any]:
        """Return the example indices of each step of an epoch, for all processes together.

        Args:
            epoch: the zero-based epoch index.
            rng: the epoch's random generator.
        """
        return self.split(np.arange(len(self.examples.sizes)), self.steps_per_epoch, rng)

    def planned(self, iteration: int) -> Any:
        """Return the entry of the epoch's ``plan`` for ``iteration``."""
        epoch, step = divmod(iteration, self.steps_per_epoch)
        if epoch != self._epoch:
            self._plan = self.plan(epoch, np.random.default_rng([self.seed, epoch]))
            self._epoch = epoch
        return self._plan[step]

    def load(self, planned: Any, rng: np.random.Generator) -> Any:
        """Load this process's batch for one step.

        Args:
            planned: the step's entry of ``plan``.
            rng: the step's random generator.
        """
        indices, weights = shard_batch(planned, self._rank, self._world_size)
        return self.examples.build_batch(indices, rng, weights)

    def _get_step_batches(self, planned: Any) -> list[np.ndarray]:
        """Return the example indices of each batch in one entry of ``plan``."""
        return [planned]

    def names(self, iteration: int) -> list[str]:
        """Return the names of the examples of ``iteration``, for all processes."""
        batches = self._get_step_batches(self.planned(iteration))
        return [self.examples.get_name(index) for index in np.hstack(batches).tolist()]

    def own_examples(self, iteration: int) -> np.ndarray:
        """Return the indices of the examples that this process loads at ``iteration``."""
        batches = self._get_step_batches(self.planned(iteration))
        return np.hstack([shard_batch(batch, self._rank, self._world_size)[0] for batch in batches])

    def __getitem__(self, iteration: int) -> Any:
        step = self.seed, iteration, self._rank
        seed_global_generators(*step, MAPPER_STREAM)
        return self.load(self.planned(iteration), np.random.default_rng([*step, BATCH_STREAM]))

    def from_step(self, start: int) -> Iterator[Any]:
        """Yield the batches from iteration ``start`` on."""
        if not self.workers:
            yield from map(self.__getitem__, count(start))
            return
        dataset, steps = cast(Any, self), range(start, 2**62)
        loader = DataLoader(
            dataset, None, sampler=steps, num_workers=self.workers, collate_fn=_collate_identity
        )
        with strip_worker_tracebacks():
            yield from loader

    def __iter__(self) -> Iterator[Any]:
        return self.from_step(0)


def _collate_identity(batch: Any) -> Any:
    return batch


@contextmanager
def strip_worker_tracebacks() -> Iterator[None]:
    """Strip the traceback that a loader worker prepends to the message of an ``InputError``."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error).rpartition("InputError: ")[2].strip()) from None
