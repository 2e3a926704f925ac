import json

import numpy as np
import pytest

from td2_d2.benchmark.loops import compute_video_metrics, to_tracked_relations
from td2_d2.errors import InputError
from td2_d2.evaluation import evaluate_videos, format_results, video_relations
from td2_d2.io.challenge import list_annotation_files, read_annotation, read_predictions


def build_relation(begin, end, score=1.0, predicate="chase", boxes=(100, 100, 109, 109)):
    """Return a relation tuple. ``boxes`` broadcasts to (subject and object, frames, 4)."""
    boxes = np.broadcast_to(np.array(boxes, float), (2, end - begin, 4))
    return ("dog", predicate, "ball"), score, (begin, end), boxes


def to_tracked(*relations):
    return to_tracked_relations(relations)


def get_metrics(results):
    return results["relation_detection"] | results["relation_tagging"]


def evaluate_relations(truth, predictions):
    return get_metrics(evaluate_videos({"v": to_tracked(*truth)}, {"v": to_tracked(*predictions)}))


def get_voxels(item, side):
    return {
        (frame, x, y)
        for frame, (x1, y1, x2, y2) in enumerate(item[3][side].astype(int).tolist(), item[2][0])
        for x in range(x1, x2 + 1)
        for y in range(y1, y2 + 1)
    }


def compute_expected_metrics(truth, predictions):
    """Compute the metrics naively, with each trajectory as a set of voxels."""

    def compute_viou(a, b, side):
        a, b = get_voxels(a, side), get_voxels(b, side)
        return len(a & b) / len(a | b)

    return pytest.approx(compute_video_metrics(truth, predictions, compute_viou), abs=1e-5)


@pytest.mark.parametrize("name", ["vidvrd", "vidor"])
def test_metrics_match_conformance_cases(shared, name):
    directory = shared / "conformance/video_relations" / name
    annotations = map(read_annotation, list_annotation_files(directory / "truth"))
    truth = {annotation.video_id: annotation.to_tracked_relations() for annotation in annotations}
    results = evaluate_videos(truth, read_predictions(directory / "predictions.json.gz"))
    expected = json.loads((directory / "expected.json").read_text())
    assert get_metrics(results) == pytest.approx(get_metrics(expected), abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_metrics_and_zero_shot_match_naive_implementation(seed, monkeypatch):
    monkeypatch.setattr(video_relations, "_BATCH_BOXES", 10**seed)
    rng = np.random.default_rng(seed)

    def build_video(count, predicates):
        spans = [(begin, begin + rng.integers(3, 8)) for begin in rng.integers(0, 4, count)]
        return [
            build_relation(
                begin,
                end,
                round(rng.random(), 1),
                f"p{rng.integers(predicates)}",
                np.array([50, 50, 54, 54]) + (rng.random((2, end - begin, 4)) < 0.2),
            )
            for begin, end in spans
        ]

    truth = {name: build_video(count, 8) for name, count in zip("abcde", (12, 0, 5, 3, 9))}
    predictions = {name: build_video(count, 14) for name, count in zip("abcez", (120, 4, 3, 70, 2))}
    training_triplets = {("Dog", f"p{index}", "ball") for index in range(3)}
    inputs = (
        {key: to_tracked(*items) for key, items in side.items()} for side in (truth, predictions)
    )
    results = evaluate_videos(*inputs, training_triplets)
    assert get_metrics(results) == compute_expected_metrics(truth, predictions)
    assert results["counts"] == {
        "videos": 4,
        "relations": 29,
        "missing_videos": 1,
        "extra_videos": 1,
        "unpredicted_names": 0,
    }
    unseen = {r[0] for items in truth.values() for r in items if r[0][1] > "p2"}
    truth, predictions = (
        {key: [r for r in items if r[0] in unseen] for key, items in side.items()}
        for side in (truth, predictions)
    )
    assert get_metrics(results["zero_shot"]) == compute_expected_metrics(truth, predictions)


@pytest.mark.parametrize(("right", "ap"), [(104, 100), (103.9, 0)])
def test_viou_counts_pixels_inclusively(right, ap):
    """5 of 10 columns reach 0.5; counted exclusively they would be 4 of 9."""
    assert (
        evaluate_relations(
            [build_relation(0, 9)], [build_relation(0, 9, boxes=(100, 100, right, 109))]
        )["mAP"]
        == ap
    )


def test_prediction_is_assigned_its_best_match():
    truth = [build_relation(0, 10), build_relation(3, 13)]
    predictions = [
        build_relation(2, 13, 0.9),
        build_relation(0, 7, 0.8),
    ]  # the second matches only truth[0]
    assert evaluate_relations(truth, predictions)["mAP"] == 100


def test_empty_predictions_score_zero():
    assert set(evaluate_relations([build_relation(0, 9)], []).values()) == {0}


def test_unpredicted_name_is_reported():
    videos = (
        {"v": to_tracked(build_relation(0, 9, predicate=name))} for name in ("chase", "chasing")
    )
    assert "no prediction names: 1." in format_results(evaluate_videos(*videos))


def test_invalid_input_raises():
    def build_video(factor):
        boxes = factor * np.array([100, 100, 140, 140])
        return to_tracked(*(build_relation(0, 9, 1, name, boxes) for name in "abc"))

    with pytest.raises(InputError, match="none of the true videos"):
        evaluate_videos({"v": build_video(1)}, {"v.mp4": build_video(1)})
    with pytest.raises(InputError, match="no relation"):
        evaluate_videos({"v": to_tracked()}, {"v": build_video(1)})
    for factor in (2, 1 / 320):
        with pytest.raises(InputError, match="another scale"):
            evaluate_videos({"v": build_video(1)}, {"v": build_video(factor)})
