"""Create a --data directory for comparing methods. The output is deterministic."""

import argparse
from pathlib import Path

from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="testbed", required=True)
    tracks = subparsers.add_parser("tracks", help="a subsampled or noisy copy of a dataset")
    tracks.add_argument("--every", type=int, default=1, metavar="N", help="keep every n-th frame")
    tracks.add_argument("--drop", type=float, default=0.0, help="fraction of boxes to remove")
    tracks.add_argument("--jitter", type=float, default=0.0, help="corner noise / box side")
    tracks.add_argument("--relabel", type=float, default=0.0, help="fraction of boxes to relabel")
    shifted = subparsers.add_parser("shifted", help="a copy with different train and test biases")
    shifted.add_argument(
        "--keep",
        type=float,
        default=0.15,
        help="fraction to keep of the relations that contradict a split's bias",
    )
    shifted.add_argument("--predicates", default="", metavar="A,B", help="predicates to keep")
    for subparser in (tracks, shifted):
        subparser.add_argument("source", metavar="DIR", help="the input --data directory")
        subparser.add_argument("--val", metavar="PREFIX", help="id prefix of the validation videos")
    rendered = subparsers.add_parser("rendered", help="Action Genome's labels, rendered as videos")
    reversed_ = subparsers.add_parser("reversed", help="rendered videos with reversed test biases")
    for subparser in (rendered, reversed_):
        subparser.add_argument(
            "--videos",
            type=int,
            nargs=3,
            default=[600, 150, 300],
            metavar=("TRAIN", "VAL", "TEST"),
            help="number of videos in each split",
        )
    for subparser in (tracks, shifted, rendered, reversed_):
        subparser.add_argument(
            "--output", type=Path, required=True, metavar="DIR", help="output directory"
        )


def run(args: argparse.Namespace) -> None:
    from ..experiments import testbeds
    from ..utils.file_io import check_writable

    check_writable(args.output)
    if any(args.output.glob("*.jsonl*")):
        raise InputError(f"{args.output} already contains a dataset; choose another --output")
    if args.testbed in ("rendered", "reversed"):
        if min(args.videos) < 1:
            raise InputError(f"each count of --videos must be 1 or more, got {args.videos}")
        if args.testbed == "rendered":
            testbeds.write_rendered_testbed(args.output, args.videos)
        else:
            testbeds.write_reversed_testbed(args.output, args.videos)
    elif args.testbed == "shifted":
        if not 0 <= args.keep <= 1:
            raise InputError(f"--keep must be between 0 and 1, got {args.keep}")
        predicates = [name for name in args.predicates.split(",") if name.strip()]
        testbeds.write_shifted_testbed(args.source, args.output, args.keep, args.val, predicates)
    else:
        noise = args.drop, args.jitter, args.relabel
        if args.every < 1:
            raise InputError(f"--every must be 1 or more, got {args.every}")
        if not all(0 <= rate < 1 for rate in noise):
            raise InputError(f"--drop, --jitter and --relabel must be in [0, 1), got {noise}")
        testbeds.write_noisy_testbed(args.source, args.output, args.every, noise, args.val)
    print(f"Wrote {args.output}")
