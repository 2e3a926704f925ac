"""Parsing of spreadsheet times: numbers in the unit of their heading, ``m:ss`` or ``h:mm:ss``."""

import re

from ...errors import InputError
from .tables import Row, Table, is_number

_CLOCK_TIME = re.compile(r"(?:([0-9]{1,4}):)?([0-9]{1,4}):([0-5][0-9])(?:[.,]([0-9]+))?")
_UNITS_WITH_HOURS = ("h:mm:ss", "hh:mm:ss", "h:m:s", "hh:mm:ss.ms")
_UNITS_WITHOUT_HOURS = ("m:ss", "mm:ss", "m:s", "min:sec")

# Each unit that a heading may have, and its length in seconds.
TIME_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds", "ss.msec"), 1.0),
    **dict.fromkeys((*_UNITS_WITH_HOURS, *_UNITS_WITHOUT_HOURS), 1.0),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hour", "hours"), 3600.0),
}


def get_seconds_per_unit(table: Table, column: str) -> float:
    """Return the length of a time column's unit in seconds.

    A column without a unit is in seconds. That is an error if the other column has another unit.

    Args:
        table: the table, with the units from its header.
        column: "start" or "end".
    """
    if column in table.units:
        return TIME_UNITS[table.units[column]]
    for unit in table.units.values():
        if TIME_UNITS[unit] != 1:
            raise InputError(
                f"line {table.header_line}: {column} has no unit, but the other time column is in "
                f"{unit}; rename it to {column} ({unit}) or {column} (s)"
            )
    return 1.0


def parse_seconds(row: Row, column: str) -> float:
    """Parse a time cell and convert it to seconds.

    Args:
        row: the row that contains the cell.
        column: the name of the time column.
    """
    cell, unit = row.get_cell(column), row.table.units.get(column, "")
    scale = get_seconds_per_unit(row.table, column)
    if match := _CLOCK_TIME.fullmatch(cell):
        if scale != 1:
            raise row.build_error(column, f"the unit is {unit}, so a number is expected")
        hours, minutes, seconds, fraction = match.groups("0")
        return 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
    if not is_number(cell) or cell.startswith("-"):
        raise row.build_error(column, "expected seconds from the start, such as 75.5 or 1:15.5")
    if ":" in unit and row.parse_number(column):
        raise row.build_error(column, f"expected the format {unit}, as in the heading")
    return row.parse_number(column) * scale


def check_clock_times(table: Table) -> None:
    """Reject times that a spreadsheet may have multiplied by 60.

    Spreadsheets parse a typed ``0:03`` as hours and minutes, and save ``00:03:00``. So ``h:mm:ss``
    is accepted only if a heading specifies it, some value has seconds, or the row has frames.
    """
    ambiguous = []
    for row in table:
        for column in ("start", "end"):
            match = _CLOCK_TIME.fullmatch(row.get_cell(column))
            if match and match[1]:
                if match[3] != "00" or match[4] or table.units.get(column) in _UNITS_WITH_HOURS:
                    return
                minutes = 60 * int(match[1]) + int(match[2])
                if minutes and not row.get_cell("end_frame"):
                    ambiguous.append((row, column, minutes))
    if ambiguous:
        row, column, minutes = ambiguous[0]
        raise row.build_error(
            column,
            f"this could be {60 * minutes} s, or {minutes} s that a spreadsheet parsed as hours "
            f"and minutes, since every h:mm:ss value ends in :00. Write seconds ({minutes} or "
            f"{60 * minutes}), or if these are hours, minutes and seconds, name the columns "
            "start (h:mm:ss) and end (h:mm:ss)",
        )
