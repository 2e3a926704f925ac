from dataclasses import astuple, replace

import numpy as np
import pytest
from samples import FLAT_VOCABULARY, make_random_graph

from td2_d2.structures import (
    SpanJoining,
    SpanMerger,
    SpanSelector,
    Timeline,
    VideoSceneGraph,
    blocks,
    find_candidate_pairs,
    list_spans,
    select_span_relations,
    smooth_scores,
)
from td2_d2.structures.spans.selection import SpanSettings, find_spans
from td2_d2.structures.spans.weighting import ObjectWeighting


def make_pair_graph(scores, frames=None, **fields):
    """Return a graph of a cat (id 7) and a ball (id 3), with one row of ``scores`` per frame."""
    scores = np.array(scores, float).reshape(len(scores), -1)
    count, predicates = scores.shape
    row = np.repeat(np.arange(count), predicates)
    graph = VideoSceneGraph(
        "v",
        99,
        99,
        labels=FLAT_VOCABULARY.objects,
        predicates=FLAT_VOCABULARY.predicates[:predicates],
        frames=np.arange(count) if frames is None else np.array(frames),
        object_frame=np.repeat(np.arange(count), 2),
        object_id=np.tile([7, 3], count),
        object_label=np.tile([1, 0], count),
        boxes=np.tile([0.0, 0, 9, 9], (2 * count, 1)),
        object_score=np.ones(2 * count),
        relation_subject=2 * row,
        relation_predicate=np.tile(np.arange(predicates), count),
        relation_object=2 * row + 1,
        relation_score=scores.ravel(),
    )
    return replace(graph, **fields)


def find_span_ranges(graph, **settings):
    return [(span.begin, span.end) for span in find_spans(graph, SpanSettings(**settings))]


def make_irregular_graph(seed):
    rng = np.random.default_rng(seed)
    graph = make_random_graph(seed, FLAT_VOCABULARY, frames=25, objects=3, presence=0.9)
    frames = rng.integers(1, 6, 25).cumsum()
    scores = rng.random(len(graph.relation_score))
    return replace(graph, frames=frames, times=frames / 7, fps=7.0, relation_score=scores)


def list_relation_rows(graph):
    ids = graph.object_id
    keys = zip(ids[graph.relation_subject], ids[graph.relation_object], graph.relation_predicate)
    return list(zip(keys, graph.frames[graph.relation_frame], graph.relation_score))


def test_find_spans_applies_each_temporal_filter():
    graph = make_pair_graph([0.1, 0.9, 0.9, 0.4, 0.9, 0.9, 0.1, 0.1, 0.1, 0.6, 0.1, 0.4, 0.1])
    assert find_span_ranges(graph) == [(1, 3), (4, 6), (9, 10)]
    assert find_span_ranges(graph, smooth=1) == [(0, 6)]
    assert find_span_ranges(graph, hysteresis=0.3) == [(1, 6), (9, 10)]
    assert find_span_ranges(graph, max_gap=1) == [(1, 6), (9, 10)]
    assert find_span_ranges(graph, min_length=2) == [(1, 3), (4, 6)]
    assert find_span_ranges(graph, max_gap=1, max_spans=1) == [(1, 6)]


def test_span_has_labels_score_and_timestamps():
    graph = make_pair_graph([0, 0.6, 0.8, 1, 0], frames=[0, 10, 20, 30, 40], fps=10.0)
    graph.object_label[2] = 2  # one frame misclassifies the cat as a dog
    graph.object_score[1::2] = 0.5
    (span,) = find_spans(graph)
    assert astuple(span) == pytest.approx((7, 3, "cat", "chase", "ball", 5, 35, 0.4, 0.5, 3.5))
    (span,) = find_spans(make_pair_graph([0, 1, 1], times=np.array([0, 1, 4.0])))
    assert (span.start_seconds, span.end_seconds) == (1, 6)
    assert find_spans(make_pair_graph([1]))[0].start_seconds is None


def test_reach_extends_both_sides_and_spans_split_at_gaps():
    graph = make_pair_graph([1, 1, 0, 1, 1], frames=[15, 30, 45, 60, 150])
    assert find_span_ranges(graph, reach=15) == [(0, 45), (45, 75), (135, 165)]


def test_find_spans_applies_top_k_and_per_predicate_thresholds():
    graph = make_pair_graph([[0.3, 0.2, 0.1], [0.1, 0.2, 0.3]])
    spans = find_spans(graph, SpanSettings(threshold=0, top_k=2))
    actual = [(span.predicate, span.begin, span.end) for span in spans]
    assert actual == [("chase", 0, 1), ("near", 0, 2), ("watch", 1, 2)]
    assert [s.predicate for s in find_spans(graph, SpanSettings([1, 0.2, 1]))] == ["near"]


