"""Hashes and fingerprints, from which all cache keys are built."""

import hashlib
import zlib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_PACKAGE_ROOT = Path(__file__).resolve().parents[1]


class FileFingerprint(NamedTuple):
    """Metadata that changes when a file does, even if a copy preserves its modification time."""

    path: str
    size: int
    mtime_ns: int
    ctime_ns: int

    @property
    def size_and_mtime(self) -> tuple[int, int]:
        """The size and the modification time, which are preserved when the file is moved."""
        return self.size, self.mtime_ns


def get_file_fingerprint(path: Path) -> FileFingerprint:
    """Return the fingerprint of the existing file ``path``."""
    status = path.stat()
    return FileFingerprint(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def hash_values(values: Iterable[Any]) -> str:
    """Hash arrays and tensors by their content, and all other values by their ``repr``.

    Model directories store these hashes, so the algorithm must not change.
    """
    state = hashlib.sha256()
    for value in values:
        if hasattr(value, "detach"):  # a tensor; this module does not import torch
            value = value.detach().cpu()
            value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()
        if isinstance(value, np.ndarray):
            state.update(f"{value.dtype}{value.shape}".encode())
            state.update(np.ascontiguousarray(value).data)
        else:
            state.update(f"{value!r}\n".encode())
    return state.hexdigest()[:32]


@cache
def hash_package_source(*paths: str) -> str:
    """Hash td2_d2's Python source, as the version of a cache that this code fills.

    Args:
        paths: files and directories in the package, such as ``"io/video"``; by default all.
    """
    roots = [_PACKAGE_ROOT / path for path in paths] or [_PACKAGE_ROOT]
    files = sorted(
        file for root in roots for file in (root.rglob("*.py") if root.is_dir() else [root])
    )
    return hash_values(hashlib.sha256(file.read_bytes()).digest() for file in files)


def compute_checksum(identity: str, arrays: Mapping[str, np.ndarray]) -> int:
    """Return a CRC-32 of the arrays' names, dtypes, shapes and bytes.

    Args:
        identity: the key of the data, so that an intact file under the wrong name also fails.
        arrays: the arrays by name.
    """
    value = zlib.crc32(identity.encode())
    for name, array in sorted(arrays.items()):
        value = zlib.crc32(f"{name} {array.dtype.str} {array.shape}".encode(), value)
        value = zlib.crc32(np.ascontiguousarray(array).data, value)
    return value
