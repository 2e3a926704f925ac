"""Eq. 3 and 4 of TD²-Net: temporal, then spatial, message passing."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .groups import Groups, Neighborhoods
from .selector import TopKSelector


def build_feed_forward(width: int, hidden: int, out: int, dropout: float = 0.0) -> nn.Sequential:
    """Build a two-layer perceptron with a ReLU.

    Args:
        width, hidden, out: the input, hidden and output widths.
        dropout: the dropout probability after the ReLU.
    """
    return nn.Sequential(
        nn.Linear(width, hidden), nn.ReLU(inplace=True), nn.Dropout(dropout), nn.Linear(hidden, out)
    )


class _Projections(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))


class GroupAttention(_Projections):
    """Multi-head self-attention among the tokens of each group."""

    def forward(self, tokens: Tensor, groups: Groups, position: Tensor | None = None) -> Tensor:
        """Map (N, D) tokens to (N, D).

        Args:
            tokens: (N, D) the input.
            groups: the packed layout of ``tokens``.
            position: (N, D) a position encoding, added to queries and keys only.
        """
        positioned = tokens if position is None else tokens + position
        projected = self.query(positioned), self.key(positioned), self.value(tokens)
        query, key, value = (groups.pack_tokens(projection, self.heads) for projection in projected)
        attended = F.scaled_dot_product_attention(query, key, value, groups.compact_mask[:, None])
        return self.out(groups.unpack_tokens(attended))


class NeighborAttention(_Projections):
    """Multi-head attention from each token to its selected neighbors, or to all of them."""

    def forward(
        self,
        tokens: Tensor,
        memory: Tensor,
        neighborhoods: Neighborhoods,
        selection: Tensor | None,
    ) -> Tensor:
        """Map (N, D) tokens to (N, D).

        Args:
            tokens: (N, D) the queries.
            memory: (N + T, D) the neighbors' features ``Z``, then the time encodings ``E``.
            neighborhoods: the packed layout of ``tokens``.
            selection: (G, L, K, L) from the selector, or None to attend to all neighbors.
        """
        sizes = [len(tokens), len(memory) - len(tokens)]
        key, key_encodings = F.linear(memory, self.key.weight).split(sizes)
        value, value_encodings = F.linear(memory, self.value.weight).split(sizes)
        query = self.query(tokens + memory[len(tokens) + neighborhoods.max_offset])
        query, key, value = (
            neighborhoods.pack_tokens(projection, self.heads)
            for projection in (query, key + self.key.bias, value)
        )
        scores = neighborhoods.compute_scores(query, key, key_encodings)
        if selection is None:
            weights = scores.masked_fill(~neighborhoods.mask[:, None], -torch.inf).softmax(-1)
        else:
            # Scores are linear in the keys, so this equals selecting keys, in the gradient too.
            selected = (scores.transpose(1, 2) @ selection.transpose(2, 3)).softmax(-1)
            weights = (selected @ selection).transpose(1, 2)
        attended = neighborhoods.aggregate_values(weights, value, value_encodings)
        return self.out(neighborhoods.unpack_tokens(attended) + self.value.bias)


class Block(nn.Module):
    """Attention and a feed-forward layer, each with a pre-norm and a residual connection."""

    def __init__(self, attention: nn.Module, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.attention, self.feed_forward = attention, build_feed_forward(width, hidden, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, *context: object) -> Tensor:
        """Map (N, D) ``tokens`` to (N, D), passing ``context`` to the attention layer."""
        tokens = tokens + self.dropout(self.attention(self.norm1(tokens), *context))
        return tokens + self.dropout(self.feed_forward(self.norm2(tokens)))


class MessagePassing(nn.Module):
    """Stacked temporal layers along tracks, then stacked spatial layers within frames.

    D-Trans applies it to objects, with a selector. RTrans applies it to pairs, without one.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        temporal_layers: int,
        spatial_layers: int,
        dropout: float = 0.0,
        selector: TopKSelector | None = None,
    ) -> None:
        super().__init__()
        self.selector = selector
        self.memory_norm = nn.LayerNorm(width) if temporal_layers else None
        self.temporal = nn.ModuleList(
            Block(NeighborAttention(width, heads), width, hidden, dropout)
            for _ in range(temporal_layers)
        )
        self.spatial = nn.ModuleList(
            Block(GroupAttention(width, heads), width, hidden, dropout)
            for _ in range(spatial_layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(
        self,
        tokens: Tensor,
        track: np.ndarray,
        frame: np.ndarray,
        step: np.ndarray,
        radius: int | None = None,
    ) -> Tensor:
        """Map (N, D) tokens to (N, D).

        Args:
            tokens: (N, D) the input.
            track, frame: (N,) each token's group in the temporal and in the spatial layers.
            step: (N,) the index of each token's frame within its clip.
            radius: the maximum distance in steps between temporal neighbors, or None.
        """
        if self.memory_norm is not None:
            tracks = Neighborhoods(track, step, tokens, radius)
            features = self.memory_norm(tokens)
            encodings = tracks.compute_time_encodings(features)
            selection = self.selector(features, encodings, tracks) if self.selector else None
            memory = torch.cat([features, encodings])
            for block in self.temporal:
                tokens = block(tokens, memory, tracks, selection)
        if self.spatial:
            frames = Groups(frame, tokens)
            for block in self.spatial:
                tokens = block(tokens, frames)
        return self.norm(tokens)
