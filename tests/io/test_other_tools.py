"""Import of tracks from CVAT, Label Studio, Ultralytics and Excel, and export of tracks."""

import datetime
import json
import zipfile
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from footage_samples import run_predict_command, write_clip
from samples import make_random_graph

from td2_d2 import read_graphs, write_graphs
from td2_d2.cli.main import main
from td2_d2.errors import InputError
from td2_d2.io.tabular.span_table import read_spans
from td2_d2.io.tracks.reader import TrackFile, TrackFormat, read_tracks


def get_left_edges(graph, track):
    rows = graph.object_id == track
    return dict(zip(graph.frames[graph.object_frame[rows]].tolist(), graph.boxes[rows, 0].tolist()))


def build_cvat_xml(tracks, meta="<task><stop_frame>9</stop_frame><source>clip.mp4</source></task>"):
    """Return XML for ``tracks``, each (id, class, [(frame, left edge, extra attributes)])."""
    box = '<box frame="{0}" xtl="{1}" ytl="20" xbr="{2}" ybr="30" occluded="0" {3}/>'
    body = "".join(
        f'<track id="{number}" label="{label}">'
        + "".join(
            box.format(frame, left, left + 20, attributes) for frame, left, attributes in boxes
        )
        + "</track>"
        for number, label, boxes in tracks
    )
    content = f"<version>1.1</version><meta>{meta}</meta>{body}"
    return f'<?xml version="1.0"?><annotations>{content}</annotations>'


def test_cvat_tracks_are_interpolated(tmp_path):
    outside, path = 'outside="1"', tmp_path / "annotations.xml"
    tracks = [
        (0, "person", [(1, 10, ""), (3, 30, ""), (5, 40, outside), (8, 50, 'outside="0"')]),
        (7, "cup &amp; co", [(2, 60, 'rotation="90"'), (3, 60, outside)]),
    ]
    path.write_text(build_cvat_xml(tracks))
    graph = read_tracks(path, "clip.mp4", 160, 120)
    assert get_left_edges(graph, 0) == {1: 10, 2: 20, 3: 30, 4: 35, 8: 50, 9: 50}
    assert graph.boxes[graph.object_id == 7].tolist() == [[65, 15, 75, 35]]
    assert graph.labels == ("cup & co", "person")
    meta = "<job><stop_frame>14</stop_frame><frame_filter>step=3</frame_filter></job>"
    path.write_text(build_cvat_xml([(0, "a", [(5, 10, ""), (11, 30, "")])], meta))
    assert get_left_edges(read_tracks(path, "any.mp4", 160, 120), 0) == {
        5: 10,
        8: 20,
        11: 30,
        14: 30,
    }


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[:-9], "invalid CVAT XML"),
        (lambda text: text.replace("clip.mp4", "other.mp4"), "no video 'clip.mp4'"),
        (lambda text: text.replace("track", "image"), "CVAT for video"),
        (lambda text: text.replace('xtl="10"', 'xtl="nan"'), "finite"),
        (lambda text: text.replace(">9<", ">2000000000<"), "split the video"),
        (
            lambda text: text.replace(
                "<task>", "<project><tasks><task/><task/></tasks></project><task>"
            ),
            "several tasks",
        ),
        (
            lambda text: text.replace(
                "<task>", "<task><original_size><width>9</width><height>9</height></original_size>"
            ),
            "9x9",
        ),
    ],
)
def test_cvat_rejects_invalid_files(tmp_path, corrupt, message):
    (tmp_path / "a.xml").write_text(corrupt(build_cvat_xml([(0, "person", [(1, 10, "")])])))
    with pytest.raises(InputError, match=message):
        read_tracks(tmp_path / "a.xml", "clip.mp4", 160, 120)


def build_studio_region(rate, keyframes, label="person"):
    sequence = [
        {
            "frame": frame,
            "enabled": enabled,
            "x": x,
            "y": 10,
            "width": 10,
            "height": 50,
            "time": frame / rate,
        }
        for frame, enabled, x in keyframes
    ]
    return {"framesCount": 2 * rate + 1, "duration": 2.04, "sequence": sequence, "labels": [label]}


