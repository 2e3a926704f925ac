"""Accessing nested configs by dotted keys."""

from collections.abc import Iterator, Mapping
from typing import Any

from fvcore.common.config import CfgNode


def flatten_config(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key of a nested config, with its value.

    Args:
        node: a config node, or a nested mapping.
        prefix: prepended to each key.
    """
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def set_key(tree: dict[str, Any], key: str, value: Any) -> None:
    """Set a key without validation, and create its missing parent nodes.

    Args:
        tree: the config or nested dict to modify.
        key, value: the dotted key and its new value.
    """
    *parents, leaf = key.split(".")
    for parent in parents:
        if parent not in tree:
            tree[parent] = type(tree)()
        tree = tree[parent]
    tree[leaf] = value


def copy_with_settings(cfg: CfgNode, settings: Mapping[str, Any]) -> CfgNode:
    """Return a copy of a config with modified values, which are not validated.

    Args:
        cfg: the config. The copy is frozen if it is.
        settings: dotted keys and their new values.
    """
    cfg = cfg.clone()
    for key, value in settings.items():
        set_key(cfg, key, value)
    return cfg
