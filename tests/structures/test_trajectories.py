import numpy as np
import pytest
from samples import make_random_graph

from td2_d2.structures import RelationSpan, TrackedRelations


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_spans_get_interpolated_boxes_of_their_tracks(seed, clip):
    rng, graph = np.random.default_rng(seed), make_random_graph(seed, frames=30, presence=0.4)
    pairs, extents = rng.integers(4, size=(12, 2)), rng.integers((0, 16), (15, 34), (12, 2))
    spans = [RelationSpan(*pair, "a", "on", "b", *extent) for pair, extent in zip(pairs, extents)]
    relations = TrackedRelations.from_spans(spans, graph, clip)
    for pair, (begin, end), duration, starts in zip(
        pairs, extents, relations.durations, relations.starts
    ):
        track_frames = [graph.object_frame[graph.object_id == track] for track in pair]
        for frame_rows in track_frames if clip else ():
            begin, end = np.clip([begin, end], frame_rows[0], frame_rows[-1] + 1)
        assert duration.tolist() == [begin, end]
        for track, frame_rows, start in zip(pair, track_frames, starts):
            expected_x1 = np.interp(
                range(begin, end), frame_rows, graph.boxes[graph.object_id == track, 0]
            )
            assert relations.boxes[start : start + end - begin, 0] == pytest.approx(expected_x1)
