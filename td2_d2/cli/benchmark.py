"""Time each stage and command against its baseline, on small and large inputs."""

import argparse
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import InputError
from .main import add_import_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--only",
        choices=("evaluation", "pixels", "starter"),
        help="run one stage; pixels covers the trunk, td2 train and td2 predict",
    )
    add(
        "--footage",
        action="append",
        default=[],
        metavar="VIDEO",
        help="a video for timing the starter model, which downloads its networks; can be repeated",
    )
    add_import_option(parser)
    add("--quick", action="store_true", help="use tiny inputs, for approximate timings")
    add("--output", metavar="RESULTS.json", help="also write the timings to this file")
    add("opts", nargs="*", default=[], metavar="KEY VALUE", help="config overrides for the model")


def run(args: argparse.Namespace) -> None:
    if args.only == "starter" and not args.footage:
        raise InputError("--only starter requires --footage VIDEO, as its time depends on content")

    import torch

    from ..benchmark.evaluation import benchmark_evaluation
    from ..benchmark.pixels import benchmark_pixels
    from ..benchmark.starter import benchmark_starter
    from ..benchmark.timing import Row, format_rows, measure_command
    from ..utils.file_io import check_outputs, write_json
    from ..utils.memory import keep_freed_memory

    check_outputs([args.output], args.footage)
    keep_freed_memory()  # the baselines use the same allocator settings as the commands
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    hardware = (
        f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}, {gpu}"
    )
    print(f"torch {torch.__version__}, {hardware}")
    rows = [Row("td2 --help", "a call", min(measure_command("--help").seconds for _ in range(3)))]
    with TemporaryDirectory() as directory:
        stages = {
            "starter": benchmark_starter(Path(directory), args.footage, args.quick),
            "pixels": benchmark_pixels(Path(directory), args.quick, args.opts),
            "evaluation": benchmark_evaluation(Path(directory), args.quick),
        }
        for row in chain(*(stages[name] for name in stages if args.only in (None, name))):
            print(f"{row.work} ({row.unit}): {row.seconds:.3g} s", flush=True)
            rows.append(row)
    print("\n" + format_rows(rows))
    if args.output:
        write_json(args.output, {"hardware": hardware, "rows": rows})