@pytest.mark.parametrize("is_min", [False, True])
@pytest.mark.parametrize("rate", [10, 20])
def test_label_studio_keyframes_are_one_based_at_annotation_rate(tmp_path, rate, is_min):
    keyframes = [(0, True, 0), (4, False, 25), (16, True, 50)]
    regions = [
        build_studio_region(
            rate, [(1 + frame * rate // 10, enabled, x) for frame, enabled, x in keyframes]
        )
    ]
    task_data = {"video": "/data/upload/3/0a1b2c3d-my%20clip.mp4"}
    results = [{"id": "a", "type": "videorectangle", "value": value} for value in regions]
    annotations = [{"was_cancelled": True, "result": []}, {"result": results}]
    task = (
        task_data | {"box": regions} if is_min else {"data": task_data, "annotations": annotations}
    )
    (tmp_path / "export.json").write_text(json.dumps([task]))
    video = write_clip(tmp_path / "my clip.mp4")
    graph = TrackFile(tmp_path / "export.json").boxes_of(video.name, 160, 120, source=video)
    assert get_left_edges(graph, 0) == {0: 0, 1: 10, 2: 20, 3: 30, 4: 40} | dict.fromkeys(
        range(16, 20), 80
    )
    assert graph.boxes[0].tolist() == [0, 12, 16, 72]
    assert (
        run_predict_command(
            video, "--boxes", tmp_path / "export.json", "--output", tmp_path / "g.json"
        )
        == 0
    )


def test_label_studio_rejects_invalid_files(tmp_path):
    result = [{"type": "videorectangle", "value": build_studio_region(10, [(1, True, 5)])}]
    for content, message in (
        ([{"data": {}, "annotations": [{"result": result}] * 2}], "expected 1 annotation, got 2"),
        (
            [{"data": {}, "annotations": [{"result": [{"type": "videorectangle", "value": {}}]}]}],
            "sequence",
        ),
        ([{"video_id": "a", "frames": []}], "no video rectangles"),
    ):
        (tmp_path / "a.json").write_text(json.dumps(content))
        with pytest.raises(InputError, match=message):
            TrackFile(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("suffix", "score", "track"), [("", 1, -1), (" 0.8", 0.8, -1), (" 3", 1, 3), (" 0.8 3", 0.8, 3)]
)
def test_ultralytics_frames_are_one_based_with_optional_score_and_id(
    tmp_path, suffix, score, track
):
    (labels := tmp_path / "labels").mkdir()
    for name in ("my_clip_1", "my_clip_10", "my_clip_2", "other_5"):
        (labels / f"{name}.txt").write_text(f"41 0.5 0.25 0.1 0.5{suffix}\n")
    with pytest.raises(InputError, match="--classes"):
        TrackFile(tmp_path)
    graph = read_tracks(tmp_path, "my_clip.mp4", 200, 100, TrackFormat(class_names={41: "cup"}))
    assert graph.frames.tolist() == [0, 1, 9] and graph.boxes[0].tolist() == [90, 0, 110, 50]
    assert (graph.labels, graph.object_score[0], graph.object_id[0]) == (("cup",), score, track)
    (labels / "other_5.txt").write_text("0" + " 0.5" * 12)
    with pytest.raises(InputError, match=r"other_5.txt: line 1"):
        TrackFile(labels)


def test_prepare_labels_reads_tool_exports_and_workbook(tmp_path):
    for name in ("clip", "yolo"):
        write_clip(tmp_path / f"videos/{name}.mp4")
    (tmp_path / "tracks/yolo").mkdir(parents=True)
    tracks = [(0, "person", [(0, 10, "")]), (1, "cup", [(0, 50, "")])]
    (tmp_path / "tracks/clip.xml").write_text(build_cvat_xml(tracks))
    (tmp_path / "tracks/yolo/classes.txt").write_text("person\ncup\n")
    for frame in range(10):
        lines = "0 0.3 0.3 0.1 0.1 1\n1 0.6 0.3 0.1 0.1 2"
        (tmp_path / f"tracks/yolo/frame_{frame:06d}.txt").write_text(lines)
    workbook = openpyxl.Workbook()
    workbook.create_sheet()
    workbook.active.append(["My labels"])
    workbook.active.append([])
    workbook.active.append(["Video", "Subject", "Predicate", "Object", "Start", "End"])
    workbook.active.append(["clip", "person", "tenir, à deux", 1, 0, 0.5])
    workbook.active.append(
        [
            "yolo",
            "person",
            "tenir, à deux",
            "cup",
            datetime.time(0, 0, 0, 200_000),
            datetime.timedelta(seconds=0.7),
        ]
    )
    workbook.save(tmp_path / "relations.xlsx")
    assert main(["prepare", "labels", str(tmp_path), "--output", str(tmp_path / "out")]) == 0
    clip, yolo = read_graphs(tmp_path / "out/train.jsonl.gz")
    assert clip.relation_frame.tolist() == [0, 1, 2, 3, 4] and clip.predicates == ("tenir, à deux",)
    assert yolo.relation_frame.tolist() == [2, 3, 4, 5, 6]

    workbook.worksheets[1].append(["more"])
    workbook.save(tmp_path / "relations.xlsx")
    with pytest.raises(InputError, match="all but one"):
        read_spans(tmp_path / "relations.xlsx")
    with zipfile.ZipFile(tmp_path / "relations.xlsx", "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("xl/sheet.xml", bytes(2**26))
    with pytest.raises(InputError, match="unpacks to 64 MiB"):
        read_spans(tmp_path / "relations.xlsx")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_read_spans_decodes_excel_encodings(tmp_path, encoding):
    text = "subject\tpredicate\tobject\tstart\tend\r\nbébé\ttient €\tœuf\t0,5\t2\r\n"
    (tmp_path / "a.csv").write_bytes(text.encode(encoding))
    (row,) = read_spans(tmp_path / "a.csv")
    assert (row.subject, row.predicate, row.object, row.seconds) == (
        "bébé",
        "tient €",
        "œuf",
        (0.5, 2),
    )


@pytest.mark.parametrize("name", ["tracks.csv", "gt.txt"])
@pytest.mark.parametrize("seed", range(3))
def test_exported_tracks_round_trip(tmp_path, name, seed):
    graph = replace(make_random_graph(seed), labels=("person", "=cup", "tàble, low", "book"))
    graph = replace(
        graph, object_score=np.random.default_rng(seed).uniform(0.1, 1, len(graph.boxes)).round(3)
    )
    write_graphs(tmp_path / "graph.json", [graph])
    (tmp_path / "labels.txt").write_text("dog\nbook\n")
    assert main(["view", str(tmp_path / "graph.json"), "--tracks", str(tmp_path / name)]) == 0
    restored = read_tracks(tmp_path / name, graph.video_id, 320, 240, TrackFormat(first_class=1))
    for get_column in (
        lambda graph: graph.frames[graph.object_frame],
        lambda graph: graph.object_id,
        lambda graph: graph.object_score,
    ):
        assert get_column(restored).tolist() == get_column(graph).tolist()
    np.testing.assert_allclose(restored.boxes, graph.boxes, atol=1e-3)
    assert [restored.labels[i] for i in restored.object_label] == [
        graph.labels[i] for i in graph.object_label
    ]
    assert (tmp_path / "labels.txt").read_text().startswith("dog\nbook\n")
