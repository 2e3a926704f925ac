"""Upgrading the configs and checkpoints that earlier releases stored.

A stored config has its version in ``TD2_VERSION``. A resumed run keeps the version that it started
with, so every migration must be idempotent.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fvcore.common.config import CfgNode

from ..errors import InputError
from .nodes import flatten_config, set_key

VERSION_KEY = "TD2_VERSION"
CONFIG_VERSION = 3


class ChangedDefault(NamedTuple):
    """A key's former default, and the values that the defaults and packaged configs now give it."""

    key: str
    old_value: Any
    new_values: tuple[Any, ...]


@dataclass(frozen=True)
class Migration:
    """The differences between one config version and the previous one.

    Attributes:
        implied_values: for new keys whose default changes behavior, the value that preserves it.
        changed_defaults: a resumed run keeps the old values of these keys.
    """

    implied_values: Mapping[str, Any] = field(default_factory=dict)
    changed_defaults: Sequence[ChangedDefault] = ()


MIGRATIONS = {
    2: Migration(  # release 0.2.0
        implied_values={
            "MODEL.LINKING.ID_SCORE": 0.0,
            "MODEL.LOSS.EXCLUSIVE_WEIGHTS": "shared",
            "MODEL.LOSS.FOCUS_GRADIENT": True,
            "META.SCHEDULE": "sparse",
            "META.SETS": "videos",
        },
        changed_defaults=[
            ChangedDefault("MODEL.LINKING.MIN_SCORE", 0.9, (0.0,)),
            ChangedDefault("MODEL.LINKING.ID_SCORE", 0.0, (0.9,)),
            ChangedDefault("MODEL.LOSS.EXCLUSIVE_WEIGHTS", "shared", ("relative", "paper")),
            ChangedDefault("MODEL.LOSS.FOCUS_GRADIENT", True, (False,)),
            ChangedDefault("MODEL.DEMOTE_REPEATS", False, (True,)),
            ChangedDefault("MODEL.DETECTOR.SECOND_CHOICE", [], (["book", "chair", "food"],)),
            ChangedDefault("MODEL.ENCODER.INT8", False, (True,)),
            ChangedDefault("MODEL.DTRANS.TOP_K", 8, (0,)),
            ChangedDefault("SOLVER.AVERAGE", 0.1, (0.0,)),
            ChangedDefault("SOLVER.PLATEAU", "", ("with_constraint/R@20",)),
            ChangedDefault("TEST.BEST_BY", "with_constraint/F@10", ("with_constraint/R@10",)),
            ChangedDefault("META.ALPHA", 5e-4, (0.05,)),
            ChangedDefault("META.SCHEDULE", "sparse", ("dense",)),
            ChangedDefault("META.SETS", "videos", ("pairs",)),
        ],
    ),
    3: Migration(),  # release 0.3.0 added TD2_VERSION and PIPELINE, whose defaults change nothing
}
"""Each migration, by the version that it upgrades to."""


def check_version(settings: Mapping[str, Any]) -> None:
    """Raise an InputError if ``settings`` has an invalid version, or that of a later release."""
    version = settings.get(VERSION_KEY, CONFIG_VERSION)
    if type(version) is not int or version < 1:
        raise InputError(f"{VERSION_KEY} is {version!r:.100}, but must be a positive integer")
    if version > CONFIG_VERSION:
        raise InputError(
            f"{VERSION_KEY} is {version!r:.100}, but this release reads 1 to {CONFIG_VERSION}; "
            "upgrade td2_d2"
        )


def _get_version(settings: Mapping[str, Any]) -> int:
    """Return a stored config's version. Releases 0.1.0 and 0.2.0 did not record theirs."""
    if VERSION_KEY not in settings:
        implied = MIGRATIONS[2].implied_values.items()
        return 1 if all(settings.get(key, value) == value for key, value in implied) else 2
    return settings[VERSION_KEY]


def _get_migrations_after(version: int) -> list[Migration]:
    return [migration for target, migration in MIGRATIONS.items() if target > version]


def upgrade_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dotted keys of a stored config, with its version and the keys that it predates."""
    check_version(settings)
    version = _get_version(settings)
    upgraded = {**settings, VERSION_KEY: version}
    for migration in _get_migrations_after(version):
        upgraded = {**migration.implied_values, **upgraded}
    return upgraded


def restore_run_defaults(cfg: CfgNode, run_cfg: CfgNode) -> None:
    """Give a resumed run its version, and the defaults that have changed since it started.

    Args:
        cfg: the config of the resumed run, which is modified.
        run_cfg: the config that the run stored.
    """
    current, stored = dict(flatten_config(cfg)), dict(flatten_config(run_cfg))
    cfg[VERSION_KEY] = run_cfg[VERSION_KEY]
    for migration in _get_migrations_after(run_cfg[VERSION_KEY]):
        for key, old_value, new_values in migration.changed_defaults:
            if stored[key] == old_value and current[key] in new_values:
                set_key(cfg, key, old_value)


# Detectron2's checkpointer loads a checkpoint without its config, so the two layouts of version 1
# are recognized by their structure.


def is_head_only_checkpoint(weights: Mapping[str, Any]) -> bool:
    """Return whether the weights are a relation head's alone, as in a checkpoint of version 1."""
    return "predicate_counts" in weights


def upgrade_optimizer_state(state: dict[str, Any], optimizer: Any, model: Any) -> dict[str, Any]:
    """Distribute the single parameter group of a version 1 checkpoint over the current groups.

    Args:
        state: the optimizer's stored ``state_dict``, of any version.
        optimizer: the optimizer that will load it.
        model: the module whose trainable parameters the single group listed.
    """
    if not len(state["param_groups"]) == 1 < len(optimizer.param_groups):
        return state
    old_order = [parameter for parameter in model.parameters() if parameter.requires_grad]
    stored = {old_order[index]: value for index, value in state["state"].items()}
    new_order = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    return {
        "state": {
            index: stored[parameter]
            for index, parameter in enumerate(new_order)
            if parameter in stored
        },
        "param_groups": optimizer.state_dict()["param_groups"],
    }
