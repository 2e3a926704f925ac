#!/usr/bin/env python3
"""Compare io/video/byte_checks.py with FFmpeg's error reporting, on generated videos.

All methods use the timestamp checks and the corrupt flags of packets and frames. The FFmpeg methods
replace the byte checks with err_detect and the warnings logged after the first frame. "ffmpeg"
rejects a timestamp gap near a warning, or an AVI (which shows no gap) if its demuxer warns.
"ffmpeg-strict" rejects a file on any warning or flag. Only "damaged" files can be misnumbered.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np

from td2_d2.errors import InputError
from td2_d2.io.video import byte_checks, packets
from td2_d2.io.video.container import open_stream
from td2_d2.io.video.decoding import iter_timed_frames

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from video_samples import read_packet_ranges, write_video

FORMATS = ["libx264.mkv", "libvpx.webm", "libx264.mp4", "libx264.ts", "libx264.mts"]
FORMATS += ["mpeg4.avi", "mjpeg.avi", "libx264.flv"]
TIMES, TRIAL_COUNT = np.arange(100) / 25, 120


def count_frames(path: Path, method: str) -> int | None:
    """Return the number of frames that ``method`` decodes from ``path``, or None on rejection."""
    is_strict = method == "ffmpeg-strict"
    flags = "crccheck+bitstream+buffer+careful" + "+explode" * is_strict
    options = {} if method == "bytes" else {"err_detect": flags}
    corrupt_flags: list[bool] = []  # for each decoded frame

    class LogCheck(byte_checks.ByteCheck):
        def is_damaged_before(self, packet: av.Packet, position: int) -> bool:
            loggers = {name for _, name, _ in logs} if corrupt_flags else set()
            logs.clear()
            if "avi" in loggers or (is_strict and (loggers or packet.is_corrupt)):
                raise InputError("FFmpeg reported damage")
            return bool(loggers)

    check = LogCheck if options else byte_checks.build_byte_check
    with av.logging.Capture(local=False) as logs, patch.object(packets, "build_byte_check", check):
        try:
            with open_stream(path, **options) as video:
                video.stream.codec_context.options |= options
                corrupt_flags.extend(frame.is_corrupt for _, frame in iter_timed_frames(video, 25))
        except InputError:
            return None
    return None if is_strict and (logs or any(corrupt_flags)) else len(corrupt_flags)


def iter_samples(path: Path) -> Iterator[tuple[str, bytes]]:
    """Yield ("healthy" or "damaged", file content) in the format that ``path`` names."""
    rng = np.random.default_rng(0)
    has_audio = path.suffix not in (".webm", ".flv")
    for steps, b_frames, audio_start in product(([1], [1, 1, 1, 2, 5, 50]), "02", (None, 0)):
        if (audio_start is None or has_audio) and (b_frames == "0" or path.stem == "libx264"):
            times = np.cumsum([0, *rng.choice(steps, 99)]) / 25
            write_video(path, times, path.stem, sound_from=audio_start, bf=b_frames)
            yield "healthy", (data := path.read_bytes())
            if path.suffix in (".ts", ".mts"):  # a start between key frames, and a concatenation
                yield "healthy", data[read_packet_ranges(path)[14][0] :]
                yield "healthy", data + data
    data, ranges = write_video(path, TIMES, path.stem).read_bytes(), read_packet_ranges(path)
    for trial in range(TRIAL_COUNT):  # zero, randomize or delete 10 to 5,000 bytes
        (start, length), size = ranges[rng.integers(30, 60)], int(10 ** rng.uniform(1, 3.7))
        offset = start + rng.integers(length)
        replacements = bytes(size), rng.bytes(size), bytes(size) if path.suffix == ".mp4" else b""
        yield "damaged", data[:offset] + replacements[trial % 3] + data[offset + size :]


if __name__ == "__main__":
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    with tempfile.TemporaryDirectory() as directory, av.logging.Capture(local=False):
        for name in FORMATS:
            samples = list(iter_samples(sample_path := Path(directory) / name))
            for method_name in ("bytes", "ffmpeg", "ffmpeg-strict"):
                counts = Counter[str]()
                for condition, content in samples:
                    sample_path.write_bytes(content)
                    frame_count = count_frames(sample_path, method_name)
                    is_wrong = condition == "damaged" and frame_count != len(TIMES)
                    outcome = "misnumbered" if is_wrong else "read"
                    counts[f"{condition} {'rejected' if frame_count is None else outcome}"] += 1
                print(name, method_name, dict(sorted(counts.items())), flush=True)
