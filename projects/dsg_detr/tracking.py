"""DSG-DETR's coarse tracking, which matches each frame's objects to the existing tracklets."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_convert, generalized_box_iou

from td2_d2 import ClipFeatures

CLASS_COST, FEATURE_COST, L1_COST, GIOU_COST = 0.5, 1.0, 1.0, 0.5
MAX_DISTANCE = 0.5  # a match needs a class or feature cosine distance below this
MAX_GAP = 50  # video frames without a match, after which a tracklet ends


def _compute_cosine_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = (
        m / np.linalg.norm(m, axis=1, keepdims=True).clip(1e-12) for m in (first, second)
    )
    return 1 - first @ second.T


def _compute_box_costs(boxes: np.ndarray) -> np.ndarray:
    """Return the (N, N) costs between a clip's boxes, normalized by their total extent."""
    corners = torch.as_tensor(boxes / np.tile(boxes[:, 2:].max(0).clip(1), 2))
    centers = box_convert(corners, "xyxy", "cxcywh")
    overlap = generalized_box_iou(corners, corners).nan_to_num()
    return (L1_COST * torch.cdist(centers, centers, p=1) - GIOU_COST * overlap).numpy()


def _track_clip(
    frame: np.ndarray, boxes: np.ndarray, classes: np.ndarray, features: np.ndarray
) -> np.ndarray:
    """Return, for each object, the row of the first object of its tracklet."""
    tracklet, latest_row = np.arange(len(frame)), np.full(len(frame), -1)
    sums = [classes.copy(), features.copy()]  # per tracklet, in the row of its first object
    box_costs = _compute_box_costs(boxes)
    for frame_number in np.unique(frame):
        rows = np.flatnonzero(frame == frame_number)
        active = np.flatnonzero((latest_row >= 0) & (frame_number - frame[latest_row] <= MAX_GAP))
        class_distance, feature_distance = (
            _compute_cosine_distances(total[rows], total[active]) for total in sums
        )
        costs = CLASS_COST * class_distance + FEATURE_COST * feature_distance
        match = linear_sum_assignment(costs + box_costs[np.ix_(rows, latest_row[active])])
        is_accepted = np.minimum(class_distance, feature_distance)[match] < MAX_DISTANCE
        matched_rows, matched_tracklets = rows[match[0][is_accepted]], active[match[1][is_accepted]]
        tracklet[matched_rows] = matched_tracklets
        latest_row[tracklet[rows]] = rows
        for total in sums:
            total[matched_tracklets] += total[matched_rows]
    return tracklet


def assign_tracklets(clips: ClipFeatures) -> np.ndarray:
    """Return each object's (N,) tracklet id. A tracklet never spans two clips."""
    classes = np.eye(clips.probs.shape[1])[clips.probs.argmax(1)]
    features = classes if clips.appearance is None else clips.appearance.float().cpu().numpy()
    columns = clips.frame_number[clips.object_frame], clips.boxes, classes, features
    tracklet_ids = np.zeros(len(classes), np.int64)
    for clip in np.unique(clips.object_clip):
        rows = np.flatnonzero(clips.object_clip == clip)
        tracklet_ids[rows] = rows[_track_clip(*(column[rows] for column in columns))]
    return tracklet_ids
