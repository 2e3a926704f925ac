"""Frame sources: a video file, a frame directory or a single image."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import av
import numpy as np

from ...errors import InputError, prefix_input_errors
from ...utils.file_io import StrPath, get_printable_name
from .container import OpenVideo, open_stream
from .decoding import iter_timed_frames
from .display import DisplayConverter
from .frame_rate import estimate_frame_rate, sample_timestamps
from .images import is_image_file, list_images, read_image, warn_if_frame_missing
from .packets import PacketReader

_TIME_TOLERANCE = 1e-3  # seconds; some containers round timestamps to milliseconds
_EMPTY_IMAGE = np.empty((0, 0, 3), np.uint8)
_LazyFrames = Generator[tuple[float | None, Callable[[], np.ndarray]]]


def get_sampling_slot(seconds: float, rate: float) -> int:
    """Return the index of the interval that contains a time. Its first frame is sampled.

    Args:
        seconds: the frame's time.
        rate: the sampled frames per second.
    """
    return int((seconds + _TIME_TOLERANCE) * rate)


@dataclass(frozen=True, eq=False)
class Frame:
    number: int  # the index among decoded frames, from 0
    time: float | None  # presentation time in seconds; None for images
    image: np.ndarray  # (H, W, 3) BGR uint8


class FrameSource(ABC):
    """A sequence of frames that can be read repeatedly. No file stays open between reads."""

    path: Path
    width: int
    height: int
    fps: float | None = None
    frame_count: int | None = None  # an estimate, for progress bars
    is_video = False

    @property
    def name(self) -> str:
        return get_printable_name(self.path)

    @abstractmethod
    def _iter_lazy_frames(self) -> _LazyFrames:
        """Yield each frame's time and a function that produces its image."""

    def read_times(self) -> list[float | None]:
        """Return every frame's time. A video is decoded, so the length is the exact count."""
        return [time for time, _ in self._iter_lazy_frames()]

    def iter_frames(
        self,
        numbers: Iterable[int] | None = None,
        *,
        step: int = 1,
        rate: float | None = None,
        start: float | None = None,
        end: float | None = None,
        images_from: float = 0,
    ) -> Iterator[Frame]:
        """Yield the frames that pass all filters, in increasing order. Filters apply as listed.

        Args:
            numbers: the frame numbers to select; by default all.
            start, end: the interval ``[start, end)`` in seconds. Images have no timestamps, so both
                are rejected for them.
            step: keep every ``step``-th of the remaining frames.
            rate: keep the first frame in each ``1 / rate`` seconds. Ignored for images.
            images_from: frames with a lower number get an empty image, which skips conversion.
        """
        self._check_selection(step, rate, start, end)
        requested = None if numbers is None else {int(number) for number in numbers}
        if requested is not None and not requested:
            return
        match_count, last_slot, number = 0, -1, -1
        with closing(self._iter_lazy_frames()) as lazy_frames:
            for number, (time, load) in enumerate(lazy_frames):
                seconds = (time or 0) + _TIME_TOLERANCE
                if end is not None and seconds >= end:
                    break
                if requested is not None:
                    if number not in requested:
                        continue
                    requested.remove(number)
                if seconds >= (start or 0):
                    slot = get_sampling_slot(time or 0, rate) if rate and self.is_video else number
                    if match_count % step == 0 and slot > last_slot:
                        last_slot = slot
                        yield Frame(number, time, load() if number >= images_from else _EMPTY_IMAGE)
                    match_count += 1
                if requested is not None and not requested:
                    break
            else:
                if requested:
                    raise self.build_missing_frame_error(min(requested), number)
        if not match_count:
            raise InputError(
                f"{self.path}: no frame lies between start={start} and end={end}; widen the range"
            )

    def check_frames(self, numbers: Iterable[int]) -> None:
        """Raise an InputError, without decoding, if a frame number is certainly out of range."""
        max_number = max(map(int, numbers), default=-1)
        if (count := self._get_count_if_out_of_range(max_number)) is not None:
            raise self.build_missing_frame_error(max_number, count - 1)

    def _get_count_if_out_of_range(self, number: int) -> int | None:
        """Return an upper bound on the frame count if ``number`` is certainly out of range."""
        return None

    def build_missing_frame_error(self, number: int, last_number: int) -> InputError:
        """Build the error for boxes in a frame that does not exist.

        Args:
            number: the requested frame number.
            last_number: the number of the last frame.
        """
        return InputError(
            f"{self.path}: there is no frame {number}, only 0 to {last_number}; "
            "check that the boxes belong to this video and count frames from 0"
        )

    def _check_selection(
        self, step: int, rate: float | None, start: float | None, end: float | None
    ) -> None:
        if step < 1 or (rate is not None and not 0 < rate < math.inf):
            raise InputError(f"{self.path}: step and rate must be positive, got {step} and {rate}")
        if not self.is_video and (start or end is not None):
            raise InputError(f"{self.path}: images have no timestamps; omit start and end")
        if not 0 <= (start or 0) < (math.inf if end is None else end):
            raise InputError(f"{self.path}: expected 0 <= start < end, got {start=}, {end=}")


