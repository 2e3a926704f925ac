from dataclasses import replace

import numpy as np
import pytest
import torch
from model_samples import make_clip_features
from samples import make_random_graph
from torchvision.ops import roi_align

from td2_d2.layers import geometry
from td2_d2.layers.pooling import apply_separable_roi_align
from td2_d2.structures.clip import ClipFeatures


def compute_all_features(clip):
    motion = geometry.Motion(clip)
    return [
        geometry.compute_shape_features(clip.boxes),
        geometry.layout_features(*clip.boxes[clip.pairs.T]),
        motion.compute_object_features(),
        motion.compute_timing_features(),
        motion.compute_pair_features(clip.pairs),
    ]


def test_features_are_invariant_to_translation_scale_and_batching():
    clip, other = make_clip_features(make_random_graph(0)), make_clip_features(make_random_graph(1))
    transformed = replace(
        clip, boxes=3 * clip.boxes + [40, -7] * 2, frame_number=clip.frame_number + 9
    )
    for unbatched, shifted, batched in zip(
        *map(compute_all_features, (clip, transformed, ClipFeatures.cat([clip, other])))
    ):
        np.testing.assert_allclose(shifted, unbatched, atol=2e-3)
        np.testing.assert_array_equal(batched[: len(unbatched)], unbatched)


def test_motion_speed_is_independent_of_frame_sampling():
    clip = make_clip_features(make_random_graph(0, frames=21, objects=2, presence=1))
    clip = replace(clip, boxes=np.array([0.0, 0, 20, 20]) + clip.object_frame[:, None])
    sparse = clip.select_frames(clip.frame_number % 2 == 0)
    dense_features, sparse_features = (
        compute_all_features(c)[2][c.frame_number[c.object_frame] == 10] for c in (clip, sparse)
    )
    assert dense_features[0, 0] > 0
    np.testing.assert_allclose(sparse_features, dense_features, atol=1e-5)


def test_features_are_finite_for_zero_area_boxes():
    clip = make_clip_features(make_random_graph(0))
    clip = replace(clip, boxes=np.full_like(clip.boxes, 5))
    assert all(np.isfinite(features).all() for features in compute_all_features(clip))
    assert geometry.compute_box_masks(torch.tensor(clip.boxes[clip.pairs]), 7).isfinite().all()


def test_box_masks_equal_cell_coverage_fraction():
    boxes, pixels = [[0, 13, 47, 60], [25, 0, 90, 36]], np.zeros((2, 60, 90))
    for mask, (x1, y1, x2, y2) in zip(pixels, boxes):
        mask[y1:y2, x1:x2] = 1
    expected = pixels.reshape(2, 3, 20, 3, 30).mean((2, 4)) - 0.5
    masks = geometry.compute_box_masks(torch.tensor([boxes]) + 11.0, 3)
    np.testing.assert_allclose(masks[0], expected, atol=1e-6)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("samples", [0, 2])
def test_separable_roi_align_matches_torchvision(aligned, samples):
    torch.manual_seed(0)
    feature, corner = torch.randn(3, 11, 17), 90 * torch.rand(60, 2) - 20
    boxes = torch.cat([corner, corner + 80 * torch.rand(60, 2) ** 3], 1)
    boxes[0, 2:] = boxes[0, :2]
    expected = roi_align(feature[None], [boxes], 5, 0.25, samples, aligned)
    actual = apply_separable_roi_align(feature, boxes, 5, 0.25, samples, aligned)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
