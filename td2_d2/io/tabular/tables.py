"""Tolerant CSV parsing: three separators, either decimal mark, title lines and blank lines."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from ...errors import MAX_UNPACKED_BYTES, InputError, format_names
from ...utils.file_io import StrPath, get_content_suffix, open_input, open_output
from .workbooks import convert_workbook_to_csv

SEPARATORS = ",;\t"
_MAX_HEADER_LINE = 30  # the last line that is searched for a header
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]+)?")
_THOUSANDS_CANDIDATE = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
_FORMULA = re.compile(r"'*[=+\-@]")

ColumnStrings = Mapping[str, Sequence[str]]  # column name -> its aliases or its units


def escape_formula(cell: str) -> str:
    """Escape ``cell`` so that spreadsheets do not evaluate it. ``Row.get_text`` is the inverse."""
    cell = cell.strip()
    return "'" + cell if _FORMULA.match(cell) else cell


def write_csv(path: StrPath, rows: Iterable[Iterable[object]]) -> None:
    """Write a CSV file, in ASCII if possible and otherwise in UTF-8.

    Args:
        path: the output file.
        rows: the cells of each line. User text must be escaped with ``escape_formula``.
    """
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    content = buffer.getvalue()
    with open_output(path) as file:
        # Excel needs a byte-order mark for non-ASCII text, but some CSV parsers mishandle one.
        file.write(content.encode("ascii" if content.isascii() else "utf-8-sig"))


def read_text(path: StrPath) -> str:
    """Decode a UTF-8, UTF-16 or Windows-1252 file, or convert a workbook to CSV text."""
    with open_input(path) as file:
        data = file.read(MAX_UNPACKED_BYTES + 1)
        if len(data) > MAX_UNPACKED_BYTES:
            raise InputError(f"file exceeds the limit of {MAX_UNPACKED_BYTES >> 30} GiB; split it")
        if get_content_suffix(path) == ".xlsx":
            return convert_workbook_to_csv(data)
        from bs4.dammit import UnicodeDammit  # lazy, because most commands read no table

        # A byte-order mark takes precedence, as in Excel's "Unicode text" format.
        return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def split_rows(text: str, separator: str, skip_count: int = 0) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the stripped cells of each non-blank line.

    Args:
        text: CSV text.
        separator: the cell delimiter.
        skip_count: the number of leading lines to skip.
    """
    lines = io.StringIO(text, newline=None)
    for _ in range(skip_count):
        lines.readline()
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield skip_count + reader.line_num, cells
    except csv.Error as error:
        line_number = skip_count + reader.line_num
        raise InputError(f"line {line_number}: {error}; check its quotes") from None


def iter_start_candidates(text: str, separators: str) -> Iterator[tuple[int, str, list[str]]]:
    """Yield (line number, separator, cells) for each line at which a table may start.

    Args:
        text: CSV text.
        separators: the candidate delimiters. Each line is split once with each of them.
    """
    for number, line in enumerate(islice(io.StringIO(text, newline=None), _MAX_HEADER_LINE), 1):
        for separator in separators:
            for _, cells in split_rows(line[:10_000], separator):
                yield number, separator, cells


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def try_parse_integer(cell: str) -> int | None:
    """Return 41 for ``41`` or ``41.0``, and None if ``cell`` is not an integer."""
    if is_number(cell) and (value := float(cell.replace(",", "."))).is_integer():
        return int(value)
    return None


def normalize_heading(heading: str) -> str:
    """Remove case and punctuation, except ``%`` and the colon of ``m:s``, which identify units."""
    return re.sub(r"[^\w:]|_", "", heading.casefold().replace("%", "percent")).strip(":")


