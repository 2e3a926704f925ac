"""Constructing components from a config, through their ``from_config`` class methods."""

import inspect
from collections.abc import Callable
from typing import Any

from fvcore.common.config import CfgNode

from ..errors import InputError
from ..utils.optional_dependencies import has_detectron2, require_detectron2
from ..utils.registry import get_registry_entry


def build_from_config(factory: Any, cfg: CfgNode, *args: Any, **kwargs: Any) -> Any:
    """Construct a component, with or without Detectron2.

    Args:
        factory: a class whose ``from_config`` returns the arguments of an ``__init__`` that
            has keyword-only parameters or ``**kwargs``; or a callable that takes ``cfg`` first.
        cfg: the config.
        args, kwargs: the arguments that follow ``cfg``.
    """
    parameters = list(inspect.signature(factory).parameters.values())
    takes_keywords = any(each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) for each in parameters)
    takes_config = parameters[0].name == "cfg" or parameters[0].kind is parameters[0].VAR_POSITIONAL
    if takes_config or not takes_keywords or not hasattr(factory, "from_config"):
        return factory(cfg, *args, **kwargs)
    return factory(**factory.from_config(cfg, *args, **kwargs))


def make_configurable(init: Callable[..., None]) -> Callable[..., None]:
    """Apply Detectron2's ``configurable`` if it is installed, so that ``Class(cfg)`` works too."""
    if not has_detectron2():
        return init
    from detectron2.config import configurable

    return configurable(init)


def get_registered_architecture(cfg: CfgNode) -> Any:
    """Return the entry of Detectron2's registry that ``MODEL.META_ARCHITECTURE`` names."""
    name = cfg.MODEL.META_ARCHITECTURE
    require_detectron2(f"MODEL.META_ARCHITECTURE {name!r:.100}")
    from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN

    factory = get_registry_entry(META_ARCH_REGISTRY, "MODEL.META_ARCHITECTURE", name)
    if factory is not GeneralizedRCNN and factory.__module__.startswith("detectron2."):
        raise InputError(
            f"MODEL.META_ARCHITECTURE is {name!r}; use VideoRelationNet, a custom video model, or "
            "GeneralizedRCNN for a detector"
        )
    return factory


def is_rcnn_class(factory: Any) -> bool:
    """Return whether a registered architecture is ``GeneralizedRCNN`` or a subclass of it."""
    return any(base.__name__ == "GeneralizedRCNN" for base in getattr(factory, "__mro__", ()))