def test_find_spans_is_empty_without_passing_scores():
    settings = SpanSettings(smooth=2, hysteresis=0.1, top_k=1)
    assert find_spans(VideoSceneGraph("v", 9, 9), settings) == []
    assert find_spans(make_pair_graph([0, 0]), settings) == []


@pytest.mark.parametrize("seed", range(3))
def test_smooth_scores_matches_reference_loop(seed):
    graph = make_irregular_graph(seed)
    table = list_relation_rows(graph)
    expected = [
        np.mean([s for k, f, s in table if k == key and abs(f - frame) <= 6])
        for key, frame, _ in table
    ]
    assert smooth_scores(graph, 6).relation_score == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_spans_cover_exactly_the_frames_over_the_threshold(seed):
    graph = make_irregular_graph(seed)
    covered = [
        ((span.subject, span.object, FLAT_VOCABULARY.predicates.index(span.predicate)), frame)
        for span in find_spans(graph)
        for frame in graph.frames
        if span.begin <= frame < span.end
    ]
    assert sorted(covered) == sorted(
        (key, f) for key, f, score in list_relation_rows(graph) if score >= 0.5
    )


@pytest.mark.parametrize("fps", [15, 30, 60, None])
@pytest.mark.parametrize("stride", [1, 3, 6])
def test_span_ends_at_absence_but_not_at_sampling_gap(fps, stride):
    second = np.arange(0, 60, stride)
    graph = make_pair_graph(np.ones(2 * len(second)), np.r_[second, 18_000 + second], fps=fps)
    length = second[-1] + 1
    assert find_span_ranges(graph, smooth=5, max_gap=5) == [(0, length), (18_000, 18_000 + length)]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([0, 18_000], [(0, 1), (18_000, 18_001)]),
        ([0, 1, 2, 900, 1800, 1801, 1802], [(0, 3), (900, 901), (1800, 1803)]),
        ([30, 1500, 3300], [(30, 31), (1500, 1501), (3300, 3301)]),
        ([0, 3, 6, 21, 24, 27, 41, 44], [(0, 45)]),  # uneven key frames
        ([*range(10), *range(29, 120, 20)], [(0, 110)]),  # the sampling changes
        ([0, 300, 600, 900], [(0, 901)]),  # one frame in ten seconds
        ([0, 1, 2, 3, 5, 6, 7, 8, 10], [(0, 11)]),  # 25 fps sampled from 30 fps
    ],
)
def test_find_spans_handles_sparse_frames(frames, expected):
    assert find_span_ranges(make_pair_graph(np.ones(len(frames)), frames, fps=30.0)) == expected


@pytest.mark.parametrize("fps", [15, 30, 60, 120])
def test_span_durations_are_independent_of_frame_rate(fps):
    time = np.arange(6 * fps) / fps
    intervals = [(1, 2), (2.13, 3), (3.4, 4), (5, 5.13)]
    graph = make_pair_graph(sum((a <= time) & (time < b) for a, b in intervals), fps=float(fps))
    spans = find_spans(graph, SpanSettings(max_gap=6, min_length=9, fps=30))
    actual = [(span.start_seconds, span.end_seconds) for span in spans]
    assert np.array(actual) == pytest.approx(np.array([(1, 3), (3.4, 4)]), abs=1 / 15)


@pytest.mark.parametrize("stride", [1, 6])
@pytest.mark.parametrize("settings", [{}, {"max_gap": 5}, {"max_gap": 5, "fps": 30}])
def test_span_ends_at_recording_pause(stride, settings):
    frames = np.arange(0, 60, stride)
    times, last = frames / 30 + 600 * (frames >= 30), 1 - (stride - 1) / 30
    for scores, expected in ((1, [(0, last), (601, 601 + last)]), (0, [(0, last)])):
        graph = make_pair_graph(np.where(frames < 30, 1, scores), frames, times=times, fps=30.0)
        spans = find_spans(graph, SpanSettings(**settings))
        assert np.allclose([(span.start_seconds, span.end_seconds) for span in spans], expected)


def test_exclusive_group_selects_one_predicate_per_frame():
    graph = make_pair_graph([[0.3, 0.2, 0.9], [0.1, 0.2, 0.1], [0.3, 0.2, 0.9]])
    spans = find_spans(graph, SpanSettings(max_gap=3, exclusive=[0, 0, -1]))
    actual = [(span.predicate, span.begin, span.end) for span in spans]
    assert actual == [("chase", 0, 1), ("watch", 0, 3), ("near", 1, 2), ("chase", 2, 3)]


