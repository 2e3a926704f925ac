"""Validation of the detections that a user's code supplies for one image."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ..tracking.input_boxes import MAX_TRACK_ID


class ImageDetections(NamedTuple):
    """The N objects of one image.

    Attributes:
        boxes: (N, 4) x1, y1, x2, y2 in pixels.
        scores: (N,) from 0 to 1.
        class_names: N names.
        track_ids: (N,) integers, negative for a box with no track; or None.
    """

    boxes: np.ndarray
    scores: np.ndarray
    class_names: list[str]
    track_ids: np.ndarray | None


def _to_array(values: Any, dtype: type | None = np.float64) -> np.ndarray:
    """Copy a list, an array or a tensor on any device."""
    return np.array(values.tolist() if hasattr(values, "tolist") else values, dtype)


def _unpack_supervision(detections: Any, names_by_number: Mapping[int, str]) -> tuple:
    count = len(detections.xyxy)
    names = detections.data.get("class_name")
    if names is None:
        numbers = [None] * count if detections.class_id is None else detections.class_id.tolist()
        names = [names_by_number.get(number, number) for number in numbers]  # type: ignore[arg-type]
    scores = np.ones(count) if detections.confidence is None else detections.confidence
    return detections.xyxy, scores, names, detections.tracker_id


def _validate_track_ids(values: Any, count: int) -> np.ndarray:
    ids = _to_array(values, None)
    is_integral = ids.dtype.kind in "iu" or (ids.dtype.kind == "f" and (ids == ids.round()).all())
    if ids.shape != (count,) or not is_integral or (np.abs(ids) > MAX_TRACK_ID).any():
        raise InputError(
            f"track_ids must be {count} integers up to {MAX_TRACK_ID}, one for each box, got "
            f"{values!r:.100}"
        )
    ids = ids.astype(np.int64)
    unique_ids, counts = np.unique(ids[ids >= 0], return_counts=True)
    if (counts > 1).any():
        raise InputError(
            f"track_ids must be unique within a frame, got {unique_ids[counts.argmax()]} "
            f"{counts.max()} times"
        )
    return ids


def validate_detections(
    detections: Any, image: np.ndarray, names_by_number: Mapping[int, str]
) -> ImageDetections:
    """Return a copy of a user's detections as arrays, or raise an InputError.

    Args:
        detections: ``(boxes, scores, class_names)`` with optional ``track_ids``, each a list, an
            array or a tensor; or supervision's ``Detections``.
        image: the image that they describe.
        names_by_number: the class names for a ``Detections`` that has only ``class_id``.
    """
    if hasattr(detections, "xyxy") and hasattr(detections, "tracker_id"):
        detections = _unpack_supervision(detections, names_by_number)
    try:
        boxes, scores, names, track_ids = (
            (*detections, None) if len(detections) == 3 else detections
        )
        boxes, scores, names = _to_array(boxes), _to_array(scores), list(names)
    except (TypeError, ValueError):
        raise InputError(
            "expected (boxes, scores, names), with optional track_ids, or supervision's "
            f"Detections, got {detections!r:.100}"
        ) from None
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if boxes.shape != (len(names), 4) or scores.shape != (len(names),):
        raise InputError(
            "expected N boxes of 4 numbers, N scores and N names, got boxes of shape "
            f"{boxes.shape}, scores of shape {scores.shape} and {len(names)} names"
        )
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise InputError(
                f"each class must be a name in words, got {name!r:.100}; for supervision's "
                'Detections, set data["class_name"] or name the numbers in class_map'
            )
    if (is_invalid := ~((scores >= 0) & (scores <= 1))).any():
        raise InputError(
            f"scores must be from 0 to 1, not logits or percentages, got {scores[is_invalid][0]:g}"
        )
    if (is_invalid := ~np.isfinite(boxes).all(1) | (boxes[:, 2:] < boxes[:, :2]).any(1)).any():
        raise InputError(
            "boxes must be x1, y1, x2, y2, got one that is inverted or not finite: "
            f"{boxes[is_invalid][0].tolist()}"
        )
    if len(boxes) and 0 < boxes.max() <= 1 and min(image.shape[:2]) > 16:
        raise InputError(
            f"boxes must be in pixels, not fractions of the image, got {boxes[0].tolist()}"
        )
    ids = None if track_ids is None else _validate_track_ids(track_ids, len(boxes))
    return ImageDetections(boxes, scores, list(map(str, names)), ids)
