"""Invalid input, which each command must report before it writes or overwrites any file."""

import gzip
import os
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from PIL import Image
from samples import GROUPED_VOCABULARY, make_random_graph

from td2_d2.cli.main import main
from td2_d2.io.graphs import read_graphs, write_graphs
from td2_d2.utils.file_io import write_json

TRAIN = "train --config-file custom/td2_boxes.yaml --data data SOLVER.MAX_ITER 1"
PREDICT = "predict clip --model model --boxes clip.json"
EVALUATE = "evaluate frames --truth clip.json --vocabulary data/vocabulary.json --predictions"
GRAPH = make_random_graph(9, video_id="clip")
UNLABELED_GRAPH = GRAPH.select_relations(np.zeros(0, int))


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory := tmp_path_factory.mktemp("original"))
        write_graphs("data/train.jsonl", map(make_random_graph, range(3)))
        write_json("data/vocabulary.json", GROUPED_VOCABULARY)
        write_graphs("clip.json", [GRAPH])
        for name in ("clip", "videos"):
            Path(name).mkdir()
        for number in range(6):
            Image.new("RGB", (320, 240)).save(f"clip/{number}.png")
        Path("videos/a.mp4").write_text("a video")
        Path("config.yaml").write_text("_BASE_: custom/td2_boxes.yaml")
        assert main(f"{TRAIN} OUTPUT_DIR model DATASETS.TEST ()".split()) == 0
    return directory


@pytest.fixture
def assert_rejected(template_directory, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "copy"))

    def read_all_files():
        files = (path for path in Path().rglob("*") if path.is_file() and path.name != "log.txt")
        return {path: path.read_bytes() for path in files}

    def run_and_assert(command, message):
        before = read_all_files()
        assert main(shlex.split(command)) == 2
        assert message in capsys.readouterr().err
        assert read_all_files() == before

    return run_and_assert


@pytest.mark.parametrize(
    "command, message",
    [
        (f"{PREDICT} --output clip/0.png", "also an input"),
        (f"{PREDICT} --output model/head.safetensors", "also an input"),
        (f"{PREDICT} --output a.json --csv model/last_checkpoint", "also an input"),
        ("predict videos --model model --output a.json --video videos/a.mp4", "also an input"),
        ("view clip.json --input clip --html clip/1.png", "also an input"),
        (f"{TRAIN} OUTPUT_DIR data", "also an input"),
        ("train --config-file config.yaml --data data OUTPUT_DIR .", "also an input"),
        (f"{PREDICT} --output ''", "a directory"),
        (f"{PREDICT} --output a.json --html {'x' * 250}", "shorten it"),
        (f"{PREDICT} --output a.json --html clip.json/a.html", "is a file, not a directory"),
        (f"{EVALUATE} clip.json --output clip.json/a.json", "is a file, not a directory"),
        (f"{TRAIN} OUTPUT_DIR clip.json/a", "is a file, not a directory"),
        ("demo --output clip.json", "is a file, not a directory"),
        ("bias --data data --output clip.json", "is a file, not a directory"),
        ("prepare labels data --output clip.json", "is a file, not a directory"),
        ("testbed tracks data --output clip.json", "is a file, not a directory"),
        ("convert sttran --detector a --relations b --task sgdet --output clip.json", "is a file"),
        (f"{PREDICT} --output a.json model.device cpu", "in capitals"),
        ("demo solver.max_iter 3", "did you mean SOLVER.MAX_ITER"),
        (f"{TRAIN} --num-machines 0", "--machine-rank"),
        (f"{TRAIN} SOLVER.WARMUP_METHOD slow", "one of linear"),
        (f"{TRAIN} MODEL.DEVICE meta", "use cpu"),
        (f"{TRAIN} SOLVER.CLIP_GRADIENTS.CLIP_TYPE max", "one of value"),
        ("view clip.json --csv a.csv --min-score 50", "from 0 to 1"),
        ("view clip.json --csv a.csv --smooth -1", "0 or more"),
        ("testbed rendered --output a --videos 1 0 -1", "1 or more"),
    ],
)
def test_invalid_arguments_are_rejected(assert_rejected, command, message):
    assert_rejected(command, message)


def test_pipe_and_unwritable_outputs_are_rejected(assert_rejected, monkeypatch):
    os.mkfifo("pipe")
    assert_rejected("view clip.json --csv pipe", "a device or a pipe")
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    assert_rejected(f"{PREDICT} --output new/a.json", "cannot write in")


def test_foreign_checkpoints_are_not_overwritten(assert_rejected):
    Path("clip/model_0000099.pth").write_text("weights")
    assert_rejected(f"{TRAIN} OUTPUT_DIR clip", "an earlier model")


@pytest.mark.parametrize(
    "change, message",
    [
        ({"boxes": GRAPH.boxes * 2}, "another scale"),
        ({"relation_score": GRAPH.relation_score * 93}, "scores from 0 to 1"),
        ({"object_score": -GRAPH.object_score}, "scores from 0 to 1"),
        ({"times": -1.0 - GRAPH.frames}, "time"),
    ],
)
def test_out_of_range_boxes_scores_and_times_are_rejected(assert_rejected, change, message):
    write_graphs("data/test.json", [replace(GRAPH, **change)])
    assert_rejected(TRAIN, message)
    assert_rejected("predict clip --model model --boxes data/test.json --output a.json", message)
    assert_rejected(f"{EVALUATE} data/test.json --output a.json", message)


