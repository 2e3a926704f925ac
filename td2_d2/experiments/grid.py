"""Runs each variant of a grid file: tuning on the validation videos, then several seeds."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import msgspec

from ..checkpoint import model_directory
from ..config.loading import find_config, read_yaml
from ..engine.output_dir import lock_output_directory
from ..engine.run import build_run_config, run_training
from ..errors import InputError, prefix_input_errors
from ..utils.file_io import join_safe_path, read_json, write_json
from .inputs import check_inputs, hash_test_inputs

Settings = dict[str, Any]


class Grid(msgspec.Struct, forbid_unknown_fields=True):
    """The content of a grid file.

    Attributes:
        variants: each variant's dotted config keys. The key ``tune`` lists candidate values.
        tables: the variant names in each table.
    """

    variants: Annotated[dict[str, Settings], msgspec.Meta(min_length=1)]
    tables: dict[str, list[str]]


class Run(msgspec.Struct):
    overrides: list[str]
    validation: float | None
    seconds: float  # CPU time of training and validation
    results: dict[str, Any] | None = None  # by test set
    tested_on: str = ""  # a hash of the test sets


def read_grid(name: str) -> Grid:
    document = read_yaml(find_config(name))
    with prefix_input_errors(name):
        try:
            grid = msgspec.convert(document, Grid)
        except msgspec.ValidationError as error:
            raise InputError(f"invalid grid file ({error}); see grids/td2_net.yaml") from None
        if unknown := {v for table in grid.tables.values() for v in table} - set(grid.variants):
            raise InputError(
                f"a table lists the unknown variant {min(unknown)!r}; add it to variants"
            )
    return grid


@dataclass
class Experiment:
    """Runs variants, which share one feature cache.

    Finished runs are reused and interrupted ones resumed if their inputs are unchanged; see
    ``check_inputs``.
    """

    config_file: str
    data: str | None
    output: Path
    overrides: Sequence[str]
    seeds: int
    tune: Mapping[str, Sequence[Any]]
    trust_edits: bool = False
    _requested_runs: dict[Path, tuple[Settings, bool]] = field(default_factory=dict, init=False)

    def _run_locked(self, directory: Path, settings: Settings, test: bool) -> Run:
        self._requested_runs[directory] = settings, test
        with lock_output_directory(str(directory)):
            return self._update_run(directory, settings, test)

    def _update_run(self, directory: Path, settings: Settings, test: bool) -> Run:
        overrides = [str(argument) for item in settings.items() for argument in item] + [
            *self.overrides
        ]
        arguments, run_path = [self.config_file, *overrides], directory / "run.json"
        overrides += ["OUTPUT_DIR", str(directory)]
        train_overrides = [*overrides, "DATASETS.TEST", ()]
        run = read_json(run_path, Run) if run_path.exists() else None
        if run and run.overrides != arguments:
            raise InputError(
                f"{directory} was run with {run.overrides}, not {arguments}; use another --output"
            )
        cfg = build_run_config(self.config_file, train_overrides, self.data, resume=True)
        check_inputs(directory, cfg, run is not None, self.trust_edits)
        if run is None:
            start = time.process_time()
            run_training(self.config_file, train_overrides, self.data, resume=True)
            validation = model_directory.read_info(directory).validation
            run = Run(arguments, validation, time.process_time() - start)
            write_json(run_path, run)
        if not test:
            return run
        test_key = hash_test_inputs(
            build_run_config(self.config_file, overrides, self.data, resume=True)
        )
        if run.results is None or run.tested_on != test_key:
            if run.results is not None:
                print(f"{directory}: the test sets may have changed, so it is tested again.")
            overrides += ["MODEL.WEIGHTS", str(directory)]
            run.results = run_training(self.config_file, overrides, self.data, eval_only=True)
            run.tested_on = test_key
            write_json(run_path, run)
        return run

    def run_variant(self, name: str, settings: Settings) -> tuple[Settings, list[Run]]:
        """Tune a variant, and return the tuned values and one run per seed.

        Tuning never reads a test set.

        Args:
            name: the variant's name, which is also its subdirectory of ``output``.
            settings: its config overrides, and optionally ``tune``.
        """
        settings = dict(settings)
        tune = settings.pop("tune", self.tune)
        trials = [dict(zip(tune, values)) for values in product(*tune.values())]

        def run_trial(trial: Settings, seed: int, test: bool) -> Run:
            label = "".join(f"{key.split('.')[-1]}={value}," for key, value in trial.items())
            directory = join_safe_path(self.output, f"{name}/{label}seed={seed}")
            print(f"== {directory}", flush=True)
            return self._run_locked(directory, settings | trial | {"SEED": seed}, test)

        def score_trial(trial: Settings) -> float:
            validation = run_trial(trial, 0, test=False).validation
            if validation is None and len(trials) > 1:
                raise InputError(
                    f"variant {name!r}: there are no validation videos to tune on; add some, or "
                    "list one value for each tuned key"
                )
            return validation or 0

        best = max(trials, key=score_trial)
        return best, [run_trial(best, seed, test=True) for seed in range(self.seeds)]

    def recheck_inputs(self) -> None:
        """Raise an InputError if the inputs of a run changed while later runs were in progress."""
        for directory, (settings, test) in self._requested_runs.items():
            previous_key = read_json(directory / "run.json", Run).tested_on
            if self._run_locked(directory, settings, test).tested_on != previous_key:
                raise InputError(
                    f"{directory}: the test sets changed during the experiment; rerun it"
                )
