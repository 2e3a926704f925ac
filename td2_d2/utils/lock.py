"""Exclusive use of an output directory.

The lock belongs to the operating system, so it is released when its process ends for any reason.
"""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import InputError
from .file_io import StrPath, check_writable

logger = logging.getLogger(__name__)


@contextmanager
def lock_directory(directory: StrPath, hint: str = "choose another --output") -> Iterator[None]:
    """Lock a directory, or raise an InputError if another run holds it. The lock is reentrant.

    Args:
        directory: created if necessary, and then removed on exit if it is still empty.
        hint: the alternative to waiting that the error suggests.
    """
    check_writable(directory)
    path = Path(directory).resolve() / "td2.lock"
    is_new_directory = not path.parent.exists()
    lock = FileLock(path, timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{directory}: another run is using this directory; wait for it to end, or {hint}"
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOLCK, errno.ENOTSUP):
            raise
        logger.warning(f"{directory} cannot be locked ({error}); start no other run in it.")
    try:
        yield
    finally:
        if lock.lock_counter == 1:  # the outermost block, and not a forked process
            path.unlink(missing_ok=True)
        lock.release()
        if is_new_directory:
            with suppress(OSError):
                path.parent.rmdir()
