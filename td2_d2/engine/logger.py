"""Logging of a run to the terminal and to its output directory."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from detectron2.utils import comm


class _LogFileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore the error; the next checkpoint or result write reports a full disk."""


@contextmanager
def log_to_directory(output_directory: str) -> Iterator[None]:
    """Send td2_d2's and Detectron2's progress to stdout, and their full logs to ``log.txt``.

    A logger that already has a handler, as after Detectron2's ``setup_logger``, is not modified.
    """
    loggers = [logging.getLogger(name) for name in ("td2_d2", "detectron2", "fvcore")]
    loggers = [logger for logger in loggers if not logger.handlers]
    handlers: list[logging.Handler] = [logging.NullHandler()]  # suppresses the stderr fallback
    if loggers and comm.is_main_process():
        Path(output_directory).mkdir(parents=True, exist_ok=True)
        terminal = logging.StreamHandler(sys.stdout)
        terminal.addFilter(
            lambda record: record.name.startswith(("td2_d2", "detectron2.utils.events"))
        )
        handlers = [terminal, _LogFileHandler(Path(output_directory) / "log.txt", encoding="utf-8")]
    for handler in handlers:
        handler.setFormatter(logging.Formatter("[%(asctime)s] %(message)s", "%H:%M:%S"))
        for logger in loggers:
            logger.setLevel(logging.INFO)
            logger.addHandler(handler)
    try:
        yield
    finally:
        for handler in handlers:
            for logger in loggers:
                logger.removeHandler(handler)
            with suppress(OSError):
                handler.close()
