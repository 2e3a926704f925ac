"""A memory-mapped disk cache of ``ClipFeatures``, keyed by a hash of their dependencies."""

import logging
import mmap
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

import numpy as np
import torch

from ..io.serialization.weights import Weights, read_weights, write_weights
from ..structures.clip import ClipFeatures
from ..utils.file_io import STALE_PARTIAL_SECONDS, StrPath, remove_partial_files
from ..utils.fingerprint import compute_checksum, get_file_fingerprint, hash_package_source

# The source that computes and stores features. An edit to any of it starts a new cache directory.
_SOURCE_PATHS = (
    *("data/feature_cache.py", "data/features.py", "data/frames.py", "io/video", "layers"),
    *("modeling/detector", "modeling/encoders", "modeling/hub.py", "modeling/image_text.py"),
    *("modeling/int8.py", "modeling/pair_prompts.py", "modeling/precision.py", "structures"),
    *("text", "utils/private_apis.py"),
)
_TENSOR_FIELDS = ("appearance", "union")
_DICT_FIELDS = ("extras", "pair_extras")
_CLOCK_TICK = 20_000_000  # nanoseconds within which two writes may get the same file timestamps

logger = logging.getLogger(__name__)
_verified: set[tuple] = set()  # the file fingerprints of the entries verified by this process


def _to_bytes(tensor: torch.Tensor) -> np.ndarray:
    if not tensor.numel():  # view() may reject the strides of an empty tensor
        return np.zeros(0, np.uint8)
    return tensor.detach().cpu().contiguous().view(-1, 1).view(torch.uint8).numpy()


class FeatureCache:
    """A cache with atomic writes, so that runs may share a directory and be killed at any time.

    Each entry has a checksum, which a process verifies once, and again whenever the file changes.

    Args:
        root: the parent directory of all feature caches.
        model_key: a hash of the encoder's weights and settings.
        compact: store union features in 8 bits, with a scale for each box and channel.
    """

    def __init__(self, root: StrPath, model_key: str, compact: bool = False) -> None:
        name = f"{model_key}-compact" if compact else model_key
        version = hash_package_source(*_SOURCE_PATHS)[:8]
        self.directory = Path(root).expanduser() / f"td2-features-{version}" / name
        self.compact = compact
        remove_partial_files(self.directory.glob("*"), STALE_PARTIAL_SECONDS)

    def get_entry_path(self, key: str) -> Path:
        return self.directory / key[:2] / f"{key}.safetensors"

    def write_entry(self, key: str, clips: ClipFeatures) -> None:
        """Write a cache entry atomically.

        Args:
            key: the cache key, which determines the file name.
            clips: the features to store.
        """
        columns = {field.name: getattr(clips, field.name) for field in fields(clips)}
        for field_name in _DICT_FIELDS:
            columns |= {
                f"{field_name}.{name}": value for name, value in columns.pop(field_name).items()
            }
        tensors = {
            name: value if name in _TENSOR_FIELDS else torch.from_numpy(value.copy())
            for name, value in columns.items()
            if value is not None
        }
        if clips.union is not None:
            union = clips.union
            if self.compact:
                scale = (union.float().abs().amax((2, 3), keepdim=True) / 127).clamp_min(1e-30)
                union, tensors["union_scale"] = (union / scale).round().to(torch.int8), scale
            tensors["union"] = union.permute(
                0, 2, 3, 1
            )  # channels last, the layout used by the model
        tensors["checksum"] = torch.tensor([self._compute_checksum(key, tensors)])
        write_weights(self.get_entry_path(key), tensors)

    def _compute_checksum(self, key: str, tensors: Weights) -> int:
        arrays = {  # as bytes, since NumPy has no bfloat16
            f"{name} {value.dtype} {tuple(value.shape)}": _to_bytes(value)
            for name, value in tensors.items()
        }
        return compute_checksum(f"{self.directory.name}/{key}", arrays)

    def _read_verified(self, key: str) -> Weights:
        now, fingerprint = time.time_ns(), get_file_fingerprint(self.get_entry_path(key))
        tensors = read_weights(self.get_entry_path(key))
        stored_checksum = tensors.pop("checksum")
        if fingerprint not in _verified:
            if stored_checksum.tolist() != [self._compute_checksum(key, tensors)]:
                raise ValueError(f"checksum mismatch in cache entry {key}")
            if abs(now - fingerprint[-1]) > _CLOCK_TICK:
                _verified.add(fingerprint)
        return tensors

    def _preload_entries(self, keys: Sequence[str]) -> None:
        for key in keys:
            # Errors are reported when the entry is read.
            with suppress(OSError, ValueError, KeyError, TypeError):
                for tensor in self._read_verified(key).values():
                    _to_bytes(tensor).ravel()[:: mmap.PAGESIZE].sum()  # touch every page

    def prefetch_entries(self, keys: Sequence[str]) -> Future:
        """Load and verify the entries for ``keys`` in a thread, so that reading them is fast.

        The data is retained only by the operating system's page cache.
        """
        pool = ThreadPoolExecutor(1)
        future = pool.submit(self._preload_entries, keys)
        pool.shutdown(wait=False)
        return future

    def read_entry(self, key: str) -> ClipFeatures | None:
        """Return the entry for ``key``, or None if it is missing or corrupt."""
        try:
            tensors = self._read_verified(key)
            if "union" in tensors:
                tensors["union"] = tensors["union"].permute(0, 3, 1, 2)
                if self.compact:
                    tensors["union"] = tensors["union"] * tensors.pop("union_scale")
            columns: dict = {field_name: {} for field_name in _DICT_FIELDS}
            for full_name, tensor in tensors.items():
                field_name, separator, name = full_name.partition(".")
                if separator:
                    columns[field_name][name] = tensor.numpy()
                else:
                    columns[field_name] = tensor if field_name in _TENSOR_FIELDS else tensor.numpy()
            return ClipFeatures(**columns)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError):
            logger.warning(f"{self.get_entry_path(key)} is corrupt; recomputing its features.")
            return None
