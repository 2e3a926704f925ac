"""Pair scoring in crowded clips, where a head scores the pairs of one subject at a time.

Attention among all pairs of a frame is quadratic in the pair count. Per subject, the cost is linear
in the pair count, and no subject's scores depend on another subject's pairs. Training can therefore
sample a few subjects and compute for them exactly what inference does.
"""

import numpy as np
import torch

from ..structures import compute_index_in_run, find_run_starts
from ..structures.clip import ClipFeatures

CROWD_PAIRS = 1000  # a clip is a crowd if one of its frames has more pairs than this
TRAINING_PAIRS = 500  # the approximate number of pairs per frame of a crowd in a training step


def find_crowded_clips(clips: ClipFeatures) -> np.ndarray:
    """Return a (clips,) mask of the clips that have a frame with over ``CROWD_PAIRS`` pairs."""
    pair_counts = np.bincount(clips.pair_frame, minlength=len(clips.frame_clip))
    return np.bincount(clips.frame_clip, pair_counts > CROWD_PAIRS, clips.num_clips) > 0


def sample_crowd_subjects(clips: ClipFeatures, is_crowd: np.ndarray) -> ClipFeatures:
    """Keep, in each crowd, the pairs of a random sample of the subjects with a labeled pair.

    Args:
        clips: a training batch.
        is_crowd: (clips,) mask of the clips to subsample. The others keep all their pairs.
    """
    if not is_crowd.any():
        return clips
    assert clips.pair_labelled is not None
    pair_clip, subject = clips.frame_clip[clips.pair_frame], clips.object_tracks[clips.pairs[:, 0]]
    pair_counts, keep = np.bincount(subject), ~is_crowd[pair_clip]
    for clip in np.flatnonzero(is_crowd):
        candidates = np.unique(subject[(pair_clip == clip) & clips.pair_labelled])
        candidates = candidates[torch.randperm(len(candidates)).numpy()]
        pairs_before = np.cumsum(pair_counts[candidates]) - pair_counts[candidates]
        max_pairs = TRAINING_PAIRS * np.count_nonzero(clips.frame_clip == clip)
        keep |= np.isin(subject, candidates[pairs_before < max_pairs])
    return clips.select_pairs(keep)


def partition_pairs(clips: ClipFeatures, is_crowd: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each set of pairs that is scored in one call.

    The first set has the pairs of all clips that are not crowds, the next those of each crowd's
    first subject, then those of each crowd's second subject, and so on.

    Args:
        clips: the batch to partition.
        is_crowd: (clips,) mask of the clips that are scored by subject.
    """
    subjects = clips.pairs[:, 0]
    _, first_pair, track = np.unique(
        clips.object_tracks[subjects], return_index=True, return_inverse=True
    )
    track_clip = clips.object_clip[subjects[first_pair]]
    partition = np.where(
        is_crowd[track_clip], 1 + compute_index_in_run(find_run_starts(track_clip)), 0
    )[track]
    order = np.argsort(partition, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(partition[order])) + 1)
