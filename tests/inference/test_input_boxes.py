"""Input tracks keep their ids with every model and have one label in every output."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from browser_samples import read_page_spans
from footage_samples import PERSON_BOX, PHONE_BOX, ColorDetector, run_predict_command, write_clip
from model_samples import C4, HEADS, make_small_graph, run_train_command

from td2_d2 import VideoPredictor, read_graphs, to_networkx
from td2_d2.cli.main import main
from td2_d2.inference import pipeline
from td2_d2.structures import unify_classes_by_track

OTHER_BOX = [100, 10, 150, 110]


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_clip(tmp_path / "clip.mp4", frames=120)


def predict_from_boxes(rows, *arguments):
    lines = [",".join(map(str, [*row[:3], *row[3]])) for row in rows]
    Path("t.csv").write_text("\n".join(["frame,id,label,x1,y1,x2,y2", *lines]))
    assert (
        run_predict_command("clip.mp4", "--boxes", "t.csv", "--output", "g.json", *arguments) == 0
    )
    return read_graphs("g.json")[0]


def get_tracks(graph):
    labels = [graph.labels[label] for label in graph.object_label]
    return set(zip(graph.object_id.tolist(), labels, graph.boxes[:, 0].tolist()))


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize("model", ["starter", "unlinked", "sttran", "sgcls"])
def test_input_ids_are_preserved_and_only_blank_ids_are_linked(data, model):
    if model != "starter":
        settings = HEADS.get(model) or C4 | {"MODEL.TASK": "sgcls"}
        assert run_train_command(data, model, settings | {"MODEL.LINKING.TRUST_IDS": False}) == 0
    rows = [(f, 70 if f < 5 else 8, "person", PERSON_BOX) for f in range(10)]  # two ids, same box
    rows += [(f, "" if f == 4 else 2**30, "cup", PHONE_BOX) for f in range(10)]
    rows += [(f, "", "person", OTHER_BOX) for f in (7, 8, 9)]
    actual = get_tracks(predict_from_boxes(rows, "--model", model))
    assert {(track_id, x) for track_id, _, x in actual} == {
        (70, 20),
        (8, 20),
        (2**30, 26),
        (2**30 + 1, 100),
    }
    assert len(actual) == 4  # one class per track


def test_boxes_without_ids_are_not_linked_across_long_gap():
    rows = [(f, "", "person", PERSON_BOX) for f in (*range(10), *range(22, 30), *range(100, 110))]
    assert predict_from_boxes(rows).object_id.tolist() == [0] * 18 + [1] * 10


def test_leading_blank_ids_are_linked_to_track():
    rows = [(f, "" if f < 3 else 7, "person", PERSON_BOX) for f in range(9)]
    assert predict_from_boxes(rows).object_id.tolist() == [7] * 9


def test_sparse_track_yields_continuous_spans():
    rows = [(f, 1, "person", PERSON_BOX) for f in range(120)]
    rows += [(f, 2, "cell phone", PHONE_BOX) for f in (*range(0, 50, 5), *range(80, 120, 5))]
    predict_from_boxes(rows, "--csv", "a.csv", "--html", "p.html")
    assert main(["view", "g.json", "--csv", "b.csv"]) == 0
    hold_spans = [
        (r["start_frame"], r["end_frame"])
        for r in read_csv_rows("a.csv")
        if r["predicate"] == "hold"
    ]
    assert hold_spans == [("0", "45"), ("80", "115")] and read_csv_rows("a.csv") == read_csv_rows(
        "b.csv"
    )
    assert ("hold", 0, 4.6) in read_page_spans("p.html")


def test_segments_end_at_last_frame_and_view_filters_bridged_spans():
    rows = [(f, 1, "person", PERSON_BOX) for f in range(120)]
    rows += [(f, 2, "cell phone", PHONE_BOX) for f in range(120) if not 10 <= f < 14]
    predict_from_boxes(rows, "--csv", "a.csv", "TEST.SPANS.REACH", "3", "TEST.SPANS.MAX_GAP", "12")
    assert {(r["start_frame"], r["end_frame"]) for r in read_csv_rows("a.csv")} == {("0", "119")}
    assert main(["view", "g.json", "--csv", "b.csv", "--min-length", "115"]) == 0
    assert read_csv_rows("a.csv") == read_csv_rows("b.csv")


def test_track_has_same_label_in_all_outputs():
    rows = [(f, 7, "person", PERSON_BOX) for f in range(120)]
    rows += [(f, 12, "remote" if f < 40 else "cell phone", PHONE_BOX) for f in range(120)]
    graph = predict_from_boxes(rows, "--csv", "a.csv", "--html", "p.html")
    assert get_tracks(graph) == {(7, "person", 20), (12, "cell phone", 26)}
    assert main(["view", "g.json", "--csv", "b.csv"]) == 0
    assert read_csv_rows("a.csv") == read_csv_rows("b.csv") and {
        r["object"] for r in read_csv_rows("a.csv")
    } == {"cell phone"}
    assert "remote" not in Path("p.html").read_text().split('id="data"')[1].split("</")[0]


def test_detected_track_label_is_majority_over_all_frames(monkeypatch):
    class LabelSwitchingDetector(ColorDetector):
        classes, call_count = ("pedestrian", "remote", "mobile phone"), 0

        def __call__(self, images):
            detections = super().__call__(images)
            self.call_count += 1
            detections[0][2][1] = 1 if self.call_count <= 5 else 2  # 12 key frames in total
            return detections

    monkeypatch.setattr(pipeline, "load_detector", lambda cfg: LabelSwitchingDetector())
    assert run_predict_command("clip.mp4", "--output", "g.json", "--csv", "a.csv") == 0
    for graph in (read_graphs("g.json")[0], VideoPredictor()("clip.mp4")):
        assert {track[:2] for track in get_tracks(graph)} == {(0, "person"), (1, "cell phone")}
    assert {row["object"] for row in read_csv_rows("a.csv")} == {"cell phone"}


def test_id_reused_for_another_object_keeps_both_labels():
    rows = [(f, 3, "cup", PHONE_BOX) if f < 4 else (f, 3, "person", OTHER_BOX) for f in range(12)]
    assert get_tracks(predict_from_boxes(rows)) == {(3, "cup", 26), (3, "person", 100)}


@pytest.mark.parametrize("seed", range(5))
def test_majority_vote_removes_label_noise(seed):
    graph = make_small_graph(seed, frames=40)
    is_mislabeled = np.random.default_rng(seed).random(len(graph.boxes)) < 0.15
    noisy = replace(graph, object_label=(graph.object_label + is_mislabeled) % len(graph.labels))
    assert unify_classes_by_track(noisy).object_label.tolist() == graph.object_label.tolist()


def test_spans_exclude_frame_gaps_in_all_outputs():
    objects = (1, "person", PERSON_BOX), (2, "cell phone", PHONE_BOX)
    rows = [(f, *fields) for f in (*range(10), *range(100, 110)) for fields in objects]
    graph = predict_from_boxes(rows, "--csv", "a.csv", "--html", "p.html")
    hold_spans = [
        (float(r["start"]), float(r["end"]))
        for r in read_csv_rows("a.csv")
        if r["predicate"] == "hold"
    ]
    assert hold_spans == [(0, 1), (10, 11)]
    edges = [
        edge for *_, edge in to_networkx(graph).edges(data=True) if edge["predicate"] == "hold"
    ]
    assert np.allclose([(edge["start_seconds"], edge["end_seconds"]) for edge in edges], hold_spans)
    assert [span[1:] for span in read_page_spans("p.html") if span[0] == "hold"] == hold_spans


def test_class_map_translates_numeric_labels():
    Path("map.json").write_text('{"0": "person", "67": "cell phone", "5": null}')
    rows = [(0, 1, 0, PERSON_BOX), (0, 2, 67, PHONE_BOX), (0, 3, 5, OTHER_BOX)]
    assert get_tracks(predict_from_boxes(rows, "--class-map", "map.json")) == {
        (1, "person", 20),
        (2, "cell phone", 26),
    }
