import csv
import json
import struct
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from footage_samples import (
    CLIP_SIZE,
    PERSON_BOX,
    PHONE_BOX,
    ColorDetector,
    draw_sample_frame,
    get_label_triplets,
    run_predict_command,
    write_clip,
)
from model_samples import assert_refused

from td2_d2 import VideoPredictor, read_graphs, write_graphs
from td2_d2.errors import InputError
from td2_d2.inference import pipeline
from td2_d2.io.video.sources import open_video

HOLD_TRIPLET = ("person", "hold", "cell phone")


@pytest.fixture(autouse=True)
def clip(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "load_detector", lambda cfg: ColorDetector())
    monkeypatch.chdir(tmp_path)
    return write_clip(tmp_path / "clip.mp4")


def predict_graph(*arguments, output="out.json"):
    assert run_predict_command(*arguments, "--output", output) == 0
    (graph,) = read_graphs(output)
    return graph


def write_tracks(path, phone="phone", frames=(2, 3, 7)):
    rows = [
        [f, *rest] for f in frames for rest in ([5, "person", *PERSON_BOX], [9, phone, *PHONE_BOX])
    ]
    lines = ["frame,id,label,x1,y1,x2,y2", *(",".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines))
    return path


def test_predict_writes_every_output_format(clip, tmp_path):
    graph = predict_graph(clip, "--video", "o.mp4", "--html", "o.html", "--csv", "o.csv")
    assert graph.frames.tolist() == list(range(0, 20, 2))  # five a second
    assert graph.object_id.tolist() == [0, 1] * 10
    assert HOLD_TRIPLET in get_label_triplets(graph)
    spans = list(csv.DictReader((tmp_path / "o.csv").read_text().splitlines()))
    assert {(s["subject"], s["predicate"], s["object"]) for s in spans} == get_label_triplets(graph)
    assert len(open_video("o.mp4").read_times()) == 20
    assert "cell phone" in (tmp_path / "o.html").read_text()
    all_scores = predict_graph(clip, "--all-scores")
    assert len(all_scores.relation_score) == 10 * len(VideoPredictor().vocabulary.predicates)


def test_rate_start_and_end_select_frames(clip):
    graph = predict_graph(clip, "--rate", 2, "--start", 0.5, "--end", 1.6)
    assert graph.frames.tolist() == [5, 10, 15]


def test_rotated_variable_rate_video_keeps_its_timestamps(tmp_path):
    times = [0, 0.05, 0.1, 0.45, 0.5, 1.3, 1.35, 2.0]
    data = bytearray(write_clip(tmp_path / "phone.mp4", times).read_bytes())
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0)
    (tmp_path / "phone.mp4").write_bytes(data)
    graph = predict_graph("phone.mp4", "--video", "o.mp4")
    assert (graph.height, graph.width) == CLIP_SIZE
    assert graph.frames.tolist() == [0, 3, 5, 7]
    assert graph.times == pytest.approx([0, 0.45, 1.3, 2.0])
    x1, y1, x2, y2 = PERSON_BOX
    assert graph.boxes[0] == pytest.approx([CLIP_SIZE[1] - y2, x1, CLIP_SIZE[1] - y1, x2], abs=1)
    assert open_video("o.mp4").read_times() == pytest.approx(times)


def test_csv_mot_and_graph_tracks_give_the_same_result(clip, tmp_path):
    graph = predict_graph(clip, "--boxes", write_tracks(tmp_path / "t.csv"), output="first.json")
    assert graph.frames.tolist() == [2, 3, 7]
    assert graph.object_id.tolist() == [5, 9] * 3
    assert HOLD_TRIPLET in get_label_triplets(graph)
    objects = ((5, PERSON_BOX, 1), (9, PHONE_BOX, 2))
    (tmp_path / "labels.txt").write_text("person\ncell phone\n")
    (tmp_path / "gt.txt").write_text(
        "".join(
            f"{frame + 1},{track_id},{x1},{y1},{x2 - x1},{y2 - y1},1,{label},1\n"
            for frame in graph.frames
            for track_id, (x1, y1, x2, y2), label in objects
        )
    )
    for arguments in ([clip, "--boxes", "gt.txt"], [clip, "--boxes", "first.json"], ["first.json"]):
        other = predict_graph(*arguments)
        assert other.boxes.tolist() == graph.boxes.tolist()
        assert other.relation_score.tolist() == graph.relation_score.tolist()


