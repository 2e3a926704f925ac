"""A sparse table of counts, whose memory does not depend on its shape."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .indexing import concatenate_ranges


@dataclass(frozen=True, eq=False)
class SparseCounts:
    shape: tuple[int, ...]
    keys: np.ndarray  # (cells,) ascending indices into the flattened table
    counts: np.ndarray  # (cells,)

    @classmethod
    def from_indices(cls, shape: tuple[int, ...], chunks: Iterable[np.ndarray]) -> "SparseCounts":
        """Count the occurrences of each cell.

        Args:
            shape: the shape of the dense table.
            chunks: (axes, N) index arrays, in which each column is one occurrence.
        """
        keys, counts = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for indices in chunks:
            chunk_keys, chunk_counts = np.unique(
                np.ravel_multi_index(indices, shape), return_counts=True
            )
            keys.append(chunk_keys)
            counts.append(chunk_counts)
        unique_keys, cell = np.unique(np.concatenate(keys), return_inverse=True)
        return cls(shape, unique_keys, np.bincount(cell, np.concatenate(counts)).astype(np.int64))

    @property
    def indices(self) -> tuple[np.ndarray, ...]:
        """Return the (cells,) indices of the nonzero cells along each axis."""
        return np.unravel_index(self.keys, self.shape)

    def get_counts(self, *indices: np.ndarray) -> np.ndarray:
        """Index the dense table with (N,) ``indices`` into all axes or the leading ones."""
        indexed_shape, trailing_shape = self.shape[: len(indices)], self.shape[len(indices) :]
        width = int(np.prod(trailing_shape))
        first_key = np.ravel_multi_index(indices, indexed_shape) * width
        starts, stops = np.searchsorted(self.keys, [first_key, first_key + width])
        row = np.repeat(np.arange(len(starts)), stops - starts)
        cell = concatenate_ranges(starts, stops - starts)
        values = np.zeros((len(starts), width), np.int64)
        values[row, self.keys[cell] % width] = self.counts[cell]
        return values.reshape(-1, *trailing_shape)

    def sum_to_axes(self, *axes: int) -> np.ndarray:
        """Return a dense table over ``axes``, summed over the other axes."""
        indices, sums = self.indices, np.zeros([self.shape[axis] for axis in axes], np.int64)
        np.add.at(sums, tuple(indices[axis] for axis in axes), self.counts)
        return sums

    def to_dense(self) -> np.ndarray:
        return self.sum_to_axes(*range(len(self.shape)))

    def compute_maximum(self, other: "SparseCounts") -> "SparseCounts":
        """Return the cell-wise maximum with ``other``, reduced over its additional last axis."""
        all_keys = np.r_[self.keys, other.keys // other.shape[-1]]
        keys, cell = np.unique(all_keys, return_inverse=True)
        counts = np.zeros(len(keys), np.int64)
        np.maximum.at(counts, cell, np.r_[self.counts, other.counts])
        return SparseCounts(self.shape, keys, counts)
