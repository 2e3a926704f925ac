"""Opening a video file with FFmpeg, restricted to a whitelist of container formats."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from ...errors import MAX_FRAME_SIDE, InputError
from ...utils.file_io import open_input
from .images import check_frame_size

# Formats that contain their own frames. Playlists and scripts reference files, and are excluded.
CONTAINER_FORMATS = "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,gif,mxf,dv,ivf,yuv4mpegpipe"
# PyAV before 19 needs this to accept metadata that is not UTF-8; later versions lack the argument.
METADATA_OPTIONS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class DamageError(InputError):
    """Frames or their timestamps are lost. The caller that counts frames adds the location."""


@dataclass(frozen=True)
class OpenVideo:
    """An open file and its main video stream, which can be demuxed once."""

    file: IO[bytes]
    container: InputContainer
    stream: VideoStream

    @cached_property
    def container_format(self) -> str:
        """FFmpeg's demuxer name: ``mov`` includes MP4, and ``matroska`` includes WebM."""
        return self.container.format.name.partition(",")[0]

    @cached_property
    def codec(self) -> str:
        return self.stream.codec_context.codec.canonical_name

    @cached_property
    def tick_seconds(self) -> float:
        """The stream's time base: seconds per timestamp unit."""
        return float(self.stream.time_base or 0)

    @property
    def duration(self) -> float:
        """The duration in seconds according to the header, or 0."""
        if self.container_format == "avi":  # FFmpeg shortens a truncated AVI's duration
            return self.stream.frames * self.tick_seconds
        return (self.container.duration or 0) / av.time_base

    def get_timestamp(self, item: av.Packet | av.VideoFrame) -> int | None:
        """Return the presentation timestamp in ticks; for AVI, which has no PTS, the DTS."""
        return item.dts if self.container_format == "avi" else item.pts

    def is_hidden(self, packet: av.Packet) -> bool:
        """Return whether ``packet`` is decoded but not displayed (edit list, or VP8 flag)."""
        return packet.is_discard or (self.codec == "vp8" and not memoryview(packet)[0] & 0x10)

    def read_bytes(self, position: int, size: int) -> bytes:
        """Read bytes without moving the file offset that FFmpeg uses.

        Args:
            position: the offset of the first byte.
            size: the maximum number of bytes.
        """
        return os.pread(self.file.fileno(), size, position)


def select_video_stream(container: InputContainer) -> VideoStream:
    """Return the first video stream that is not cover art, with its frame size limited."""
    cover = av.stream.Disposition.attached_pic
    streams = [s for s in container.streams.video if not s.disposition & cover]
    if not streams or streams[0].codec_context is None:
        raise InputError("the file has no decodable video stream; expected a video")
    decoder = streams[0].codec_context
    check_frame_size(decoder.width, decoder.height)
    decoder.options = {"max_pixels": str(MAX_FRAME_SIDE**2)}
    return streams[0]


@contextmanager
def open_stream(path: Path, **demuxer_options: str) -> Iterator[OpenVideo]:
    """Open the video ``path``. FFmpeg gets a file object and no protocol to open other files."""
    options = {
        "format_whitelist": CONTAINER_FORMATS,
        "protocol_whitelist": "none",
        **demuxer_options,
    }
    with open_input(path) as file:
        if not file.read(1):
            raise InputError("the file is empty; copy it again")
        file.seek(0)
        try:
            with av.open(file, "r", container_options=options, **METADATA_OPTIONS) as container:
                stream = select_video_stream(container)
                decoder = stream.codec_context
                decoder.thread_type = "AUTO"
                try:
                    yield OpenVideo(file, container, stream)
                finally:
                    # PyAV frees a decoder while holding the GIL. Once torchvision has enabled
                    # PyAV's logging, a busy decoding thread needs the GIL to log, which causes
                    # a deadlock. Flushing lets the threads finish first.
                    decoder.flush_buffers()
        except av.FFmpegError as error:
            raise InputError(
                f"invalid or truncated video ({error.strerror}); copy it again or convert it to MP4"
            ) from None