def test_hysteresis_is_unbounded_forward_and_limited_to_90_frames_backward():
    assert find_span_ranges(
        make_pair_graph([0.45] * 200 + [0.9] + [0.45] * 200), hysteresis=0.2
    ) == [(110, 401)]


@pytest.mark.parametrize("seed", range(40))
def test_chunked_selection_matches_unchunked(seed):
    rng = np.random.default_rng(seed)
    graph = make_random_graph(seed, FLAT_VOCABULARY, frames=400, objects=2, presence=0.98)
    first, second = np.flatnonzero(np.diff(graph.object_frame) == 0) + np.c_[[0, 1]]
    frames = np.where(rng.random(400) < 0.02, 40, rng.integers(1, 2 + seed % 3, 400)).cumsum()
    drift = np.sin(rng.normal(0, 0.2, (len(first), 3)).cumsum(0)) / 4
    graph = replace(
        graph,
        frames=frames,
        times=(frames + rng.uniform(0, 0.5, 400)) / 30 + 9 * (rng.random(400) < 0.01).cumsum(),
        joining=SpanJoining(steps=((1, 6),) if seed % 4 == 0 else ()),
        relation_subject=first.repeat(3),
        relation_object=second.repeat(3),
        relation_predicate=np.tile([0, 1, 2], len(first)),
        relation_score=(0.4 + drift + rng.normal(0, 0.04, drift.shape)).ravel(),
    )
    choices = {"smooth": [0, 4], "hysteresis": [0, 0.4], "max_gap": [0, 7], "min_length": [1, 20]}
    choices |= {"reach": [0, 0, 5], "top_k": [0, 2], "max_spans": [0, 0, 0, 3], "fps": [0, 15, 60]}
    settings = SpanSettings(**{name: rng.choice(values).item() for name, values in choices.items()})
    chunk_index = np.sort(rng.integers(0, 30, 400))
    chunks = list(
        SpanSelector(settings).process_all(graph.select_frames(chunk_index == n) for n in range(30))
    )
    assert len(chunks) > 1 or settings.max_spans
    concatenated = VideoSceneGraph.cat(chunks)
    assert concatenated.frames.tolist() == frames.tolist()
    assert sorted(list_relation_rows(concatenated)) == sorted(
        list_relation_rows(select_span_relations(graph, settings))
    )
    merger = SpanMerger(Timeline.from_chunks(chunks))
    for chunk in chunks:
        merger.add_chunk(chunk)
    for streamed, unchunked in zip(merger.build_spans(), list_spans(concatenated), strict=True):
        assert astuple(streamed) == pytest.approx(astuple(unchunked))


@pytest.mark.parametrize("seed", range(30))
def test_chunked_selection_with_pruning_matches_unchunked(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    graph = make_random_graph(seed, FLAT_VOCABULARY, frames=200, objects=4, presence=0.97)
    pairs = find_candidate_pairs(graph.object_frame, graph.object_label, None).repeat(3, 0)
    graph = replace(
        graph,
        object_score=rng.uniform(0.4, 1, len(graph.boxes)),
        relation_subject=pairs[:, 0],
        relation_object=pairs[:, 1],
        relation_predicate=np.tile([0, 1, 2], len(pairs) // 3),
    )
    # Scores are low except for one burst in each series, so most are pruned from the buffer.
    ids = graph.object_id[pairs.T]
    onset = rng.integers(0, 200, (4, 4, 3))[*ids, graph.relation_predicate]
    is_high = (graph.relation_frame - onset) // 12 == 0
    graph = replace(graph, relation_score=rng.uniform(0, 0.25, len(pairs)) + 0.7 * is_high)
    choices = {"smooth": [1, 4], "hysteresis": [0, 0.4], "max_gap": [0, 7], "min_length": [1, 9]}
    choices |= {"top_k": [0, 0, 0, 1], "fps": [0, 15], "exclusive": [(), (), (0, 0, -1)]}
    choices |= {"weighing": [None, None, None, ObjectWeighting(0.5, 0.8, 0.9)]}
    settings = SpanSettings(
        **{key: values[rng.integers(len(values))] for key, values in choices.items()}
    )
    expected = sorted(list_relation_rows(select_span_relations(graph, settings)))

    monkeypatch.setattr(blocks, "BLOCK_SIZE", 200)
    chunks = (graph.select_frames(graph.frames // 3 == number) for number in range(67))
    concatenated = VideoSceneGraph.cat(list(SpanSelector(settings).process_all(chunks)))
    assert expected and sorted(list_relation_rows(concatenated)) == expected
