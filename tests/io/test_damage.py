import re

import numpy as np
import pytest
from video_samples import decode_frame_index, read_packet_ranges, write_video

from td2_d2.errors import InputError
from td2_d2.io.video.sources import open_video

TIMES = np.arange(100) / 25
FORMATS = [
    ("a.mkv", "libx264"),
    ("a.webm", "libvpx"),
    ("a.mp4", "libx264"),
    ("a.ts", "libx264"),
    ("a.mts", "libx264"),
    ("a.avi", "mpeg4"),
    ("a.avi", "mjpeg"),
    ("a.flv", "libx264"),
]


@pytest.mark.parametrize("name, codec", FORMATS)
def test_damaged_video_is_rejected_or_numbered_correctly(tmp_path, name, codec):
    path = write_video(tmp_path / name, TIMES, codec)
    original, ranges, rejected_count = path.read_bytes(), read_packet_ranges(path), 0
    rng = np.random.default_rng(0)
    for trial in range(12):
        index, size = rng.integers(30, 60), int(10 ** rng.uniform(1, 3.7))
        offset = ranges[index][0] + rng.integers(ranges[index][1])
        # An MP4 that loses bytes also loses its index, which is at the end.
        replacements = [bytes(size), rng.bytes(size), bytes(size) if name == "a.mp4" else b""]
        path.write_bytes(original[:offset] + replacements[trial % 3] + original[offset + size :])
        try:
            frames = list(open_video(path).iter_frames())
        except InputError as error:
            match = re.search(rf"{name}.* damaged after frame (\d+), at ([\d.]+) sec", str(error))
            assert match and abs(int(match[1]) - index) <= 25
            assert float(match[2]) == pytest.approx(TIMES[int(match[1])], abs=0.051)
            rejected_count += 1
        else:
            assert [frame.time for frame in frames] == pytest.approx(TIMES)
            assert decode_frame_index(frames[-1].image) == 99
    assert rejected_count


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_silently_dropped_frame_is_detected(tmp_path, name):
    path = write_video(tmp_path / name, TIMES, "libx265", **{"x265-params": "log-level=none"})
    data = bytearray(path.read_bytes())
    payload_offset = read_packet_ranges(path)[45][0] + 4 * (name == "a.mkv")
    data[payload_offset + 4] = 41 << 1  # a reserved NAL unit type, which decoders skip
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"damaged after frame 4\d"):
        open_video(path).read_times()


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_damaged_first_frames_are_detected(tmp_path, name):
    path = write_video(tmp_path / name, TIMES, "mpeg4")
    data, first_offset = bytearray(path.read_bytes()), read_packet_ranges(path)[0][0]
    data[first_offset - 8 : first_offset + 8] = bytes(16)
    path.write_bytes(data)
    with pytest.raises(InputError, match="damaged at its start"):
        open_video(path).read_times()


@pytest.mark.parametrize("name, codec", FORMATS)
def test_variable_frame_rate_is_accepted(tmp_path, name, codec):
    times = np.cumsum([0, *np.random.default_rng(0).choice([1, 1, 1, 2, 5, 50], 59)]) / 25
    sound_from = None if name in ("a.webm", "a.flv") else 0
    path = write_video(tmp_path / name, times, codec, sound_from=sound_from, bf="0")
    actual = np.array(open_video(path).read_times())
    assert np.diff(actual)[1:] == pytest.approx(np.diff(times)[1:])


@pytest.mark.parametrize("settings", ["open-gop=0", "open-gop=1:b-adapt=0", "intra-refresh=1"])
def test_stream_starting_between_key_frames_is_accepted(tmp_path, settings):
    path = write_video(tmp_path / "a.ts", TIMES, **{"x264-params": settings})
    path.write_bytes(path.read_bytes()[read_packet_ranges(path)[14][0] :])
    source = open_video(path)
    frames = list(source.iter_frames())
    assert source.fps == 25 and decode_frame_index(frames[-1].image) == 99
    assert np.diff([frame.time for frame in frames]) == pytest.approx(0.04)


@pytest.mark.parametrize(
    "first_start, second_start, expected_start",
    [(0, 0, 2), (1, 0, 2), (600, 0, 2), (0, 50_000, 2), (0, 600, 600)],
    ids=["reset", "overlap", "backward jump", "forward jump", "pause"],
)
def test_concatenated_recordings_have_increasing_times(
    tmp_path, first_start, second_start, expected_start
):
    times = [*TIMES[:20], *TIMES[25:50]]
    recordings = [
        write_video(tmp_path / "a.ts", np.add(times, 1 + start)).read_bytes()
        for start in (first_start, second_start)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(recordings))
    source = open_video(tmp_path / "joined.ts")
    assert source.read_times() == pytest.approx([*times, *np.add(times, expected_start)])
    assert source.frame_count == 90
