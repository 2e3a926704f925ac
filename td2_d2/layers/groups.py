"""Dense layouts for attention within groups of tokens (tracks, frames), built on the host."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..structures.clip import as_tensor


class Groups:
    """A packing of N tokens into G rows of L slots.

    Short groups share a row, and are masked from each other.

    Args:
        group: (N,) each token's group id.
        like: a tensor on the target device.
    """

    def __init__(self, group: np.ndarray, like: Tensor) -> None:
        _, group, sizes = np.unique(group, return_inverse=True, return_counts=True)
        half = (int(sizes.max(initial=1)) + 1) // 2
        # A group over half the maximum size gets its own row. The others are concatenated and split
        # every `half` tokens, at group boundaries, so that no row exceeds the largest group.
        is_short = sizes <= half
        short_sizes = sizes * is_short
        row = np.where(
            is_short, (short_sizes.cumsum() - short_sizes) // half, -1 - np.arange(len(sizes))
        )
        row = np.unique(row, return_inverse=True)[1][group]
        order = np.argsort(row, kind="stable")
        counts = np.bincount(row, minlength=1)
        self.shape = len(counts), max(int(counts.max()), 1)
        slot = np.empty(len(group), np.int64)
        slot[order] = np.arange(len(group)) - np.repeat(counts.cumsum() - counts, counts)
        self._host_slot = row * self.shape[1] + slot
        self._slot = as_tensor(self._host_slot, like)
        self._slot_group = self.pack_index(group, -1)
        self._can_broadcast_mask = len(sizes) == self.shape[0]

    @cached_property
    def mask(self) -> Tensor:
        """Return a (G, L, L) mask of whether slot ``l`` may attend to slot ``m``.

        Empty slots attend to each other, which keeps their outputs finite.
        """
        return self._slot_group[:, :, None] == self._slot_group[:, None, :]

    @property
    def compact_mask(self) -> Tensor:
        """Return ``mask`` or, if no groups share a row, a (G, 1, L) equivalent for the tokens."""
        return (self._slot_group >= 0)[:, None] if self._can_broadcast_mask else self.mask

    def pack_index(self, values: np.ndarray, fill: int) -> Tensor:
        """Pack one integer per token into (G, L).

        Args:
            values: (N,) the integers.
            fill: the value of empty slots.
        """
        packed = np.full(self.shape[0] * self.shape[1], fill)
        packed[self._host_slot] = values
        return as_tensor(packed.reshape(self.shape), self._slot)

    def pack_tokens(self, tokens: Tensor, heads: int) -> Tensor:
        """Pack tokens into (G, heads, L, D / heads), with zeros in empty slots.

        Args:
            tokens: (N, D) the input.
            heads: the number of attention heads, which must divide D.
        """
        packed = tokens.new_zeros(self.shape[0] * self.shape[1], tokens.shape[1])
        packed.index_copy_(0, self._slot, tokens)
        return packed.view(*self.shape, heads, -1).transpose(1, 2)

    def unpack_tokens(self, packed: Tensor) -> Tensor:
        """Convert ``packed`` from (G, heads, L, D / heads) to (N, D)."""
        return packed.transpose(1, 2).flatten(2).flatten(0, 1).index_select(0, self._slot)


class Neighborhoods(Groups):
    """Groups with the relative time offset between each two members.

    The relative time encoding ``E`` enters keys and values linearly, so its few distinct rows are
    projected once and indexed, and no (token, neighbor, width) tensor is allocated.

    Args:
        group, step: (N,) each token's track, and the index of its frame within the clip.
        like: a tensor on the target device.
        radius: the maximum distance in steps between neighbors, or None for no limit.
    """

    def __init__(
        self, group: np.ndarray, step: np.ndarray, like: Tensor, radius: int | None = None
    ) -> None:
        super().__init__(group, like)
        self.max_offset = int(step.max(initial=0)) if radius is None else radius
        time = self.pack_index(step, 0)
        offset = time[:, None, :] - time[:, :, None]
        self.mask = self.mask & (offset.abs() <= self.max_offset)
        self._can_broadcast_mask = False
        self._encoding_row = (offset.clamp(-self.max_offset, self.max_offset) + self.max_offset)[
            :, None
        ]

    def compute_time_encodings(self, like: Tensor) -> Tensor:
        """Return the (2 * max_offset + 1, D) encodings of all offsets, with 0 in the middle."""
        offsets = torch.arange(-self.max_offset, self.max_offset + 1, device=like.device)
        return compute_sinusoidal_encoding(offsets, like.shape[-1]).to(like.dtype)

    def compute_scores(self, query: Tensor, key: Tensor, key_encodings: Tensor) -> Tensor:
        """Return (G, H, L, L) scaled, unmasked ``query[l] · (key[m] + encodings[t_m - t_l])``.

        Args:
            query, key: (G, H, L, D / H) packed projections.
            key_encodings: (T, D) the time encodings after the key projection.
        """
        heads, width = query.shape[1], query.shape[3]
        query = query * width**-0.5
        by_offset = query @ key_encodings.view(-1, heads, width).permute(1, 2, 0)
        rows = self._encoding_row.expand(-1, heads, -1, -1)
        return query @ key.transpose(2, 3) + by_offset.gather(3, rows)

    def aggregate_values(self, weights: Tensor, value: Tensor, value_encodings: Tensor) -> Tensor:
        """Return (G, H, L, D / H) sums of ``weights[l, m] (value[m] + encodings[t_m - t_l])``.

        Args:
            weights: (G, H, L, L) attention weights. The sum runs over their last axis, m.
            value: (G, H, L, D / H) the packed value projection.
            value_encodings: (T, D) the time encodings after the value projection.
        """
        heads, width = value.shape[1], value.shape[3]
        by_offset = weights.new_zeros(*weights.shape[:3], len(value_encodings))
        by_offset.scatter_add_(3, self._encoding_row.expand_as(weights), weights)
        return weights @ value + by_offset @ value_encodings.view(-1, heads, width).transpose(0, 1)


def compute_sinusoidal_encoding(offsets: Tensor, width: int) -> Tensor:
    """Return the (T, width) sinusoidal position encoding of Vaswani et al.

    Args:
        offsets: (T,) the positions to encode.
        width: the number of channels.
    """
    channel = torch.arange(width, device=offsets.device)
    angle = offsets[:, None] * 10_000 ** (-(channel - channel % 2) / width)
    return torch.where(channel % 2 == 0, angle.sin(), angle.cos())
