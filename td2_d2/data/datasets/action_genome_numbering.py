"""The frames that ``ffmpeg -i VIDEO %06d.png`` writes in FFmpeg 2.8, which Action Genome labels.

FFmpeg fills constant-duration slots from the start of the file, so it repeats some frames and drops
others. Its thresholds and rounding are reproduced exactly, since each can shift a frame.
"""

from collections.abc import Generator
from contextlib import AbstractContextManager
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import av
import numpy as np

from ...errors import InputError
from ...io.video.container import OpenVideo, open_stream
from ...io.video.decoding import iter_timed_frames


def iter_official_frames(path: Path) -> Generator[av.VideoFrame]:
    """Yield a frame for each file that FFmpeg 2.8 writes. Repeated frames are the same object."""
    with _open_video(path) as video:
        origin, durations = _read_timing(video)
    with _open_video(path) as video:
        rate = video.stream.guessed_rate or Fraction(25)
        slots_per_tick = rate * (video.stream.time_base or 1)
        written_count, previous = 0, None
        # For each of the last three frames, the slots filled by repeating its predecessor.
        repeat_counts = [0, 0, 0]
        for _, frame in iter_timed_frames(video, float(rate)):
            pts = frame.pts or 0
            offset = _round_like_ffmpeg((pts - origin) * slots_per_tick, rate) - written_count
            length = max(1, round(durations.get(pts, 0) * slots_per_tick))
            repeat_count, count = _count_slots(offset, length)
            for slot in range(count):
                yield previous if previous and slot < repeat_count else frame
            written_count, previous, repeat_counts = (
                written_count + count,
                frame,
                [*repeat_counts[1:], repeat_count],
            )
        if previous:
            yield from [previous] * sorted(repeat_counts)[1]


def _open_video(path: Path) -> AbstractContextManager[OpenVideo]:
    """Open ``path`` like FFmpeg 2.8, where an edit list shifts timestamps but hides no frame."""
    return open_stream(path, advanced_editlist="0")


def _read_timing(video: OpenVideo) -> tuple[int, dict[int, int]]:
    """Return the start of the earliest stream and a map from pts to frame duration, in ticks."""
    if video.container_format != "mov" or not video.stream.time_base:
        raise InputError("not an MP4 file; use the original Charades video")
    starts: dict[int, Fraction] = {}
    pts_values, is_reordered = [], False
    for packet in video.container.demux():
        if packet.pts is not None:
            starts.setdefault(packet.stream.index, packet.pts * packet.time_base)
            if packet.stream.index == video.stream.index:
                pts_values.append(packet.pts)
                is_reordered = is_reordered or packet.pts != packet.dts
    start = Fraction(round(min(starts.values(), default=0) * av.time_base), av.time_base)
    # With B-frames, FFmpeg has no durations. Otherwise the last frame ends with the track.
    spans = [] if is_reordered else pairwise([*pts_values, video.stream.duration or 0])
    return round(start / video.stream.time_base), {pts: end - pts for pts, end in spans}


def _round_like_ffmpeg(slots: Fraction, rate: Fraction) -> float:
    """Round ``slots`` to the fractional bits that ``rate`` allows, then nudge it away from zero."""
    scale = 2 ** min(16, max(0, 30 - rate.numerator.bit_length()))
    rounded = round(slots * scale) / scale
    return rounded + (1 if rounded > 0 else -1) / 2**17


def _count_slots(offset: float, length: int) -> tuple[int, int]:
    """Return (repeats of the previous frame, total slots) for a frame ``offset`` slots away."""
    end = offset + length
    if end <= 1.1:
        return 0, int(end >= -1.1)
    repeat_count = round(np.float32(offset - 0.6)) if offset > 1.1 else 0
    return repeat_count, round(np.float32(end))
