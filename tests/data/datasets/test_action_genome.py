import os
import subprocess
import sys

import numpy as np
import pytest
from dataset_samples import get_named_relations, make_object_annotation, write_action_genome

from td2_d2.data.datasets import action_genome
from td2_d2.data.datasets import label_cache as cache_module
from td2_d2.data.datasets.action_genome import load_action_genome
from td2_d2.errors import InputError

THREE_FRAMES = {number: [make_object_annotation()] for number in (30, 10, 20)}


def test_loader_converts_boxes_frame_numbers_and_directions(tmp_path):
    frames = THREE_FRAMES | {
        40: [
            make_object_annotation(),
            make_object_annotation(contacting=["touching", "wiping"]),
            make_object_annotation("bed", None),
        ]
    }
    (record,) = load_action_genome(write_action_genome(tmp_path, {"A.mp4": frames}), "train")
    graph = record["graph"]
    assert (graph.video_id, graph.width, graph.height) == ("A.mp4", 64, 48)
    assert graph.frames.tolist() == [9, 19, 29, 39]
    assert record["file_name"] == str(tmp_path / "frames/A.mp4")
    assert record["frame_files"][0] == "000010.png"
    assert graph.boxes[:2].tolist() == [[1, 2, 11, 42], [10, 5, 40, 25]]
    last = graph.object_id[graph.object_frame == 3].tolist()
    assert last[:2] == graph.object_id[:2].tolist() and last[0] == 0 and len(set(last)) == 3
    assert {relation[1:] for relation in get_named_relations(graph) if relation[0] == 9} == {
        ("person", "looking_at", "dish"),
        ("dish", "in_front_of", "person"),
        ("person", "holding", "dish"),
    }


def test_loader_filters_empty_frames_and_short_videos(tmp_path):
    videos = {
        "kept.mp4": THREE_FRAMES
        | {40: [make_object_annotation(box=None)], 50: [make_object_annotation()]},
        "short.mp4": THREE_FRAMES,
        "test.mp4": THREE_FRAMES,
    }
    write_action_genome(tmp_path, videos, [("kept.mp4", 50), ("short.mp4", 10)], ["test.mp4"])
    actual = {
        split: [
            (r["graph"].video_id, len(r["frame_files"]))
            for r in load_action_genome(tmp_path, split)
        ]
        for split in ("train", "val", "test")
    }
    assert actual == {"train": [("kept.mp4", 3)], "val": [], "test": [("test.mp4", 3)]}


def test_small_object_filter_drops_emptied_frames_and_videos(tmp_path):
    small = make_object_annotation("shoe", (16.01, 0, 16, 40))
    videos = {
        "A.mp4": THREE_FRAMES | {10: [small, make_object_annotation()], 15: [small]},
        "B.mp4": THREE_FRAMES | {10: [small]},
    }
    write_action_genome(tmp_path, videos, test=videos)
    assert len(load_action_genome(tmp_path, "test")) == 2
    (record,) = load_action_genome(tmp_path, "test", small_objects=False)
    assert record["frame_files"] == ["000010.png", "000020.png", "000030.png"]
    assert len(record["graph"].boxes) == 6  # the person is narrow too, and stays


def test_cache_is_used_until_source_changes(tmp_path, monkeypatch):
    write_action_genome(tmp_path, {"A.mp4": THREE_FRAMES})
    (parsed,) = load_action_genome(tmp_path, "train")
    with monkeypatch.context() as patch:
        patch.setattr(cache_module, "_memory_cache", {})
        patch.setattr(action_genome, "read_pickle", None)
        (cached,) = load_action_genome(tmp_path, "train")
    np.testing.assert_equal(vars(cached["graph"]), vars(parsed["graph"]))

    stats = {path: path.stat() for path in (tmp_path / "annotations").iterdir()}
    write_action_genome(tmp_path, {"B.mp4": THREE_FRAMES})
    for path, stat in stats.items():
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load_action_genome(tmp_path, "train")[0]["graph"].video_id == "B.mp4"


def test_corrupt_or_unwritable_cache_falls_back_to_parsing(
    tmp_path, monkeypatch, caplog, label_cache
):
    write_action_genome(tmp_path, {"A.mp4": THREE_FRAMES})
    load_action_genome(tmp_path, "train")
    (file,) = label_cache.rglob("*.safetensors")
    file.write_bytes(file.read_bytes()[:-20])
    monkeypatch.setattr(cache_module, "_memory_cache", {})
    assert len(load_action_genome(tmp_path, "train")) == 1
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))
    assert len(load_action_genome(tmp_path, "train")) == 1
    assert "not cached" in caplog.text


@pytest.mark.parametrize(
    "videos, message",
    [
        ({"A.mp4": {7: [make_object_annotation("piano")]}}, r"A\.mp4/000007\.png.*piano"),
        ({"..": THREE_FRAMES}, "does not lie inside"),
    ],
)
def test_invalid_annotations_are_reported(tmp_path, videos, message):
    with pytest.raises(InputError, match=message):
        load_action_genome(write_action_genome(tmp_path, videos), "train")


def test_real_label_counts_match_sttran_loader(tmp_path, shared):
    tool = shared / "tools/make_action_genome.py"
    subprocess.run([sys.executable, tool, tmp_path, "--videos", "100"], check=True)

    def count_labels(*splits):
        graphs = [r["graph"] for split in splits for r in load_action_genome(tmp_path, split)]
        frames = sum(len(graph.frames) for graph in graphs)
        return len(graphs), frames, sum(len(graph.boxes) for graph in graphs) - frames

    assert count_labels("train", "val") == (100, 2199, 4614)
    assert count_labels("test") == (100, 2240, 4539)