@dataclass
class Table:
    """Rows of cells with canonical column names. Error messages name the line, but not the file."""

    columns: dict[str, int]  # column name -> index in a row
    lines: list[tuple[int, list[str]]]  # (line number, cells)
    separator: str
    header: Sequence[str] = ()
    header_line: int = 0
    units: dict[str, str] = field(default_factory=dict)  # column name -> the unit in its heading

    def __iter__(self) -> Iterator["Row"]:
        return (Row(self, line, cells) for line, cells in self.lines)

    def has_columns(self, *names: str) -> bool:
        return all(name in self.columns for name in names)

    def get_heading(self, index: int) -> str:
        """Return the heading of column ``index``, or its 1-based number if it has none."""
        return "".join(self.header[index : index + 1]) or str(index + 1)

    def get_column_cells(self, index: int) -> list[str]:
        return [cells[index] if index < len(cells) else "" for _, cells in self.lines]

    def get_unmapped_indices(self) -> list[int]:
        """Return the indices of the headings that map to no column name."""
        return [index for index in range(len(self.header)) if index not in self.columns.values()]

    def infer_decimal_mark(self, columns: Sequence[str], get_max: Callable[["Row"], float]) -> None:
        """Treat the mark in a cell such as ``1.200`` as decimal if 1200 would be out of range.

        Args:
            columns: the names of the columns to inspect.
            get_max: returns the largest valid value in a row.
        """
        for row in self:
            for cell in map(row.get_cell, columns):
                if self.is_ambiguous_number(cell) and int(cell[:-4] + cell[-3:]) > get_max(row):
                    self.decimal_marks.add(cell[-4])

    def is_ambiguous_number(self, cell: str) -> bool:
        """Return whether the mark in ``cell`` could be a thousands separator."""
        return bool(_THOUSANDS_CANDIDATE.fullmatch(cell)) and cell[-4] not in self.decimal_marks

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The marks that are unambiguously decimal in some cell, such as the comma in ``0,5``."""
        return {
            mark
            for _, cells in self.lines
            for cell in cells
            for mark in ".,"
            if mark in cell and is_number(cell) and not _THOUSANDS_CANDIDATE.fullmatch(cell)
        } or ({"."} if self.separator in ", " else set())


@dataclass
class Row:
    """One line of a ``Table``, with access to its cells by column name."""

    table: Table
    line: int
    cells: list[str]

    def build_error(self, column: str, problem: str) -> InputError:
        """Return an error that names the line, the column and the cell's value.

        Args:
            column: the name of the invalid cell's column.
            problem: what is expected, or how to fix the cell.
        """
        cell = self.get_cell(column)
        value = repr(cell[:60]) if cell else "empty"
        return InputError(f"line {self.line}: {column} is {value}; {problem}")

    def get_cell(self, column: str) -> str:
        """Return the raw cell, or "" if the row or the table does not have ``column``."""
        index = self.table.columns.get(column, len(self.cells))
        return self.cells[index] if index < len(self.cells) else ""

    def get_text(self, column: str) -> str:
        """Return the unescaped cell, which must be non-empty and free of control characters."""
        cell = self.get_cell(column)
        if not cell:
            raise self.build_error(column, "enter a value, or remove the row")
        if _CONTROL_CHARACTER.search(cell):
            raise self.build_error(
                column, "remove its line break or control character, or close its quotes"
            )
        return cell.removeprefix("'") if _FORMULA.match(cell) else cell

    def parse_number(self, column: str) -> float:
        cell = self.get_cell(column)
        if not is_number(cell) or not math.isfinite(value := float(cell.replace(",", "."))):
            raise self.build_error(column, "expected a finite number, such as 12 or 12.5")
        if self.table.is_ambiguous_number(cell):
            raise self.build_error(
                column,
                f"{cell[-4]!r} could be a thousands separator or a decimal mark: write "
                f"{cell[:-4]}{cell[-3:]} or {cell}0",
            )
        return value

    def parse_integer(self, column: str) -> int:
        value = self.parse_number(column)
        if not value.is_integer() or abs(value) >= 2**31:
            raise self.build_error(column, f"expected an integer below {2**31}")
        return int(value)


@dataclass(frozen=True)
class Schema:
    """The columns of one type of table. Headings match regardless of case and punctuation.

    Attributes:
        aliases: each column's name and its alternative headings.
        requirements: each requirement is satisfied by any one of its sets of columns.
        fallbacks: less specific headings, in priority order, for a column with no other match.
        units: the units that may follow a column's name, as in ``start (ms)``, in priority order.
        overrides: the user's mapping of a column to a heading, a 1-based number, or "" for none.
        hint: advice that is appended to header errors.
    """

    aliases: ColumnStrings
    requirements: Sequence[Sequence[Sequence[str]]]
    fallbacks: ColumnStrings = field(default_factory=dict)
    units: ColumnStrings = field(default_factory=dict)
    overrides: Mapping[str, str] = field(default_factory=dict)
    hint: str = ""

    @cached_property
    def known_headings(self) -> dict[str, tuple[str, str, tuple[int, int]]]:
        """Map each normalized heading to its column name, unit and rank (lowest is best)."""
        headings: dict[str, tuple[str, str, tuple[int, int]]] = {}
        for name, aliases in self.aliases.items():
            ranked_aliases = [(0, alias) for alias in (name, *aliases)]
            ranked_aliases += enumerate(self.fallbacks.get(name, ()), 1)
            for unit_rank, unit in enumerate(("", *self.units.get(name, ()))):
                for rank, alias in ranked_aliases:
                    for key in map(normalize_heading, (alias + unit, f"{alias} in {unit}")):
                        headings.setdefault(key, (name, unit, (unit_rank, rank)))
        return headings

    def match_columns(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Return each column's best-ranked indices in ``header``. Several indices are a tie."""
        candidates = defaultdict(list)
        for index, key in enumerate(map(normalize_heading, header)):
            if key in self.known_headings:
                name, _, rank = self.known_headings[key]
                candidates[name].append((rank, index))
        best_indices = {
            name: [index for rank, index in matches if rank == min(matches)[0]]
            for name, matches in candidates.items()
        }
        return self.apply_overrides(best_indices, header)

    def apply_overrides(
        self, inferred: Mapping[str, list[int]], header: Sequence[str] = ()
    ) -> dict[str, list[int]]:
        """Return each column's candidate indices, with ``overrides`` taking precedence.

        Args:
            inferred: each column's candidate indices without the overrides.
            header: the headings that the overrides may refer to.
        """
        explicit: dict[str, list[int]] = {}
        keys = list(map(normalize_heading, header))
        for name, value in self.overrides.items():
            matches = [index for index, key in enumerate(keys) if key == normalize_heading(value)]
            explicit[name] = [int(value) - 1] if value.isdecimal() else matches if value else []
        used = {index for indices in explicit.values() for index in indices}
        unused = {name: [i for i in indices if i not in used] for name, indices in inferred.items()}
        return {name: indices for name, indices in (unused | explicit).items() if indices}

    def find_missing_columns(self, present: Mapping[str, object]) -> list[str]:
        """Return the fewest columns that ``present`` needs for all requirements and overrides."""
        missing = [
            repr(value) for name, value in self.overrides.items() if value and name not in present
        ]
        for column_sets in self.requirements:
            alternatives = [[n for n in names if n not in present] for names in column_sets]
            missing.extend(sorted(alternatives, key=len)[0])
        return missing


