"""Detection of the cuts between shots."""

from collections.abc import Iterable
from dataclasses import replace

import cv2
import numpy as np

from ...config.stage_settings import ShotSettings
from ...structures import FrameBatch
from ...utils.stages import Stage
from .appearance import downscale_image

# Rows and columns of: a block's pixels, the grid of blocks, and the motion search radius.
_BLOCK, _GRID, _SEARCH_RADIUS = (6, 4), (3, 8), (2, 3)


def _compute_difference(before: np.ndarray, after: np.ndarray) -> float:
    """Return the median block's motion-compensated error, divided by the images' contrast."""
    rows, columns = _SEARCH_RADIUS
    padded = np.pad(after, ((rows, rows), (columns, columns), (0, 0)), "edge")
    shifted = np.lib.stride_tricks.sliding_window_view(padded, before.shape).squeeze(2)
    errors = np.abs(shifted - before).sum(-1)
    blocks = errors.reshape(-1, _GRID[0], _BLOCK[0], _GRID[1], _BLOCK[1]).mean((2, 4))
    contrast = (before[..., 0].std() + after[..., 0].std()) / 2 + 5
    return float(np.median(blocks.min(0)) / contrast)


class ShotDetector(Stage[FrameBatch, FrameBatch]):
    """Sets ``thumbnail`` and ``starts_shot`` of single frames, at 2 or more frames per second.

    Batches without an image pass through unchanged.
    """

    def __init__(self, settings: ShotSettings) -> None:
        self._settings = settings
        self._previous: np.ndarray | None = None
        self._previous_difference = 0.0

    def update(self, frame: FrameBatch) -> Iterable[FrameBatch]:
        if not frame.images or not frame.images[0].size:
            return (frame,)
        thumbnail = downscale_image(frame.images[0])
        size = _GRID[1] * _BLOCK[1], _GRID[0] * _BLOCK[0]
        resized = cv2.resize(thumbnail, size, interpolation=cv2.INTER_AREA)
        current = cv2.cvtColor(resized, cv2.COLOR_BGR2Lab).astype(np.float32)
        difference = 0.0 if self._previous is None else _compute_difference(self._previous, current)
        # A fast pan differs frame after frame, so only its first frame can be taken for a cut.
        is_cut = difference - self._previous_difference / 2 > self._settings.threshold
        self._previous, self._previous_difference = current, difference
        return (replace(frame, thumbnail=thumbnail, starts_shot=is_cut),)
