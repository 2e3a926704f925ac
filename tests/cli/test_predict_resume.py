"""Resuming an interrupted ``td2 predict``, without losing or repeating finished work."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from footage_samples import (
    PERSON_BOX,
    PHONE_BOX,
    ColorDetector,
    draw_sample_frame,
    run_predict_command,
    write_clip,
)
from model_samples import C4, assert_refused, run_train_command

from td2_d2 import read_graphs
from td2_d2.inference import outputs, pipeline
from td2_d2.inference.resume import run
from td2_d2.io.serialization.journal import open_journal
from td2_d2.io.video.writer import open_video_writer
from td2_d2.modeling.encoders import Encoder
from td2_d2.modeling.scoring import WindowScorer

SINGLE_VIDEO_FLAGS = "--output {0}/g.json --csv {0}/s.csv --html {0}/p.html --video {0}/v.mp4"
BATCH_FLAGS = "--output {0}/g.jsonl --csv {0}/csv --video {0}/drawn"


@pytest.fixture(autouse=True)
def input_videos(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "load_detector", lambda cfg: ColorDetector())
    monkeypatch.chdir(tmp_path)
    with open_video_writer("long.mp4", 5) as writer:
        for frame in range(120):
            offset = np.array([1, 0, 1, 0]) * min(100, max(0, 8 * abs(frame % 50 - 25) - 80))
            writer.write(draw_sample_frame(PERSON_BOX, PHONE_BOX + offset))
    for name in "abc":  # static videos, so each has two key frames
        write_clip(tmp_path / "in" / f"{name}.mp4")


def read_files(directory):
    paths = Path(directory).rglob("*")
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths if path.is_file()}


class CallCounter:
    """Counts the calls of a function, and raises ``error`` after a given number of calls."""

    def __init__(self, monkeypatch, owner, name, error=KeyboardInterrupt):
        self.count, self.limit, function = 0, np.inf, getattr(owner, name)

        def count_call(*arguments, **options):
            if self.count >= self.limit:
                raise error
            self.count += 1
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, count_call)

    def fail_after(self, count):
        self.limit = self.count + count


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("long.mp4", SINGLE_VIDEO_FLAGS),
        ("in", BATCH_FLAGS),
        ("long.mp4 --all-scores", SINGLE_VIDEO_FLAGS),
    ],
)
def test_resume_detects_each_frame_once(monkeypatch, source, flags):
    calls = CallCounter(monkeypatch, ColorDetector, "__call__")
    assert run_predict_command(*source.split(), *flags.format("expected").split()) == 0
    total, calls.count = calls.count, 0
    for _ in range(4):
        calls.fail_after(total // 5)
        assert run_predict_command(*source.split(), *flags.format("out").split(), "--resume") == 130
        assert not list(Path("out").rglob(".*"))
    calls.fail_after(np.inf)
    assert run_predict_command(*source.split(), *flags.format("out").split(), "--resume") == 0
    assert calls.count == total and read_files("out") == read_files("expected")


def test_resume_of_end_to_end_model_gives_identical_output(monkeypatch, data):
    assert run_train_command(data, "model", C4 | {"MODEL.TASK": "sgdet"}) == 0
    encoder_calls, scorer_calls = (
        CallCounter(monkeypatch, Encoder, "encode"),
        CallCounter(monkeypatch, WindowScorer, "__call__"),
    )
    command = (
        "long.mp4",
        "--model",
        "model",
        "--all-scores",
        "MODEL.DETECTOR.BATCH",
        "2",
        "--output",
    )
    assert run_predict_command(*command, "expected/g.json") == 0
    batch_count, window_count = encoder_calls.count, scorer_calls.count
    scorer_calls.fail_after(window_count // 2)
    assert run_predict_command(*command, "out/g.json") == 130
    encoder_calls.count = 0
    scorer_calls.fail_after(np.inf)
    assert run_predict_command(*command, "out/g.json", "--resume") == 0
    assert scorer_calls.count == 2 * window_count and encoder_calls.count < 0.7 * batch_count
    assert read_files("out") == read_files("expected")


def test_resume_of_boxes_only_model_rescores_only_first_windows(monkeypatch):
    scorer_calls = CallCounter(monkeypatch, WindowScorer, "__call__")
    command = "long.mp4", "INPUT.WINDOW", "4", "--output"
    assert run_predict_command(*command, "expected/g.json") == 0
    window_count = scorer_calls.count
    scorer_calls.fail_after(window_count - 3)
    assert run_predict_command(*command, "out/g.json") == 130
    scorer_calls.fail_after(8 + 3)
    assert run_predict_command(*command, "out/g.json", "--resume") == 0
    assert window_count > 20 and read_files("out") == read_files("expected")


def test_full_disk_keeps_graphs_and_overlay_path_can_change(monkeypatch, capsys):
    detector_calls = CallCounter(monkeypatch, ColorDetector, "__call__")
    overlay_calls = CallCounter(
        monkeypatch, outputs, "write_overlay", OSError(errno.ENOSPC, "No space left")
    )
    overlay_calls.fail_after(1)
    assert_refused(
        capsys,
        run_predict_command("in", *BATCH_FLAGS.format("out").split()),
        "disk space",
        "--resume",
    )
    assert [graph.video_id for graph in read_graphs("out/g.jsonl")] == ["a.mp4", "b.mp4"]
    overlay_calls.fail_after(np.inf)
    assert (
        run_predict_command("in", "--output", "out/g.jsonl", "--video", "elsewhere", "--resume")
        == 0
    )
    assert (
        detector_calls.count == 6
        and len(read_graphs("out/g.jsonl")) == len(read_files("elsewhere")) == 3
    )


def test_resume_rejects_changed_settings_and_redoes_changed_videos(monkeypatch, capsys):
    calls = CallCounter(monkeypatch, ColorDetector, "__call__")
    Path("g.jsonl").write_text("an earlier result")
    calls.fail_after(5)
    assert run_predict_command("in", "--output", "g.jsonl") == 130
    assert Path("g.jsonl").read_text() == "an earlier result"
    calls.fail_after(np.inf)
    for change, expected_message in (
        (["--rate", 2], "options: rate was None and is now 2.0; give the same"),
        (["TEST.STEADY", 0], "TEST.STEADY was "),
        (["--all-scores"], "all_scores was False and is now True"),
        (["--all-scores", "--rate", 2, "--start", 0, "--end", 1], "is now 0.0 and 1 more;"),
    ):
        status = run_predict_command("in", "--output", "g.jsonl", "--resume", *change)
        assert_refused(capsys, status, "other options", expected_message, "leave out --resume")
    write_clip(Path("in/a.mp4"), frames=8)
    assert run_predict_command("in", "--output", "g.jsonl", "--resume") == 0
    assert [len(graph.frames) for graph in read_graphs("g.jsonl")] == [4, 10, 10]
    assert calls.count == 5 + 1 + 1


def test_resume_rejects_journal_with_only_a_settings_hash(capsys):
    with open_journal("g.json") as journal:
        journal.put_entry("settings", "0123abcd")
    status = run_predict_command("long.mp4", "--output", "g.json", "--resume")
    assert_refused(capsys, status, "td2_d2 has changed", "leave out --resume")


def test_resume_of_batch_redoes_only_the_failed_video(monkeypatch):
    calls = CallCounter(monkeypatch, ColorDetector, "__call__")
    monkeypatch.setattr(run, "_MIN_SECONDS_TO_KEEP", 0)
    Path("in/b.mp4").write_bytes(Path("in/a.mp4").read_bytes()[:-150])
    assert run_predict_command("in", "--output", "out/g.jsonl") == 2
    write_clip(Path("in/b.mp4"))
    calls.count = 0
    assert run_predict_command("in", "--output", "out/g.jsonl", "--resume") == 0
    assert calls.count == 2 and list(read_files("out")) == ["g.jsonl"]
    assert [graph.video_id for graph in read_graphs("out/g.jsonl")] == ["a.mp4", "b.mp4", "c.mp4"]


def test_locked_or_invalid_journal_is_rejected(capsys):
    with open_journal("g.json"):
        assert_refused(capsys, run_predict_command("long.mp4", "--output", "g.json"), "another run")
    Path("g.json.unfinished").write_text("something else" * 100)
    assert_refused(capsys, run_predict_command("long.mp4", "--output", "g.json"), "remove it")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_resume_after_signal_during_overlay_gives_identical_output(signal_number):
    rows = [
        f"{f},{track_id},{name},{','.join(map(str, box))}"
        for f in range(120)
        for track_id, name, box in ((1, "person", PERSON_BOX), (2, "cell phone", PHONE_BOX))
    ]
    Path("t.csv").write_text("\n".join(["frame,id,label,x1,y1,x2,y2", *rows]))
    command = ["long.mp4", "--boxes", "t.csv", *SINGLE_VIDEO_FLAGS.format("out").split()]
    process = subprocess.Popen([sys.executable, "-m", "td2_d2", "predict", *command])
    while not list(Path("out").glob(".partial*v.mp4")):
        assert process.poll() is None
        time.sleep(0.002)
    os.kill(process.pid, signal_number)
    assert process.wait() == (143 if signal_number == signal.SIGTERM else -9)
    assert len(read_graphs("out/g.json")[0].frames) == 120
    assert signal_number == signal.SIGKILL or not list(Path("out").glob(".*"))
    assert run_predict_command(*command, "--resume") == 0
    assert (
        run_predict_command(
            "long.mp4", "--boxes", "t.csv", *SINGLE_VIDEO_FLAGS.format("expected").split()
        )
        == 0
    )
    assert read_files("out") == read_files("expected")
