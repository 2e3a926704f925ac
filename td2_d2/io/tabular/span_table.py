"""Spreadsheets of relation spans: the CSV output of ``predict``, and user label files."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from ...errors import prefix_input_errors
from ...structures import RelationSpan
from ...utils.file_io import StrPath
from .span_times import TIME_UNITS, check_clock_times, get_seconds_per_unit, parse_seconds
from .tables import (
    Row,
    Schema,
    Table,
    escape_formula,
    find_header,
    parse_table,
    read_text,
    write_csv,
)

SPAN_COLUMNS = ["subject", "predicate", "object", "start", "end", "score"]
SPAN_COLUMNS += ["subject_id", "object_id", "start_frame", "end_frame", "video"]
_LABEL_COLUMNS = ["video", *SPAN_COLUMNS[:5], *SPAN_COLUMNS[6:10], "split"]
_START_HEADINGS = ("start", "begin", "start_time", "begin_time", "time_start")
_END_HEADINGS = ("end", "stop", "end_time", "stop_time", "time_end")


def _build_frame_headings(*names: str) -> list[str]:
    """Return headings such as ``first_frame``, ``Start (frames)`` and ``frame_start``."""
    templates = ("{} frame", "{} frames", "{} in frames", "{} frame number", "frame {}")
    return [template.format(name) for name in names for template in templates]


_SCHEMA = Schema(
    {
        "subject": (),
        "predicate": ("relation",),
        "object": (),
        "start": _START_HEADINGS,
        "end": _END_HEADINGS,
        "score": (),
        "subject_id": (),
        "object_id": (),
        "start_frame": _build_frame_headings(*_START_HEADINGS, "first"),
        "end_frame": _build_frame_headings(*_END_HEADINGS, "last"),
        "video": ("video_id", "video_name", "file", "file_name"),
        "split": (),
    },
    requirements=[
        [("subject", "predicate", "object")],
        [("start", "end"), ("start_frame", "end_frame")],
    ],
    fallbacks={
        "start": ("onset", "from"),
        "end": ("offset", "to"),
        "video": ("video_file", "clip", "clip_name", "source"),
    },
    units=dict.fromkeys(("start", "end"), tuple(TIME_UNITS)),
    hint=" (start and end may have a unit: s, ms, min, h, m:ss, h:mm:ss or frames)",
)

_SCHEMA_WITHOUT_TIMES = replace(_SCHEMA, requirements=_SCHEMA.requirements[:1])
_TIME_COLUMNS = ("start", "end", "start_frame", "end_frame")
_TIME_PATTERN = re.compile(r"[0-9][0-9:.,]*\s*[a-z]{0,3}")


@dataclass(frozen=True)
class SpanRow:
    """One parsed spreadsheet row. A span has ``seconds``, ``frames`` or both."""

    line: int
    subject: str  # a track's class, its id, or both, as in "person 2"
    predicate: str
    object: str
    seconds: tuple[float, float] | None  # [start, end)
    frames: tuple[int, int] | None  # [first, last]
    score: float = 1.0
    subject_id: int | None = None
    object_id: int | None = None
    video: str | None = None
    split: str | None = None

    @property
    def is_empty(self) -> bool:
        """Whether the row only names a video, which marks that video as having no relations."""
        return not self.predicate

    @property
    def is_tag(self) -> bool:
        """Whether the row is a clip-level label: a relation that occurs at an unspecified time."""
        return not (self.is_empty or self.seconds or self.frames)


def write_spans(path: StrPath, spans: Iterable[RelationSpan], video_id: str) -> None:
    """Write the spans of one video as a CSV with ``SPAN_COLUMNS``.

    Args:
        path: the output file.
        spans: the spans, in output order.
        video_id: the value of the ``video`` column.
    """
    write_video_spans(path, ((video_id, span) for span in spans))


def get_span_row(video_id: str, span: RelationSpan) -> list[str | float | None]:
    """Return a span's values for ``SPAN_COLUMNS``. Its times are None if the video has none.

    Args:
        video_id: the name of the span's video.
        span: the span.
    """
    times = span.start_seconds, span.end_seconds
    decimals = [None if value is None else round(float(value), 4) for value in (*times, span.score)]
    return [*span.triplet, *decimals, span.subject, span.object, span.begin, span.end - 1, video_id]


def _format_cell(value: str | float | None) -> object:
    if isinstance(value, str):
        return escape_formula(value)
    return f"{value:.4f}" if isinstance(value, float) else value


def write_video_spans(path: StrPath, spans: Iterable[tuple[str, RelationSpan]]) -> None:
    """Write the spans of several videos as a CSV with ``SPAN_COLUMNS``.

    Args:
        path: the output file.
        spans: (video id, span) pairs. Time cells are empty for a video without a frame rate.
    """
    rows = (map(_format_cell, get_span_row(video_id, span)) for video_id, span in spans)
    write_csv(path, [SPAN_COLUMNS, *rows])


def write_rows(path: StrPath, rows: Iterable[SpanRow]) -> None:
    """Write a label spreadsheet that ``read_spans`` can read.

    Args:
        path: the output CSV file.
        rows: the labels. Their scores are not written.
    """
    lines: list[Iterable[object]] = [_LABEL_COLUMNS]
    for row in rows:
        names = row.video or "", row.subject, row.predicate, row.object
        seconds = [f"{time:.4f}" for time in row.seconds] if row.seconds else [None] * 2
        numbers = [row.subject_id, row.object_id, *(row.frames or [None] * 2)]
        lines.append(
            [*map(escape_formula, names), *seconds, *numbers, escape_formula(row.split or "")]
        )
    write_csv(path, lines)


def read_spans(
    path: StrPath, get_max_seconds: Callable[[str], float] = lambda video: math.inf
) -> list[SpanRow]:
    """Read a spreadsheet of spans.

    Args:
        path: a CSV file or a workbook.
        get_max_seconds: returns an upper bound on the named video's duration. It is called only
            to resolve an ambiguous decimal mark.
    """
    text = read_text(path)
    with prefix_input_errors(path):
        table = _parse_span_table(text)
        if table.has_columns("start", "end"):
            # In milliseconds, 1.200 is as likely to be a time past the end as a decimal fraction.
            if (unit := min(get_seconds_per_unit(table, name) for name in ("start", "end"))) >= 1:
                table.infer_decimal_mark(
                    ("start", "end"), lambda row: get_max_seconds(row.get_cell("video")) / unit
                )
            check_clock_times(table)
        return [_parse_span_row(row) for row in table]


def _parse_span_table(text: str) -> Table:
    """Parse ``text``. Time columns are optional, unless unrecognized columns resemble them."""
    table = find_header(text, _SCHEMA)
    has_times = any(map(table.has_columns, _TIME_COLUMNS))
    if table.has_columns("subject", "predicate", "object") and not has_times:
        table = parse_table(text, _SCHEMA_WITHOUT_TIMES)
        unmapped = table.get_unmapped_indices()
        numeric = [
            i for i in unmapped if any(map(_TIME_PATTERN.fullmatch, table.get_column_cells(i)))
        ]
        headings = " ".join(map(table.get_heading, unmapped))
        if len(numeric) < 2 and not re.search("start|end\\b|time|frame", headings, re.IGNORECASE):
            return table
    return parse_table(text, _SCHEMA)


def _parse_span_row(row: Row) -> SpanRow:
    video = row.get_text("video") if row.table.has_columns("video") else None
    split = row.get_text("split") if row.get_cell("split") else None
    if not any(map(row.get_cell, ("subject", "predicate", "object", *_TIME_COLUMNS))):
        return SpanRow(row.line, "", "", "", None, None, video=video, split=split)
    seconds = frames = None
    if row.get_cell("start_frame") or row.get_cell("end_frame"):
        frames = row.parse_integer("start_frame"), row.parse_integer("end_frame")
        if not 0 <= frames[0] <= frames[1]:
            raise row.build_error("start_frame", "expected 0 <= start_frame <= end_frame")
    if row.get_cell("start") or row.get_cell("end"):
        seconds = parse_seconds(row, "start"), parse_seconds(row, "end")
        if seconds[0] >= seconds[1]:
            raise row.build_error("end", f"expected a time after start {row.get_cell('start')!r}")
    for column in ("subject_id", "object_id"):
        if row.get_cell(column) and not (seconds or frames):
            raise row.build_error(column, "a row with a track id requires start and end")
    return SpanRow(
        row.line,
        row.get_text("subject"),
        row.get_text("predicate"),
        row.get_text("object"),
        seconds,
        frames,
        row.parse_number("score") if row.get_cell("score") else 1.0,
        row.parse_integer("subject_id") if row.get_cell("subject_id") else None,
        row.parse_integer("object_id") if row.get_cell("object_id") else None,
        video,
        split,
    )
