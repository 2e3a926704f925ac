"""Relation thresholds weighted by detection scores, against analytically derived values."""

from dataclasses import replace

import numpy as np
import pytest

from td2_d2.structures import ObjectWeighting, VideoSceneGraph

WEIGHTING = ObjectWeighting(0.5, 0.8, 0.9, ("table",), ("hug",), ("table",), photo_odds=2.0)
LABELS, PREDICATES = ("person", "cup", "table"), ("hold", "look_at", "hug")


def compute_approx_thresholds(objects, relations, fps=5.0):
    """Return the thresholds of ``relations`` from person 0, for a base threshold of 0.5."""
    labels, scores = zip(("person", 1.0), *objects)
    predicates, targets, values = zip(*relations)
    graph = VideoSceneGraph(
        "v",
        9,
        9,
        fps,
        LABELS,
        PREDICATES,
        frames=np.array([0]),
        object_frame=np.zeros(len(labels), np.int64),
        object_id=np.arange(len(labels)),
        object_label=np.array(list(map(LABELS.index, labels))),
        boxes=np.tile([0.0, 0, 9, 9], (len(labels), 1)),
        object_score=np.array(scores),
        relation_subject=np.zeros(len(values), np.int64),
        relation_predicate=np.array(list(map(PREDICATES.index, predicates))),
        relation_object=np.array(targets),
        relation_score=np.array(values),
    )
    single_frame_thresholds = WEIGHTING.compute_thresholds(graph, np.full(len(values), 0.5))
    two_frames = VideoSceneGraph.cat([graph, replace(graph, frames=np.array([1]))])
    if fps:  # frames are independent
        two_frame_thresholds = WEIGHTING.compute_thresholds(
            two_frames, np.full(2 * len(values), 0.5)
        )
        assert two_frame_thresholds == pytest.approx(np.tile(single_frame_thresholds, 2))
    return pytest.approx(single_frame_thresholds.tolist())


@pytest.mark.parametrize(
    ("score", "expected"), [(0.8, 0.5), (0.5, 0.8), (0.9, 4 / 13), (1, 4 / 13)]
)
def test_lower_object_score_raises_threshold(score, expected):
    assert compute_approx_thresholds([("cup", score)], [("hold", 1, 0.7)]) == [expected]


def test_competing_objects_raise_thresholds():
    relations = [("hold", 1, 0.9), ("hold", 2, 0.3)]
    assert compute_approx_thresholds([("cup", 0.8)] * 2, relations) == [16 / 25, 16 / 17]


def test_second_best_predicate_has_higher_threshold():
    assert compute_approx_thresholds([("cup", 0.8)], [("hold", 1, 0.9), ("look_at", 1, 0.6)]) == [
        0.5,
        0.6,
    ]


def test_triplet_predicates_ignore_competition():
    relations = [("hug", 1, 0.9), ("hug", 2, 0.9)]
    assert compute_approx_thresholds([("person", 0.8)] * 2, relations) == [0.625, 0.625]


def test_layout_class_has_minimum_odds_and_keeps_only_best_object():
    assert compute_approx_thresholds([("table", 0.05)], [("hold", 1, 0.7)]) == [2 / 3]
    relations = [("hold", 1, 0.7), ("hold", 2, 0.7)]
    assert compute_approx_thresholds([("table", 0.3), ("table", 0.1)], relations) == [
        32 / 41,
        np.inf,
    ]


def test_photo_odds_lower_threshold_in_photographs():
    assert compute_approx_thresholds([("cup", 2 / 3)], [("hold", 1, 0.7)], fps=None) == [0.5]
    assert compute_approx_thresholds([("cup", 2 / 3)], [("hold", 1, 0.7)]) == [2 / 3]
