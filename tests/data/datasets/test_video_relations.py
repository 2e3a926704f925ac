import numpy as np
import pytest
from dataset_samples import get_named_relations, write_annotation

from td2_d2.data.datasets import label_cache as cache_module
from td2_d2.data.datasets.segments import build_segment_graph, compute_segments
from td2_d2.data.datasets.video_relations import VIDOR, VIDVRD
from td2_d2.errors import InputError
from td2_d2.io.challenge import read_annotation
from td2_d2.structures.spans.selection import SpanSettings, find_spans

PET_TRACKS = [("dog", 0, 100), ("cat", 0, 100)]


@pytest.mark.parametrize(
    "length, expected",
    [
        (0, []),
        (1, [(0, 0, 1)]),
        (15, [(0, 7, 15)]),
        (16, [(0, 15, 16)]),
        (30, [(0, 15, 30)]),
        (35, [(0, 15, 30), (15, 30, 35)]),
    ],
)
def test_segments_cover_short_videos_and_tails(length, expected):
    assert list(zip(*compute_segments(length))) == expected


@pytest.mark.parametrize("seed", range(20))
def test_segment_graph_matches_per_frame_reference(tmp_path, seed):
    rng = np.random.default_rng(seed)
    tracks = [(name, *sorted(rng.choice(120, 2, replace=False).tolist())) for name in "abcd"]
    relations = []
    for index in range(12):
        s, o = rng.choice(4, 2, replace=False).tolist()
        overlap = range(max(tracks[s][1], tracks[o][1]), min(tracks[s][2], tracks[o][2]) + 1)
        if len(overlap) > 1:
            relations.append((s, f"p{index}", o, *sorted(rng.choice(overlap, 2, False).tolist())))
    write_annotation(tmp_path / "v.json", tracks, relations)
    annotation = read_annotation(tmp_path / "v.json")
    graph = build_segment_graph(annotation.to_tracks(), annotation.to_spans())

    centers = graph.frames.tolist()

    def find_nearest_center(frame):
        return min(centers, key=lambda center: abs(center - frame))

    boxes = {
        (find_nearest_center(frame), name): min(
            range(begin, end), key=lambda f: abs(f - find_nearest_center(frame))
        )
        for name, begin, end in tracks
        for frame in range(begin, end)
    }
    names = [graph.labels[label] for label in graph.object_label]
    assert dict(zip(zip(graph.frames[graph.object_frame], names), graph.boxes[:, 0])) == boxes
    expected = set()
    for s, predicate, o, begin, end in relations:
        active_centers = [
            center
            for first, center, last in zip(*compute_segments(annotation.frame_count))
            if np.mean([begin <= frame < end for frame in range(first, last)]) > 0.5
        ]
        for center in active_centers or [find_nearest_center((begin + end - 1) / 2)]:
            if {(center, "abcd"[s]), (center, "abcd"[o])} <= boxes.keys():
                expected.add((center, "abcd"[s], predicate, "abcd"[o]))
    assert get_named_relations(graph) == expected


def test_vidvrd_loads_partially_labeled_segments(tmp_path, monkeypatch):
    write_annotation(
        tmp_path / "train/a.json", PET_TRACKS, [(0, "chase", 1, 15, 60)], frame_count=140
    )
    write_annotation(
        tmp_path / "test/b.json", [*PET_TRACKS, ("ball", 0, 9)], [(1, "bite", 2, 0, 9)]
    )
    assert VIDVRD.load_vocabulary(tmp_path).objects == ("ball", "cat", "dog")
    monkeypatch.setattr(cache_module, "_memory_cache", {})
    (record,) = VIDVRD.load_split(tmp_path, "train")
    assert record["graph"].predicates == ("bite", "chase")
    assert record["labelled"].tolist() == [False, True, True, False, False, False]
    assert record["file_name"] == str(tmp_path / "videos/a.mp4")
    assert record["annotation_file"] == str(tmp_path / "train/a.json")
    (span,) = find_spans(record["graph"], SpanSettings(reach=15))
    assert (span.triplet, span.begin, span.end) == (("dog", "chase", "cat"), 15, 60)

    write_annotation(tmp_path / "train/c.json", [], [], trajectories=[])
    assert [len(r["labelled"]) for r in VIDVRD.load_split(tmp_path, "train")] == [6, 0]
    write_annotation(tmp_path / "test/a.json", PET_TRACKS, [])
    with pytest.raises(InputError, match="'a' is also in"):
        VIDVRD.load_split(tmp_path, "train")


def test_vidor_loads_nested_annotations(tmp_path):
    path = tmp_path / "annotation/validation/0001/7.json"
    write_annotation(path, PET_TRACKS, [(0, "chase", 1, 40, 44)], video_path="0001/7.mp4")
    (record,) = VIDOR.load_split(tmp_path, "val")
    assert record["file_name"] == str(tmp_path / "video/0001/7.mp4") and "labelled" not in record
    assert get_named_relations(record["graph"]) == {(45, "dog", "chase", "cat")}
    with pytest.raises(InputError, match=r"annotation/training is missing.*DETECTRON2_DATASETS"):
        VIDOR.load_split(tmp_path, "train")
    write_annotation(path, PET_TRACKS, [], video_path="../7.mp4")
    with pytest.raises(InputError, match=r"7\.json.*does not lie inside"):
        VIDOR.load_split(tmp_path, "val")
