"""Exclusive access of a run to its ``OUTPUT_DIR``."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from detectron2.utils import comm

from ..checkpoint import model_directory
from ..errors import InputError
from ..utils.file_io import StrPath
from ..utils.fingerprint import get_file_fingerprint
from ..utils.lock import lock_directory
from .logger import log_to_directory

_LOCK_HINT = "choose another OUTPUT_DIR; to test its model meanwhile, pass it as MODEL.WEIGHTS"


@contextmanager
def lock_output_directory(output_directory: str) -> Iterator[None]:
    """Lock ``output_directory`` for this run. Every process of the run must call this."""
    with ExitStack() as stack:
        error_message = ""
        if comm.is_main_process():
            try:
                stack.enter_context(lock_directory(output_directory, _LOCK_HINT))
            except InputError as error:
                error_message = str(error)
        if error_message := comm.all_gather(error_message)[0]:
            raise InputError(error_message)
        yield


@contextmanager
def open_output_directory(output_directory: str) -> Iterator[None]:
    """Lock ``output_directory``, then start logging to it."""
    with lock_output_directory(output_directory), log_to_directory(output_directory):
        yield


def get_progress_fingerprint(output_directory: StrPath) -> list[tuple]:
    """Return a value that changes with each saved model or checkpoint; empty before the first."""
    paths = (
        Path(output_directory) / name for name in (model_directory.INFO_FILE, "last_checkpoint")
    )
    return [get_file_fingerprint(path) for path in paths if path.exists()]
