"""``VideoStream``: one frame at a time, with the model's detector or the caller's objects."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from footage_samples import (
    PERSON_BOX,
    PHONE_BOX,
    detect_colors,
    draw_sample_frame,
    run_predict_command,
    write_clip,
)
from words_samples import GREEN, patch_image_text_model

from td2_d2 import VideoPredictor, VideoSceneGraph, read_graphs, relation_events, to_dataframe
from td2_d2.errors import InputError
from td2_d2.io.video.sources import open_video

NAMES, IDS = ["person", "cell phone"], [70, 9]
FAR_PHONE = [130, 100, 140, 116]
TIME_SETTINGS = ["TEST.SPANS.SMOOTH", 9, "TEST.SPANS.HYSTERESIS", 0.3, "TEST.SPANS.MAX_GAP", 12]


@pytest.fixture(scope="module")
def predictor():
    return VideoPredictor(detector=detect_colors)


def generate_phone_boxes(seed, count=36, hold=1):
    """Return the boxes of a phone that alternates between the ear and a corner."""
    rng = np.random.default_rng(seed)
    is_held = np.repeat(np.arange(count) % 2 == 0, hold * rng.integers(5, 14, count))[
        : count * hold
    ]
    return [PHONE_BOX if each else FAR_PHONE for each in is_held]


def run_stream(stream, phones, get_detections=lambda phone: None, fps=5, start=0.0):
    events = []
    for index, phone in enumerate(phones):
        events += stream.update(
            draw_sample_frame(phone=phone), start + index / fps, get_detections(phone)
        )
    return events + stream.flush()


def get_tracks(phone):
    return [PERSON_BOX, phone], [0.9, 0.8], NAMES, IDS


def build_graph(phones, ids):
    count = len(phones)
    return VideoSceneGraph(
        "frames",
        160,
        120,
        labels=tuple(NAMES),
        frames=np.arange(count),
        object_frame=np.arange(count).repeat(2),
        object_id=np.tile(ids, count),
        object_label=np.tile([0, 1], count),
        boxes=np.array([[PERSON_BOX, phone] for phone in phones], float).reshape(-1, 4),
        object_score=np.tile([0.9, 0.8], count),
    )


@pytest.mark.parametrize(
    ("fps", "overrides"),
    [
        (5, []),
        (30, ["MODEL.DETECTOR.KEY_FRAMES", 3]),
        (10, TIME_SETTINGS),
        (75, ["TEST.RATE", 0]),
    ],
)
def test_detector_gives_the_events_of_a_live_source(fps, overrides):
    predictor = VideoPredictor(overrides=overrides, detector=detect_colors)
    phones = generate_phone_boxes(0, 30, hold=min(fps // 5, 6))
    chunks = predictor.stream(
        (draw_sample_frame(phone=phone) for phone in phones), fps=fps, live=True
    )
    expected = list(relation_events(chunks))
    assert len(expected) >= 4
    assert run_stream(predictor.create_stream(), phones, fps=fps) == expected


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("overrides", [[], ["MODEL.LINKING.TRUST_IDS", False], TIME_SETTINGS])
def test_detections_give_the_events_of_the_same_boxes_in_a_live_source(has_ids, overrides):
    predictor, phones = VideoPredictor(overrides=overrides), generate_phone_boxes(0)
    images = [draw_sample_frame(phone=phone) for phone in phones]
    boxes = build_graph(phones, IDS if has_ids else [-1, -2])
    expected = list(relation_events(predictor.stream(images, boxes, fps=5, live=True)))
    actual = run_stream(predictor.create_stream(), phones, lambda p: get_tracks(p)[: 3 + has_ids])
    assert len(expected) >= 4 and actual == expected


def test_real_footage_gives_the_events_of_live_prediction(shared):
    path, predictor = shared / "data/clips/classroom.mp4", VideoPredictor()
    try:
        expected = list(relation_events(predictor.stream(path, live=True, end=2)))
    except InputError as error:
        pytest.skip(str(error))
    stream = predictor.create_stream()
    frames = open_video(path).iter_frames(end=2)
    events = [event for frame in frames for event in stream.update(frame.image, frame.time)]
    assert expected and events + stream.flush() == expected


def test_events_keep_the_callers_ids_and_names_with_no_delay():
    predictor = VideoPredictor(relations="hold", class_map={"Handset": "cell phone", "wall": None})
    stream = predictor.create_stream("dock-1")
    names, ids = ["pedestrian", "Handset", "wall"], [2**40, 0, 5]
    (start,) = stream.update(
        draw_sample_frame(), 2.0, ([PERSON_BOX, PHONE_BOX, PERSON_BOX], [1, 1, 1], names, ids)
    )
    assert (
        str(start)
        == f"[dock-1] 2.000 s: start pedestrian {2**40} hold Handset 0 ({start.score:.2f})"
    )
    (end,) = stream.update(draw_sample_frame(), 2.2, ([], [], [], []))
    assert (end.event, end.time, end.frame, end.start) == ("end", 2.2, 1, 2.0)
    assert stream.flush() == []


def test_class_that_appears_later_gets_a_proxy_and_keeps_its_name(monkeypatch):
    patch_image_text_model(monkeypatch)
    stream = VideoPredictor(overrides=["TEST.SPANS.THRESHOLD", 0]).create_stream()
    assert stream.update(draw_sample_frame(), 0, ([PERSON_BOX], [1], ["person"], [1])) == []
    events = stream.update(
        draw_sample_frame(), 0.2, ([PERSON_BOX, PHONE_BOX], [1, 1], ["person", "crate"], [1, 2])
    )
    reference = VideoPredictor(overrides=["TEST.SPANS.THRESHOLD", 0]).create_stream()
    reference.update(draw_sample_frame(), 0, ([PERSON_BOX], [1], ["person"], [1]))
    expected = reference.update(
        draw_sample_frame(), 0.2, ([PERSON_BOX, PHONE_BOX], [1, 1], ["person", "suitcase"], [1, 2])
    )
    assert events and events == [replace(event, object="crate") for event in expected]


def test_new_predicates_read_the_image_before_the_caller_reuses_its_buffer(monkeypatch):
    patch_image_text_model(monkeypatch)
    stream, image = (
        VideoPredictor(relations="hug").create_stream(),
        np.zeros((240, 320, 3), np.uint8),
    )
    people, events = ([[20, 10, 130, 230], [100, 10, 210, 230]], [1, 1], ["person"] * 2), []
    for index in range(8):
        image[100:140, 100:130] = GREEN
        events += stream.update(image, index / 5, people)
        image[:] = 0
    assert {(event.event, event.predicate, event.time) for event in events} == {("start", "hug", 0)}


def test_supervision_detections_and_tensors_equal_lists(predictor):
    sv = pytest.importorskip("supervision")

    def get_supervision(phone, **fields):
        boxes, scores, _, ids = map(np.array, get_tracks(phone))
        return sv.Detections(boxes.astype(float), confidence=scores, tracker_id=ids, **fields)

    def get_tensors(phone):
        boxes, scores, names, ids = get_tracks(phone)
        return (
            torch.tensor(boxes),
            torch.tensor(scores, dtype=float),
            names,
            torch.tensor(ids).float(),
        )

    phones, data = generate_phone_boxes(1), {"class_name": np.array(NAMES)}
    expected = run_stream(predictor.create_stream(), phones, get_tracks)
    for get_detections in (get_tensors, lambda phone: get_supervision(phone, data=data)):
        assert run_stream(predictor.create_stream(), phones, get_detections) == expected
    numbered = VideoPredictor(class_map={"0": "person", "67": "cell phone"}).create_stream()
    class_ids = np.array([0, 67])
    assert (
        run_stream(numbered, phones, lambda p: get_supervision(p, class_id=class_ids)) == expected
    )

    stream = predictor.create_stream()
    assert stream.update(draw_sample_frame(), 0, sv.Detections.empty()) == []
    started = stream.update(draw_sample_frame(), 0.2, get_supervision(PHONE_BOX, data=data))
    assert started and {event.subject_id for event in started} == {70}
    assert len(stream.update(draw_sample_frame(), 0.4, sv.Detections.empty())) == len(started)


@pytest.mark.parametrize("missing_ids", [None, [-1, -1], [70, -1]])
def test_box_without_an_id_continues_its_track_and_starts_none(predictor, missing_ids):
    stream = predictor.create_stream()
    assert stream.update(draw_sample_frame(), 0, (*get_tracks(PHONE_BOX)[:3], [70, -1])) == []
    assert stream.update(draw_sample_frame(), 0.2, get_tracks(PHONE_BOX))
    assert stream.update(draw_sample_frame(), 0.4, (*get_tracks(PHONE_BOX)[:3], missing_ids)) == []
    assert {(event.time, event.object_id) for event in stream.flush()} == {(0.4, 9)}


def test_pause_ends_relations_at_the_last_frame_before_it():
    stream = VideoPredictor(relations="hold").create_stream()
    times = [0, 0.2, 0.4, 0.6, 60, 60.2]
    events = [
        event
        for time in times
        for event in stream.update(draw_sample_frame(), time, get_tracks(PHONE_BOX))
    ]
    assert [(e.event, e.time) for e in events] == [("start", 0), ("end", 0.6), ("start", 60)]


def test_unix_timestamps_shift_only_the_times(predictor):
    phones, start = generate_phone_boxes(2), 1_800_000_000
    expected = run_stream(predictor.create_stream(), phones)
    actual = run_stream(predictor.create_stream(), phones, start=start)
    assert [
        replace(e, time=round(e.time - start, 3), start=round(e.start - start, 3)) for e in actual
    ] == expected


def test_stream_restarts_after_flush_with_new_ids(predictor):
    stream = predictor.create_stream()
    first, second = (run_stream(stream, [PHONE_BOX] * 8) for _ in range(2))
    assert [event.predicate for event in first] == [event.predicate for event in second]
    assert min(event.subject_id for event in second) > max(event.object_id for event in first)


def test_streams_in_threads_equal_streams_alone(predictor):
    def run_camera(seed):
        get_detections = get_tracks if seed % 2 else lambda phone: None
        return run_stream(
            predictor.create_stream(str(seed)), generate_phone_boxes(seed), get_detections
        )

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run_camera, range(4))) == list(map(run_camera, range(4)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": draw_sample_frame()[..., 0]}, r"BGR uint8 array, got uint8 \(120, 160\)"),
        ({"image": draw_sample_frame() / 255}, "got float64"),
        ({"image": None}, "got <class 'NoneType'>"),
        ({"image": draw_sample_frame()[:60]}, r"shape \(60, 160, 3\)"),
        ({"timestamp": 0.2}, "must increase, got 0.2 after 0.2"),
        ({"timestamp": float("nan")}, "got nan"),
        ({"timestamp": "0.4"}, "got '0.4'"),
        ({"detections": None}, "for all frames or for none"),
        ({"detections": ([PERSON_BOX], [1])}, "expected"),
        ({"detections": ([PERSON_BOX], [1, 1], ["person"])}, r"scores of shape \(2,\)"),
        ({"detections": ([PERSON_BOX], [90], ["person"])}, "got 90"),
        ({"detections": ([PERSON_BOX], [1], [0])}, "name in words, got 0"),
        ({"detections": ([[70, 10, 20, 110]], [1], ["person"])}, "inverted"),
        ({"detections": ([[0.1, 0.1, 0.5, 0.9]], [1], ["person"])}, "in pixels"),
        ({"detections": ([PERSON_BOX], [1], ["person"], ["a"])}, "1 integers"),
        ({"detections": ([PERSON_BOX], [1], ["person"], [1.5])}, "1 integers"),
        ({"detections": ([PERSON_BOX, PHONE_BOX], [1, 1], NAMES, [3, 3])}, "got 3 2 times"),
        (
            {"detections": ([PERSON_BOX] * 200, [1] * 200, ["person"] * 200, range(200))},
            "20000 pairs",
        ),
    ],
)
def test_invalid_arguments_are_named_and_change_nothing(predictor, arguments, message):
    stream, phones, events = predictor.create_stream(), generate_phone_boxes(0, 6), []
    for index, phone in enumerate(phones):
        valid = {
            "image": draw_sample_frame(phone=phone),
            "timestamp": index / 5,
            "detections": get_tracks(phone),
        }
        if index == 2:
            with pytest.raises(InputError, match=message):
                stream.update(**valid | arguments)
        events += stream.update(**valid)
    assert events + stream.flush() == run_stream(predictor.create_stream(), phones, get_tracks)


def test_memory_does_not_grow_with_new_ids(predictor):
    stream, array_counts = predictor.create_stream(), []
    tracemalloc.start()
    try:
        for index in range(60):
            stream.update(
                draw_sample_frame(),
                index / 5,
                (*get_tracks(PHONE_BOX)[:3], [2 * index, 2 * index + 1]),
            )
            if index % 20 == 19:
                gc.collect()
                only_arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
                array_counts.append(
                    len(tracemalloc.take_snapshot().filter_traces([only_arrays]).traces)
                )
    finally:
        tracemalloc.stop()
    assert 0 < array_counts[2] <= array_counts[1]


def test_dataframe_equals_the_csv_and_results_print_readably(tmp_path, predictor):
    outputs = "--output", tmp_path / "a.json", "--csv", tmp_path / "a.csv"
    detector = "--detector", "footage_samples:detect_colors"
    assert run_predict_command(write_clip(tmp_path / "a.mp4"), *detector, *outputs) == 0
    (graph,) = read_graphs(tmp_path / "a.json")
    expected = pd.read_csv(tmp_path / "a.csv")
    assert len(expected)
    pd.testing.assert_frame_equal(to_dataframe(graph), expected)
    assert list(to_dataframe(graph.without_relations()).columns) == list(expected.columns)
    assert "'a.mp4', 160x120, 10 frames, 2 tracks" in repr(graph)
    assert "person hold cell phone: 10 frames" in str(graph)
    assert str(graph.without_relations()) == repr(graph.without_relations())
    events = run_stream(predictor.create_stream("a"), [PHONE_BOX] * 5)
    assert to_dataframe(events).predicate.tolist() == [event.predicate for event in events]
