"""Measure the naming and docstring conventions of Python source, from its AST.

    python tools/measure_naming.py td2_d2 [OTHER_DIRECTORY ...] [--list]

A word counts as a verb if LemmInflect's dictionary has it as the base form of one, so the figures
are approximate. Properties count as functions; special methods do not.
"""

import argparse
import ast
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from lemminflect import getAllLemmas

# Conventional prefixes, and technical verbs that the dictionary lacks.
_EXTRA_VERBS = {"is", "has", "can", "should", "to", "from", "as", "iter", "init", "downscale"}


def _is_verb(word: str) -> bool:
    return word in _EXTRA_VERBS or word in getAllLemmas(word, "VERB").get("VERB", ())


def _split_name(function: ast.FunctionDef) -> list[str]:
    return function.name.strip("_").lower().split("_")


def _starts_with_verb(docstring: str) -> bool:
    word = re.split(r"\W", docstring, maxsplit=1)[0].lower()
    return _is_verb(word) or _is_verb(word.removesuffix("s"))


def _needs_arguments_section(function: ast.FunctionDef) -> bool:
    arguments = *function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs
    count = sum(argument.arg not in ("self", "cls") for argument in arguments)
    return count >= 2 and not function.name.startswith("_")


def _iter_functions(root: Path) -> Iterator[tuple[str, ast.FunctionDef]]:
    for path in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.FunctionDef) and not node.name.startswith("__"):
                yield f"{path}:{node.lineno}", node


def _get_docstring(function: ast.FunctionDef) -> str:
    return ast.get_docstring(function) or ""


# For each metric: the functions that it applies to, and those that violate the convention.
_METRICS: dict[str, tuple[Callable[[ast.FunctionDef], bool], Callable[[ast.FunctionDef], bool]]] = {
    "Names with no leading verb": (bool, lambda f: not _is_verb(_split_name(f)[0] or "_")),
    "One-word names": (bool, lambda f: len(_split_name(f)) == 1),
    "Docstrings with no leading verb": (
        lambda f: bool(_get_docstring(f)),
        lambda f: not _starts_with_verb(_get_docstring(f)),
    ),
    "Public functions of 2+ parameters without Args": (
        _needs_arguments_section,
        lambda f: "Args:" not in _get_docstring(f),
    ),
}


def print_metrics(root: Path, lists_violations: bool) -> None:
    """Print each metric of a file or a directory.

    Args:
        root: the source to measure.
        lists_violations: also print each function that violates a convention.
    """
    functions = list(_iter_functions(root))
    print(f"{root}: {len(functions)} functions")
    for title, (applies, violates) in _METRICS.items():
        counted = [(location, function) for location, function in functions if applies(function)]
        violations = [f"{location} {each.name}" for location, each in counted if violates(each)]
        print(f"  {title}: {len(violations) / max(len(counted), 1):.0%}")
        for violation in violations if lists_violations else ():
            print(f"    {violation}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("roots", type=Path, nargs="+", help="files or directories")
    parser.add_argument("--list", action="store_true", help="list each violation")
    args = parser.parse_args()
    for each_root in args.roots:
        print_metrics(each_root, args.list)
