import cv2
import numpy as np
import pytest

from td2_d2.checkpoint.model_directory import STARTER_DIRECTORY, read_config
from td2_d2.config.stage_settings import ShotSettings
from td2_d2.inference.tracking.shots import ShotDetector
from td2_d2.inference.tracking.tracker import Tracker
from td2_d2.structures import FrameBatch, VideoSceneGraph
from td2_d2.utils.stages import Pipeline

CONFIG = read_config(STARTER_DIRECTORY)


def track_detections(frames):
    """Return {id: (class, x)} per frame, for `frames` that are lists of (class, x, score)."""
    batches = []
    for index, detections in enumerate(frames):
        label, x, score = np.array(detections, float).reshape(-1, 3).T
        graph = VideoSceneGraph(
            "video",
            640,
            360,
            labels=("cup", "bowl"),
            frames=np.array([index]),
            object_frame=np.zeros(len(x), np.int64),
            object_id=-1 - np.arange(len(x)),
            object_label=label.astype(np.int64),
            boxes=np.c_[x, 0 * x, x + 20, 0 * x + 20],
            object_score=score,
        )
        batches.append(FrameBatch(graph, []))
    tracked = [
        frame.graph for frame in Tracker(CONFIG, 15, lambda frame: frame.graph).process_all(batches)
    ]
    assert [graph.frames[0] for graph in tracked] == list(range(len(frames)))
    tracked = [graph.select_objects(graph.object_score >= 0.9) for graph in tracked]
    return [dict(zip(g.object_id, zip(g.object_label, g.boxes[:, 0]))) for g in tracked]


def test_tracker_drops_unconfirmed_tracks_and_keeps_low_scores_of_confirmed_track():
    frames = [[(0, 10, 0.95 if 5 <= n < 8 else 0.7), (0, 300, 0.8)] for n in range(40)]
    frames[20].append((1, 500, 0.99))
    assert track_detections(frames) == [{0: (0, 10)}] * 40


@pytest.mark.parametrize(
    ("gap", "expected_in_gap", "expected_id"),
    [(2, [{0: (0, 14)}, {0: (0, 18)}], 0), (10, [], 0), (11, [], 1)],
)
def test_tracker_interpolates_resumes_or_restarts_by_gap_length(gap, expected_in_gap, expected_id):
    result = track_detections([[(0, 10, 1)]] * 20 + [[]] * gap + [[(0, 22, 1)]] * 20)
    assert result[20 : 20 + gap] == (expected_in_gap or [{}] * gap)
    assert result[20 + gap :] == [{expected_id: (0, 22)}] * 20


def test_track_label_is_majority_class():
    assert track_detections([[(n % 4 == 0, 10, 1)] for n in range(30)]) == [{0: (0, 10)}] * 30


def test_small_object_is_tracked_when_displacement_exceeds_its_size():
    assert track_detections([[(0, 40 * n, 1)] for n in range(12)]) == [
        {0: (0, 40 * n)} for n in range(12)
    ]


def test_single_image_requires_one_confident_detection():
    assert track_detections([[(0, 10, 0.95), (1, 300, 0.8)]]) == [{0: (0, 10)}]


def assign_track_ids(boxes, images=None, scores=None):
    """Return the (frames, boxes) track ids for input `boxes` of shape (frames, boxes, 4)."""
    frame_count, box_count = boxes.shape[:2]
    graph = VideoSceneGraph(
        "video",
        640,
        360,
        labels=("person",),
        frames=np.arange(frame_count),
        object_frame=np.arange(frame_count).repeat(box_count),
        object_id=-1 - np.tile(np.arange(box_count), frame_count),
        object_label=np.zeros(frame_count * box_count, np.int64),
        boxes=boxes.reshape(-1, 4).astype(float),
        object_score=np.ones(frame_count * box_count) if scores is None else scores.ravel(),
    )
    pipeline = Pipeline([ShotDetector(ShotSettings()), Tracker(CONFIG, 15)])
    tracked = VideoSceneGraph.cat(
        [
            frame.graph
            for frame in pipeline.process_all(FrameBatch(graph, images or []).split_frames())
        ]
    )
    assert np.array_equal(tracked.boxes, graph.boxes)
    assert np.array_equal(tracked.object_score, graph.object_score)
    return tracked.object_id.reshape(frame_count, box_count)


def build_person_boxes(left_edges):
    left_edges = np.array(left_edges)
    return np.stack([left_edges, 0 * left_edges + 100, left_edges + 40, 0 * left_edges + 200], -1)


def test_motion_preserves_ids_of_crossing_people():
    assert (
        assign_track_ids(build_person_boxes([[100 + 20 * n, 510 - 20 * n] for n in range(20)]))
        == [0, 1]
    ).all()


def test_color_preserves_ids_of_people_reversing_direction():
    boxes = build_person_boxes(
        [[280 - 14 * abs(n - 10), 300 + 14 * abs(n - 10)] for n in range(21)]
    )
    images = np.full((21, 360, 640, 3), 128, np.uint8)
    for image, pair in zip(images, boxes):
        for (left, top, right, bottom), color in zip(pair, ((255, 0, 0), (0, 0, 255))):
            image[top:bottom, left + 10 : right - 10] = color
    assert (assign_track_ids(boxes, list(images)) == [0, 1]).all()
    assert not (assign_track_ids(boxes) == [0, 1]).all()


def test_abrupt_camera_motion_does_not_swap_ids():
    left_edges = np.array([50, 110, 180, 230, 330, 390])
    assert (
        assign_track_ids(build_person_boxes([left_edges] * 5 + [left_edges + 58] * 5))
        == np.arange(6)
    ).all()


def test_tracks_end_at_shot_cut_but_not_during_pan():
    scenes = np.random.default_rng(0).integers(0, 255, (2, 5, 12, 3), np.uint8)
    first, second = (cv2.resize(scene, (960, 360)) for scene in scenes)
    images = [first[:, 30 * n : 30 * n + 640] for n in range(6)] + [second[:, :640]] * 3
    assert (
        assign_track_ids(build_person_boxes([[300]] * 9), images).ravel().tolist()
        == [0] * 6 + [1] * 3
    )


@pytest.mark.parametrize("seed", range(5))
def test_tracks_are_invariant_to_box_order(seed):
    rng = np.random.default_rng(seed)
    boxes = build_person_boxes(rng.uniform(100, 500, 5) + rng.normal(0, 8, (30, 5)).cumsum(0))
    scores, order = rng.uniform(0.3, 1, (30, 5)), rng.permuted(np.tile(range(5), (30, 1)), axis=1)
    indices = np.arange(30)[:, None], order
    original = assign_track_ids(boxes, None, scores)[indices]
    shuffled = assign_track_ids(boxes[indices], None, scores[indices])
    assert (
        len({*zip(original.flat, shuffled.flat)}) == len({*original.flat}) == len({*shuffled.flat})
    )


def test_idf1_and_id_switches_on_mot17(shared):
    tool = pytest.importorskip("compare_tracking")
    idf1, switch_count = tool.evaluate_tracks(shared / "data/mot17", tool.track_with_predictor)
    assert idf1 >= 0.72 and switch_count <= 280
