"""Train a relation model or a detector, keep its best epoch, and test it."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ..errors import InputError
from ..plugins import import_plugins
from .main import add_import_option, parse_command, run_with_error_handling

if TYPE_CHECKING:
    from detectron2.config import CfgNode

MainFunction = Callable[[argparse.Namespace], object]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--config-file", required=True, metavar="FILE", help="a path, or a packaged config's name")
    add("--data", metavar="DIR", help="a directory with train, val and test scene graph files")
    add("--resume", action="store_true", help="continue the run in OUTPUT_DIR")
    add("--eval-only", action="store_true", help="test MODEL.WEIGHTS, or the model in OUTPUT_DIR")
    add_import_option(parser)
    add("--num-gpus", type=int, default=1, metavar="N", help="processes on each machine")
    add("--num-machines", type=int, default=1, metavar="N", help="number of machines")
    add("--machine-rank", type=int, default=0, metavar="N", help="index of this machine, from 0")
    add("--dist-url", default="auto", metavar="URL", help="rendezvous URL for several machines")
    add("opts", nargs="*", default=[], metavar="KEY VALUE", help="config overrides")


def setup(args: argparse.Namespace) -> "CfgNode":
    """Return the frozen config for the parsed arguments of ``td2 train``."""
    from ..engine.run import build_run_config

    return build_run_config(args.config_file, args.opts, args.data, args.resume, args.eval_only)


def _run_training(args: argparse.Namespace) -> None:
    from ..engine.run import run_training

    run_training(args.config_file, args.opts, args.data, args.resume, args.eval_only)


def _run_worker(main: MainFunction, args: argparse.Namespace) -> None:
    """Set up one process and call ``main`` in it."""
    from ..utils.memory import keep_freed_memory

    keep_freed_memory()
    import_plugins(args.imports)
    main(args)


def _run_worker_or_exit(main: MainFunction, args: argparse.Namespace) -> None:
    if status := run_with_error_handling(partial(_run_worker, main, args)):
        sys.exit(status)


def _read_device(args: argparse.Namespace) -> str:
    """Return ``MODEL.DEVICE``, which selects the distributed backend before any process starts."""
    from ..config.loading import create_default_config, load_config

    import_plugins(args.imports)
    try:
        return load_config(args.config_file, args.opts).MODEL.DEVICE
    except InputError:  # a script may add custom keys; otherwise the workers report the error
        overrides = dict(zip(args.opts[::2], args.opts[1::2]))
        return overrides.get("MODEL.DEVICE", create_default_config().MODEL.DEVICE)


def run(args: argparse.Namespace, main: MainFunction = _run_training) -> int:
    """Launch the processes, and return the exit status.

    Args:
        args: the parsed arguments of ``td2 train``.
        main: called with ``args`` in each process.
    """
    from torch.multiprocessing import ProcessExitedException

    from ..engine.launch import launch_processes

    is_single_process = args.num_gpus * args.num_machines == 1
    worker = partial(_run_worker if is_single_process else _run_worker_or_exit, main, args)
    launch_arguments = args.num_gpus, args.num_machines, args.machine_rank, args.dist_url
    try:
        launch_processes(worker, *launch_arguments, device=_read_device(args))
    except ProcessExitedException as error:  # the worker has printed its error
        return max(error.exit_code, 1)
    return 0


def launch_script(main: MainFunction) -> int:
    """Call ``main`` in each process with the script's arguments, which are those of ``td2 train``.

    Returns:
        The exit status.
    """
    args = parse_command(["train", *sys.argv[1:]])[1]
    return run_with_error_handling(partial(run, args, main))