def test_tracks_at_wrong_scale_are_rejected(assert_rejected):
    Path("boxes.txt").write_text("".join(f"{n},1,400,300,50,50\n" for n in (1, 2, 3)))
    assert_rejected("predict clip --model model --boxes boxes.txt --output a.json", "another scale")


@pytest.mark.parametrize("split", ["train", "test"])
def test_split_without_relations_is_rejected(assert_rejected, split):
    write_graphs(f"data/{split}.jsonl", [UNLABELED_GRAPH])
    assert_rejected(TRAIN, 'no frame has any "relations"')


def test_eval_only_rejects_changed_group_flags(assert_rejected):
    groups = [
        msgspec.structs.replace(group, reversed=False)
        for group in GROUPED_VOCABULARY.predicate_groups
    ]
    write_json(
        "data/vocabulary.json", msgspec.structs.replace(GROUPED_VOCABULARY, predicate_groups=groups)
    )
    assert_rejected(f"{TRAIN} --eval-only OUTPUT_DIR model", "'above' is exclusive or reversed")


def test_suspicious_data_logs_warnings(assert_rejected, caplog, capsys):
    small = [replace(graph, boxes=graph.boxes / 2) for graph in map(make_random_graph, range(3))]
    write_graphs("data/train.jsonl", small)
    for split in ("val", "test"):
        write_graphs(f"data/{split}.json", [replace(GRAPH, relation_object=GRAPH.relation_subject)])
    assert main(["prepare", "folder", "data"]) == 0
    for message in ("top left quarter", "both val and test", "to itself"):
        assert message in caplog.text
    write_graphs("none.json", [UNLABELED_GRAPH])
    assert main(f"{EVALUATE} none.json --output a.json".split()) == 0
    assert "warning: none.json" in capsys.readouterr().err


@pytest.mark.parametrize("filler, message", [(b" ", "300 times"), (b"\n", "blank lines")])
def test_gzip_bomb_is_rejected(assert_rejected, filler, message):
    Path("bomb.jsonl.gz").write_bytes(gzip.compress(filler * 2**22) * 1000)
    assert_rejected("view bomb.jsonl.gz --csv a.csv", message)


def test_highly_compressible_static_video_is_accepted(tmp_path):
    static_graph = make_random_graph(0, frames=1, objects=40, presence=1)
    frames = [replace(static_graph, frames=np.array([number])) for number in range(3500)]
    write_graphs(tmp_path / "a.json", [static_graph.cat(frames)])
    text = (tmp_path / "a.json").read_bytes()
    assert len(text) > 2**25
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(text, 6))
    assert len(read_graphs(tmp_path / "a.json.gz")[0].frames) == 3500


@pytest.mark.parametrize(
    "text, message",
    [
        ("SOLVER: {EPOCHS: 1}\nSOLVER: {BASE_LR: 1}", "line 2: duplicate key SOLVER"),
        ("SOLVER: {EPOCHS: 1}\nSOLVER.EPOCHS: 2", "SOLVER.EPOCHS is set 2 times"),
        ("SOLVER:\n\tEPOCHS: 1", "indent with spaces"),
        pytest.param("#" * 2**21, "limit of 1 MiB", id="large"),
    ],
)
def test_invalid_config_file_is_rejected(assert_rejected, text, message):
    Path("config.yaml").write_text(text)
    assert_rejected("train --config-file config.yaml --data data", message)


@pytest.mark.parametrize(
    "variant, message", [("{SEEED: 1}", "did you mean SEED"), ("{tune: 3}", "values to try")]
)
def test_grid_is_validated_before_first_run(assert_rejected, variant, message):
    Path("grid.yaml").write_text(f"variants: {{a: {{}}, b: {variant}}}\ntables: {{}}")
    assert_rejected(
        "experiment grid.yaml --config-file config.yaml --data data --output out", message
    )


def test_non_utf8_file_name_is_escaped_in_video_id(assert_rejected):
    name = os.fsdecode(b"caf\xe9")
    Path("clip").rename(name)
    options = ["--model", "model", "--boxes", "clip.json", "--output", f"{name}.json"]
    assert main(["predict", name, *options]) == 0
    assert read_graphs(f"{name}.json")[0].video_id == "caf\\xe9"


def test_view_requires_opencv_only_for_video_output(assert_rejected, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    for name in ("page", "overlay"):
        monkeypatch.delitem(sys.modules, f"td2_d2.visualize.{name}", raising=False)
    assert_rejected(
        "view clip.json --input clip --video a.mp4",
        'cv2, which is not installed; run `pip install ".[predict]"`',
    )
    assert main(["view", "clip.json", "--input", "clip", "--html", "a.html"]) == 0


def test_descending_solver_steps_are_rejected(assert_rejected, capsys):
    keys = "SOLVER.MAX_ITER 5 SOLVER.LR_SCHEDULER_NAME WarmupMultiStepLR SOLVER.STEPS (3,1)"
    assert main(f"{TRAIN} {keys}".split()) == 2
    assert "SOLVER.STEPS, which must rise" in capsys.readouterr().err
