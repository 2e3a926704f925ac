"""The ``td2`` command. Each subcommand is a module with ``add_arguments`` and ``run``."""

import argparse
import io
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from .. import __version__
from ..errors import InputError, MissingDependencyError, NotFiniteError, redact_passwords
from ..plugins import import_plugins, is_raised_by_user_code
from ..utils.device_errors import format_out_of_memory_error
from ..utils.optional_dependencies import explain_missing_dependencies
from .signals import handle_signals

COMMANDS = {
    "demo": "render a small dataset, train on it, evaluate, predict and draw",
    "predict": "turn a video into a scene graph",
    "train": "train or evaluate a model",
    "evaluate": "score predictions against the ground truth",
    "view": "draw a scene graph file, as a page or a video",
    "search": "find relations in a directory of results",
    "label": "label and correct a directory of videos, in the browser",
    "prepare": "extract, convert and check a dataset",
    "bias": "report how strong each bias of a dataset is",
    "convert": "turn other projects' checkpoints into a model directory",
    "experiment": "run a grid of variants and seeds, and write its tables and plots",
    "testbed": "make a noisy or a rendered copy of a dataset",
    "benchmark": "time every stage beside its baseline",
}


def add_import_option(parser: argparse.ArgumentParser) -> None:
    """Add the repeatable ``--import`` option to ``parser``."""
    parser.add_argument(
        "--import",
        action="append",
        default=[],
        dest="imports",
        metavar="FILE_OR_MODULE",
        help="your code, which registers components and may define add_config(cfg); repeatable",
    )


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact_passwords(message))


def parse_command(argv: Sequence[str]) -> tuple[ModuleType, argparse.Namespace]:
    """Return the module of the subcommand in ``argv``, and its parsed arguments."""
    parser = _Parser(prog="td2", description="Scene graphs from video.")
    parser.add_argument("--version", action="version", version=f"td2 {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1]).command

    command = import_module(f"{__package__}.{name}")
    parser = _Parser(prog=f"td2 {name}", description=command.__doc__)
    command.add_arguments(parser)
    # Intermixed parsing lets flags follow KEY VALUE overrides; it does not support subparsers.
    takes_overrides = parser.get_default("opts") is not None
    parse_args = parser.parse_intermixed_args if takes_overrides else parser.parse_args
    return command, parse_args(argv[1:])


class Terminated(KeyboardInterrupt):
    """The process received SIGTERM."""


def _raise_terminated(*_: object) -> None:
    """Handle SIGTERM like Ctrl-C: finished work is kept, and partial files are removed."""
    raise Terminated


def run_with_error_handling(function: Callable[[], int | None]) -> int:
    """Call ``function`` and return the exit status. Expected errors print no traceback."""
    status = 2
    try:
        with (
            handle_signals(_raise_terminated, signal.SIGTERM),
            explain_missing_dependencies("this command"),
        ):
            return function() or 0
    except (InputError, MissingDependencyError) as error:
        message = str(error)
    except OSError as error:
        if is_raised_by_user_code(error):
            raise
        message = f"{error}; check the path, its permissions and the free disk space"
    except NotFiniteError as error:
        message, status = str(error), 1
    except (RuntimeError, MemoryError) as error:
        if not (cause := format_out_of_memory_error(error)):
            raise
        message, status = cause, 1
    except KeyboardInterrupt as error:
        message, status = "interrupted", 143 if isinstance(error, Terminated) else 130
    print(f"td2: error: {redact_passwords(message)}", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for invalid input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # escape names that it cannot encode
        sys.stdout.reconfigure(errors="backslashreplace")
    command, args = parse_command(sys.argv[1:] if argv is None else argv)

    def run_command() -> int | None:
        import_plugins(getattr(args, "imports", ()))
        return command.run(args)

    return run_with_error_handling(run_command)
