import gzip
import json

import numpy as np
import pytest
from samples import GROUPED_VOCABULARY, make_random_graph

from td2_d2.errors import InputError
from td2_d2.io.graphs import read_graphs, read_vocabulary, write_graphs
from td2_d2.structures import VideoSceneGraph
from td2_d2.utils.file_io import check_outputs, join_safe_path, open_output


def to_comparable(graph):
    objects = [
        (graph.frames[frame], track, graph.labels[label], *box)
        for frame, track, label, box in zip(
            graph.object_frame, graph.object_id, graph.object_label, graph.boxes
        )
    ]
    triplets = zip(graph.relation_subject, graph.relation_predicate, graph.relation_object)
    relations = {(objects[a], graph.predicates[p], objects[b]) for a, p, b in triplets}
    return graph.video_id, graph.frames.tolist(), set(objects), relations


def make_document():
    objects = [
        {"id": 0, "label": "person", "box": [1, 2, 30, 40]},
        {"id": 5, "label": "cup", "box": [5, 6, 9, 12]},
    ]
    relations = [{"subject": 0, "predicate": "looking_at", "object": 5}]
    frames = [{"frame": 3, "objects": objects, "relations": relations}]
    return {
        "format": "td2-scene-graph/1",
        "video_id": "v",
        "width": 64,
        "height": 48,
        "frames": frames,
    }


@pytest.mark.parametrize("name", ["a.jsonl", "a b é.JSONL.gz"])
def test_graphs_round_trip(tmp_path, name):
    graphs = [make_random_graph(seed, presence=seed / 9) for seed in range(10)]
    write_graphs(tmp_path / name, graphs)
    assert list(map(to_comparable, read_graphs(tmp_path / name))) == list(
        map(to_comparable, graphs)
    )


def test_chunks_concatenate_in_memory_and_on_disk(tmp_path):
    graph = make_random_graph(0, frames=9)
    chunks = [graph.select_frames(np.arange(9) // 4 == chunk_index) for chunk_index in (0, 5, 1, 2)]
    write_graphs(tmp_path / "a.json", chunks)
    assert to_comparable(read_graphs(tmp_path / "a.json")[0]) == to_comparable(graph)
    assert to_comparable(VideoSceneGraph.cat(chunks)) == to_comparable(graph)


def test_read_graphs_normalizes_names_bom_and_crlf(tmp_path):
    text = json.dumps(make_document())
    (tmp_path / "clean.json").write_text(text)
    variant = text.replace("looking_at", "Looking at").replace('"cup"', '"CUP "')
    (tmp_path / "variant.jsonl").write_bytes(f"\ufeff{variant}\r\n\r\n".encode())
    clean, variant = (
        read_graphs(tmp_path / n, GROUPED_VOCABULARY)[0] for n in ("clean.json", "variant.jsonl")
    )
    assert to_comparable(clean) == to_comparable(variant)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"object": 5', '"object": 6', "frame 3: a relation references id 6"),
        ('"cup"', '"mug"', "frame 3: the class 'mug' is not in the vocabulary"),
        ('"looking_at"', '"eyeing"', "the predicate 'eyeing'"),
        ("[5, 6, 9, 12]", "[15, 6, 9, 12]", "inverted"),
        ("[5, 6, 9, 12]", "[5, 6, 900, 1200]", "far outside"),
        ("[5, 6, 9, 12]", "[5, 6, NaN, 12]", "no NaN"),
        ("[5, 6, 9, 12]", "[5, 6, 9]", r"objects\[1\].box"),
        ("5}]}]}", "5}]}", "valid JSON"),
        ("5}]}]}", '5}]}, {"frame": 3, "objects": []}]}', "frame 3 comes twice"),
        ('"objects": [', '"objects": [{"id": 5, "label": "cup", "box": [1,1,2,2]},', "id comes"),
        ("graph/1", "graph/2", "format"),
    ],
)
def test_read_graphs_reports_location_of_invalid_content(tmp_path, old, new, message):
    (tmp_path / "bad.jsonl").write_text(json.dumps(make_document()).replace(old, new))
    with pytest.raises(InputError, match=f"bad.jsonl: line 1: .*{message}"):
        read_graphs(tmp_path / "bad.jsonl", GROUPED_VOCABULARY)


def test_fuzzed_files_raise_only_input_error(tmp_path):
    rng = np.random.default_rng(0)
    text = json.dumps(make_document()).encode()
    rejected_count = 0
    for trial in range(400):
        path = tmp_path / ("a.json.gz" if trial % 2 else "a.json")
        data = bytearray(gzip.compress(text) if trial % 2 else text)
        data[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(data[: rng.integers(len(data))] if trial % 5 == 0 else data)
        try:
            read_graphs(path)
        except InputError:
            rejected_count += 1
    assert rejected_count > 300


def test_vocabulary_errors_name_the_file(tmp_path):
    groups = [{"name": "g", "predicates": ["on", "On"]}]
    (tmp_path / "v.json").write_text(json.dumps({"objects": ["a"], "predicate_groups": groups}))
    with pytest.raises(InputError, match=r"v\.json: .*'on' is listed 2 times"):
        read_vocabulary(tmp_path / "v.json")


def test_failed_write_preserves_existing_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), open_output(tmp_path / "a") as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_input_overwrite_and_path_traversal_are_rejected(tmp_path):
    with pytest.raises(InputError, match="also an input"):
        check_outputs([tmp_path / "x" / ".." / "a"], [tmp_path / "a"])
    for name in ("../a", "/etc/a", "a/../../b"):
        with pytest.raises(InputError, match="does not lie inside"):
            join_safe_path(tmp_path, name)
