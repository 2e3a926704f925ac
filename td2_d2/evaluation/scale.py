"""Detection of predicted boxes in the wrong coordinate scale, as opposed to poor predictions."""

from collections.abc import Mapping

import numpy as np

from ..errors import InputError
from ..structures.boxes import compute_box_iou
from .matching import MIN_IOU

_MIN_SCALE_FACTOR = 1.15


def compute_scale_evidence(
    true_boxes: np.ndarray,
    boxes: np.ndarray,
    target: np.ndarray,
    video: np.ndarray,
    video_count: int,
) -> np.ndarray:
    """Return (videos, 3) counts of true objects: compared, matched, and matched after rescaling.

    Each video is rescaled so that its predicted coordinates sum to the true ones.

    Args:
        true_boxes, boxes: (N, 4) pairs of a true box and a predicted box of the same class.
        target: (N,) identifies the true object of each pair.
        video: (N,) the video index of each pair.
        video_count: the number of videos.
    """
    sums = np.zeros((2, video_count, 2))
    for total, corners in zip(sums, (true_boxes, boxes)):
        np.add.at(total, video, np.abs(corners[:, :2]) + np.abs(corners[:, 2:]) + 1e-9)
    factor = sums[0, video] / sums[1, video]
    needs_rescaling = (np.abs(np.log(factor)) > np.log(_MIN_SCALE_FACTOR)).any(1)
    matched = compute_box_iou(true_boxes, boxes, inclusive=True) >= MIN_IOU
    rescaled = matched.copy()
    scaled_boxes = boxes[needs_rescaling] * np.tile(factor[needs_rescaling], 2)
    rescaled[needs_rescaling] = (
        compute_box_iou(true_boxes[needs_rescaling], scaled_boxes, inclusive=True) >= MIN_IOU
    )
    counts = [
        np.bincount(
            video[rows][np.unique(target[rows], return_index=True)[1]], minlength=video_count
        )
        for rows in (slice(None), matched, rescaled)
    ]
    return np.stack(counts, 1)


def check_scale(evidence: Mapping[str, np.ndarray]) -> None:
    """Raise ``InputError`` if most boxes match after rescaling, and under half as many before."""
    compared, matched, rescaled = sum(evidence.values(), np.zeros(3, np.int64))
    if rescaled >= compared / 2 + 1 and rescaled > 2 * matched:
        worst_video = max(evidence, key=lambda video: evidence[video][2] - evidence[video][1])
        raise InputError(
            f"the boxes are in another scale than the truth's, as in video {worst_video!r}: "
            f"{matched} of {compared} true boxes match, and {rescaled} would after rescaling; "
            "write boxes in the pixels of the original video"
        )
