"""Cheap image measurements for tracking: thumbnails, color histograms and change detection."""

import cv2
import numpy as np

from ...config.stage_settings import KeyFrameSettings

_THUMBNAIL_SIZE = 256  # the longer side, in pixels
_HISTOGRAM_LEVELS = 6  # for each of the three channels
_BOX_MARGIN = 0.15  # the fraction of a box that is ignored at each edge, as mostly background


def downscale_image(image: np.ndarray) -> np.ndarray:
    """Return a thumbnail of a BGR image."""
    height, width = image.shape[:2]
    scale = min(1, _THUMBNAIL_SIZE / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def compute_color_histograms(image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return a histogram that sums to 1 for each box, as an (N, bins) array.

    Args:
        image: a BGR thumbnail.
        boxes: (N, 4) corners, as fractions of the image's sides.
    """
    levels = image.astype(np.int64) * _HISTOGRAM_LEVELS // 256
    bins = levels @ [_HISTOGRAM_LEVELS**2, _HISTOGRAM_LEVELS, 1]
    size = np.array(image.shape[1::-1])
    margin = _BOX_MARGIN * (boxes[:, 2:] - boxes[:, :2])
    low = ((boxes[:, :2] + margin) * size).astype(np.int64).clip(0, size - 1)
    high = np.maximum(np.ceil((boxes[:, 2:] - margin) * size).astype(np.int64), low + 1)
    histograms = np.zeros((len(boxes), _HISTOGRAM_LEVELS**3))
    for row, (left, top), (right, bottom) in zip(histograms, low, high):
        inside = bins[top:bottom, left:right].ravel()
        row[:] = np.bincount(inside.astype(np.int64), minlength=len(row)) / len(inside)
    return histograms


def has_changed(before: np.ndarray, after: np.ndarray, settings: KeyFrameSettings) -> bool:
    """Return whether two thumbnails differ by more than sensor noise.

    Args:
        before, after: BGR images of one size.
        settings: the noise level and the minimum changed fraction.
    """
    difference = cv2.absdiff(cv2.blur(before, (3, 3)), cv2.blur(after, (3, 3)))
    return bool((difference > settings.noise_level).any(2).mean() > settings.min_changed_fraction)
