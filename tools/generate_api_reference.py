#!/usr/bin/env python3
"""Write docs/reference/api.md from the signatures and docstrings of the public names."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import td2_d2

OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs/reference/api.md"

# The names that the documentation imports from submodules of td2_d2.
DOCUMENTED_IMPORTS = {
    "checkpoint.convert": "CONVERTER_REGISTRY Weights from_sttran_layout",
    "data.mapper": "VideoMapper",
    "engine.features": "training_clips",
    "engine.meta": "EpisodeBatches",
    "engine.run": "run_training",
    "evaluation": "evaluate_frames evaluate_videos fit_thresholds format_results",
    "evaluation.evaluators": "FrameRecallEvaluator VideoRelationEvaluator",
    "io.graphs": "read_vocabulary",
    "io.tracks": "TrackFile TrackFormat",
    "layers.geometry": "LAYOUT_WIDTH layout_features",
    "layers.sequences": "numbered places_in",
    "modeling.encoders.rcnn": "RCNNEncoder",
    "modeling.heads": "OBJECT_ROWS ObjectClassifier ObjectTokens PAIR_ROWS PairScorer PairTokens "
    "sequence_encoder",
    "structures": "LabelStatistics VideoRecord",
    "structures.action_genome": "ACTION_GENOME",
    "structures.spans": "SpanSettings find_spans",
}
_TRAINER_METHODS = r"build_\w+|resume_or_load|train|test"
# For each class, a pattern of its public methods besides __init__. The others are internal.
PUBLIC_METHODS = {
    "DetectorTrainer": _TRAINER_METHODS,
    "Encoder": "describe",
    "EpisodeBatches": "from_config",
    "LabelStatistics": "count",
    "RelationHead": "from_config|tensor|encode_objects|score_pairs",
    "RelationTrainer": _TRAINER_METHODS,
    "VideoPredictor": "__call__|stream|create_stream",
    "VideoStream": "update|flush",
}
_INTERNAL_CONSTRUCTORS = {"VideoStream"}
_INTRODUCTION = """\
# Python API

<!-- fmt:off -->

Names that the documentation does not show are internal, and may change in any release.
`tools/generate_api_reference.py` generates this page from the docstrings, so edit those instead."""


def format_docstring(docstring: str | None) -> str:
    """Convert a Google-style docstring to Markdown."""

    def format_section(match: re.Match[str]) -> str:
        title, body = match[1], textwrap.dedent(match[2]).strip()
        if title.startswith("Example"):
            body = f"```python\n{body}\n```"
        elif title in ("Args", "Attributes", "Raises"):
            body = re.sub(r"^(\S[^:\n]*): ?", r"- `\1`: ", body, flags=re.MULTILINE)
        return f"**{title}**\n\n{body}\n\n"

    text = inspect.cleandoc(docstring or "").replace("``", "`") + "\n"
    section = r"^([A-Z]\w+):\n((?:    .*\n|\n)+)"
    return re.sub(section, format_section, text, flags=re.MULTILINE).strip()


def format_definition(value: Any) -> Iterator[str]:
    """Yield the signature and docstring of a function, or of a class with its fields.

    They are read from the source, because `inspect.signature` prints annotations differently in
    each Python version.
    """
    source = textwrap.dedent(inspect.getsource(value))
    lines, node = source.splitlines(), ast.parse(source).body[0]
    assert isinstance(node, ast.ClassDef | ast.FunctionDef)
    decorators = [f"@{ast.unparse(decorator)}" for decorator in node.decorator_list]
    code = [line for line in decorators if line.startswith(("@classmethod", "@dataclass"))]
    header = "\n".join(lines[node.lineno - 1 :])
    code.append(re.split(r":(?:  #.*)?\n", header, maxsplit=1)[0] + ":")
    fields = [
        line
        for field in node.body
        if isinstance(node, ast.ClassDef) and isinstance(field, ast.AnnAssign)
        if not ast.unparse(field.target).startswith("_")
        for line in lines[field.lineno - 1 : field.end_lineno]
    ]
    yield "```python\n" + "\n".join(code + fields).removesuffix(":") + "\n```"
    yield format_docstring(ast.get_docstring(node))


def format_methods(cls: type) -> Iterator[str]:
    """Yield the public methods that a class defines, or inherits from a class of td2_d2."""
    pattern = PUBLIC_METHODS.get(cls.__name__, "")
    if cls.__name__ not in _INTERNAL_CONSTRUCTORS:
        pattern += "|__init__"
    bases = [base for base in reversed(cls.__mro__) if base.__module__.startswith("td2_d2.")]
    for name in dict.fromkeys(name for base in bases for name in vars(base)):
        if re.fullmatch(pattern, name):
            method = inspect.unwrap(getattr(cls, name))
            if Path(method.__code__.co_filename).is_file():  # a dataclass's __init__ has no source
                yield f"#### `{cls.__name__}.{name}`"
                yield from format_definition(method)


def format_constant(name: str, value: object) -> Iterator[str]:
    """Yield the type of a module-level constant, and the docstring that follows its assignment."""
    for module_name, module in sorted(sys.modules.items()):
        if module_name.startswith("td2_d2.") and vars(module).get(name) is value:
            source = inspect.getsource(module)
            body = ast.parse(source).body
            for node, following in zip(body, [*body[1:], None]):
                if re.match(rf"(type )?{name}\b[^\n]*=", statement := ast.unparse(node)):
                    is_short = len(statement) <= 100
                    yield f"`{statement}`" if is_short else f"A `{type(value).__name__}`."
                    match following:
                        case ast.Expr(ast.Constant(str(docstring))):
                            yield format_docstring(docstring)
                    return
    raise LookupError(f"no module of td2_d2 assigns {name}")


def generate_blocks() -> Iterator[str]:
    """Yield the page's headings and paragraphs."""
    yield _INTRODUCTION
    modules = {"td2_d2": sorted(name for names in td2_d2._EXPORTS.values() for name in names)}
    modules |= {f"td2_d2.{module}": names.split() for module, names in DOCUMENTED_IMPORTS.items()}
    for module_name, names in modules.items():
        yield f"## `{module_name}`"
        for name in names:
            yield f"### `{name}`"
            value = getattr(import_module(module_name), name)
            if inspect.isclass(value):
                yield from format_definition(value)
                yield from format_methods(value)
            elif inspect.isfunction(inspect.unwrap(value)):
                yield from format_definition(value)
            else:
                yield from format_constant(name, value)


def generate_page() -> str:
    """Return the API reference as Markdown."""
    return "\n\n".join(filter(None, generate_blocks())) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(generate_page(), encoding="utf-8")
