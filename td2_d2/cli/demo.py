"""Render a small dataset, train on it, evaluate, predict and draw. It downloads nothing."""

import argparse
from pathlib import Path

from .main import add_import_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", type=Path, default="output/demo", metavar="DIR", help="output directory"
    )
    add_import_option(parser)
    parser.add_argument(
        "opts", nargs="*", default=[], metavar="KEY VALUE", help="overrides for both training runs"
    )


def run(args: argparse.Namespace) -> None:
    from ..demo.run import run_demo
    from ..utils.lock import lock_directory

    with lock_directory(args.output):
        run_demo(args.output, args.opts)
