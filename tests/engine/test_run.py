import json
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from dataset_samples import make_object_annotation, write_action_genome
from model_samples import (
    C4,
    CONFIG,
    DETECTOR,
    FPN,
    HEADS,
    assert_refused,
    build_overrides,
    build_train_argv,
    make_small_graph,
    read_run_results,
    run_train_command,
    write_data,
)

from td2_d2.checkpoint.model_directory import read_info
from td2_d2.cli.main import main
from td2_d2.engine.trainers import relation
from td2_d2.io.serialization.weights import read_weights


@pytest.mark.parametrize(
    ("head", "task"),
    [("td2", "sgcls"), ("td2", "sgdet"), ("sttran", "sgdet"), ("frequency", "sgcls")],
)
def test_eval_only_reproduces_pixel_model_results(data, tmp_path, capfd, head, task):
    settings = FPN | HEADS[head] | {"MODEL.TASK": task, "MODEL.SINGLE_SUBJECT": True}
    settings |= {"TEST.PROTOCOLS": ["frames", "videos"]}
    assert run_train_command(data, tmp_path / "run", settings) == 0
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    assert (
        run_train_command(
            data, tmp_path / "again", settings | {"MODEL.WEIGHTS": moved}, "--eval-only"
        )
        == 0
    )
    assert read_run_results(tmp_path / "again") == read_run_results(moved)
    files = [
        directory / "inference/test/predictions.jsonl.gz"
        for directory in (moved, tmp_path / "again")
    ]
    assert files[0].read_bytes() == files[1].read_bytes()
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize(
    "settings",
    [{}, C4 | {"MODEL.TASK": "sgdet"}, FPN | DETECTOR],
    ids=["boxes", "sgdet", "detector"],
)
def test_train_accepts_videos_with_one_frame_no_pair_or_no_object(tmp_path, settings):
    def build_videos(seed):
        graphs = [make_small_graph(seed + i, frames=1 + i % 2, presence=1) for i in range(4)]
        object_counts = (4, 4, 1, 0)
        return [
            graph.select_objects(graph.object_id < count)
            for graph, count in zip(graphs, object_counts)
        ]

    data = write_data(
        tmp_path / "data",
        pixels=True,
        train=build_videos(0),
        val=build_videos(10),
        test=build_videos(20),
    )
    assert run_train_command(data, tmp_path / "out", settings | {"SOLVER.IMS_PER_BATCH": 1}) == 0
    assert read_run_results(tmp_path / "out")


@pytest.mark.parametrize("videos", [1, 2])
def test_train_accepts_one_or_two_videos(tmp_path, videos):
    data = write_data(tmp_path / "data", train=videos)
    assert run_train_command(data, tmp_path / "out", {"SOLVER.WARMUP_ITERS": 50}) == 0
    assert read_info(tmp_path / "out").iteration == 1


def test_train_accepts_validation_videos_without_relations(tmp_path):
    graph = make_small_graph(50)
    data = write_data(
        tmp_path / "data", train=2, val=[graph.select_relations(graph.relation_score < 0)]
    )
    assert run_train_command(data, tmp_path / "out") == 0


def test_frequency_head_matches_lookup_table(data, tmp_path):
    settings = HEADS["frequency"] | {"MODEL.LOSS.EXCLUSIVE_SOFTMAX": False}
    assert run_train_command(data, tmp_path, settings) == 0
    results = read_run_results(tmp_path)
    for constraint in ("with_constraint", "semi_constraint", "no_constraint"):
        assert results[constraint]["R@10"] == pytest.approx(
            results["lookup_table"][constraint]["R@10"]
        )


def test_train_keeps_epoch_with_best_validation_score(data, tmp_path, monkeypatch):
    scores = [10, 50, 20]

    def fake_metrics(cfg, vocabulary, predictions, build_evaluator):
        assert [record["graph"].video_id for record, _ in predictions] == ["video100"]
        return 0 if predictions[0][1] is predictions[0][0]["graph"] else scores.pop(0), {}

    monkeypatch.setattr(relation, "compute_validation_metrics", fake_metrics)
    settings = {"SOLVER.EPOCHS": 3, "SOLVER.AVERAGE": 0, "SOLVER.CHECKPOINT_PERIOD": 4}
    assert run_train_command(data, tmp_path, settings) == 0
    assert read_info(tmp_path).iteration == 8 and not scores
    head = {f"head.{name}": w for name, w in read_weights(tmp_path / "head.safetensors").items()}
    torch.testing.assert_close(head, read_weights(tmp_path / "model_0000007.pth"), rtol=0, atol=0)
    second = settings | {"MODEL.WEIGHTS": tmp_path / "model_0000007.pth"}
    assert run_train_command(data, tmp_path / "second", second, "--eval-only") == 0
    assert read_run_results(tmp_path) == read_run_results(tmp_path / "second")


