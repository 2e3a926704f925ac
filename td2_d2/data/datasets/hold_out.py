"""A deterministic, stratified split of a training set into training and validation videos."""

import hashlib
from collections.abc import Sequence

import numpy as np

from ...errors import InputError
from ...structures import VideoRecord, Vocabulary, get_pair_tags

_MIN_STRATIFIED_VIDEOS = 3  # a predicate in this many videos appears in both splits


def hold_out_videos(
    records: Sequence[VideoRecord], fraction: float, vocabulary: Vocabulary
) -> tuple[list[VideoRecord], list[VideoRecord]]:
    """Return (train, val), determined by video ids and predicates, not by a seed or input order.

    Each predicate that occurs in three or more videos appears in both splits, which can take more
    than ``fraction`` of the videos. A rarer predicate stays in training where possible.

    Args:
        records: the videos to split.
        fraction: the target fraction of validation videos, in [0, 1).
        vocabulary: the vocabulary of the records' graphs.
    """
    if not 0 <= fraction < 1:
        raise InputError(f"DATASETS.HOLD_OUT must be a fraction in [0, 1), got {fraction}")
    if fraction == 0 or len(records) < 2:
        return list(records), []
    hashes = [hashlib.sha256(record["graph"].video_id.encode()).digest() for record in records]
    order = np.array(sorted(range(len(records)), key=hashes.__getitem__))
    has_predicate = np.zeros((len(records), len(vocabulary.predicates)), bool)
    for row, record in zip(has_predicate, records):
        row[record["graph"].relation_predicate] = True
        if record["graph"].tags:
            row[get_pair_tags(record["graph"], vocabulary)[:, 1]] = True
    video_counts = has_predicate.sum(0)
    is_common = video_counts >= _MIN_STRATIFIED_VIDEOS
    train_counts = video_counts.copy()
    is_val = np.zeros(len(records), bool)

    def move_to_val(
        candidates: np.ndarray, is_protected: np.ndarray | bool, max_count: int = 1
    ) -> int:
        """Move candidates to the validation split, and return how many were moved.

        Args:
            candidates: video indices, in order of preference.
            is_protected: a mask of the predicates whose last training video must not be moved.
            max_count: the maximum number of videos to move.
        """
        moved_count = 0
        for video in candidates:
            if moved_count >= max_count:
                break
            if not np.any(has_predicate[video] & (train_counts == 1) & is_protected):
                is_val[video] = True
                train_counts[has_predicate[video]] -= 1
                moved_count += 1
        return moved_count

    for predicate in np.argsort(video_counts, kind="stable"):
        if is_common[predicate] and train_counts[predicate] == video_counts[predicate]:
            candidates = order[has_predicate[order, predicate]]
            if not move_to_val(candidates, True):
                move_to_val(candidates, is_common)
    val_size = min(max(round(fraction * len(records)), 1), len(records) - 1)
    move_to_val(order[~is_val[order]], True, val_size - int(is_val.sum()))
    if not is_val.any():
        move_to_val(order, is_common)
    return (
        [record for record, in_val in zip(records, is_val) if not in_val],
        [record for record, in_val in zip(records, is_val) if in_val],
    )
