"""STTran's transformer: a spatial encoder, then a temporal decoder over windows of two frames."""

import numpy as np
import torch
from torch import Tensor, nn

from ..structures.clip import as_tensor
from .attention import GroupAttention, build_feed_forward
from .groups import Groups


class PostNormBlock(nn.Module):
    def __init__(
        self, width: int, heads: int, hidden: int, dropout: float, last_norm: bool
    ) -> None:
        super().__init__()
        self.attention = GroupAttention(width, heads)
        self.feed_forward = build_feed_forward(width, hidden, width, dropout)
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width) if last_norm else nn.Identity()
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor, groups: Groups, position: Tensor | None = None) -> Tensor:
        """Map (N, D) tokens to (N, D).

        Args:
            tokens, groups, position: as for ``GroupAttention.forward``.
        """
        tokens = self.norm1(tokens + self.dropout(self.attention(tokens, groups, position)))
        return self.norm2(tokens + self.dropout(self.feed_forward(tokens)))


class FrameWindowTransformer(nn.Module):
    """Attention over sliding windows of two frames.

    A frame's output comes from the window that it shares with the previous frame or, for a clip's
    first frame, with the next frame.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        temporal_layers: int,
        spatial_layers: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.spatial, self.temporal = (
            nn.ModuleList(PostNormBlock(width, heads, hidden, dropout, norm) for _ in range(count))
            for count, norm in ((spatial_layers, True), (temporal_layers, False))
        )
        self.position = nn.Parameter(torch.rand(2, width))

    def forward(
        self, tokens: Tensor, track: np.ndarray, frame: np.ndarray, step: np.ndarray
    ) -> Tensor:
        """Map (N, D) tokens to (N, D).

        Args:
            tokens, frame, step: as for ``MessagePassing.forward``.
            track: unused.
        """
        frames = Groups(frame, tokens)
        for block in self.spatial:
            tokens = block(tokens, frames)

        # Window f contains frames f and f + 1, so each token is in two windows.
        second_rows = np.flatnonzero(step > 0)
        first_rows = np.flatnonzero((step == 0) | np.isin(frame + 1, frame[second_rows]))
        windows = Groups(np.r_[frame[first_rows], frame[second_rows] - 1], tokens)
        window_index = as_tensor(np.repeat([0, 1], [len(first_rows), len(second_rows)]), tokens)
        position = self.position.index_select(0, window_index)
        window_tokens = tokens.index_select(0, as_tensor(np.r_[first_rows, second_rows], tokens))
        for block in self.temporal:
            window_tokens = block(window_tokens, windows, position)

        output_rows = np.empty(len(tokens), np.int64)
        output_rows[first_rows] = np.arange(len(first_rows))
        output_rows[second_rows] = len(first_rows) + np.arange(len(second_rows))
        return window_tokens.index_select(0, as_tensor(output_rows, tokens))
