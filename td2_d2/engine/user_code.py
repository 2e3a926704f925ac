"""Hashes of the user code that a run started with, which prevent resuming with different code."""

from pathlib import Path

from torch import nn

from .. import plugins
from ..errors import InputError, format_names
from ..utils.file_io import StrPath, read_json, write_json
from .output_dir import get_progress_fingerprint

CODE_FILE = "code.json"


def collect_code_hashes(model: nn.Module) -> set[str]:
    """Return the ``hash_files`` of the ``--import`` modules and of the model's custom layers."""
    classes = {cls for module in model.modules() for cls in type(module).__mro__}
    return plugins.code_hashes.union(*map(plugins.get_class_hashes, classes))


def write_code_hashes(directory: StrPath, code_hashes: set[str]) -> None:
    """Write ``code.json``, or delete it if there is no user code.

    Args:
        directory: the run's output directory.
        code_hashes: the result of ``collect_code_hashes``.
    """
    if code_hashes:
        write_json(Path(directory) / CODE_FILE, sorted(code_hashes))
    else:
        (Path(directory) / CODE_FILE).unlink(missing_ok=True)


def check_code_hashes(directory: StrPath, code_hashes: set[str]) -> None:
    """Raise an InputError if the user code differs from the saved run's.

    A run that has saved nothing restarts from scratch, so its code may change.

    Args:
        directory: the run's output directory.
        code_hashes: the result of ``collect_code_hashes``.
    """
    path = Path(directory) / CODE_FILE
    if not path.exists() or not get_progress_fingerprint(directory):
        return
    if changed := {entry.partition(" ")[2] for entry in read_json(path, set[str]) ^ code_hashes}:
        raise InputError(
            f"Cannot resume {directory}: your code has changed "
            f"({format_names(sorted(changed))}). Revert it, or start a new run in another "
            f"OUTPUT_DIR; or, if the edit does not affect training, delete {path}"
        )
