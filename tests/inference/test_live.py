"""Live prediction through the Python API: latency, scores and relation events."""

import gc
import tracemalloc
from itertools import islice, repeat

import numpy as np
import pytest
from footage_samples import detect_colors, draw_sample_frame, get_label_triplets, write_clip
from model_samples import C4, run_train_command, write_data
from samples import FLAT_VOCABULARY

from td2_d2 import VideoPredictor, VideoSceneGraph, relation_events
from td2_d2.data.windows import CausalWindows
from td2_d2.errors import InputError
from td2_d2.structures import (
    FrameBatch,
    SpanSelector,
    SpanSettings,
    list_spans,
    select_span_relations,
)

DISTANT_PHONE_FRAME = draw_sample_frame(phone=[130, 100, 140, 116])


def measure_latencies(predictor, frame_count=30, **options):
    """Return, for each chunk, the number of later frames consumed before it was yielded."""
    consumed = []
    frames = (consumed.append(index) or draw_sample_frame() for index in range(frame_count))
    chunks = predictor.stream(frames, fps=5, live=True, **options)
    records = [(chunk.frames.tolist(), chunk.times.tolist(), consumed[-1]) for chunk in chunks]
    assert [record[:2] for record in records] == [([n], [n / 5]) for n in range(frame_count)]
    return [latest - index for (index,), _, latest in records]


@pytest.mark.parametrize("all_scores", [False, True])
@pytest.mark.parametrize("overrides", [[], ["TEST.SPANS.SMOOTH", 9, "TEST.SPANS.HYSTERESIS", 0.3]])
def test_live_latency_is_three_frames(overrides, all_scores):
    predictor = VideoPredictor(overrides=overrides, detector=detect_colors)
    assert max(measure_latencies(predictor, all_scores=all_scores)) == 3


def test_sgdet_model_has_zero_latency(tmp_path):
    data = write_data(tmp_path / "data", pixels=True, train=2)
    assert run_train_command(data, tmp_path / "model", C4 | {"MODEL.TASK": "sgdet"}) == 0
    assert max(measure_latencies(VideoPredictor(tmp_path / "model"), 8, rate=5)) == 0


def test_static_scene_scores_match_offline_prediction():
    predictor = VideoPredictor(detector=detect_colors)
    live, offline = (
        predictor([draw_sample_frame()] * 12, fps=5, live=flag) for flag in (True, False)
    )
    assert ("person", "hold", "cell phone") in get_label_triplets(live)
    assert live.relation_score == pytest.approx(offline.relation_score, abs=1e-6)


def test_event_times_match_scene():
    predictor = VideoPredictor(detector=detect_colors, relations="hold")
    frames = (
        [draw_sample_frame(phone=[0] * 4)] * 10
        + [draw_sample_frame()] * 15
        + [draw_sample_frame(phone=[0] * 4)] * 10
    )
    start, end = relation_events(predictor.stream(frames, fps=5, live=True))
    assert (start.event, start.subject, start.object) == ("start", "person", "cell phone")
    assert (start.time, end.event, end.start, end.time) == (2.0, "end", 2.0, 5.0)


def test_fps_must_be_positive_and_requires_array_input(tmp_path):
    predictor = VideoPredictor(detector=detect_colors)
    assert predictor([draw_sample_frame()] * 30, fps=30).frames.tolist() == [0, 6, 12, 18, 24]
    with pytest.raises(InputError, match="above 0"):
        predictor([draw_sample_frame()], fps=0)
    with pytest.raises(InputError, match="fps is for arrays"):
        predictor(write_clip(tmp_path / "a.mp4"), fps=5)


def test_memory_is_bounded_as_track_count_grows():
    scenes = (
        image
        for _ in repeat(0)
        for image in [draw_sample_frame()] * 4 + [255 - DISTANT_PHONE_FRAME] * 4
    )
    chunks = VideoPredictor(detector=detect_colors).stream(scenes, fps=5, live=True)
    events, array_counts = relation_events(chunks), []
    tracemalloc.start()
    try:
        for _ in range(3):
            last_event = list(islice(events, 30))[-1]
            gc.collect()
            numpy_filter = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
            array_counts.append(
                len(tracemalloc.take_snapshot().filter_traces([numpy_filter]).traces)
            )
    finally:
        tracemalloc.stop()
    assert last_event.subject_id > 50 and 0 < array_counts[2] <= array_counts[1]


def split_frames(graph):
    return [graph.select_frames(graph.frames == index) for index in graph.frames]


def get_relations(graph):
    pair_ids = graph.object_id[[graph.relation_subject, graph.relation_object]]
    return set(zip(graph.frames[graph.relation_frame], *pair_ids, graph.relation_predicate))


def build_random_score_graph(seed):
    rng = np.random.default_rng(seed)
    frame_count = 60
    rows = np.arange(frame_count).repeat(2)
    return VideoSceneGraph(
        "v",
        99,
        99,
        5.0,
        FLAT_VOCABULARY.objects,
        FLAT_VOCABULARY.predicates[:2],
        frames=np.arange(frame_count),
        object_frame=rows,
        object_id=np.tile([7, 3], frame_count),
        object_label=np.tile([1, 0], frame_count),
        boxes=np.tile([0.0, 0, 9, 9], (2 * frame_count, 1)),
        object_score=np.ones(2 * frame_count),
        relation_subject=2 * rows,
        relation_predicate=np.tile([0, 1], frame_count),
        relation_object=2 * rows + 1,
        relation_score=rng.random(2 * frame_count),
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "settings", [{}, {"hysteresis": 0.5}, {"min_length": 3}, {"max_gap": 2, "min_length": 4}]
)
def test_zero_lookahead_selection_matches_offline_selection_on_prefix(seed, settings):
    graph, settings = build_random_score_graph(seed), SpanSettings(**settings)
    for index, chunk in enumerate(SpanSelector(settings, 0).process_all(split_frames(graph))):
        prefix = select_span_relations(graph.select_frames(graph.frames <= index), settings)
        assert get_relations(chunk) == {row for row in get_relations(prefix) if row[0] == index}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("max_gap", [0, 2])
def test_events_match_graph_spans(seed, max_gap):
    graph = VideoSceneGraph.cat(
        list(
            SpanSelector(SpanSettings(max_gap=max_gap, fps=5), 0).process_all(
                split_frames(build_random_score_graph(seed))
            )
        )
    )
    events = list(relation_events([graph]))
    end_events = {(e.predicate, e.start, e.frame, e.score) for e in events if e.event == "end"}
    assert len(events) == 2 * len(end_events) > 4
    assert end_events == {
        (s.predicate, s.begin / 5, min(s.end, 59), round(s.score, 4)) for s in list_spans(graph)
    }


@pytest.mark.parametrize("step", [1, 3])
def test_causal_window_ends_at_current_frame_with_training_stride(step):
    frames = [FrameBatch(VideoSceneGraph("v", 9, 9, frames=np.array([n]))) for n in range(40)]
    for index, ((clip,), output_frames) in enumerate(
        CausalWindows(FrameBatch.cat, 32, step).process_all(frames)
    ):
        assert output_frames.tolist() == [index]
        assert clip.frame_number.tolist() == list(range(index, -1, -step))[:5][::-1]
