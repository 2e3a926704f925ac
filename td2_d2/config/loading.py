"""Loading YAML files and ``KEY VALUE`` overrides, with validation and without executing code."""

import ast
import difflib
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from fvcore.common.config import CfgNode

from .. import plugins
from ..errors import MAX_YAML_BYTES, MAX_YAML_VALUES, InputError, prefix_input_errors
from ..utils.file_io import StrPath, open_input
from ..utils.optional_dependencies import has_detectron2
from .checks import check_value, get_detectron2_defaults, get_td2_keys
from .defaults import add_td2_config, create_base_config
from .migrations import check_version
from .nodes import flatten_config, set_key

PACKAGED_CONFIG_DIR = Path(__file__).resolve().parents[1] / "configs"
DEFAULTS_PATH = PACKAGED_CONFIG_DIR / "base" / "defaults.yaml"

# The item types of lists that are empty by default.
_LIST_ITEM_TYPES: dict[str, type] = {"MODEL.THRESHOLDS": float, "SOLVER.STEPS": int}
_LIST_ITEM_TYPES |= dict.fromkeys(("DATASETS.TRAIN", "DATASETS.VAL", "DATASETS.TEST"), str)
_LIST_ITEM_TYPES |= dict.fromkeys(("MODEL.DETECTOR.SECOND_CHOICE", "TEST.SPANS.PREDICATES"), str)
_LIST_ITEM_TYPES["META.BIAS_TYPES"] = str
_OPTIONAL_KEYS = ("SOLVER.WEIGHT_DECAY_NORM", "SOLVER.WEIGHT_DECAY_BIAS")  # a number or None


def find_config(name: StrPath, base_directory: Path = Path()) -> Path:
    """Return the path of a config file.

    Args:
        name: a path, or the name of a packaged config.
        base_directory: the directory that a relative path is resolved against first.
    """
    for path in (
        base_directory / Path(name).expanduser(),
        PACKAGED_CONFIG_DIR / name,
        PACKAGED_CONFIG_DIR.parent / name,
    ):
        if path.is_file():
            return path
    packaged = [
        path.relative_to(PACKAGED_CONFIG_DIR).as_posix()
        for path in PACKAGED_CONFIG_DIR.rglob("*.yaml")
    ]
    closest = difflib.get_close_matches(str(name), packaged, 1, 0)[0]
    raise InputError(f"{name}: no such config file; the closest packaged config is {closest}")


