"""Finding the source files that Python code depends on.

Import statements are parsed instead of inspecting ``sys.modules``, so the result is independent of
what the process has executed.
"""

import ast
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path


def find_module_files(directory: Path, components: Sequence[str]) -> list[Path]:
    """Return the files that importing a dotted name executes, outermost first.

    Args:
        directory: the import root.
        components: the name, split at its dots.
    """
    files = []
    for component in components:
        directory = directory / component
        files += [directory.parent / f"{component}.py", directory / "__init__.py"]
    return [file for file in files if file.is_file()]


def find_import_roots(package: str) -> list[Path]:
    """Return the directories that contain the top-level ``package``, without importing it."""
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):  # a script, or a module created at run time
        return []
    if spec is None:
        return []
    return [Path(path).parent for path in spec.submodule_search_locations or [spec.origin or ""]]


def _iter_imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the relative level and the components of each import, including nested ones."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # an extension module, or invalid source
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield from ((node.level, [*module, alias.name]) for alias in node.names)


def _iter_imported_files(file: Path, is_library: Callable[[str], bool]) -> Iterator[list[Path]]:
    """Yield the ``find_module_files`` result for each import in ``file``."""
    for level, components in _iter_imports(file):
        if 0 < level < len(file.parents):
            yield find_module_files(
                file.parents[level], [file.parents[level - 1].name, *components]
            )
        elif not is_library(components[0]):
            yield from (
                find_module_files(directory, components)
                for directory in find_import_roots(components[0])
            )


def collect_dependencies(
    files: Iterable[Path], is_library: Callable[[str], bool], follow_packages: bool
) -> set[Path]:
    """Return ``files`` and their transitive imports, excluding libraries.

    Args:
        files: the source files to start from.
        is_library: returns whether a top-level package is excluded.
        follow_packages: also follow the ``__init__.py`` of the parent packages of each import.
    """
    visited, pending = set(), list(files)
    while pending:
        if (file := pending.pop().absolute()) not in visited:
            visited.add(file)
            for imported in _iter_imported_files(file, is_library):
                pending += imported if follow_packages else imported[-1:]
    return {file.resolve() for file in visited}


def hash_files(files: Iterable[Path]) -> set[str]:
    """Return "HASH NAME" for each file, which is independent of its directory."""
    return {f"{hashlib.sha256(file.read_bytes()).hexdigest()[:32]} {file.name}" for file in files}


def combine_hashes(hashes: Iterable[str]) -> str:
    """Combine ``hashes`` into one, independently of their order."""
    return hashlib.sha256(repr(sorted(hashes)).encode()).hexdigest()[:32]
