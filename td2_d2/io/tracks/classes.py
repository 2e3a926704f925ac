"""Resolution of the class name of each box in a track table."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError, format_names
from ..tabular.tables import Row, Table, is_number, normalize_heading, try_parse_integer
from .class_lists import ClassList, read_class_list
from .columns import LABEL_HEADINGS
from .track_format import TrackFormat

logger = logging.getLogger(__name__)

_DEFAULT_CLASS = "person"
_NAMING_HINT = (
    "name the numbers with --classes (coco, a file, or 0=person,41=cup) or with --class-map "
    '({"41": "cup"})'
)


@dataclass(frozen=True)
class RowClasses:
    names: list[str]  # the class name of each row
    summary: list[str]  # each distinct class, for display: "cup" or "41=cup"
    note: str = ""  # the source of the names, unless they are in the table
    first_class: int | None = None  # the number of a list's first name, if a list was used


def read_classes(path: Path, table: Table, rows: Sequence[Row], format: TrackFormat) -> RowClasses:
    """Return the class names of ``rows``.

    Args:
        path: the track file, for warnings and for locating ``labels.txt``.
        table: the whole table. All its rows are evidence for the class numbering.
        rows: the rows to resolve.
        format: the user's options.
    """
    if not table.has_columns("label"):
        return _assign_single_class(table, len(rows), format)
    cells = [row.get_text("label") for row in rows]
    number_by_cell = {cell: n for cell in set(cells) if (n := try_parse_integer(cell)) is not None}
    numbers = set(number_by_cell.values())
    if numbers == {-1} and len(set(cells)) == 1 and -1 not in format.class_names:
        return _assign_single_class(table, len(rows), format)

    names, note, first_class = dict(format.class_names), "", None
    if numbers - set(names):
        class_list, note, first_class = _resolve_class_list(path, table, format)
        names = class_list | names
    heading = normalize_heading(table.get_heading(table.columns["label"]))
    if unnamed := numbers - set(names):
        if heading in LABEL_HEADINGS and not note:
            note = f"numbers are taken as names, unless you {_NAMING_HINT}"
        elif not names and len(numbers) == 1 and numbers <= {0, int(_is_mot_layout(table))}:
            names = dict.fromkeys(numbers, _DEFAULT_CLASS)
            note = "the only class is taken as person"
        else:
            row = next(row for row, cell in zip(rows, cells) if number_by_cell.get(cell) in unnamed)
            number_list = format_names([str(number) for number in sorted(unnamed)], 12)
            file_hint = "" if table.header or note else ", or in a labels.txt in the same directory"
            problem = f"no name is defined for class {number_list}" + (f" ({note})" if note else "")
            raise row.build_error("label", f"{problem}; {_NAMING_HINT}{file_hint}")
    for row, cell in zip(rows, cells) if heading not in LABEL_HEADINGS else ():
        if cell not in number_by_cell and is_number(cell):
            raise row.build_error("label", "expected a class name or an integer; check --columns")

    name_by_cell = {cell: names.get(number, str(number)) for cell, number in number_by_cell.items()}
    summary = [f"{n}={names[n]}" if n in names else str(n) for n in sorted(numbers)]
    summary += sorted(set(cells) - set(number_by_cell))
    return RowClasses([name_by_cell.get(cell, cell) for cell in cells], summary, note, first_class)


def _assign_single_class(table: Table, row_count: int, format: TrackFormat) -> RowClasses:
    if len(format.class_list) > 1:
        raise InputError(
            f"--classes has {len(format.class_list)} names, but no column has classes; pass one "
            "name for all boxes, or select the column with --columns label=COLUMN"
        )
    (name,) = format.class_list or (_DEFAULT_CLASS,)
    note = f"no column has classes, so every box is {name}"
    if table.get_unmapped_indices():
        note += " (if one has, give --columns label=HEADING)"
    return RowClasses([name] * row_count, [name], note)


def _is_mot_layout(table: Table) -> bool:
    """Return whether the class column is at MOT's position, which implies 1-based classes."""
    column_count = len(table.lines[0][1])
    return not table.header and table.columns["label"] == 7 and column_count in (8, 9)


def _resolve_class_list(
    path: Path, table: Table, format: TrackFormat
) -> tuple[dict[int, str], str, int | None]:
    """Return the names from ``--classes`` or ``labels.txt``, a note, and the first class number."""
    labels_path = path.with_name("labels.txt")
    class_list: ClassList
    if format.class_list:
        class_list, source = list(format.class_list), "--classes"
    elif not table.header and labels_path.is_file():
        class_list, source = read_class_list(labels_path), labels_path.name
    else:
        return {}, "", None
    if isinstance(class_list, dict):
        return class_list, f"named by {source}", None

    # Class 0 implies a 0-based list, and class len(class_list) implies a 1-based list.
    numbers = set(map(try_parse_integer, set(table.get_column_cells(table.columns["label"]))))
    first_class = format.first_class
    if first_class is None and (0 in numbers or len(class_list) in numbers):
        first_class = 0 if 0 in numbers else 1
    ambiguous = sorted(n for n in numbers if n is not None and 0 < n < len(class_list))
    if first_class is None and ambiguous:
        number = ambiguous[0]
        message = (
            f"class {number} is {class_list[number - 1]!r} if {source} is 1-based, as in MOT, "
            f"and {class_list[number]!r} if it is 0-based, as in YOLO"
        )
        scores = {try_parse_integer(row.get_cell("score")) for row in table}
        if format.class_list or not _is_mot_layout(table) or None in scores:
            raise InputError(f"{message}; pass --first-class 1 or --first-class 0")
        logger.warning(
            f"{path}: {message}. Assuming 1-based, because the file has no detection scores; "
            "pass --first-class 0 or 1 to choose."
        )
    first_class = 1 if first_class is None else first_class
    note = f"named by {source}, counted from {first_class}"
    return dict(enumerate(class_list, first_class)), note, first_class
