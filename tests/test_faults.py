"""Regression tests for the inputs in ../shared/faults."""

import csv
import shutil
from pathlib import Path

import pytest
from footage_samples import run_predict_command
from model_samples import assert_refused

from td2_d2 import read_graphs
from td2_d2.cli.main import main


@pytest.fixture
def enter_fault(shared, tmp_path, monkeypatch):
    def copy_and_enter(name):
        monkeypatch.chdir(shutil.copytree(shared / "faults" / name, tmp_path / name))
        for path in (Path(), *Path().rglob("*")):
            path.chmod(0o755)

    return copy_and_enter


def run_predict(boxes, video="clip.mp4", *arguments):
    """Run ``td2 predict`` and return its exit status."""
    if Path(video).is_dir():
        return run_predict_command(
            video, "--boxes", boxes, "--output", "g.jsonl", "--csv", "spans", *arguments
        )
    return run_predict_command(
        video, "--boxes", boxes, "--output", "g.json", "--csv", "s.csv", *arguments
    )


def run_prepare(directory):
    return main(["prepare", "labels", directory, "--output", "out"])


def read_hold_spans(path="s.csv"):
    rows = csv.DictReader(Path(path).read_text().splitlines())
    return [
        (row["object"], float(row["start"]), float(row["end"]))
        for row in rows
        if row["predicate"] == "hold"
    ]


def read_track_classes():
    (graph,) = read_graphs("g.json")
    return {
        (track_id, graph.labels[label])
        for track_id, label in zip(graph.object_id, graph.object_label)
    }


def test_track_gap_splits_span(enter_fault):
    enter_fault("absence")
    assert run_predict("boxes.csv") == 0
    assert read_hold_spans() == [("cell phone", 0, 0.3333), ("cell phone", 1.6667, 2)]


def test_browser_webm_frame_rate_is_inferred(enter_fault, capsys):
    enter_fault("webm-1000-fps")
    assert run_predict("early.csv", "data/videos/clip.webm") == 0
    assert read_graphs("g.json")[0].fps == pytest.approx(25)
    assert_refused(capsys, run_prepare("data"), "line 2")


def test_corrupt_video_is_rejected(enter_fault, capsys):
    enter_fault("damaged-video")
    assert run_predict("t.csv", "good.mkv") == 0 and read_hold_spans()[0][1] == 14
    assert_refused(capsys, run_predict("t.csv", "damaged.mkv"), "damaged.mkv", "frame")


def test_class_change_keeps_one_span(enter_fault):
    enter_fault("class-change")
    assert run_predict("cc.csv") == 0 and main(["view", "g.json", "--csv", "v.csv"]) == 0
    assert read_hold_spans() == read_hold_spans("v.csv") == [("cell phone", 0, 2)]


def test_blank_id_creates_one_new_track(enter_fault):
    enter_fault("one-blank-id")
    assert run_predict("all_ids.csv") == 0
    original = read_track_classes()
    assert run_predict("one_blank.csv") == 0
    assert read_track_classes() == original | {(max(original)[0] + 1, "cup")}


@pytest.mark.parametrize(
    ("name", "file", "classes"),
    [
        ("class-column-ignored", "category_name.csv", {"person", "cell phone", "bicycle"}),
        ("mot-class-zero", "boxes.txt", {"person", "cup"}),
        ("csv-class-and-name", "boxes.csv", {"person", "cup"}),
    ],
)
def test_classes_are_preserved(enter_fault, capsys, name, file, classes):
    enter_fault(name)
    assert run_predict(file) == 0 and {label for _, label in read_track_classes()} == classes
    printed = capsys.readouterr().out
    assert all(label in printed for label in classes)


@pytest.mark.parametrize(
    ("name", "file", "option"),
    [
        ("class-column-ignored", "class_id.csv", "--classes"),
        ("class-column-ignored", "mot10.txt", "--classes"),
        ("class-column-ignored", "mot7.txt", "--classes"),
        ("mot-corners-as-size", "boxes.txt", "--box-format"),
        ("percent-boxes", "boxes.csv", "--box-units"),
    ],
)
def test_ambiguous_tracks_are_rejected(enter_fault, capsys, name, file, option):
    enter_fault(name)
    assert_refused(capsys, run_predict(file), file, option)


def test_batch_processes_only_videos_with_tracks(enter_fault, capsys):
    enter_fault("batch-csv-other-video")
    assert_refused(capsys, run_predict("garden_only.csv", "vids"), "kitchen")
    assert [graph.video_id for graph in read_graphs("g.jsonl")] == ["garden.mp4"]
    enter_fault("batch-skips-videos")
    assert run_predict("t.csv", "vids") == 0 and len(read_graphs("g.jsonl")) == 7


@pytest.mark.parametrize(
    ("name", "directory", "frames"),
    [("stop-s-header", "data", 13), ("tsv-milliseconds", "data", 3), ("decomposed-name", "L", 30)],
)
def test_prepare_labels_counts_expected_frames(enter_fault, name, directory, frames):
    enter_fault(name)
    assert run_prepare(directory) == 0
    assert len(read_graphs("out/train.jsonl.gz")[0].relation_score) == frames


def test_excel_converted_times_are_rejected(enter_fault, capsys):
    enter_fault("excel-times")
    assert_refused(capsys, run_prepare("L"), "00:03:00")


def test_reversed_relations_are_rejected(enter_fault, capsys):
    enter_fault("reversed-relations")
    files = ["--truth", "truth.json", "--predictions", "predictions.json", "--output", "r.json"]
    assert_refused(capsys, main(["evaluate", "frames", *files]), "spatial", "wrong way")
