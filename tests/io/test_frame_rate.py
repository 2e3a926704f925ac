from fractions import Fraction

import numpy as np
import pytest
from video_samples import write_video

from td2_d2.io.video import frame_rate
from td2_d2.io.video.sources import open_video

UNIFORM_TIMES = np.arange(50) / 25
FORMATS = [
    ("a.webm", "libvpx"),
    ("a.mkv", "libx264"),
    ("a.mp4", "libx264"),
    ("a.avi", "mpeg4"),
    ("a.ts", "libx264"),
    ("a.flv", "libx264"),
    ("a.gif", "gif"),
]


@pytest.mark.parametrize("name, codec", FORMATS)
@pytest.mark.parametrize("declared", [5, 50, 1000])
def test_wrong_declared_rate_is_ignored(tmp_path, name, codec, declared):
    source = open_video(write_video(tmp_path / name, UNIFORM_TIMES, codec, rate=declared))
    assert (source.fps, source.frame_count) == (25, 50)


@pytest.mark.parametrize("name, codec", FORMATS)
def test_rate_excludes_pauses_and_extended_last_frame(tmp_path, name, codec):
    times = [*UNIFORM_TIMES[:20], *UNIFORM_TIMES[20:] + 4, 30]
    source = open_video(write_video(tmp_path / name, times, codec, bf="0"))
    assert source.fps == 25
    assert source.read_times() == pytest.approx(times)


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4", "a.ts"])
@pytest.mark.parametrize("rate", [Fraction(30_000, 1001), Fraction(179, 6), Fraction(1, 2)])
def test_matching_declared_rate_is_kept_exactly(tmp_path, name, rate):
    path = write_video(tmp_path / name, np.arange(60) / rate, rate=rate, tick=1 / rate)
    assert open_video(path).fps == float(rate)


def test_variable_rate_gives_mean_rate(tmp_path):
    jitter = np.random.default_rng(0).uniform(0, 0.012, 50)
    assert open_video(write_video(tmp_path / "a.webm", UNIFORM_TIMES + jitter, "libvpx")).fps == 25
    two_rate_times = [*np.arange(30) / 30, *np.arange(10, 21) / 10]
    assert open_video(write_video(tmp_path / "a.mp4", two_rate_times, bf="0")).fps == pytest.approx(
        20, abs=0.2
    )


def test_interlaced_video_reports_frame_rate_not_field_rate(tmp_path):
    path = write_video(tmp_path / "a.ts", UNIFORM_TIMES, rate=50, flags="+ildct+ilme")
    assert open_video(path).fps == 25


@pytest.mark.parametrize("declared, expected", [(10, 10), (1000, 25)])
def test_single_frame_uses_declared_or_default_rate(tmp_path, declared, expected):
    source = open_video(write_video(tmp_path / "a.webm", [0], "libvpx", rate=declared))
    assert (source.fps, source.read_times()) == (expected, [0])


def test_rate_of_long_file_is_estimated_from_first_packets(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_rate, "_SAMPLE_PACKETS", 30)
    times = [*UNIFORM_TIMES, *np.arange(20, 40) / 10]
    assert open_video(write_video(tmp_path / "a.mkv", times, rate=1000)).fps == 25


def test_duplicate_timestamp_does_not_shift_later_frames(tmp_path):
    path = write_video(tmp_path / "a.mkv", UNIFORM_TIMES, "mjpeg")
    data = path.read_bytes()
    block = b"\x81\x00\x50\x80"  # track 1, at 80 ms, a key frame
    path.write_bytes(data.replace(block, b"\x81\x00\x28\x80", 1))
    assert open_video(path).read_times() == pytest.approx([0, 0.04, 0.06, *UNIFORM_TIMES[3:]])
