from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import make_random_graph
from torchvision.ops import box_iou

from td2_d2.layers.linking import Linker
from td2_d2.structures.clip import ClipFeatures


def make_noisy_clip(seed):
    graph = make_random_graph(seed, frames=14, objects=5, presence=0.5)
    clip = ClipFeatures.from_graph(graph)
    probs = clip.probs + np.random.default_rng(seed).random(clip.probs.shape)
    return replace(clip, probs=probs / probs.sum(1, keepdims=True))


def compute_reference_tracks(clip, min_score, max_gap):
    boxes, probs = torch.tensor(clip.boxes), torch.tensor(clip.probs)
    score = torch.cosine_similarity(probs[:, None], probs, 2) + box_iou(boxes, boxes)
    tracks = []
    for frame in range(len(clip.frame_number)):
        unmatched_rows = set(np.flatnonzero(clip.object_frame == frame))
        active_tracks = {
            t for t, rows in enumerate(tracks) if frame - clip.object_frame[rows[-1]] - 1 <= max_gap
        }
        candidates = sorted(
            ((score[tracks[t][-1], i], t, i) for t in active_tracks for i in unmatched_rows),
            reverse=True,
        )
        for value, track, row in candidates:
            if value >= min_score and track in active_tracks and row in unmatched_rows:
                tracks[track].append(row)
                active_tracks.remove(track)
                unmatched_rows.remove(row)
        tracks += [[row] for row in sorted(unmatched_rows)]
    return sorted(tracks)


@pytest.mark.parametrize(("min_score", "max_gap"), [(0, 0), (0.9, 1), (1.3, 3), (2.1, 5)])
def test_links_are_greedy_and_one_to_one(min_score, max_gap):
    for seed in range(8):
        clip = make_noisy_clip(seed)
        ids = Linker(min_score, max_gap).link_objects(clip)
        tracks = sorted(np.flatnonzero(ids == track).tolist() for track in np.unique(ids))
        assert tracks == compute_reference_tracks(clip, min_score, max_gap)


@pytest.mark.parametrize("length", [1, 3, 5])
def test_chunked_linking_matches_unchunked(length):
    for seed in range(4):
        clip, linker = make_noisy_clip(seed), Linker(0.9, 2)
        chunk_index = np.arange(14) // length
        ids = [
            linker.link_objects(clip.select_frames(chunk_index == index))
            for index in np.unique(chunk_index)
        ]
        assert np.array_equal(np.concatenate(ids), Linker(0.9, 2).link_objects(clip))