def find_header(text: str, schema: Schema) -> Table:
    """Return a table without rows for the first complete header, or else for the closest match.

    Args:
        text: CSV text, which may have title lines above the header.
        schema: the columns to look for.
    """
    closest = Table({}, [], ",")
    for number, separator, header in iter_start_candidates(text, SEPARATORS):
        matches = schema.match_columns(header)
        columns = {name: indices[0] for name, indices in matches.items()}
        table = Table(columns, [], separator, header, number)
        if not schema.find_missing_columns(columns):
            for name, (index, *duplicates) in matches.items():
                if duplicates:
                    raise InputError(
                        f"line {number}: {header[index]!r} and {header[duplicates[0]]!r} could "
                        f"both be the column {name}; remove or rename one{schema.hint}"
                    )
                key = normalize_heading(table.get_heading(index))
                if key in schema.known_headings and (unit := schema.known_headings[key][1]):
                    table.units[name] = unit
            return table
        if len(columns) > len(closest.columns):
            closest = table
    return closest


def parse_table(text: str, schema: Schema) -> Table:
    """Parse the rows below the first line that names the required columns.

    Args:
        text: CSV text, which may have title lines above the header.
        schema: the columns to read. Other columns are ignored.
    """
    table = find_header(text, schema)
    if missing := ", ".join(schema.find_missing_columns(table.columns)):
        if not table.columns:
            raise InputError(f"no header line found; add a header with {missing}{schema.hint}")
        headings = format_names([f"{cell:.40}" for cell in table.header], 16)
        raise InputError(
            f"line {table.header_line}: the header ({headings}) is missing {missing}; add or "
            f"rename columns{schema.hint}"
        )
    table.lines = list(_iter_data_lines(text, table))
    return table


def _iter_data_lines(text: str, table: Table) -> Iterator[tuple[int, list[str]]]:
    for line, cells in split_rows(text, table.separator, table.header_line):
        if len(cells) > len(table.header):
            raise InputError(
                f"line {line} has {len(cells)} cells, but the header has {len(table.header)}; "
                f"name every column, and quote values that contain {table.separator!r}"
            )
        # Concatenated files repeat the header, including its byte-order mark.
        if [cells[0].removeprefix("\ufeff"), *cells[1:]] != table.header:
            yield line, cells
