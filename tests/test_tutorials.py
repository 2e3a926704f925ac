"""The commands and scripts of the tutorials, run verbatim."""

import shlex
import shutil
import webbrowser
from dataclasses import replace

import pytest
from doc_samples import blocks
from footage_samples import PHONE_BOX, ColorDetector, draw_sample_frame, write_clip
from werkzeug.serving import BaseWSGIServer

from td2_d2 import read_graphs
from td2_d2.cli.main import main
from td2_d2.engine import testing
from td2_d2.inference import pipeline
from td2_d2.io.tabular.span_table import read_spans
from td2_d2.io.video.writer import open_video_writer
from td2_d2.labeling.clip import Span
from td2_d2.labeling.span_edits import SetSpan
from td2_d2.structures.spans.selection import SpanSettings, find_spans


@pytest.fixture(autouse=True)
def isolate_tutorial(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "load_detector", lambda cfg: ColorDetector())
    monkeypatch.setattr(testing, "plot_results", lambda results, directory: None)
    monkeypatch.chdir(tmp_path)


def test_own_video_script_and_command_agree(tmp_path, capsys):
    write_clip(tmp_path / "clip.mp4")
    exec(blocks("tutorials/own-video.md", "python")[0], {})
    assert "(0, 1, 'hold')" in capsys.readouterr().out
    script_output = (tmp_path / "graph.json").read_bytes()
    assert main(shlex.split(blocks("tutorials/own-video.md", "sh")[0])[1:]) == 0
    assert (tmp_path / "graph.json").read_bytes() == script_output


def test_frame_by_frame_scripts_report_events(tmp_path, capsys):
    for name in ("clip", "dock", "gate"):
        write_clip(tmp_path / f"{name}.mp4")
    detector_script, tracker_script, threads_script = blocks(
        "tutorials/frame-by-frame.md", "python"
    )
    namespace = {}

    exec(detector_script, namespace)
    assert "s: start person 0 hold cell phone 1 (" in capsys.readouterr().out
    assert "hold" in set(namespace["table"]["predicate"])

    exec(tracker_script, namespace)
    assert "start 7 hold 12" in capsys.readouterr().out
    assert {event.event for event in namespace["final_events"]} == {"end"}

    exec(threads_script, namespace)
    for stream_id, events in zip(("dock", "gate"), namespace["results"], strict=True):
        assert events == [replace(event, stream_id=stream_id) for event in namespace["events"]]


def test_live_script_reports_events(capsys):
    exec(blocks("tutorials/live.md", "python")[0], {"frames": [draw_sample_frame()] * 10})
    output = capsys.readouterr().out
    assert "start person hold" in output and "end person hold" in output


def test_own_labels_commands_train_and_predict(monkeypatch):
    for name, phone_frames in (
        ("kitchen", range(20)),
        ("office", range(20, 40)),
        ("garden", range(20)),
    ):
        with open_video_writer(f"my_data/videos/{name}.mp4", 10) as writer:
            for frame in range(40):
                writer.write(
                    draw_sample_frame(
                        phone=PHONE_BOX if frame in phone_frames else [36, 30, 46, 46]
                    )
                )
    spans = {"kitchen": (0, 19), "office": (20, 39), "garden": (0, 19)}
    proposed = []

    def serve_forever(server):
        """Simulate a user, who labels each clip and later opens a new one."""
        session = server.app._session
        for index, video in enumerate(session.store.videos):
            opened = session.request_clip(index).result()
            if video.path.stem == "new":
                proposed.extend(opened.clip.spans)
            elif not opened.clip.labels:
                for name, frames in (("hold", (0, 39)), ("listen to", spans[video.path.stem])):
                    session.apply_edit(index, opened.revision, SetSpan(Span(0, name, 1, *frames)))
        server.server_close()

    monkeypatch.setattr(BaseWSGIServer, "serve_forever", serve_forever)
    monkeypatch.setattr(webbrowser, "open", lambda address: None)
    for line in "".join(blocks("tutorials/own-labels.md", "sh")).splitlines():
        argv = shlex.split(line)[1:]
        overrides = ["SOLVER.EPOCHS", "80", "SOLVER.WARMUP_ITERS", "0", "TEST.EVAL_PERIOD", "80"]
        assert main(argv + overrides * (argv[0] == "train")) == 0, line
        if argv[0] == "train":
            shutil.copy("my_data/videos/garden.mp4", "my_data/videos/new.mp4")
    span_ends = {span.predicate: span.last for span in proposed if span.is_proposed}
    assert span_ends == pytest.approx({"hold": 39, "listen to": 19}, abs=3)
    total_seconds = sum(row.seconds[1] - row.seconds[0] for row in read_spans("found.csv"))
    assert total_seconds / 4 == pytest.approx(
        4, abs=0.4
    )  # in each of four videos, to within one step

    arguments = ["--config-file", "starter/fine_tune.yaml", "--data", "prepared", *overrides]
    assert main(["train", *arguments, "OUTPUT_DIR", "tuned"]) == 0
    assert (
        main(["predict", "my_data/videos/new.mp4", "--model", "tuned", "--output", "t.json"]) == 0
    )
    spans = find_spans(read_graphs("t.json")[0], SpanSettings(threshold=0))
    span_ends = {span.predicate: span.end_seconds for span in spans}
    assert span_ends == pytest.approx({"hold": 4, "listen to": 2}, abs=0.3)
