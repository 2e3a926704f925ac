"""Export of metric tables as LaTeX or CSV."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...errors import InputError
from ...utils.file_io import StrPath, get_content_suffix, open_output
from .tables import escape_formula, write_csv

Cell = str | float | tuple[float, float] | None
"""Text, a metric value, a (mean, standard deviation) pair, or None for a missing value."""

_LATEX_COMMANDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_LATEX_COMMANDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}


class ResultTable(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, Sequence[Cell]]]  # (row name, cells)


def format_cell(cell: Cell, plus_minus: str = "±") -> str:
    """Format a cell, with one decimal for numbers and "-" for a missing value.

    Args:
        cell: the value to format.
        plus_minus: the symbol between a mean and its standard deviation.
    """
    if isinstance(cell, tuple):
        return f"{cell[0]:.1f} {plus_minus} {cell[1]:.1f}"
    if isinstance(cell, float):
        return f"{cell:.1f}"
    return "-" if cell is None else str(cell)


def _escape_latex(text: str) -> str:
    def escape_match(match: re.Match) -> str:
        character = match[0]
        if character in _LATEX_COMMANDS:
            return f"\\{_LATEX_COMMANDS[character]}{{}}"
        # After a line break, LaTeX would parse [ and * as its arguments.
        return f"{{{character}}}" if character in "[*" else f"\\{character}"

    return re.sub(r"[\\~^<>|&%$#_{}\[*]", escape_match, " ".join(text.split()))


def _format_latex_table(table: ResultTable) -> str:
    def format_row(name: str, cells: Sequence[Cell]) -> str:
        texts = (
            _escape_latex(c) if isinstance(c, str) else format_cell(c, r"$\pm$") for c in cells
        )
        return " & ".join([_escape_latex(name), *texts]) + r" \\"

    lines = [f"% {' '.join(table.title.split())}. It needs the package booktabs."]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}", r"\toprule"]
    lines += [format_row("", table.columns), r"\midrule", *(format_row(*row) for row in table.rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _build_csv_rows(tables: Sequence[ResultTable]) -> list[list[object]]:
    """Merge ``tables`` under one header, with a separate column for each standard deviation."""
    records = []
    for table in tables:
        for name, cells in table.rows:
            record: dict[str, object] = {
                "table": escape_formula(table.title),
                "row": escape_formula(name),
            }
            for column, cell in zip(table.columns, cells):
                if isinstance(cell, tuple):
                    record |= {column: round(cell[0], 4), f"{column} std": round(cell[1], 4)}
                elif cell is not None:
                    record[column] = (
                        escape_formula(cell) if isinstance(cell, str) else round(cell, 4)
                    )
            records.append(record)
    header = list(dict.fromkeys(column for record in records for column in record))
    return [list(header), *([record.get(column) for column in header] for record in records)]


def check_table_suffix(path: StrPath) -> None:
    if get_content_suffix(path) not in (".tex", ".csv"):
        raise InputError(f"{path}: unsupported table format; use the suffix .tex or .csv")


def write_tables(path: StrPath, tables: Sequence[ResultTable]) -> None:
    """Write tables to one file.

    Args:
        path: the output file. Its suffix, .tex or .csv, selects the format.
        tables: the tables, in output order.
    """
    check_table_suffix(path)
    if get_content_suffix(path) == ".csv":
        write_csv(path, _build_csv_rows(tables))
        return
    with open_output(path) as file:
        file.write("\n".join(map(_format_latex_table, tables)).encode())
