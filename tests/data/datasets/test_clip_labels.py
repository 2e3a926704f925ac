"""Training on clip-level labels, for a model that predicts the pair and the time span."""

from pathlib import Path

import numpy as np
import pytest
from footage_samples import run_predict_command
from model_samples import assert_refused, read_run_results
from words_samples import GREEN, YELLOW, patch_image_text_model

from td2_d2 import VideoSceneGraph, read_graphs, write_graphs
from td2_d2.cli.main import main
from td2_d2.errors import InputError
from td2_d2.inference import pipeline, track_source
from td2_d2.inference.detection.function import FunctionDetector
from td2_d2.io.tabular.span_table import read_spans
from td2_d2.io.video.writer import open_video_writer
from td2_d2.structures import list_spans

PERSON_BOXES = [[left, 20, left + 70, 200] for left in (5, 65, 255, 315)]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def detector_inputs(monkeypatch):
    """The frames passed to the detector."""
    frames = []

    def find(image):
        frames.append(image)
        return [*PERSON_BOXES, [190, 0, 200, 10]], [0.99] * 5, ["person"] * 4 + ["clock"]

    for module in (track_source, pipeline):
        monkeypatch.setattr(module, "load_detector", lambda cfg: FunctionDetector(find, 0))
    return frames


def write_clip(path, color, pair_index):
    """Write 4 s of video, with ``color`` between the people of one pair from 1 to 3 s."""
    with open_video_writer(path, 10) as writer:
        for frame in range(40):
            image = np.full((240, 400, 3), 90, np.uint8)
            if color and 10 <= frame < 30:
                image[100:124, 58 + 250 * pair_index : 82 + 250 * pair_index] = color
            writer.write(image)


@pytest.fixture
def directory():
    rows = ["video,subject,predicate,object"]
    for number in range(18):
        color, cells = [(GREEN, "person,hug,person"), (YELLOW, "Person,greet,person"), (0, "")][
            number % 3
        ]
        write_clip(f"data/videos/{number}.mp4", color, number % 2)
        rows.append(f"{number},{cells}".rstrip(","))
    Path("data/relations.csv").write_text("\n".join(rows))
    return Path("data")


def run_prepare(*options):
    return main(["prepare", "labels", "data", "--output", "ready", *options])


def test_model_trained_on_clip_labels_predicts_spans(
    directory, detector_inputs, monkeypatch, capsys
):
    """The stub image-text model recognizes "hug"; "greet" must be learned."""
    patch_image_text_model(monkeypatch)
    assert run_prepare() == 0
    summary = capsys.readouterr().out
    assert "person hug person: 6" in summary and "nothing happens: 6" in summary
    graphs = read_graphs("ready/train.jsonl.gz")
    assert graphs[0].tags == (("person", "hug", "person"),)
    assert graphs[0].frames.tolist()[:2] == [0, 5]
    assert {len(set(graph.object_id)) for graph in graphs} == {4}
    assert len(detector_inputs) == 18 * 8
    assert run_prepare() == 0 and len(detector_inputs) == 18 * 8  # the tracks are cached

    command = ["train", "--config-file", "custom/td2_pixels.yaml", "--data", "ready"]
    assert main([*command, "OUTPUT_DIR", "model", "TEST.EVAL_PERIOD", "1000"]) == 0
    assert read_run_results(Path("model"), "val")["tags"] == dict.fromkeys(
        ("mAP", "precision", "recall", "F1"), 100
    )
    for color, name in ((GREEN, "hug"), (YELLOW, "greet"), (None, None)):
        write_clip("new.mp4", color, 1)
        assert run_predict_command("new.mp4", "--model", "model", "--output", "g.json") == 0
        spans = list_spans(read_graphs("g.json")[0])
        assert {(s.predicate, s.subject + s.object) for s in spans} == (
            {(name, 5)} if name else set()
        )
        for span in spans:
            assert (span.start_seconds, span.end_seconds) == pytest.approx((1, 3), abs=0.5)


def test_misnamed_tracks_directory_is_rejected(directory, capsys):
    (directory / "Track").mkdir()
    assert_refused(capsys, run_prepare(), "name the directory tracks")


def make_stacking_graph(seed, has_relation):
    """Return three static boxes. If ``has_relation``, one is above another in frames 4 to 7."""
    rng = np.random.default_rng(seed)
    boxes = np.tile([[100, 300, 140, 400]], (12, 3, 1)) + rng.uniform(0, 400, (3, 1)) * [1, 0, 1, 0]
    if has_relation:
        boxes[4:8, seed % 3] = boxes[4:8, (seed + 1) % 3] - [0, 110, 0, 110]
    return VideoSceneGraph(
        f"video{seed}",
        640,
        480,
        labels=("crate",),
        frames=np.arange(12) * 5,
        object_frame=np.arange(12).repeat(3),
        object_id=np.tile(np.arange(3), 12),
        object_label=np.zeros(36, np.int64),
        boxes=boxes.reshape(-1, 4),
        object_score=np.ones(36),
        tags=(("crate", "on", "crate"),) if has_relation else (),
    )


def test_boxes_only_model_localizes_tag_in_time():
    for split, seeds in (("train", range(30)), ("test", range(30, 40))):
        write_graphs(f"data/{split}.jsonl", [make_stacking_graph(seed, seed % 2) for seed in seeds])
    command = ["train", "--config-file", "custom/td2_boxes.yaml", "--data", "data"]
    overrides = (
        "OUTPUT_DIR model SOLVER.MAX_ITER 120 TEST.EVAL_PERIOD 120 MODEL.RELATION_HEAD.MOTION "
        "False MODEL.RTRANS.TEMPORAL_LAYERS 0 MODEL.DTRANS.TEMPORAL_LAYERS 0"
    )
    assert main([*command, *overrides.split()]) == 0
    assert read_run_results(Path("model"))["tags"]["mAP"] == 100
    for graph in read_graphs("model/inference/test/predictions.jsonl.gz")[1::2]:
        assert 4 <= graph.relation_frame[graph.relation_score.argmax()] < 8


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,person,hug,person\n0", "line 3 says that nothing happens"),
        ("0,person 1,hug,person", "no video has a track of the class 'person 1'"),
        ("0,person,,person", "line 2: predicate is empty"),
        ("0\n1", "names no class"),
    ],
)
def test_invalid_tag_rows_are_rejected(rows, message, detector_inputs, monkeypatch, capsys):
    patch_image_text_model(monkeypatch)
    for name in "01":
        write_clip(f"data/videos/{name}.mp4", None, 0)
    Path("data/relations.csv").write_text(f"video,subject,predicate,object\n{rows}")
    assert_refused(capsys, run_prepare(), message)
    assert not Path("ready").exists()


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("t0,t1", "1.5,3"),
        ("start", "1"),
        ("Timestamp", "0:04"),
        ("start,end", "1,"),
        ("subject_id", "3"),
    ],
)
def test_incomplete_times_and_ids_are_rejected(columns, cells):
    Path("a.csv").write_text(f"video,subject,predicate,object,{columns}\na,cup,on,desk,{cells}")
    with pytest.raises(InputError, match=r"start|end"):
        read_spans("a.csv")


def test_sheet_accepts_mixed_span_tag_and_empty_rows():
    text = (
        "Video;Subject;Predicate;Object;Start;End;Note\na;0;hold;1;1;2\na;man;wear;hat;;;ok\nb;;;;;"
    )
    Path("a.csv").write_text(text)
    row_types = [(row.video, row.is_tag, row.is_empty) for row in read_spans("a.csv")]
    assert row_types == [("a", False, False), ("a", True, False), ("b", False, True)]
