"""Run each variant of a grid with several seeds, and write tables and plots. Reruns resume."""

import argparse
from pathlib import Path
from typing import Any

from ..errors import InputError, prefix_input_errors
from .main import add_import_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("grid", metavar="GRID", help="a grid file, such as grids/td2_net.yaml")
    add("--config-file", required=True, metavar="FILE", help="the config that variants start from")
    add("--data", metavar="DIR", help="a directory with train, val and test scene graph files")
    add("--output", type=Path, required=True, metavar="DIR", help="directory for runs and tables")
    add_import_option(parser)
    add("--seeds", type=int, default=3, metavar="N", help="number of seeds for each variant")
    add("--only", metavar="A,B", help="run only these variants")
    add(
        "--tune",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="candidate values, compared on the validation videos for each variant",
    )
    add("--at", type=int, default=10, choices=(10, 20, 50, 100), help="the K of R@K in the tables")
    add(
        "--trust-edits",
        action="store_true",
        help="reuse earlier runs even if code or video files have changed",
    )
    add("opts", nargs="*", default=[], metavar="KEY VALUE", help="overrides for every run")


def _check_variant(cfg: Any, settings: dict[str, Any], default_tune: dict[str, list[str]]) -> None:
    from ..config.loading import apply_settings

    tune = settings.get("tune", default_tune)
    if not isinstance(tune, dict) or not all(type(v) is list and v for v in tune.values()):
        raise InputError(f"tune is {tune!r}; expected lists of values to try: {{KEY: [A, B]}}")
    fixed = [item for item in settings.items() if item[0] != "tune"]
    candidates = [(key, value) for key in tune for value in tune[key]]
    for key, value in fixed + candidates:
        apply_settings(cfg, {str(key): str(value)})


def run(args: argparse.Namespace) -> None:
    from ..config import load_config
    from ..experiments.grid import Experiment, read_grid
    from ..experiments.report import write_report
    from ..utils.lock import lock_directory
    from ..utils.memory import keep_freed_memory

    grid = read_grid(args.grid)
    names = args.only.split(",") if args.only else list(grid.variants)
    if unknown := set(names) - set(grid.variants):
        known_names = ", ".join(grid.variants)
        raise InputError(
            f"{args.grid}: unknown variant {min(unknown)!r}; expected one of {known_names}"
        )
    if args.seeds < 1:
        raise InputError(f"--seeds must be 1 or more, got {args.seeds}")
    if args.seeds > 1 and "SEED" in args.opts[::2]:
        raise InputError(f"SEED conflicts with --seeds {args.seeds}; remove it, or pass --seeds 1")
    tune = {
        key: values.split(",") for key, _, values in (item.partition("=") for item in args.tune)
    }
    for item in args.tune:
        if "=" not in item:
            raise InputError(f"--tune is {item!r}; expected KEY=A,B")
    cfg = load_config(args.config_file, args.opts)
    for name in names:  # validate every variant before the first one trains
        with prefix_input_errors(f"{args.grid}: variant {name!r}"):
            _check_variant(cfg, grid.variants[name], tune)
    keep_freed_memory()
    experiment = Experiment(
        args.config_file, args.data, args.output, args.opts, args.seeds, tune, args.trust_edits
    )
    with lock_directory(args.output):
        variants = {name: experiment.run_variant(name, grid.variants[name]) for name in names}
        experiment.recheck_inputs()
        print(write_report(grid, variants, args.at, args.output))
    print(f"Wrote {args.output / 'results.md'}, results.tex and results.csv")
