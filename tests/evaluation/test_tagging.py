import numpy as np
import pytest
import torch

from td2_d2.evaluation.tagging import TaggedVideo, evaluate_tags
from td2_d2.layers.losses import apply_softmax_pooling

HUG = "person", "hug", "person"


def test_evaluate_tags_matches_worked_example():
    scores = [(0.9, True), (0.8, False), (0.7, True), (None, True), (0.1, False)]
    videos = [
        TaggedVideo(
            {HUG} if true else set(), {HUG: s} if s else {}, {HUG} if s and s > 0.75 else set()
        )
        for s, true in scores
    ]
    expected = {"mAP": 100 * (1 + 2 / 3) / 3, "precision": 50, "recall": 100 / 3, "F1": 40}
    assert evaluate_tags(videos)["tags"] == pytest.approx(expected)


def test_tied_scores_give_positive_fraction_in_any_order():
    videos = [TaggedVideo({HUG} if n < 2 else set(), {HUG: 0.5}, set()) for n in range(8)]
    assert evaluate_tags(videos)["tags"]["mAP"] == evaluate_tags(videos[::-1])["tags"]["mAP"] == 25


@pytest.mark.parametrize("seed", range(3))
def test_softmax_pool_matches_per_bag_pooling(seed):
    rng = np.random.default_rng(seed)
    values, bag = torch.tensor(rng.normal(0, 50, 40)), torch.tensor(rng.permutation(40) % 7)
    expected_values = [values[bag == key] @ values[bag == key].softmax(0) for key in range(7)]
    torch.testing.assert_close(apply_softmax_pooling(values, bag, 7), torch.stack(expected_values))


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_matches_naive_implementation(seed):
    rng = np.random.default_rng(seed)
    tags = [("person", f"p{n}", "cup") for n in range(4)]
    videos = [
        TaggedVideo(
            {tag for tag in tags if rng.random() < 0.4},
            {tag: rng.random() for tag in tags if rng.random() < 0.7},
            set(),
        )
        for _ in range(20)
    ]
    for tag in tags:
        ranked = sorted((v for v in videos if tag in v.scores), key=lambda v: -v.scores[tag])
        hits = [tag in video.true for video in ranked]
        total = sum(np.mean(hits[: rank + 1]) for rank, hit in enumerate(hits) if hit)
        expected = 100 * total / sum(tag in video.true for video in videos)
        assert evaluate_tags(videos)["AP_per_tag"][" ".join(tag)] == pytest.approx(expected)
