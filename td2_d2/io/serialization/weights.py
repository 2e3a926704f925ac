"""Reading and writing files of named tensors, without executing code."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ...errors import InputError
from ...utils.device_errors import is_out_of_memory
from ...utils.file_io import StrPath, make_temp_path, write_atomically
from .pickles import read_pickle

Weights = dict[str, Tensor]


def read_torch(path: StrPath, extra_globals: Sequence[Any] = ()) -> object:
    """Read a file of tensors and builtin values onto the CPU.

    Args:
        path: a ``.safetensors`` file, or one written by ``torch.save``.
        extra_globals: further types and functions to allow when unpickling.
    """
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file; check the path")
    try:
        if Path(path).suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        with torch.serialization.safe_globals(list(extra_globals)):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # damaged archives and pickles raise many exception types
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{path}: invalid or truncated weights file ({type(error).__name__}); files that "
            "would run code are rejected. Download or copy it again"
        ) from None


def read_weights(path: StrPath) -> Weights:
    """Read a state dict from ``.safetensors``, a Detectron2 ``.pkl`` or a torch checkpoint."""
    return extract_weights(
        read_pickle(path) if Path(path).suffix == ".pkl" else read_torch(path), path
    )


def extract_weights(content: object, path: StrPath) -> Weights:
    """Extract the model's state dict from a deserialized checkpoint.

    Args:
        content: the checkpoint.
        path: its file, for the error message.
    """
    for key in ("model", "state_dict", "blobs"):
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    items = content.items() if isinstance(content, Mapping) else ()
    weights = {
        str(name).removeprefix("module."): torch.as_tensor(value)
        for name, value in items
        if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "fi")
    }
    if not weights:
        raise InputError(f"{path}: no named weights; expected a checkpoint or a model directory")
    return weights


def write_weights(path: StrPath, weights: Mapping[str, Tensor]) -> None:
    """Write a state dict atomically.

    Args:
        path: the ``.safetensors`` file.
        weights: the tensors by name; they may share storage.
    """
    tensors, storages = {}, set()
    for name, value in weights.items():
        value = value.detach().cpu().contiguous()
        storage = value.untyped_storage().data_ptr()
        # safetensors rejects tensors that share storage.
        tensors[name] = value.clone() if storage in storages else value
        storages.add(storage)
    # safetensors creates its own temporary file; a known directory lets us clean up after a kill.
    temp_directory = make_temp_path(Path(path))
    with write_atomically(path) as temp_path:
        temp_path.touch()
        mode = temp_path.stat().st_mode  # safetensors would leave the file private to its owner
        try:
            temp_directory.mkdir()
            safetensors.torch.save_file(tensors, temp_directory / "weights")
            (temp_directory / "weights").replace(temp_path).chmod(mode)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path}: {error}") from None
        finally:
            shutil.rmtree(temp_directory, ignore_errors=True)