def test_new_process_resumes_without_traceback(data, tmp_path):
    assert run_train_command(data, tmp_path / "first") == 0
    settings = {"MODEL.WEIGHTS": tmp_path / "first"}
    assert run_train_command(data, tmp_path / "second", settings) == 0
    arguments = build_train_argv(data, tmp_path / "second", settings, "--resume")
    command = [sys.executable, "-m", "td2_d2", "train", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0 and "Traceback" not in process.stderr, process.stderr


def test_train_never_overwrites_model(data, tmp_path, capsys):
    assert run_train_command(data, tmp_path / "run") == 0
    before = (tmp_path / "run/head.safetensors").read_bytes()
    assert_refused(capsys, run_train_command(data, tmp_path / "run"), "--resume")
    (tmp_path / "run/model_final.pth").unlink()
    assert_refused(
        capsys, run_train_command(data, tmp_path / "run", {}, "--resume"), "model_final.pth"
    )
    (tmp_path / "run/last_checkpoint").unlink()
    assert_refused(
        capsys, run_train_command(data, tmp_path / "run", {"SEED": 1}, "--resume"), "SEED"
    )
    assert (tmp_path / "run/head.safetensors").read_bytes() == before

    info = json.loads((tmp_path / "run/model.json").read_text())
    (tmp_path / "run/model.json").write_text(json.dumps({"format": info["format"]}))  # as converted
    assert_refused(
        capsys, run_train_command(data, tmp_path / "run", {}, "--resume"), "MODEL.WEIGHTS"
    )


def test_resume_rejects_changed_config_or_labels(tmp_path, capsys):
    graphs, out = [make_small_graph(seed, presence=1) for seed in range(3)], tmp_path / "out"
    data = write_data(tmp_path / "data", train=graphs, val=1)
    assert run_train_command(data, out) == 0
    assert_refused(
        capsys,
        run_train_command(data, out, {"SOLVER.BASE_LR": 0.5}, "--resume"),
        "BASE_LR was 0.01",
    )
    first = graphs[0]
    others = [
        replace(first, boxes=first.boxes + 1),
        replace(first, frames=2 * first.frames),
        replace(first, object_id=first.object_id + 4 * first.object_frame),
    ]
    for other in others:
        write_data(data, train=[other, *graphs[1:]], val=1)
        assert_refused(capsys, run_train_command(data, out, {}, "--resume"), "labels have changed")
    write_data(data, train=graphs, val=1)
    assert run_train_command(data, out, {"SOLVER.EPOCHS": 2}, "--resume") == 0


@pytest.mark.parametrize("settings", [C4, FPN | DETECTOR], ids=["relations", "detector"])
@pytest.mark.parametrize("fault", ["missing", "truncated", "size"])
def test_invalid_frame_error_names_video(data, tmp_path, capsys, settings, fault):
    video = shutil.copytree(data, tmp_path / "data") / "videos/video3"
    if fault == "missing":
        shutil.rmtree(video)
    elif fault == "truncated":
        (video / "1.png").write_bytes((video / "1.png").read_bytes()[:200])
    else:
        for path in video.iterdir():
            cv2.imwrite(str(path), cv2.imread(str(path))[:50])
    assert_refused(
        capsys, run_train_command(tmp_path / "data", tmp_path / "out", settings), "video3"
    )


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("fault", ["missing", "truncated", "size"])
def test_invalid_action_genome_frame_error_names_file(
    tmp_path, capsys, monkeypatch, fault, workers
):
    """Cover frames stored as image files, which Detectron2's mapper reads for a detector."""
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    root = write_action_genome(
        tmp_path / "action_genome", {"A.mp4": {n: [make_object_annotation()] for n in (1, 2, 3)}}
    )
    (directory := root / "frames/A.mp4").mkdir(parents=True)
    for number in (1, 2) if fault == "missing" else (1, 2, 3):
        height = 40 if (fault, number) == ("size", 3) else 48
        cv2.imwrite(str(directory / f"{number:06d}.png"), np.zeros((height, 64, 3), np.uint8))
    if fault == "truncated":
        (directory / "000003.png").write_bytes((directory / "000003.png").read_bytes()[:60])
    settings = (
        FPN | DETECTOR | {"DATASETS.TRAIN": "action_genome_train", "OUTPUT_DIR": tmp_path / "out"}
    )
    arguments = build_overrides(settings | {"DATALOADER.NUM_WORKERS": workers})
    assert_refused(capsys, main(["train", "--config-file", CONFIG, *arguments]), "000003.png")
