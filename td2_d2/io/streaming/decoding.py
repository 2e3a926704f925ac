"""Decoding a pipe, a camera or an RTSP stream. Unlike in a file, damaged data is skipped."""

import io
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from ...errors import InputError
from ..video.container import CONTAINER_FORMATS, METADATA_OPTIONS, select_video_stream
from .address import STDIN, LiveAddress

_TIMEOUT = 10.0  # seconds without data, after which a camera or a connection counts as lost
_PROBE_OPTIONS = {"analyzeduration": "1000000"}  # microseconds of input to probe
_RTSP_OPTIONS = {
    "protocol_whitelist": "rtsp,rtsps,rtp,tcp,tls,udp",
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "video",
}
_PIPE_OPTIONS = {"format_whitelist": f"{CONTAINER_FORMATS},nut", "protocol_whitelist": "none"}
_HINTS = {
    "pipe": "send MPEG-TS or Matroska, as `ffmpeg -i ... -f mpegts -` does",
    "camera": "check that it is plugged in, and that no other program uses it",
    "rtsp": "check the URL, the user name and the password, in which @ must be written as %40",
}
_MAX_BACKWARD_JUMP, _MAX_FORWARD_JUMP = 1.0, 10.0  # seconds; a larger jump is a timestamp reset


def _open_container(address: LiveAddress, stack: ExitStack) -> InputContainer:
    target: Any = address.target
    if address.input_type == "pipe":  # unbuffered, so that a read returns what has arrived
        is_named = target != STDIN
        pipe = stack.enter_context(io.FileIO(target if is_named else 0, closefd=is_named))
        return av.open(
            pipe, "r", container_options=_PIPE_OPTIONS | _PROBE_OPTIONS, **METADATA_OPTIONS
        )
    input_format, options = "rtsp", _RTSP_OPTIONS | _PROBE_OPTIONS
    if address.input_type == "camera":
        input_format, options = "avfoundation" if sys.platform == "darwin" else "v4l2", {}
    return av.open(
        target, "r", input_format, container_options=options, timeout=_TIMEOUT, **METADATA_OPTIONS
    )


@contextmanager
def open_live_stream(address: LiveAddress) -> Iterator[VideoStream]:
    """Open the video stream. Failures in the block become InputErrors that omit the URL."""
    av.logging.set_level(None)  # FFmpeg's log messages may contain the URL
    cause = None
    with ExitStack() as stack:
        try:
            stream = select_video_stream(stack.enter_context(_open_container(address, stack)))
            stream.codec_context.thread_type = "SLICE"  # frame threading would add latency
            yield stream
        except (av.FFmpegError, OSError) as error:
            cause = "timed out" if isinstance(error, av.ExitError) else error.strerror
    if cause:  # raised outside the handler, so that FFmpeg's error is not chained to it
        raise InputError(f"cannot read the input ({cause}); {_HINTS[address.input_type]}")


def iter_decoded_frames(stream: VideoStream) -> Iterator[av.VideoFrame]:
    """Yield the decodable frames of ``stream``, skipping invalid packets."""
    container: Any = stream.container
    for packet in container.demux(stream):
        with suppress(av.InvalidDataError):
            yield from packet.decode()


class LiveClock:
    """Assigns frames increasing times, in seconds since the first frame.

    Times follow the frames' timestamps, and the elapsed wall time across a jump or a reset.
    """

    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now, self._arrival = now, 0.0
        self._last_time: float | None = None
        self._offset: float | None = None  # added to a timestamp to get its time

    def reset_offset(self) -> None:
        """Treat the next timestamp as unrelated to the previous ones."""
        self._offset = None

    def assign_time(self, timestamp: float | None) -> float:
        """Return the time of the next frame, from its stream ``timestamp`` in seconds, if any."""
        previous_arrival, self._arrival = self._arrival, self._now()
        last_time = self._last_time
        seconds = 0.0 if last_time is None else last_time + self._arrival - previous_arrival
        if timestamp is not None:
            min_time, max_time = (last_time or 0) - _MAX_BACKWARD_JUMP, seconds + _MAX_FORWARD_JUMP
            if self._offset is not None and min_time < timestamp + self._offset < max_time:
                seconds = timestamp + self._offset
            self._offset = seconds - timestamp
        self._last_time = seconds if last_time is None else max(seconds, last_time + 1e-3)
        return round(self._last_time, 6)
