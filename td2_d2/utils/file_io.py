"""File I/O: gzip by suffix, typed JSON, atomic replacement and output path validation."""

import codecs
import gzip
import io
import os
import re
import secrets
import shutil
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from ..errors import MAX_GZIP_RATIO, MAX_UNPACKED_BYTES, InputError, prefix_input_errors

StrPath = str | os.PathLike[str]
_PARTIAL_PREFIX = ".partial-"  # the name prefix of files that are still being written
STALE_PARTIAL_SECONDS = 600  # seconds after which a partial cache entry is considered stale
_TEMP_PREFIX_PATTERN = re.compile(rf"({re.escape(_PARTIAL_PREFIX)}[0-9a-f]+-)+")
_MAX_NAME_BYTES = 230  # the common limit of 255, minus room for temporary prefixes


def get_cache_directory() -> Path:
    """Return td2_d2's default cache directory."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "td2_d2"


def get_printable_name(path: Path) -> str:
    """Return the file name as a JSON-safe string, even if its bytes are not UTF-8."""
    return os.fsencode(path.absolute().name).decode(errors="backslashreplace")


def is_gzip(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".gz"


def get_content_suffix(path: StrPath) -> str:
    """Return the lowercase suffix, ignoring ``.gz``: ``.jsonl`` for ``a.JSONL.gz``."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


class _GzipReader(io.RawIOBase):
    """Decompresses a gzip file, and rejects it once the ratio indicates a gzip bomb."""

    def __init__(self, compressed: io.BufferedReader) -> None:
        self._compressed, self._content = compressed, gzip.GzipFile(fileobj=compressed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._content.readinto(memoryview(buffer)[: 2**20])
        if self._content.tell() > max(2**25, MAX_GZIP_RATIO * self._compressed.tell()):
            raise InputError(
                f"the file decompresses to over {MAX_GZIP_RATIO} times its size; if you trust it, "
                "decompress it first"
            )
        return count


@contextmanager
def open_input(path: StrPath) -> Iterator[IO[bytes]]:
    """Open a plain or gzipped file. Errors in the block become InputErrors with its path."""
    with prefix_input_errors(path):
        try:
            with Path(path).open("rb") as file:
                yield io.BufferedReader(_GzipReader(file), 2**16) if is_gzip(path) else file
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"invalid gzip file ({error}); copy or write it again") from None
        except OSError as error:
            raise InputError(f"{error.strerror or error}; check the path") from None


def decode_json[T](data: bytes, schema: type[T]) -> T:
    """Decode and validate one JSON document.

    Args:
        data: UTF-8 text, with or without a byte order mark.
        schema: the expected type, as msgspec accepts it.
    """
    if len(data) > MAX_UNPACKED_BYTES:
        raise InputError(f"over the limit of {MAX_UNPACKED_BYTES >> 30} GiB of JSON; split it")
    try:
        return msgspec.json.decode(data.removeprefix(codecs.BOM_UTF8), type=schema)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}; correct that value") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{error}; expected valid JSON in UTF-8, with no NaN") from None


def read_json[T](path: StrPath, schema: type[T]) -> T:
    """Read and validate a JSON file.

    Args:
        path: a plain or gzipped file.
        schema: the expected type, as msgspec accepts it.
    """
    with open_input(path) as file:
        return decode_json(file.read(MAX_UNPACKED_BYTES + 1), schema)


def make_temp_path(target: Path) -> Path:
    """Return a temporary path next to ``target``; random, since containers share PIDs."""
    return target.with_name(f"{_PARTIAL_PREFIX}{secrets.token_hex(6)}-{target.name}")


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to ``path`` on success."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    temp_path = make_temp_path(target)
    try:
        yield temp_path
        temp_path.replace(target)
    finally:
        temp_path.unlink(missing_ok=True)


def _remove_path(path: Path) -> None:
    with suppress(OSError):  # another process may be deleting it too
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def remove_partial_files(directories: Iterable[Path], min_age: float = 0.0) -> None:
    """Delete the temporary files that killed processes left.

    Args:
        directories: the directories to search, not recursively.
        min_age: delete only files last modified more than this many seconds ago.
    """
    for path in (
        path for directory in directories for path in directory.glob(f"{_PARTIAL_PREFIX}*")
    ):
        with suppress(OSError):  # its writer may have renamed it
            if not min_age or time.time() - path.stat().st_mtime > min_age:
                _remove_path(path)


def remove_partial_outputs(targets: Iterable[StrPath]) -> None:
    """Delete the leftover temporary files of ``targets``, listing each directory once."""
    names: dict[Path, set[str]] = defaultdict(set)
    for target in map(Path, targets):
        names[target.parent].add(target.name)
    for directory, target_names in names.items():
        for path in directory.glob(f"{_PARTIAL_PREFIX}*"):
            prefix = _TEMP_PREFIX_PATTERN.match(path.name)
            if prefix and path.name[prefix.end() :] in target_names:
                _remove_path(path)


@contextmanager
def open_output(path: StrPath) -> Iterator[IO[bytes]]:
    """Write a file atomically, gzipped if its name ends in ``.gz``."""
    with write_atomically(path) as temp_path, temp_path.open("wb") as file:
        if is_gzip(path):
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as compressed:
                yield cast(IO[bytes], compressed)
        else:
            yield file


def write_json(path: StrPath, value: Any) -> None:
    """Write indented JSON atomically.

    Args:
        path: the output file, gzipped if its name ends in ``.gz``.
        value: any value that msgspec can encode.
    """
    with open_output(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(value), indent=1) + b"\n")


def check_writable(directory: StrPath) -> None:
    """Raise an InputError if ``directory`` cannot be created or written to."""
    resolved = Path(directory).resolve()
    ancestor = next(path for path in (resolved, *resolved.parents) if path.exists())
    if not ancestor.is_dir():
        raise InputError(
            f"{directory}: {ancestor} is a file, not a directory; choose another output"
        )
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise InputError(f"{directory}: cannot write in {ancestor}; choose another output")


def check_outputs(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath | None]) -> None:
    """Raise an InputError if an output is unwritable, or is also an input or another output.

    Args:
        outputs: the files to be written; None is skipped.
        inputs: the files that must not be overwritten; None is skipped.
    """
    roles = {Path(path).resolve(): "an input" for path in inputs if path}
    for path in outputs:
        if path is None:
            continue
        if len(os.fsencode(Path(path).name)) > _MAX_NAME_BYTES:
            raise InputError(
                f"{path!s:.60}...: the name is over {_MAX_NAME_BYTES} bytes; shorten it"
            )
        check_writable(Path(path).parent)
        resolved = Path(path).resolve()
        if resolved.exists() and not resolved.is_file():
            file_type = "a directory" if resolved.is_dir() else "a device or a pipe"
            raise InputError(f"{Path(path)}: the output is {file_type}; expected a file")
        if resolved in roles:
            raise InputError(f"{path}: the output is also {roles[resolved]}; choose another name")
        roles[resolved] = "another output"


def join_safe_path(directory: StrPath, name: str) -> Path:
    """Return ``directory / name``, rejecting path traversal.

    Args:
        directory: the directory that must contain the result.
        name: an untrusted relative path.
    """
    if not name or "\0" in name or Path(name).is_absolute() or ".." in Path(name).parts:
        raise InputError(
            f"the name {name!r} does not lie inside {directory}; use a plain file name"
        )
    return Path(directory) / name
