from dataclasses import replace
from pathlib import Path

import pytest
from dataset_samples import get_named_relations
from samples import FLAT_VOCABULARY, GROUPED_VOCABULARY, make_random_graph

from td2_d2.data.datasets import data_directory
from td2_d2.data.datasets.data_directory import load_directory_split, load_directory_vocabulary
from td2_d2.errors import InputError
from td2_d2.io.graphs import read_graphs, write_graphs
from td2_d2.utils.file_io import write_json


def write_split(path, *video_ids):
    write_graphs(
        path,
        [make_random_graph(0, FLAT_VOCABULARY, objects=8, video_id=name) for name in video_ids],
    )


def test_vocabulary_is_read_from_file_or_inferred_from_train(tmp_path):
    graph = make_random_graph(0)
    write_graphs(tmp_path / "train.json.gz", [graph])
    assert len(load_directory_vocabulary(tmp_path).predicate_groups) == 1
    assert get_named_relations(
        load_directory_split(tmp_path, "train")[0]["graph"]
    ) == get_named_relations(graph)
    write_json(tmp_path / "vocabulary.json", GROUPED_VOCABULARY)
    assert load_directory_vocabulary(tmp_path) == GROUPED_VOCABULARY
    assert (
        load_directory_split(tmp_path, "train")[0]["graph"].predicates
        == GROUPED_VOCABULARY.predicates
    )


def test_names_missing_from_train_are_dropped_with_warning(tmp_path, caplog):
    write_split(tmp_path / "train.jsonl", "a")
    graph = make_random_graph(0, FLAT_VOCABULARY, objects=8, video_id="b")
    graph = replace(graph, labels=("ball", "Cat", "fox"), predicates=("bite", "near", "watch"))
    write_graphs(tmp_path / "test.jsonl", [graph])
    expected = {
        (frame, s.lower(), p, o.lower())
        for frame, s, p, o in get_named_relations(graph)
        if not {"fox", "bite"} & {s, p, o}
    }
    assert get_named_relations(load_directory_split(tmp_path, "test")[0]["graph"]) == expected
    assert "class 'fox'" in caplog.text and "predicate 'bite'" in caplog.text
    write_json(tmp_path / "vocabulary.json", FLAT_VOCABULARY)
    with pytest.raises(InputError, match=r"test\.jsonl.*'fox' is not in the vocabulary"):
        load_directory_split(tmp_path, "test")


def test_videos_are_found_by_name_or_stem(tmp_path):
    files = {"a.mp4": "a.mp4", "b": "b.MOV", "c.mp4": "c", "day/d": "day/d.jpg", "e.1": "e.1.mp4"}
    write_split(tmp_path / "train.jsonl", *files, "e.2", "notes")
    (tmp_path / "videos/day").mkdir(parents=True)
    for name in [*files.values(), "a.avi", "b.srt", "e.mp4", "notes.txt"]:
        (tmp_path / "videos" / name).touch()
    actual = {
        record["graph"].video_id: Path(record["file_name"])
        for record in load_directory_split(tmp_path, "train")
        if "file_name" in record
    }
    assert actual == {name: tmp_path / "videos" / file for name, file in files.items()}


def test_each_file_is_read_once(tmp_path, monkeypatch):
    write_split(tmp_path / "train.jsonl", "a")
    write_split(tmp_path / "val.jsonl", "b")
    reads = []
    monkeypatch.setattr(
        data_directory, "read_graphs", lambda path: reads.append(path) or read_graphs(path)
    )
    for split in ("train", "val", "train"):
        load_directory_split(tmp_path, split)
        load_directory_vocabulary(tmp_path)
    assert [path.name for path in reads] == ["train.jsonl", "val.jsonl"]


@pytest.mark.parametrize(
    "files, message",
    [
        ({"val.json": "a"}, "there is no train"),
        ({"train.json": "a", "train.jsonl": "b"}, "keep one"),
        ({"train.json": "a", "test.json": "a"}, r"test\.json: video 'a' is also in train\.json"),
        ({"train.json": "../a", "videos/a": "a"}, "does not lie inside"),
        ({"train.json": "a", "videos/a.avi": "a", "videos/a.mp4": "a"}, "could be a.avi or a.mp4"),
    ],
)
def test_invalid_directories_are_rejected(tmp_path, files, message):
    for name, video_id in files.items():
        write_split(tmp_path / name, video_id)
    with pytest.raises(InputError, match=message):
        load_directory_split(tmp_path, "train")
