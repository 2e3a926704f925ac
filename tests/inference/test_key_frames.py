"""Key frame detection on synthetic scenes with ground-truth boxes in every frame."""

import cv2
import numpy as np
import pytest

from td2_d2 import VideoPredictor
from td2_d2.config import get_detector_profile
from td2_d2.inference.tracking.optical_flow import propagate_boxes
from td2_d2.structures import compute_box_iou

KEY_FRAMES = ["MODEL.DETECTOR.KEY_FRAMES", 3]


def generate_texture(rng, width, height):
    """Return an image of smooth random noise at two scales."""
    grids = (rng.integers(0, 128, (height // n + 2, width // n + 2, 3), np.uint8) for n in (6, 50))
    return sum(cv2.resize(grid, (width, height)) for grid in grids)


class Scene:
    """A person on an elliptical path with optional camera pan; callable as an oracle detector."""

    def __init__(self, seed, frames=24, speed=1, pan=0):
        rng = np.random.default_rng(seed)
        background = generate_texture(rng, 320 + pan * frames, 240) // 2
        person = generate_texture(rng, 50, 100)
        phase, self.images, self.boxes, self.detected_frames = rng.uniform(0, 6), [], [], []
        for index in range(frames):
            angle = phase + speed * index / 6
            x, y = round(135 + 45 * np.sin(angle)), round(70 + 20 * np.cos(angle))
            image = background[:, pan * index : pan * index + 320].copy()
            image[y : y + 100, x : x + 50] = person
            image[0, 0, 0] = index
            self.images.append(image)
            self.boxes.append([x, y, x + 50, y + 100])

    def __call__(self, image):
        self.detected_frames.append(int(image[0, 0, 0]))
        return [self.boxes[self.detected_frames[-1]]], [0.99], ["person"]


def predict_scene(scene, detector=None, overrides=(), **options):
    predictor = VideoPredictor(overrides=[*KEY_FRAMES, *overrides], detector=detector or scene)
    return predictor(scene.images, **{"fps": 5} | options)


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize(("seed", "pan"), [(0, 0), (1, 0), (2, 3), (3, 5)])
def test_propagated_boxes_overlap_ground_truth(seed, pan, live):
    graph = predict_scene(scene := Scene(seed, pan=pan), live=live)
    assert scene.detected_frames == list(range(0, 24, 3))
    assert graph.object_id.tolist() == [0] * 24
    assert compute_box_iou(graph.boxes, np.array(scene.boxes, float)).min() > 0.85
    assert graph.boxes[::3].tolist() == scene.boxes[::3]


def test_static_scene_is_detected_once_per_second_and_on_change():
    scene, rng = Scene(0, frames=20, speed=0), np.random.default_rng(0)
    for index, image in enumerate(scene.images):
        image[1:] = (image[1:] + rng.normal(0, 4, image[1:].shape)).clip(0, 255)
        if index >= 14:
            image[200:220, 20:40] = 255
    predict_scene(scene)
    assert scene.detected_frames == [0, 5, 10, 14, 19]


def test_shot_cut_forces_key_frame_and_ends_tracks():
    scene, other = Scene(0, frames=10), Scene(1, frames=10)
    scene.images[4:] = [255 - image for image in other.images[4:]]
    scene.boxes[4:] = other.boxes[4:]
    for index, image in enumerate(scene.images):
        image[0, 0, 0] = index
    assert predict_scene(scene).object_id.tolist() == [0] * 4 + [1] * 6
    assert scene.detected_frames == [0, 3, 4, 7]


@pytest.mark.parametrize(("fps", "stride"), [(None, 1), (1, 1), (2, 1), (30, 3)])
def test_untimed_or_low_rate_frames_are_all_key_frames(fps, stride):
    predict_scene(scene := Scene(0, frames=9), fps=fps, rate=fps)
    assert scene.detected_frames == list(range(0, 9, stride))


@pytest.mark.parametrize("live", [False, True])
def test_single_false_positive_or_miss_does_not_change_tracks(live):
    scene = Scene(0)

    def detect_objects(image):
        detections = scene(image)
        return (
            ([[5, 5, 40, 40]], [0.99], ["dog"]) if scene.detected_frames[-1] == 12 else detections
        )

    graph = predict_scene(scene, detect_objects, live=live)
    assert graph.object_id.tolist() == [0] * 24
    assert compute_box_iou(graph.boxes, np.array(scene.boxes, float)).min() > 0.7


@pytest.mark.parametrize("batch_size", [1, 12])
@pytest.mark.parametrize("first_frame", [7, 8, 9])
def test_object_visible_for_four_frames_is_tracked_at_any_offset(first_frame, batch_size):
    scene = Scene(0)

    def detect_objects(image):
        boxes, scores, names = scene(image)
        if first_frame <= scene.detected_frames[-1] < first_frame + 4:
            return [*boxes, [5, 5, 40, 40]], [*scores, 0.99], [*names, "dog"]
        return boxes, scores, names

    graph = predict_scene(scene, detect_objects, ["MODEL.DETECTOR.BATCH", batch_size])
    assert set(graph.object_id) == {0, 1}
    last_frame = graph.frames[graph.object_frame[graph.object_id == 1]].max()
    assert abs(last_frame - (first_frame + 3)) <= 1
    assert sorted(scene.detected_frames) == sorted([*range(0, 24, 3), 10])


def test_confirmation_detections_are_rate_limited():
    scene, names = Scene(0), iter(VideoPredictor().vocabulary.objects)

    def detect_objects(image):
        scene(image)
        x = 100 * (len(scene.detected_frames) % 3)
        return [[x, 5, x + 10, 15]], [0.99], [next(names)]

    predict_scene(scene, detect_objects)
    assert len(scene.detected_frames) <= 8 + 3


def test_batch_size_does_not_change_boxes():
    single, batched = (
        predict_scene(Scene(0), overrides=["MODEL.DETECTOR.BATCH", size]) for size in (1, 7)
    )
    assert single.boxes.tolist() == batched.boxes.tolist()


def test_only_starter_detector_skips_frames_by_default():
    assert get_detector_profile(VideoPredictor().cfg).key_frames == 3
    scene = Scene(0, frames=6)
    VideoPredictor(detector=scene)(scene.images, fps=5)
    assert scene.detected_frames == list(range(6))


@pytest.mark.parametrize("size", [(1, 1), (2000, 9), (9, 2000), (33, 47), (1920, 1080)])
def test_propagated_boxes_stay_in_bounds_for_any_frame_size(size):
    rng = np.random.default_rng(0)
    boxes = np.sort(rng.uniform(0, size, (20, 2, 2)), 1).reshape(-1, 4)
    propagated = propagate_boxes(
        generate_texture(rng, *size), generate_texture(rng, *size), boxes, 480
    )
    assert (propagated >= 0).all() and (propagated[:, :2] <= propagated[:, 2:]).all()
    assert (propagated[:, 2:] <= size).all()
