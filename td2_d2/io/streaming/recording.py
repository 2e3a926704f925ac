"""Recording a live input's scene graph in a file that is valid after every write."""

import io
import logging
import re
import zlib
from pathlib import Path

from ...structures import VideoSceneGraph
from ...utils.file_io import StrPath, is_gzip
from ..graphs import VIDEO_TRAILER, GraphWriter

FILE_BYTES = 2**29  # uncompressed size that triggers rotation; reading needs several times this
_GZIP_WBITS = zlib.MAX_WBITS + 16  # selects the gzip format

logger = logging.getLogger(__name__)


def _rotate_file(path: Path) -> None:
    """Rename ``graph.json.gz`` to ``graph.N.json.gz``, with N one above the highest in use."""
    suffix = "".join(path.suffixes[-2 if is_gzip(path) else -1 :])
    stem = path.name.removesuffix(suffix)
    pattern = re.compile(rf"{re.escape(stem)}\.([0-9]+){re.escape(suffix)}")
    matches = (pattern.fullmatch(sibling.name) for sibling in path.parent.iterdir())
    numbers = [int(match[1]) for match in matches if match]
    rotated = path.rename(path.with_name(f"{stem}.{max(numbers, default=0) + 1}{suffix}"))
    logger.warning(f"Renamed the existing {path} to {rotated}.")


class _AppendableGraphFile:
    """A graph file in which each chunk overwrites the trailer and appends a new one."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            _rotate_file(path)
        self.file, self.uncompressed_size = path.open("wb", buffering=0), 0
        self._buffer = io.BytesIO()
        self._writer = GraphWriter(self._buffer, path)
        self._compressor = zlib.compressobj(1, wbits=_GZIP_WBITS) if is_gzip(path) else None
        self._size, self._trailer = 0, b""  # the size excludes the trailer

    def _write_at_end(self, data: bytes) -> None:
        self.file.seek(self._size)
        while data:
            data = data[self.file.write(data) :]
        self.file.truncate()

    def append_chunk(self, chunk: VideoSceneGraph) -> None:
        self._writer.write(chunk)
        data, trailer = self._buffer.getvalue(), VIDEO_TRAILER
        self._buffer.truncate(self._buffer.seek(0))
        self.uncompressed_size += len(data)
        if self._compressor:
            data = self._compressor.compress(data) + self._compressor.flush(zlib.Z_SYNC_FLUSH)
            finalizer = self._compressor.copy()
            trailer = finalizer.compress(trailer) + finalizer.flush()
        try:
            self._write_at_end(data + trailer)
        except OSError:  # the disk is full; restore the previous trailer, which still fits
            self._write_at_end(self._trailer)
            raise
        self._size, self._trailer = self._size + len(data), trailer


class GraphRecording:
    """Appends chunks to a graph file, so that killing the process loses no written chunk.

    No file is overwritten: an existing file, or one that reaches ``FILE_BYTES``, is rotated to a
    numbered name.
    """

    def __init__(self, path: StrPath) -> None:
        self._path = Path(path)
        self._current: _AppendableGraphFile | None = None

    @property
    def has_started(self) -> bool:
        return self._current is not None

    def write(self, chunk: VideoSceneGraph) -> None:
        """Append the video's next chunk."""
        if not len(chunk.frames):
            return
        if self._current is None or self._current.uncompressed_size >= FILE_BYTES:
            self.close()
            self._current = _AppendableGraphFile(self._path)
        self._current.append_chunk(chunk)

    def close(self) -> None:
        if self._current:
            self._current.file.close()
