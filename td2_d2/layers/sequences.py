"""The transformer encoder of Vaswani et al., batched over sequences of different lengths."""

import numpy as np
from torch import Tensor, nn

from ..structures import compute_index_in_run, find_run_starts
from ..structures.clip import as_tensor
from .frame_windows import PostNormBlock
from .groups import Groups, compute_sinusoidal_encoding


def places_in(sequence: np.ndarray, frame: np.ndarray | None = None) -> np.ndarray:
    """Return the (N,) zero-based index of each token within its sequence, in row order.

    Args:
        sequence: (N,) each token's sequence id.
        frame: (N,) non-decreasing frame indices. If set, the tokens of one frame share an index.
    """
    order = np.argsort(sequence, kind="stable")
    starts = find_run_starts(sequence[order])
    indices = compute_index_in_run(starts)
    if frame is not None:
        frame_count = np.cumsum(find_run_starts(sequence[order], frame[order]))
        indices = frame_count - frame_count[np.arange(len(order)) - indices]
    return indices[np.argsort(order)]


def numbered(*columns: np.ndarray) -> np.ndarray:
    """Return an (N,) integer id for each distinct row of ``columns``, such as clip and class."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


class SequenceEncoder(nn.Module):
    """An equivalent of ``torch.nn.TransformerEncoder`` without padding, twice differentiable."""

    def __init__(self, width: int, heads: int, hidden: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(
            PostNormBlock(width, heads, hidden, dropout, last_norm=True) for _ in range(layers)
        )

    def forward(
        self, tokens: Tensor, sequence: np.ndarray, place: np.ndarray | None = None
    ) -> Tensor:
        """Map (N, D) tokens to (N, D).

        Args:
            tokens: (N, D) the input.
            sequence: (N,) sequence ids. Tokens with the same id attend to each other.
            place: (N,) indices within the sequence. If set, their sinusoidal encoding is added.
        """
        if place is not None:
            encodings = compute_sinusoidal_encoding(as_tensor(place, tokens), tokens.shape[1])
            tokens = self.dropout(tokens + encodings.to(tokens.dtype))
        sequences = Groups(sequence, tokens)
        for layer in self.layers:
            tokens = layer(tokens, sequences)
        return tokens
