"""Extraction of Action Genome's labeled frames from the Charades videos."""

import struct
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ...errors import InputError, prefix_input_errors
from ...io.video.display import DisplayConverter
from ...structures import VideoRecord
from ...utils.file_io import open_output
from ...utils.progress import create_progress_bar
from .action_genome import get_frame_file_name
from .action_genome_numbering import iter_official_frames

_PNG_HEADER_SIZE = 33  # bytes: the signature and the IHDR chunk
# A PNG text chunk that marks a frame file as officially numbered.
_MARKER_TEXT = b"tEXtComment\0Numbered as by FFmpeg 2.8"
_MARKER_CHUNK = (
    struct.pack(">I", len(_MARKER_TEXT) - 4)
    + _MARKER_TEXT
    + struct.pack(">I", zlib.crc32(_MARKER_TEXT))
)


class ExtractionResult(NamedTuple):
    """The number of frames written for one video, and its error message, if any."""

    written_count: int = 0
    error: str | None = None


def extract_frames(
    records: Sequence[VideoRecord], video_directory: Path, worker_count: int
) -> list[ExtractionResult]:
    """Write the missing or misnumbered frame files. An invalid video does not stop the others.

    Args:
        records: the videos, whose "file_name" is the output directory of their frames.
        video_directory: the directory of the Charades videos.
        worker_count: the number of threads.
    """
    pool = ThreadPoolExecutor(worker_count)  # decoding and PNG compression release the GIL
    try:
        results = pool.map(partial(_extract_video, video_directory), records)
        return list(create_progress_bar(results, "Extracting frames", "video", len(records)))
    finally:
        pool.shutdown(cancel_futures=True)


def _extract_video(video_directory: Path, record: VideoRecord) -> ExtractionResult:
    graph, directory = record["graph"], Path(record["file_name"])
    files = {number: directory / get_frame_file_name(number) for number in graph.frames.tolist()}
    requested = {
        number for number, file in files.items() if not file.exists() or _may_be_misnumbered(file)
    }
    if not requested:
        return ExtractionResult()
    path, written_count = video_directory / graph.video_id, 0
    if not path.is_file():
        is_stale = any(files[number].exists() for number in requested)
        note = f", and the frames in {directory} may be misnumbered" if is_stale else ""
        return ExtractionResult(error=f"{path}: missing{note}")
    try:
        for number, image in _iter_images(path, requested, (graph.width, graph.height)):
            png = cv2.imencode(".png", image)[1].tobytes()
            with open_output(files[number]) as file:
                file.write(png[:_PNG_HEADER_SIZE] + _MARKER_CHUNK + png[_PNG_HEADER_SIZE:])
            written_count += 1
    except InputError as error:
        return ExtractionResult(written_count, str(error))
    return ExtractionResult(written_count)


def _iter_images(
    path: Path, requested: set[int], size: tuple[int, int]
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (number, image) for the ``requested`` official frame numbers, which are zero-based.

    The pixel aspect ratio is ignored, as in the official tool.
    """
    display, last, number = None, max(requested), -1
    with closing(iter_official_frames(path)) as frames:
        for number, frame in enumerate(frames):
            with prefix_input_errors(path):
                display = display or DisplayConverter(frame)
                if display.size != size:
                    raise InputError(
                        f"it is {display.size[0]}x{display.size[1]}, but its labels are for "
                        f"{size[0]}x{size[1]}; replace it with the 480p video"
                    )
                if number in requested:
                    yield number, display(frame)
            if number == last:
                return
    raise InputError(
        f"{path}: it has {number + 1} frames, but {get_frame_file_name(last)} is labeled; "
        "copy the video again"
    )


def _may_be_misnumbered(file: Path) -> bool:
    """Return whether ``file`` is a PNG from OpenCV without the marker, so numbered as decoded.

    In such a file, the pixel data directly follows the header, at the fastest compression level.
    FFmpeg writes a pHYs chunk there, so the official tool's frames are kept. A file that is too
    short to classify counts as misnumbered.
    """
    with file.open("rb", buffering=0) as png:
        chunk = png.read(_PNG_HEADER_SIZE + 10)[_PNG_HEADER_SIZE:]
    return len(chunk) < 10 or (chunk[4:8] == b"IDAT" and chunk[9] >> 6 == 0)
