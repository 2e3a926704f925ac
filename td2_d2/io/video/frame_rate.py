"""Estimating a video's frame rate from its timestamps, because headers are often wrong."""

import math
from contextlib import suppress
from itertools import islice
from statistics import median_low
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from .container import OpenVideo
from .decoding import iter_timestamped_frames
from .packets import PacketReader

_SAMPLE_PACKETS, _SAMPLE_BYTES = 5000, 2**26  # sample limits for a file without an index
_MIN_SAMPLE_FRAMES = 25  # the minimum sample size, regardless of _SAMPLE_BYTES
_MAX_DECLARED_FPS = 300  # a higher declared rate is a time base, not a frame rate
_DEFAULT_FPS = 25.0


class TimestampSample(NamedTuple):
    """The timestamps of a video's first frames in stored order; None if missing or discarded."""

    timestamps: list[int | None]
    frame_count: int  # excludes discarded frames
    is_complete: bool


def sample_timestamps(video: OpenVideo, is_interlaced: bool) -> TimestampSample:
    """Read the first timestamps, or all of them for a short file or from an MP4 index.

    Args:
        video: a newly opened video.
        is_interlaced: whether a packet may hold a single field, so that decoding is needed.
    """
    if video.container_format == "mov" and video.stream.frames and not is_interlaced:
        indexed = [None if e.is_discard else e.timestamp for e in video.stream.index_entries]
        return TimestampSample(indexed, len(indexed) - indexed.count(None), True)
    timestamps: list[int | None] = []
    byte_count, is_complete = 0, False
    with suppress(InputError):  # damage is reported when decoding reaches it
        if is_interlaced:  # a packet may hold a single field, so count decoded frames
            frames = iter_timestamped_frames(video, PacketReader(video), math.inf)
            timestamps.extend(pts for pts, _ in islice(frames, _MIN_SAMPLE_FRAMES))
        else:
            for packet in PacketReader(video):
                if not video.is_hidden(packet):
                    timestamps.append(packet.dts)
                byte_count += packet.size
                is_large = byte_count > _SAMPLE_BYTES and len(timestamps) >= _MIN_SAMPLE_FRAMES
                if is_large or len(timestamps) >= _SAMPLE_PACKETS:
                    break
            else:
                is_complete = True
    return TimestampSample(timestamps, len(timestamps), is_complete)


def estimate_frame_rate(video: OpenVideo, sample: TimestampSample) -> float:
    """Return the mean frame rate outside pauses, or a declared or standard rate that matches.

    Args:
        video: provides the time base and the declared rates.
        sample: the result of ``sample_timestamps``.
    """
    stream = video.stream
    rates = stream.average_rate, stream.codec_context.framerate, stream.guessed_rate
    declared = [float(rate) for rate in rates if rate]
    gaps = np.diff(np.array(sample.timestamps, float)) * video.tick_seconds
    gaps = gaps[gaps >= 0]  # drops the NaN next to a None
    if not gaps.any():
        return next((rate for rate in declared if rate <= _MAX_DECLARED_FPS), _DEFAULT_FPS)
    is_pause = gaps > max(0.5, 10 * median_low(gaps[gaps > 0]))
    steps = gaps[~is_pause]
    mean, total = float(1 / steps.mean()), steps.sum()
    # The endpoints of each segment between pauses have a rounding error, or jitter.
    jitter = min(2 * steps.std(), 0.5 / mean)
    tolerance = max(np.clip(video.tick_seconds, 0.001, 0.01), jitter) * (1 + is_pause.sum())
    candidates = [*declared, float(round(mean)), round(mean * 1.001) * 1000 / 1001]
    matches = (rate for rate in candidates if rate and abs(len(steps) / rate - total) <= tolerance)
    return next(matches, mean)