class _ImageSource(FrameSource):
    def __init__(self, path: Path, files: list[Path]) -> None:
        if not files:
            raise InputError(f"{path}: the directory has no images; expected frames or a video")
        warn_if_frame_missing(files)
        self.path, self._files, self.frame_count = path, files, len(files)
        self.height, self.width = read_image(files[0]).shape[:2]

    def _get_count_if_out_of_range(self, number: int) -> int | None:
        return len(self._files) if number >= len(self._files) else None

    def _read_frame(self, file: Path) -> np.ndarray:
        image = read_image(file)
        if image.shape[:2] != (self.height, self.width):
            raise InputError(
                f"{file}: the size is {image.shape[1]}x{image.shape[0]}, but {self._files[0].name} "
                f"is {self.width}x{self.height}; all frames of a video must have the same size"
            )
        return image

    def _iter_lazy_frames(self) -> _LazyFrames:
        for file in self._files:
            yield None, partial(self._read_frame, file)


class _VideoSource(FrameSource):
    is_video = True
    fps: float

    def __init__(self, path: Path, ignore_edit_list: bool) -> None:
        self.path = path
        self._options = {"ignore_editlist": "1"} if ignore_edit_list else {}
        with self._open_stream() as video:
            _, first = next(iter_timed_frames(video, fps=1), (None, None))  # the time is unused
            if first is None:
                raise InputError("no frame can be decoded; copy it again, or convert it to MP4")
            self.width, self.height = DisplayConverter(first, video.stream.sample_aspect_ratio).size
        with self._open_stream() as video:
            sample = sample_timestamps(video, first.interlaced_frame)
            self.fps, self._sampled_count = estimate_frame_rate(video, sample), sample.frame_count
            estimate = round(video.duration * self.fps)
            self.frame_count = (sample.frame_count if sample.is_complete else estimate) or None

    def _open_stream(self) -> AbstractContextManager[OpenVideo]:
        return open_stream(self.path, **self._options)

    def _get_count_if_out_of_range(self, number: int) -> int | None:
        if number < self._sampled_count or self._max_frame_count is None:
            return None
        return self._max_frame_count if number >= self._max_frame_count else None

    @cached_property
    def _max_frame_count(self) -> int | None:
        """The packet count, an upper bound on the frame count; None if there may be damage."""
        with self._open_stream() as video:
            packets = PacketReader(video)
            try:
                count = sum(not video.is_hidden(packet) for packet in packets)
            except InputError:
                return None
        return count if packets.count_since_damage == math.inf else None

    def _iter_lazy_frames(self) -> _LazyFrames:
        with self._open_stream() as video:
            display = None
            for time, frame in iter_timed_frames(video, self.fps):
                display = display or DisplayConverter(frame, video.stream.sample_aspect_ratio)
                yield time, partial(self._convert_frame, display, frame)

    def _convert_frame(self, display: DisplayConverter, frame: av.VideoFrame) -> np.ndarray:
        with prefix_input_errors(self.path):
            return display(frame)


def open_video(path: StrPath, ignore_edit_list: bool = False) -> FrameSource:
    """Return the frame source for a path.

    Args:
        path: a video file, a frame directory or an image.
        ignore_edit_list: also decode the frames that an MP4's edit list excludes.
    """
    path = Path(path)
    if path.is_dir():
        return _ImageSource(path, list_images(path))
    return (
        _ImageSource(path, [path]) if is_image_file(path) else _VideoSource(path, ignore_edit_list)
    )
