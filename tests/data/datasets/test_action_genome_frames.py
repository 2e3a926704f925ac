import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from dataset_samples import make_object_annotation, write_action_genome
from video_samples import decode_frame_index, write_video

from td2_d2.data.datasets.action_genome import load_action_genome
from td2_d2.data.datasets.action_genome_frames import ExtractionResult, extract_frames
from td2_d2.data.datasets.action_genome_numbering import iter_official_frames
from td2_d2.io.video.images import read_image
from td2_d2.io.video.writer import open_video_writer

NTSC, FILM = Fraction(30_000, 1001), Fraction(24_000, 1001)
CONSTANT_RATE_SLOTS = list(range(12))
SLOTS_WITH_GAPS = [0, 1, 2, 4, 5, 6, 10, 11, 12, 14, 16, 18]


def write_case(
    path, slots=CONSTANT_RATE_SLOTS, rate=30, delay=0, b_frames=2, sound_from=None, edit=None
):
    """Write a test video. ``edit`` is the edit list's (duration in ms, skipped frame count)."""
    times, tick = np.add(slots, delay) / rate, 1 / Fraction(rate)
    options = {"bf": str(b_frames), "x264-params": "b-adapt=0:scenecut=0"}
    write_video(path, times, rate=rate, tick=tick, sound_from=sound_from, **options)
    if edit:
        data = bytearray(path.read_bytes())
        (scale,) = struct.unpack_from(">I", data, data.index(b"mdhd") + 16)
        (movie_scale,) = struct.unpack_from(">I", data, data.index(b"mvhd") + 16)
        entry = edit[0] * movie_scale // 1000, int(edit[1] * scale * tick)
        struct.pack_into(">II", data, data.index(b"elst") + 12, *entry)
        path.write_bytes(data)
    return path


# The frames that FFmpeg 2.8.6 wrote for each file, with `ffmpeg -i VIDEO %06d.png`.
CASES = [
    ({}, "0 1 2 3 4 5 6 7 8 9 10 11"),
    ({"sound_from": 0}, "0 0 1 2 3 4 5 6 7 8 9 10 11"),
    ({"sound_from": 0, "rate": FILM}, "0 0 1 2 3 4 5 6 7 8 9 10 11"),
    ({"sound_from": 0, "rate": 15}, "0 1 2 3 4 5 6 7 8 9 10 11"),
    ({"sound_from": 0.2, "rate": NTSC}, "0 1 2 3 4 5 6 7 8 9 10 11"),
    ({"delay": 6}, "0 1 2 3 4 5 6 7 8 9 10 11"),
    ({"delay": 6, "sound_from": 0}, "0 0 0 0 0 0 0 0 1 2 3 4 5 6 7 8 9 10 11"),
    (
        {"delay": 3, "sound_from": 0, "rate": NTSC, "b_frames": 0},
        "0 0 0 0 0 1 2 3 4 5 6 7 8 9 10 11",
    ),
    ({"edit": (100, 5)}, "0 1 2 3 4 5 6 7 8 9 10 11"),
    ({"edit": (100, 3), "b_frames": 0, "sound_from": 0}, "0 1 2 3 4 5 6 7 8 9 10 11 11 11 11"),
    ({"slots": SLOTS_WITH_GAPS}, "0 1 2 3 3 4 5 5 5 6 6 7 8 9 9 10 10 11 11"),
    ({"slots": SLOTS_WITH_GAPS, "b_frames": 0}, "0 1 2 2 3 4 5 5 5 5 6 7 8 8 9 9 10 10 11"),
    (
        {"slots": SLOTS_WITH_GAPS, "delay": 2, "sound_from": 0, "rate": NTSC},
        "0 0 0 0 1 2 3 3 4 5 5 5 6 6 7 8 9 9 10 10 11 11",
    ),
]


@pytest.mark.parametrize("case, expected", CASES)
def test_official_frames_match_ffmpeg_2_8(tmp_path, case, expected):
    frames = iter_official_frames(write_case(tmp_path / "a.mp4", **case))
    indices = [decode_frame_index(frame.to_ndarray(format="gray")) for frame in frames]
    assert " ".join(map(str, indices)) == expected


def write_dataset(root, numbers):
    write_action_genome(
        root, {"A.mp4": {number: [make_object_annotation()] for number in numbers}}, test=["A.mp4"]
    )
    (root / "videos").mkdir()
    write_case(root / "videos/A.mp4", delay=6, sound_from=0)
    return load_action_genome(root, "test")


def test_extraction_replaces_misnumbered_frames_and_keeps_official_ones(tmp_path):
    records, directory = write_dataset(tmp_path, (10, 11, 12)), tmp_path / "frames/A.mp4"
    directory.mkdir(parents=True)
    cv2.imwrite(str(directory / "000010.png"), np.zeros((48, 64, 3), np.uint8))
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 64, 48, "rgb24"
    official = bytes(encoder.encode(av.VideoFrame(64, 48, "rgb24"))[0])
    (directory / "000011.png").write_bytes(official)

    assert "may be misnumbered" in extract_frames(records, tmp_path / "absent", 1)[0].error
    assert extract_frames(records, tmp_path / "videos", 1) == [ExtractionResult(2)]
    assert [decode_frame_index(read_image(directory / f"0000{n}.png")) for n in (10, 12)] == [2, 4]
    assert (directory / "000011.png").read_bytes() == official
    assert extract_frames(records, tmp_path / "absent", 1) == [ExtractionResult(0)]


def test_extraction_reports_short_video_on_every_run(tmp_path):
    records = write_dataset(tmp_path, (1, 2, 99))
    for _ in range(2):
        assert "has 19 frames" in extract_frames(records, tmp_path / "videos", 1)[0].error


def test_extraction_writes_no_frames_on_size_mismatch(tmp_path):
    records = write_dataset(tmp_path, (1, 2, 3))
    with open_video_writer(tmp_path / "videos/A.mp4", 10) as writer:
        writer.write(np.zeros((96, 64, 3), np.uint8))
    assert "it is 64x96" in extract_frames(records, tmp_path / "videos", 1)[0].error
    assert not (tmp_path / "frames").exists()