def _check_value_count(document: Any) -> None:
    """Reject a document whose nested aliases expand to enough values to exhaust memory."""
    values = [document]
    for value in values:
        if isinstance(value, dict | list | tuple):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > MAX_YAML_VALUES:
            raise InputError(f"it has over {MAX_YAML_VALUES} values; remove the nested aliases")


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys, where PyYAML would discard the first key and its subtree."""

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                line = key.start_mark.line + 1
                raise InputError(f"line {line}: duplicate key {key.value}; merge both entries")
            seen.add(key.value)
        return node


def read_yaml(path: StrPath) -> Any:
    """Parse a YAML file of limited size that has no Python tags and no duplicate keys."""
    with open_input(path) as file:
        if len(text := file.read(MAX_YAML_BYTES + 1)) > MAX_YAML_BYTES:
            raise InputError(
                f"size exceeds the limit of {MAX_YAML_BYTES >> 20} MiB; pass a config file"
            )
        try:
            document = yaml.load(text, _UniqueKeyLoader)
        except InputError:
            raise
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            cause = " ".join(str(error).replace('"<byte string>", ', "").split())
            raise InputError(
                f"not plain YAML: {cause}; correct that, indent with spaces and save it as UTF-8"
            ) from None
        _check_value_count(document)
        return document


def read_settings(path: StrPath) -> dict[str, Any]:
    """Return the dotted keys and values of one YAML file."""
    document = read_yaml(path) or {}
    with prefix_input_errors(path):
        if not isinstance(document, dict):
            raise InputError(f"expected a mapping of config keys, got {type(document).__name__}")
        try:
            items = list(flatten_config(document))
        except RecursionError:
            raise InputError("its keys are nested too deeply; remove the nested aliases") from None
        for key, count in Counter(key for key, _ in items).items():
            if count > 1:
                raise InputError(f"{key} is set {count} times; keep one")
    return dict(items)


def _parse_literal(text: str) -> Any:
    """Return the value of a command-line argument, or ``text`` if it is not a literal."""
    constants = {"true": True, "false": False, "null": None, "inf": math.inf}
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return constants[text.lower()] if text.lower() in constants else ast.literal_eval(text)
    return text


def _convert_list(key: str, items: Sequence[Any], default: Sequence[Any]) -> list[Any]:
    """Convert ``items``, at any depth, to strings or numbers if ``default`` contains those."""
    while default and isinstance(default[0], list | tuple):  # e.g. anchor sizes, per feature map
        default = default[0]
    item_types = {_LIST_ITEM_TYPES[key]} if key in _LIST_ITEM_TYPES else set(map(type, default))
    if item_types == {str}:
        return [_convert_value(key, item, "") for item in items]
    if not item_types or not item_types <= {int, float}:
        return list(items)
    return [
        type(item)(_convert_list(key, item, default))
        if isinstance(item, list | tuple)
        else _convert_value(key, item, 0 if isinstance(item, int) else 0.0)
        for item in items
    ]


def _convert_value(key: str, value: Any, default: Any) -> Any:
    """Convert ``value`` to the type of ``default``, or raise a TypeError that names that type."""
    if isinstance(default, str):
        if isinstance(value, bool | list | tuple | dict):
            raise TypeError("a string; put it in quotes")
        return "" if value is None else str(value)
    if isinstance(value, str):
        value = _parse_literal(value)
    if key in _OPTIONAL_KEYS:
        default = None if value is None else 0.0
    if isinstance(default, list | tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return type(default)(_convert_list(key, items, default))
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise TypeError("True or False")
    elif isinstance(default, int | float):
        is_number = type(value) in (int, type(default)) and value == value  # False for NaN
        if not is_number or (abs(value) == math.inf and key in get_td2_keys()):
            raise TypeError("an integer" if isinstance(default, int) else "a number")
        if type(value) is int and abs(value) >= 2**63:
            raise TypeError(f"below {2**63}")
        return type(default)(value)
    return value


def _allows_new_key(node: CfgNode, key: str) -> bool:
    """Return whether ``key`` is under a node that was created with ``new_allowed=True``."""
    name, _, rest = key.partition(".")
    if name not in node:
        return node.is_new_allowed()
    return isinstance(node[name], CfgNode) and _allows_new_key(node[name], rest)


def apply_settings(cfg: CfgNode, settings: Mapping[str, Any]) -> None:
    """Set config keys. Raise an InputError for an unknown key or an invalid value.

    Args:
        cfg: the config to modify.
        settings: dotted keys and their values, which are converted to each key's type.
    """
    known = dict(flatten_config(cfg))
    for key, value in settings.items():
        if key not in known and not _allows_new_key(cfg, key):
            closest = difflib.get_close_matches(key.upper(), known, 1, 0)[0]
            raise InputError(
                f"{key} is not a config key; did you mean {closest}? A custom key requires "
                "--import with a module whose add_config adds it"
            )
        try:
            value = _convert_value(key, value, known.get(key))
        except TypeError as error:
            raise InputError(f"{key} is {value!r:.100}, but must be {error}") from None
        check_value(key, value)
        set_key(cfg, key, value)


def select_applicable_settings(cfg: CfgNode, settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """Drop Detectron2's keys from a config file's settings if Detectron2 is not installed.

    Prediction does not read them. Unknown keys under td2_d2's nodes are kept, to be rejected.

    Args:
        cfg: the config that will receive the settings.
        settings: dotted keys and their values.
    """
    if has_detectron2():
        return settings
    known = dict(flatten_config(cfg))
    shared_nodes = {
        "",
        "INPUT",
        "SOLVER",
        *(key.rpartition(".")[0] for key in get_detectron2_defaults()),
    }
    td2_nodes = {key.rpartition(".")[0] for key in known} - shared_nodes
    return {
        key: value
        for key, value in settings.items()
        if key in known or key.rpartition(".")[0] in td2_nodes or _allows_new_key(cfg, key)
    }


def apply_file(cfg: CfgNode, path: Path, ancestors: tuple[Path, ...] = ()) -> None:
    """Apply a config file after its ``_BASE_``, which is a path or packaged name, or a list.

    Args:
        cfg: the config to modify.
        path: the YAML file.
        ancestors: the resolved paths of the files that include it, for cycle detection.
    """
    settings = read_settings(path)
    bases = settings.pop("_BASE_", [])
    with prefix_input_errors(path):
        check_version(settings)
        if path.resolve() in ancestors:
            raise InputError("its _BASE_ refers back to this file; remove the cycle")
        for base in bases if isinstance(bases, list) else [bases]:
            base_path = find_config(str(base), path.parent)
            if base_path.resolve() != DEFAULTS_PATH:  # reapplying it would undo an earlier base
                apply_file(cfg, base_path, (*ancestors, path.resolve()))
        apply_settings(cfg, select_applicable_settings(cfg, settings))


def apply_overrides(cfg: CfgNode, overrides: Sequence[Any]) -> None:
    """Apply command-line overrides.

    Args:
        cfg: the config to modify.
        overrides: alternating dotted keys and values.
    """
    with prefix_input_errors("the command line"):
        if len(overrides) % 2:
            raise InputError(
                f"overrides must be KEY VALUE pairs, but {overrides[-1]!r} has no value"
            )
        apply_settings(cfg, dict(zip(overrides[::2], overrides[1::2])))


def create_default_config(with_plugins: bool = True) -> CfgNode:
    """Return Detectron2's and td2_d2's keys, with the values of base/defaults.yaml.

    Args:
        with_plugins: also add the keys of the ``--import`` modules.
    """
    cfg = create_base_config()
    add_td2_config(cfg)
    for module in plugins.active_modules.values() if with_plugins else ():
        if hasattr(module, "add_config"):
            module.add_config(cfg)
    apply_file(cfg, DEFAULTS_PATH)
    return cfg


def load_config(name: StrPath, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return an unfrozen config: the defaults, then a config file, then overrides.

    The result equals that of Detectron2's ``merge_from_file`` and ``merge_from_list``, but values
    are validated, packaged configs are found by name, and no code is executed.

    Args:
        name: a path, or the name of a packaged config.
        overrides: alternating dotted keys and values.
    """
    cfg = create_default_config()
    apply_file(cfg, find_config(name))
    apply_overrides(cfg, overrides)
    return cfg
