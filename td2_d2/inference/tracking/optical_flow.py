"""Moving boxes from one frame to the next by optical flow."""

import cv2
import numpy as np

_MIN_FLOW_SIDE = 32  # pixels; DIS fails on smaller images
_SAMPLE_POINTS = np.linspace(0.15, 0.85, 7)  # fractions of a box's sides


def clip_boxes(boxes: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return boxes that lie inside an image, with none inverted.

    Args:
        boxes: (..., 4) corners.
        image: supplies the size.
    """
    low = boxes[..., :2].clip(0, image.shape[1::-1])
    return np.concatenate([low, boxes[..., 2:].clip(low, image.shape[1::-1])], -1).round(2)


def propagate_boxes(
    before: np.ndarray, after: np.ndarray, boxes: np.ndarray, flow_size: int
) -> np.ndarray:
    """Move each edge of each box by the median optical flow on its side of the box.

    Args:
        before, after: consecutive BGR images.
        boxes: (N, 4) corners in ``before``.
        flow_size: the longer side, in pixels, at which the flow is computed.
    """
    if not len(boxes):
        return boxes
    size = np.array(before.shape[1::-1])
    small = np.maximum(size * min(1, flow_size / size.max()), _MIN_FLOW_SIDE).astype(int)
    first, second = (
        cv2.resize(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), small, interpolation=cv2.INTER_AREA)
        for image in (before, after)
    )
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(first, second, None)  # type: ignore[call-overload]
    low, high = boxes[:, None, :2], boxes[:, None, 2:]
    points = (low + _SAMPLE_POINTS[:, None] * (high - low)) * small / size
    points = points.astype(int).clip(0, small - 1)
    motion = flow[points[:, :, None, 1], points[:, None, :, 0]] * size / small  # (N, y, x, 2)
    dx, dy, half = motion[..., 0], motion[..., 1], len(_SAMPLE_POINTS) // 2
    edges = dx[:, :, :half], dy[:, :half], dx[:, :, -half:], dy[:, -half:]
    return clip_boxes(boxes + np.stack([np.median(edge, (1, 2)) for edge in edges], 1), after)
