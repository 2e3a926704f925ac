"""Writing H.264 video."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np
from av.container import OutputContainer

from ...errors import InputError
from ...utils.file_io import StrPath, write_atomically
from .display import ACCURATE_COLOR_FLAGS


class VideoWriter:
    """Encodes BGR images of one size. The video starts at the first image's time."""

    _TIME_BASE = Fraction(1, 90_000)
    _BT601 = 6  # the conversion's color matrix; without the tag, browsers infer it from the size

    def __init__(self, container: OutputContainer, fps: float, crf: int) -> None:
        self._container, self._fps = container, fps
        self._stream = container.add_stream(
            "libx264",
            Fraction(fps).limit_denominator(1001),
            {
                "preset": "veryfast",
                "crf": str(crf),
                "bf": "0",  # with B-frames, a variable-rate MP4 declares a wrong duration
                "x264-params": "cpu-independent=1",  # AVX-512 output is otherwise not reproducible
            },
        )
        self._stream.codec_context.pix_fmt = "yuv420p"
        self._stream.codec_context.time_base = self._TIME_BASE
        self._stream.codec_context.colorspace = self._BT601
        self._stream.codec_context.gop_size = max(12, round(2 * fps))  # for fast seeking
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._start_time = 0.0
        self._last_pts = -1
        self.frame_count = 0

    def write(self, image: np.ndarray, time: float | None = None) -> None:
        """Encode one frame.

        Args:
            image: (H, W, 3) BGR uint8. An odd side is padded by repeating its last pixels.
            time: the timestamp in seconds; by default frames are ``1 / fps`` apart.
        """
        height, width = image.shape[:2]
        if height % 2 or width % 2:
            image = np.pad(image, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        time = self.frame_count / self._fps if time is None else time
        if not self.frame_count:
            codec = self._stream.codec_context
            codec.height, codec.width = image.shape[:2]
            self._start_time = time
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
        frame = self._reformatter.reformat(
            frame, format="yuv420p", interpolation=ACCURATE_COLOR_FLAGS
        )
        self._last_pts = max(self._last_pts + 1, round((time - self._start_time) / self._TIME_BASE))
        frame.pts, frame.time_base = self._last_pts, self._TIME_BASE
        self._encode_frame(frame)
        self.frame_count += 1

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = round(
                1 / self._fps / self._TIME_BASE
            )  # only the last one's is stored
            self._container.mux(packet)

    def flush(self) -> None:
        self._encode_frame(None)


@contextmanager
def open_video_writer(path: StrPath, fps: float, crf: int = 21) -> Iterator[VideoWriter]:
    """Open a writer for a browser-compatible MP4.

    Args:
        path: the output file, which is created only if the block succeeds.
        fps: the nominal frame rate.
        crf: x264's constant rate factor: lower gives higher quality and a larger file.
    """
    with (
        write_atomically(path) as temp_path,
        av.open(f"file:{temp_path}", "w", "mp4", {"movflags": "+faststart"}) as container,
    ):
        writer = VideoWriter(container, fps, crf)
        yield writer
        if not writer.frame_count:
            raise InputError(f"{path}: no frames were written; expected at least one")
        writer.flush()
