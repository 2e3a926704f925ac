"""A cache of the parsed labels of large datasets, as flat arrays in the user's cache directory.

A cache file is valid only if its checksum matches, and every source file and the parsing code are
unchanged.
"""

import logging
from collections.abc import Callable, Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ...structures import VideoRecord, VideoSceneGraph
from ...utils.file_io import (
    STALE_PARTIAL_SECONDS,
    get_cache_directory,
    open_output,
    remove_partial_files,
)
from ...utils.fingerprint import (
    compute_checksum,
    get_file_fingerprint,
    hash_package_source,
    hash_values,
)

Splits = dict[str, list[VideoRecord]]

_UNCACHED_FIELDS = ("joining", "tags")  # these datasets do not use them

_logger = logging.getLogger(__name__)
_memory_cache: dict[Path, tuple[str, Splits]] = {}


def load_cached_splits(root: Path, sources: Iterable[Path], parse: Callable[[], Splits]) -> Splits:
    """Return the result of ``parse``, from the cache if it is valid. Do not modify it in place.

    Args:
        root: the dataset's directory, which determines the cache file name.
        sources: the annotation files. A change to any of them invalidates the cache.
        parse: parses ``sources``. All its graphs must have the same name tables.
    """
    version = hash_package_source("data/datasets", "io", "structures")
    fingerprint = hash_values([version, root, *map(get_file_fingerprint, sources)])
    directory = get_cache_directory() / "labels"
    path = directory / f"{root.name}-{hash_values([root])[:16]}.safetensors"

    if path not in _memory_cache or _memory_cache[path][0] != fingerprint:
        splits = _read_cache(path, fingerprint)
        if splits is None:
            splits = parse()
            try:
                _write_cache(path, fingerprint, splits)
            except (OSError, SafetensorError) as error:
                _logger.warning(
                    f"Labels not cached ({error}); set XDG_CACHE_HOME to a writable directory"
                )
        _memory_cache[path] = fingerprint, splits
    return _memory_cache[path][1]


def _write_cache(path: Path, fingerprint: str, splits: Splits) -> None:
    """Write arrays concatenated by field name, and an index of their lengths and other values."""
    columns: dict[str, list[np.ndarray]] = {}
    index, tables = [], {}
    for split, records in splits.items():
        for record in records:
            graph = record["graph"]
            values: dict[str, Any] = {**record, **vars(graph)}
            del values["graph"], values["joining"], values["tags"]
            tables = {name: values.pop(name) for name in ("labels", "predicates")}
            lengths = {}
            for name in [name for name in values if isinstance(values[name], np.ndarray)]:
                lengths[name] = len(values[name])
                columns.setdefault(name, []).append(values.pop(name))
            index.append((split, values, lengths))
    arrays = {name: np.concatenate(chunks) for name, chunks in columns.items()}
    arrays["index"] = np.frombuffer(msgspec.json.encode((list(splits), tables, index)), np.uint8)
    remove_partial_files([path.parent], STALE_PARTIAL_SECONDS)
    with open_output(path) as file:
        file.write(save(arrays, _build_metadata(fingerprint, arrays)))


def _build_metadata(fingerprint: str, arrays: dict[str, np.ndarray]) -> dict[str, str]:
    return {"fingerprint": fingerprint, "checksum": str(compute_checksum(fingerprint, arrays))}


def _read_cache(path: Path, fingerprint: str) -> Splits | None:
    try:
        with safe_open(path, "np") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if file.metadata() != _build_metadata(fingerprint, arrays):
                return None
    except (OSError, SafetensorError, TypeError, AttributeError):  # last two: non-NumPy dtype
        return None
    names, tables, index = msgspec.json.decode(arrays.pop("index").tobytes())
    tables = {name: tuple(table) for name, table in tables.items()}
    graph_fields = [
        field.name for field in fields(VideoSceneGraph) if field.name not in _UNCACHED_FIELDS
    ]
    starts = dict.fromkeys(arrays, 0)
    splits: Splits = {name: [] for name in names}
    for split, values, lengths in index:
        for name, length in lengths.items():
            values[name] = arrays[name][starts[name] : starts[name] + length]
            starts[name] += length
        values |= tables
        values["graph"] = VideoSceneGraph(**{name: values.pop(name) for name in graph_fields})
        splits[split].append(values)
    return splits
