"""A checkpointer that writes atomically, loads strictly and executes no code from files."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.checkpoint import DetectionCheckpointer

from ..errors import InputError
from ..io.serialization.weights import extract_weights, read_torch
from ..utils.file_io import open_output, write_atomically
from ..utils.private_apis import map_leaves
from .model_directory import load_state_dicts
from .pretrained import split_checkpoint

_MAX_PERIODIC_CHECKPOINTS = 2


class AtomicCheckpointer(DetectionCheckpointer):
    """Uses the file format of ``DetectionCheckpointer``, so each can load the other's files."""

    def save(self, name: str, **extra: Any) -> None:
        """Write ``name``.pth, update ``last_checkpoint`` and delete old periodic checkpoints."""
        if not self.save_to_disk:
            return
        states = {key: component.state_dict() for key, component in self.checkpointables.items()}
        path = Path(self.save_dir) / f"{name}.pth"
        states = map_leaves(np.generic, lambda number: number.item(), states)
        with write_atomically(path) as temp_path:
            try:
                with temp_path.open("wb") as file:
                    torch.save({"model": self.model.state_dict(), **states, **extra}, file)
            except RuntimeError as error:  # torch raises it if the disk is full
                raise OSError(f"{path}: the checkpoint could not be written ({error})") from None
            if unsafe_globals := torch.serialization.get_unsafe_globals_in_checkpoint(temp_path):
                raise InputError(
                    f"{path}: it could not be resumed, because a state_dict contains "
                    f"{min(unsafe_globals)}; use only tensors, numbers, strings, lists and dicts"
                )
        with open_output(path.with_name("last_checkpoint")) as pointer:
            pointer.write(path.name.encode())
        for old_path in sorted(path.parent.glob("model_[0-9]*.pth"))[:-_MAX_PERIODIC_CHECKPOINTS]:
            old_path.unlink()

    def load(self, path: str, checkpointables: list[str] | None = None) -> dict[str, Any]:
        """Load the model and the checkpointables, and return the checkpoint's other entries.

        Args:
            path: the checkpoint file. If it is empty, nothing is loaded.
            checkpointables: the names of the objects to load besides the model; by default all.
        """
        if not path:
            return {}
        checkpoint = read_torch(path)
        state_dicts = split_checkpoint(
            extract_weights(checkpoint, path), type(self.model), Path(path).parent
        )
        load_state_dicts(self.model, state_dicts, path)
        assert isinstance(checkpoint, dict)
        checkpoint.pop("model", None)
        for key in self.checkpointables if checkpointables is None else checkpointables:
            if key in checkpoint:
                self.checkpointables[key].load_state_dict(checkpoint.pop(key))
        return checkpoint
