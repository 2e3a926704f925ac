"""Arithmetic on ``x1, y1, x2, y2`` boxes."""

import numpy as np


def compute_box_area(boxes: np.ndarray, inclusive: bool = False) -> np.ndarray:
    """Return the area of each box, or 0 if its corners are inverted.

    Args:
        boxes: (..., 4) boxes.
        inclusive: count both border pixels, as both evaluation protocols do.
    """
    sides = np.maximum(boxes[..., 2:] - boxes[..., :2] + inclusive, 0)
    return sides[..., 0] * sides[..., 1]


def compute_box_intersection(a: np.ndarray, b: np.ndarray, inclusive: bool = False) -> np.ndarray:
    """Return the intersection area of each pair of boxes.

    Args:
        a, b: (..., 4) boxes that broadcast against each other.
        inclusive: count both border pixels, as both evaluation protocols do.
    """
    corners = np.maximum(a[..., :2], b[..., :2]), np.minimum(a[..., 2:], b[..., 2:])
    return compute_box_area(np.concatenate(corners, -1), inclusive)


def compute_union_box(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the smallest box that encloses each pair of boxes.

    Args:
        a, b: (..., 4) boxes that broadcast against each other.
    """
    corners = np.minimum(a[..., :2], b[..., :2]), np.maximum(a[..., 2:], b[..., 2:])
    return np.concatenate(corners, -1)


def compute_box_iou(a: np.ndarray, b: np.ndarray, inclusive: bool = False) -> np.ndarray:
    """Return the intersection over union of each pair of boxes.

    Args:
        a, b: (..., 4) boxes that broadcast against each other.
        inclusive: count both border pixels, as both evaluation protocols do.
    """
    intersection = compute_box_intersection(a, b, inclusive)
    return intersection / np.maximum(
        compute_box_area(a, inclusive) + compute_box_area(b, inclusive) - intersection, 1e-12
    )


def mirror_boxes(boxes: np.ndarray, width: float = 0) -> np.ndarray:
    """Return the boxes flipped horizontally.

    Args:
        boxes: (N, 4) boxes.
        width: the frame's width, in pixels.
    """
    return boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)


def jitter_boxes(boxes: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the boxes with noise added to their corners.

    Args:
        boxes: (N, 4) boxes.
        noise: the offset of each coordinate, as a fraction of the box's width or height.
    """
    moved = boxes + noise * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    return np.sort(moved.reshape(-1, 2, 2), 1).reshape(-1, 4)
