"""Convert the public checkpoints of STTran, or of an imported project, to a model directory."""

import argparse

from .main import add_import_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("project", help="sttran, or a converter that --import registers")
    add("--detector", required=True, metavar="FILE", help="faster_rcnn_ag.pth")
    add("--relations", required=True, metavar="FILE", help="the task's .tar file")
    add_import_option(parser)
    add("--task", required=True, choices=("predcls", "sgcls", "sgdet"), help="the model's task")
    add("--output", required=True, metavar="DIR", help="the model directory to write")


def run(args: argparse.Namespace) -> None:
    from ..checkpoint.convert import convert_checkpoints
    from ..utils.lock import lock_directory

    with lock_directory(args.output):
        convert_checkpoints(args.project, args.detector, args.relations, args.task, args.output)
    print(f"Wrote the model directory {args.output}")