def test_class_map_maps_unknown_classes(clip, tmp_path, capsys):
    arguments = clip, "--boxes", write_tracks(tmp_path / "t.csv", "handy")
    (tmp_path / "map.json").write_text(json.dumps({"Handy": "cell phone"}))
    assert HOLD_TRIPLET in get_label_triplets(predict_graph(*arguments, "--class-map", "map.json"))
    (tmp_path / "map.json").write_text(json.dumps({"mobile phone": None}))
    assert predict_graph(clip, "--class-map", "map.json").labels == ("person",)
    (tmp_path / "map.json").write_text(json.dumps({"handy": "telephone"}))
    status = run_predict_command(*arguments, "--class-map", "map.json", "--output", "x.json")
    assert_refused(capsys, status, "'telephone'", "cell phone")


def test_failed_video_does_not_affect_next_unmapped_class_report(clip, monkeypatch, caplog):
    def iter_truncated_frames():
        yield from [draw_sample_frame()] * 40
        raise InputError("the video is truncated")

    monkeypatch.setattr(ColorDetector, "classes", ("pedestrian", "gadget", "handy"))
    predictor = VideoPredictor()
    with pytest.raises(InputError, match="truncated"):
        predictor(iter_truncated_frames())
    assert len(predictor(clip).frames) == 10
    assert "handy (2x)" in caplog.text  # in its two key frames


def test_batch_continues_after_a_corrupt_video(tmp_path, capsys):
    for name in "abc":
        write_clip(tmp_path / "in" / f"{name}.mp4")
    truncated_path = tmp_path / "in" / "b.mp4"
    truncated_path.write_bytes(truncated_path.read_bytes()[:-150])
    status = run_predict_command("in", "--output", "all.jsonl.gz", "--csv", "spans")
    assert_refused(capsys, status, "1 failed: b.mp4")
    graphs = read_graphs("all.jsonl.gz")
    assert [graph.video_id for graph in graphs] == ["a.mp4", "c.mp4"]
    assert graphs[0].object_id.tolist() == graphs[1].object_id.tolist()
    assert sorted(path.name for path in tmp_path.glob("spans/*")) == ["a.mp4.csv", "c.mp4.csv"]


def test_batch_matches_boxes_to_videos_by_name(clip, tmp_path, capsys):
    graph = predict_graph(clip)
    short = replace(graph.select_frames(graph.frames < 4), video_id="other")
    write_graphs("boxes.jsonl", [short, graph])
    other_videos = [write_clip(tmp_path / name) for name in ("other.mp4", "third.mp4")]
    status = run_predict_command(
        clip, *other_videos, "--boxes", "boxes.jsonl", "--output", "all.jsonl"
    )
    assert_refused(capsys, status, "boxes.jsonl", "no video 'third.mp4'")
    frame_counts = {g.video_id: len(g.frames) for g in read_graphs("all.jsonl")}
    assert frame_counts == {"clip.mp4": 10, "other.mp4": 2}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("absent.mp4 --output o.json", "no such file"),
        ("clip.mp4 --output clip.mp4", "also an input"),
        ("clip.mp4 --output o.json --task predcls", "add --boxes"),
        ("clip.mp4 --output o.json --model .", "not a model directory"),
        ("clip.mp4 --output o.json --start 9", "no frame lies"),
        ("clip.mp4 --output o.json MODEL.DEVICE cuda:99", "not available"),
        ("clip.mp4 clip.mp4 --output o.json", ".jsonl"),
    ],
)
def test_invalid_input_writes_nothing(tmp_path, capsys, arguments, expected_message):
    assert_refused(capsys, run_predict_command(*arguments.split()), expected_message)
    assert [path.name for path in tmp_path.iterdir()] == ["clip.mp4"]


def test_frame_iterator_keeps_track_ids_across_windows():
    def iter_frames():
        buffer = draw_sample_frame()
        for step in range(100):
            shift = np.array([1, 0, 1, 0]) * (step // 2)
            buffer[:] = draw_sample_frame(PERSON_BOX + shift, PHONE_BOX + shift)
            yield buffer

    chunks = list(VideoPredictor().stream(iter_frames()))
    assert len(chunks) > 2
    assert np.concatenate([chunk.frames for chunk in chunks]).tolist() == list(range(100))
    assert np.concatenate([chunk.object_id for chunk in chunks]).tolist() == [0, 1] * 100
    left = np.concatenate([chunk.boxes[::2, 0] for chunk in chunks])
    assert left.tolist() == [PERSON_BOX[0] + step // 2 for step in range(100)]
    with pytest.raises(InputError, match="frame 1"):
        VideoPredictor()([draw_sample_frame(), draw_sample_frame()[:50]])


def test_package_and_cli_imports_do_not_load_torch():
    script = (
        "import sys, td2_d2, td2_d2.cli.main, td2_d2.cli.predict\n"
        "from td2_d2 import to_networkx, write_graphs\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
