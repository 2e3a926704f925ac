"""Spans between tracks with gaps, compared with a per-frame reference."""

from itertools import groupby

import numpy as np
import pytest
from samples import make_random_graph

from td2_d2.data.datasets.span_labels import FrameTimes, Tracks, label_with_spans
from td2_d2.io.tabular.span_table import SpanRow

FRAME_COUNT, BLOCK_SIZE = 200, 10  # gaps are multiples of a block, which exceeds the dropout limit


@pytest.mark.parametrize("seed", range(10))
def test_span_relations_and_cuts_match_per_frame_reference(seed):
    rng, graph = (
        np.random.default_rng(seed),
        make_random_graph(0, frames=FRAME_COUNT, objects=2, presence=1),
    )
    has_box = (rng.random((FRAME_COUNT // BLOCK_SIZE, 2)) < (0.9, 0.6)).repeat(BLOCK_SIZE, 0)
    graph, has_both_boxes = graph.select_objects(has_box.ravel()), has_box.all(1)
    timeline = FrameTimes([None] * FRAME_COUNT, None)
    for first, last in np.sort(rng.integers(FRAME_COUNT, size=(20, 2))).tolist():
        frames, track_ids = range(first, last + 1), rng.permutation(2).tolist()
        runs = [
            (is_covered, list(run))
            for is_covered, run in groupby(frames, has_both_boxes.__getitem__)
        ]
        covered = [(run[0], run[-1]) for is_covered, run in runs if is_covered]
        assert Tracks(graph, timeline).get_covered_ranges(*track_ids, first, last) == covered
        if covered:
            row = SpanRow(2, str(track_ids[0]), "on", str(track_ids[1]), None, (first, last))
            labeled, (label,) = label_with_spans(graph, [row], timeline)
            assert labeled.relation_frame.tolist() == [
                frame for frame in frames if has_both_boxes[frame]
            ]
            assert set(labeled.object_id[labeled.relation_subject]) == {track_ids[0]}
            gaps = [len(run) for is_covered, run in runs if not is_covered]
            assert label.cut_length == sum(length for length in gaps if length > 1)
