"""``td2 predict`` on pipes, and on an RTSP camera that the tests run on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing
from pathlib import Path

import av
import pytest
from footage_samples import detect_colors, draw_sample_frame, run_predict_command, write_clip
from model_samples import assert_refused
from rtsp_samples import PASSWORD, MockRtspCamera

from td2_d2 import VideoPredictor, read_graphs
from td2_d2.cli.main import main
from td2_d2.errors import InputError
from td2_d2.io.streaming.address import parse_live_address
from td2_d2.io.streaming.decoding import LiveClock
from td2_d2.io.streaming.source import LiveVideo

OPTIONS = "--detector", "footage_samples:detect_colors", "--relations", "hold"
PERSON_ONLY_IMAGE = draw_sample_frame(phone=[0] * 4)


def start_predict_process(*arguments, **options):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    argv = [sys.executable, "-m", "td2_d2", "predict", *map(str, arguments), *OPTIONS]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(argv, env=env, text=True, **pipes, **options)


def encode_video(path, images, container_format="mpegts"):
    with av.open(str(path), "w", container_format) as container:
        stream = container.add_stream("libx264", 10, {"crf": "10"})
        stream.height, stream.width = images[0].shape[:2]
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode(None))
    return path


def parse_events(lines):
    return [(event["event"], event["time"]) for event in map(json.loads, lines)]


@pytest.mark.parametrize("container_format", ["mpegts", "matroska"])
def test_pipe_faster_than_real_time_drops_no_frames(tmp_path, capsys, container_format):
    data = encode_video(
        tmp_path / "a.ts",
        [PERSON_ONLY_IMAGE] * 20 + [draw_sample_frame()] * 30 + [PERSON_ONLY_IMAGE] * 50,
        container_format,
    )
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[data.read_bytes()], daemon=True).start()
    assert run_predict_command(pipe, "--live", "--output", tmp_path / "g.json", *OPTIONS) == 0
    assert parse_events(capsys.readouterr().out.splitlines()) == [("start", 2.0), ("end", 5.0)]
    (graph,) = read_graphs(tmp_path / "g.json")
    assert graph.frames.tolist() == list(range(0, 100, 2))


def test_stdin_and_file_give_the_same_events(tmp_path, capsys):
    clip = encode_video(tmp_path / "a.ts", [PERSON_ONLY_IMAGE] * 10 + [draw_sample_frame()] * 20)
    with clip.open("rb") as file:
        out, _ = (process := start_predict_process("-", "--live", stdin=file)).communicate(
            timeout=120
        )
    assert process.returncode == 0 and run_predict_command(clip, "--live", *OPTIONS) == 0
    assert parse_events(out.splitlines()) == parse_events(capsys.readouterr().out.splitlines())
    assert parse_events(out.splitlines()) == [("start", 1.0), ("end", 2.8)]


def test_camera_reconnects_until_sigint(tmp_path):
    with MockRtspCamera([[draw_sample_frame()] * 20, [draw_sample_frame()] * 600]) as camera:
        process = start_predict_process(camera.address, "--live", "--output", tmp_path / "g.json")
        lines = [process.stdout.readline() for _ in range(3)]  # printed while the process runs
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    events = list(map(json.loads, lines + out.splitlines()))
    assert process.returncode == 0 and [e["event"] for e in events] == ["start", "end"] * 2
    assert events[1]["time"] < 2 < events[2]["time"]
    assert events[0]["subject_id"] != events[2]["subject_id"]
    assert "connection is lost" in err and "connected again" in err
    assert read_graphs(tmp_path / "g.json")[0].video_id == f"rtsp://{camera.host}"
    assert PASSWORD not in "".join([*lines, out, err, (tmp_path / "g.json").read_text()])


def test_recording_survives_sigkill_and_restart(tmp_path, caplog):
    with MockRtspCamera([[draw_sample_frame()] * 600]) as camera:
        process = start_predict_process(camera.address, "--live", "--output", tmp_path / "g.json")
        start = json.loads(process.stdout.readline())
        process.kill()
        process.communicate(timeout=60)
    (graph,) = read_graphs(tmp_path / "g.json")
    assert start["frame"] in graph.frames[graph.relation_frame]
    killed_run_output, clip = (tmp_path / "g.json").read_bytes(), write_clip(tmp_path / "a.mp4")
    assert run_predict_command(clip, "--live", "--output", tmp_path / "g.json", *OPTIONS) == 0
    assert (tmp_path / "g.1.json").read_bytes() == killed_run_output and "g.1.json" in caplog.text
    assert read_graphs(tmp_path / "g.json")[0].video_id == "a.mp4"


def test_sigint_interrupts_blocked_pipe_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    process = start_predict_process(pipe, "--live")
    with pipe.open("wb"):  # open() returns once the command has opened it
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in err


def test_slow_reader_gets_recent_frames_and_a_warning(caplog):
    with (
        MockRtspCamera([[draw_sample_frame()] * 100], fps=20) as camera,
        closing(LiveVideo(parse_live_address(camera.address))) as video,
    ):
        frames = video.iter_frames(rate=5)
        next(frames)
        while video.dropped_frame_count < 5:
            time.sleep(0.05)
        assert next(frames).time >= 1
    assert "falling behind" in caplog.text and "dropped in all" in caplog.text


def test_predictor_opens_an_address_only_if_live():
    predictor = VideoPredictor(detector=detect_colors)
    with MockRtspCamera([[draw_sample_frame()] * 30]) as camera:
        with pytest.raises(InputError):
            predictor(camera.address)
        assert not camera.connection_count
        assert len(predictor(camera.address, live=True, end=1).frames) == 5


def test_authentication_error_omits_the_password(capsys):
    with MockRtspCamera([[draw_sample_frame()]]) as camera:
        address = camera.address.replace(PASSWORD, "other-word")
        assert run_predict_command(address, "--live", *OPTIONS) == 2
        with pytest.raises(InputError) as error_info:
            LiveVideo(parse_live_address(address))
    error_text = capsys.readouterr().err + "".join(traceback.format_exception(error_info.value))
    assert (
        "Unauthorized" in error_text
        and camera.host in error_text
        and "other-word" not in error_text
    )


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("rtsp://cam.test:554/live", "rtsp://cam.test:554"),
        ("RTSP://me:pw@cam.test/live", "rtsp://cam.test"),
        ("rtsps://me:p@w#?@[::1]:322", "rtsps://[::1]:322"),
        ("rtsp://cam.test/user=me&password=pw&channel=1", "rtsp://cam.test"),
        ("rtsp://me:12/pw@cam.test/live", "rtsp://..."),
        ("rtsp://cam.test/password=p@w", "rtsp://..."),
        ("rtsp://cam.test?password=p@w", "rtsp://..."),
        ("rtsp://me:pw", "rtsp://..."),
    ],
)
def test_address_name_omits_the_password(address, name):
    assert parse_live_address(address).name == name and "pw" not in repr(
        parse_live_address(address)
    )


def test_playlist_in_file_or_pipe_opens_no_connection(tmp_path, capsys):
    with MockRtspCamera([[draw_sample_frame()]]) as camera:
        text = f"ffconcat version 1.0\nfile '{camera.address}'\n"
        (playlist := tmp_path / "a.mp4").write_text(text)
        os.mkfifo(pipe := tmp_path / "pipe")
        threading.Thread(target=pipe.write_text, args=[text], daemon=True).start()
        assert (
            run_predict_command(playlist, "--live", *OPTIONS)
            == run_predict_command(pipe, "--live", *OPTIONS)
            == 2
        )
        assert not camera.connection_count
    assert PASSWORD not in capsys.readouterr().err


def test_invalid_live_arguments_are_rejected(tmp_path, capsys):
    clip = write_clip(tmp_path / "a.mp4")
    assert_refused(capsys, run_predict_command(clip), "--output", "--live")
    assert_refused(capsys, run_predict_command(clip, clip, "--live"), "one input")
    assert_refused(capsys, run_predict_command("-", "--live", "--html", "a.html"), "td2 view")
    assert_refused(
        capsys, run_predict_command("ftp://me:pw@cam.test/a", "--live"), "ftp://cam.test:", "rtsp"
    )
    assert_refused(
        capsys, run_predict_command("987", "--output", "g.json"), "no such file or directory"
    )
    assert run_predict_command("987", "--live", *OPTIONS) == 2
    assert "camera 987" in capsys.readouterr().err


def test_other_commands_redact_passwords(capsys):
    address = f"rtsp://me:{PASSWORD}@cam.test/live"
    assert main(["view", address, "--html", "a.html"]) == 2
    assert run_predict_command("a.mp4", "--live", "MODEL.DEVICE", "cpu", address) == 2
    with pytest.raises(SystemExit):
        main([address])
    assert PASSWORD not in capsys.readouterr().err


def test_detector_failure_keeps_the_partial_graph(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("fails.py").write_text(
        "import itertools, footage_samples\ncalls = itertools.count()\n"
        "def find(image):\n    return footage_samples.detect_colors(image) if next(calls) < 8 else "
        "0"
    )
    arguments = "--live", "--detector", "fails.py:find", "--output", "g.json"
    assert run_predict_command(write_clip("a.mp4"), *arguments) == 2
    assert len(read_graphs("g.json")[0].frames) == 5
    event_types = [name for name, _ in parse_events(capsys.readouterr().out.splitlines())]
    assert event_types.count("start") == event_types.count("end") > 0


def test_live_clock_is_monotonic_for_any_pts():
    arrivals = iter([50, 50, 50.2, 50.3, 50.4, 50.5, 50.6, 57.6, 57.7])
    clock = LiveClock(lambda: next(arrivals))
    times = [clock.assign_time(pts) for pts in (900, 900.1, 900.2, 3, 3.1, 9e4, None)]
    clock.reset_offset()
    times += [clock.assign_time(pts) for pts in (9e4 + 0.2, 9e4 + 0.3)]
    assert times == pytest.approx([0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 7.6, 7.7])
