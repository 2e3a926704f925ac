"""User code: importing it for ``--import``, hashing its source, and attributing errors to it."""

import errno
import os
import sys
import traceback
import uuid
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import accumulate
from pathlib import Path
from types import ModuleType

from .errors import InputError
from .utils.source_files import (
    collect_dependencies,
    combine_hashes,
    find_import_roots,
    find_module_files,
    hash_files,
)

active_modules: dict[str, ModuleType] = {}
"""The modules of the last ``import_plugins``, by argument."""

code_files: set[Path] = set()
"""Their source files, and those of their transitive imports, excluding libraries."""

code_hashes: set[str] = set()
"""The ``hash_files`` of those files at import time."""

_executed_files: dict[ModuleType, set[Path]] = {}  # executed by each module's first import
_FRAMEWORKS = ("detectron2", "fvcore", "torch", "torchvision")  # may be editable installs


def _import_file(path: Path) -> ModuleType:
    """Import a module's file, or a package's ``__init__.py``."""
    if not path.is_file():
        raise InputError(f"--import {path}: no such file; check the path")
    file = str(path := path.resolve())
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == file:
            return module  # a second import would register its components twice
    module_path = path.parent if path.stem == "__init__" else path.with_suffix("")
    name = module_path.name.replace(".", "_")
    sys.path.append(str(module_path.parent))  # it may import sibling modules
    while name in sys.modules or ((existing := find_spec(name)) and existing.origin != file):
        name += "_"  # so that a file such as timm.py does not shadow the library
    spec = spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))  # a console script, unlike `python`, omits it
    for parent in accumulate(name.split("."), "{}.{}".format):
        if not parent.strip(".") or not find_spec(parent):
            raise InputError(f"--import {name}: no such module; expected a module or a .py file")
    return import_module(name)


def import_plugins(arguments: Sequence[str]) -> None:
    """Import files, package directories and modules. Later configs use their ``add_config``."""
    for collection in (active_modules, code_files, code_hashes):
        collection.clear()
    for name in arguments:
        previous_modules = set(sys.modules)
        if name.endswith(".py"):
            module = _import_file(Path(name))
        elif "/" in name or os.sep in name:
            module = _import_file(Path(name) / "__init__.py")
        else:
            module = _import_module(name)
        active_modules[name] = module
        if module not in _executed_files:
            _executed_files[module] = _find_sibling_files(
                module, sys.modules.keys() - previous_modules
            )
    files = [
        file
        for module in active_modules.values()
        for file in _executed_files[module]
        if file.is_file()
    ]
    code_files.update(collect_dependencies(files, _is_non_user_module, follow_packages=True))
    code_hashes.update(hash_files(code_files))


def get_plugin_names() -> list[str]:
    """Return the ``--import`` arguments, without their directories."""
    return [Path(name).name for name in active_modules]


def _get_module_file(module: ModuleType | None) -> Path:
    return Path(getattr(module, "__file__", None) or "")


def _find_sibling_files(module: ModuleType, module_names: set[str]) -> set[Path]:
    """Return the files of ``module``, its parent packages, and sibling ``module_names``.

    This includes modules that it loads through ``importlib``, with no import statement.
    """
    file = _get_module_file(module)
    if not file.is_file():  # a namespace package
        return set()
    root = file.parents[module.__name__.count(".") + (file.stem == "__init__")]
    user_modules = [
        name for name in {module.__name__, *module_names} if not _is_non_user_module(name)
    ]
    return {file}.union(*(find_module_files(root, name.split(".")) for name in user_modules))


def get_code_key() -> str:
    """Return a hash of the ``--import`` code as of its import, or "" if there is none."""
    return combine_hashes(code_hashes) if code_hashes else ""


def get_class_hashes(cls: type) -> set[str]:
    """Return the ``hash_files`` of a user class's file and its transitive imports."""
    return set() if _is_non_user_module(cls.__module__) else _hash_class_source(cls)


@cache
def _hash_class_source(cls: type) -> set[str]:
    file = _get_module_file(sys.modules.get(cls.__module__))
    if not file.is_file():
        return set()
    if _is_non_user_module(cls.__module__):
        return hash_files([file])
    # A package's __init__.py often imports all its submodules, which this class does not need.
    return hash_files(collect_dependencies([file], _is_non_user_module, follow_packages=False))


@cache
def get_source_key(cls: type) -> str:
    """Return a hash of the file that defines ``cls`` and, for a user class, of its imports.

    Only imports of user code count. A class with no file gets a new random key in each process.
    """
    hashes = _hash_class_source(cls)
    return combine_hashes(hashes) if hashes else uuid.uuid4().hex


def _is_library(package: str) -> bool:
    if any(package == module.__name__.split(".")[0] for module in active_modules.values()):
        return False
    if package in _FRAMEWORKS or package in sys.stdlib_module_names:
        return True
    roots = find_import_roots(package)
    return any({"site-packages", "dist-packages"} & set(root.parts) for root in roots)


def _is_non_user_module(module: str) -> bool:
    package = module.split(".")[0]
    return package == __package__ or _is_library(package)


def _get_traceback_packages(error: BaseException) -> list[str]:
    """Return the non-library packages in the error's traceback, outermost first."""
    frames = traceback.walk_tb(error.__traceback__)
    packages = [frame.f_globals.get("__name__", "").split(".")[0] for frame, _ in frames]
    return [package for package in packages if package == __package__ or not _is_library(package)]


def has_user_code_frame(error: BaseException) -> bool:
    """Return whether the traceback of ``error`` includes user code."""
    return any(package != __package__ for package in _get_traceback_packages(error))


def is_raised_by_user_code(error: BaseException) -> bool:
    """Return whether user code, not td2_d2, made the failing call. ENOSPC does not count."""
    is_full_disk = isinstance(error, OSError) and error.errno == errno.ENOSPC
    return _get_traceback_packages(error)[-1:] not in ([], [__package__]) and not is_full_disk
