"""Objects' ``features``: in files, in graphs, and as the ``extras`` of clips."""

import json
from dataclasses import replace

import numpy as np
import pytest
from samples import make_random_graph

from td2_d2 import ClipFeatures, read_graphs, write_graphs
from td2_d2.data.datasets.segments import build_segment_graph
from td2_d2.data.feature_cache import FeatureCache
from td2_d2.errors import InputError
from td2_d2.visualize.comparison import compare_graphs


def make_graph_with_box_feature(seed):
    """Return a graph in which each object's feature is its box, to detect misaligned rows."""
    graph = make_random_graph(seed, frames=40)
    return replace(graph, features={"my.box": graph.boxes.copy()})


@pytest.mark.parametrize("seed", range(5))
def test_feature_rows_stay_aligned_with_objects_and_pairs(seed, tmp_path):
    rng, graph = np.random.default_rng(seed), make_graph_with_box_feature(seed)
    write_graphs(tmp_path / "a.json", [graph])
    halves = [graph.select_frames(graph.frames % 2 == odd) for odd in (1, 0)]
    for transformed in (
        read_graphs(tmp_path / "a.json")[0],
        graph.select_objects(rng.random(len(graph.boxes)) < 0.5),
        graph.objects_in(np.flatnonzero(rng.random(40) < 0.5)),
        graph.cat(halves).in_frame_order(),
        build_segment_graph(graph),
    ):
        assert np.array_equal(transformed.features["my.box"], transformed.boxes)
    assert len(compare_graphs(graph, make_graph_with_box_feature(seed + 1))[0].boxes) > len(
        graph.boxes
    )

    clips = [ClipFeatures.from_graph(half).paired(None) for half in halves]
    clips = ClipFeatures.cat(
        [replace(c, pair_extras={"pair_boxes": c.boxes[c.pairs]}) for c in clips]
    )
    cache = FeatureCache(tmp_path, "model", compact=True)
    cache.write_entry("key", clips.select_frames(rng.random(40) < 0.7))
    clips = cache.read_entry("key")
    clips = clips.select_pairs(rng.random(len(clips.pairs)) < 0.5)
    assert np.array_equal(clips.extras["my.box"], clips.boxes.astype(np.float32))
    assert np.array_equal(clips.pair_extras["pair_boxes"], clips.boxes[clips.pairs])


def read_graph_with_fields(tmp_path, *extras):
    objects = [{"id": i, "label": "cup", "box": [0, 0, 9, 9]} | x for i, x in enumerate(extras)]
    video = {"format": "td2-scene-graph/1", "video_id": "v", "width": 20, "height": 20}
    (tmp_path / "a.json").write_text(
        json.dumps(video | {"frames": [{"frame": 0, "objects": objects}]})
    )
    return read_graphs(tmp_path / "a.json")[0]


def test_partial_feature_round_trips_and_is_filled_with_nan(tmp_path, caplog):
    graph = read_graph_with_fields(
        tmp_path, {"features": {"pose": [1, 2], "depth": 0.4}}, {"features": {"depth": [3]}}
    )
    write_graphs(tmp_path / "b.json", [graph])
    objects = json.loads((tmp_path / "b.json").read_text())["frames"][0]["objects"]
    assert [item["features"] for item in objects] == [
        {"pose": [1, 2], "depth": [0.4]},
        {"depth": [3]},
    ]
    clips = [
        ClipFeatures.from_graph(each) for each in (graph, read_graph_with_fields(tmp_path, {}))
    ]
    assert clips[0].extras["depth"].shape == (2, 1) and not caplog.text
    extras = ClipFeatures.cat(clips).extras
    np.testing.assert_equal(extras.get("pose"), [[1, 2], [np.nan] * 2, [np.nan] * 2])
    for name, phrase in (("pose", "some objects lack"), ("size", "all objects lack")):
        with pytest.raises(InputError, match=phrase):
            extras[name]


@pytest.mark.parametrize("value", ["far", [], [[1]], [1, None], [1e39], [1, 2], True])
def test_invalid_feature_is_rejected(tmp_path, value):
    with pytest.raises(InputError, match=r"a\.json.*feature"):
        read_graph_with_fields(
            tmp_path, {"features": {"depth": [1]}}, {"features": {"depth": value}}
        )


def test_cat_rejects_different_feature_lengths(tmp_path):
    clips = [
        ClipFeatures.from_graph(read_graph_with_fields(tmp_path, {"features": {"a": [1] * n}}))
        for n in (1, 2)
    ]
    with pytest.raises(InputError, match="same length"):
        ClipFeatures.cat(clips)


def test_unknown_object_fields_log_warning(tmp_path, caplog):
    assert not read_graph_with_fields(tmp_path, {"depth": 0.4}, {"Features": {}}).features
    assert "not read: Features, depth" in caplog.text
