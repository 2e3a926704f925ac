"""Lookup of the registered classes and functions that a config names."""

from typing import Any

from fvcore.common.registry import Registry

from ..errors import NotRegisteredError


def get_registry_entry(registry: Registry, key: str, name: str) -> Any:
    """Return a registry entry, or raise ``NotRegisteredError`` with the registered names.

    Args:
        registry, name: the registry and the entry's name.
        key: the config key or argument that supplied ``name``, for the error message.
    """
    if name not in registry:
        registered_names = ", ".join(sorted(name for name, _ in registry))
        raise NotRegisteredError(
            f"{key} is {name!r}, which is not registered; pass the module that defines it to "
            f"--import, or choose one of {registered_names}"
        )
    return registry.get(name)
