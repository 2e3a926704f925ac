"""The summary of tracks and spreadsheet rows that ``td2 prepare labels`` prints."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from ...errors import format_names
from ...io.tabular.span_table import SpanRow
from ...io.tracks.reader import TrackFile
from ...structures import VideoSceneGraph, normalize_name
from .data_directory import SPLITS
from .span_labels import SpanLabel

_MAX_LINES = 30  # per printed list


def describe_label(label: SpanLabel) -> str:
    row, unit = label.row, label.unit
    start, end = row.seconds if row.seconds and unit == "s" else (label.start, label.end)
    span = f"{_format_number(start)} to {_format_number(end)} s"
    if unit == "frames":
        span = f"frames {_format_number(start)} to {_format_number(end - 1)}"
    text = (
        f"line {row.line}: {row.video}, {row.subject} {row.predicate} {row.object}, {span}, "
        f"in {label.frame_count} frames"
    )
    if label.cut_length:
        text += (
            f"; cut by {_format_number(label.cut_length)} of "
            f"{_format_number(label.end - label.start)} {unit}, as boxes are lacking between "
            f"{_format_number(label.cut_start)} and {_format_number(label.cut_end)}"
        )
    return text


def _format_number(number: float) -> str:
    return f"{round(number, 2):.10g}"


def format_label_list(labels: list[SpanLabel], overflow_note: str = "") -> list[str]:
    """Return one line for each label, truncated to ``_MAX_LINES``.

    Args:
        labels: the labels, in output order.
        overflow_note: is appended to the count of omitted labels.
    """
    lines = [f"  {describe_label(label)}" for label in labels[:_MAX_LINES]]
    if omitted := labels[_MAX_LINES:]:
        lines.append(f"  and {len(omitted):,} more{overflow_note}")
    return lines


def describe_rows(labels: list[SpanLabel], report: Path) -> list[str]:
    """Return lines for the uncut rows in input order, then the cut rows by descending cut length.

    Args:
        labels: the result of each span row.
        report: the file that lists all rows, which a truncated list refers to.
    """
    uncut = [label for label in labels if not label.cut_length]
    cut = sorted(
        (label for label in labels if label.cut_length), key=lambda label: -label.cut_length
    )
    lines = []
    for title, group in (("Rows", uncut), ("Rows that run past their tracks, and were cut", cut)):
        if group:
            lines += [f"{title} ({len(group):,}):", *format_label_list(group, f", all in {report}")]
    return lines


def describe_tags(rows: list[SpanRow], unpaired: list[SpanRow]) -> list[str]:
    """Return lines that summarize the rows without times.

    Args:
        rows: all spreadsheet rows.
        unpaired: the tag rows whose two classes never share a frame.
    """
    counts = Counter(f"{r.subject} {r.predicate} {r.object}".lower() for r in rows if r.is_tag)
    lines = (
        [f"Rows without times, which label a whole video ({counts.total():,}):"] if counts else []
    )
    lines += [f"  {name}: {count:,}" for name, count in counts.most_common(_MAX_LINES)]
    if empty_videos := {row.video for row in rows if row.is_empty}:
        lines.append(f"Videos in which nothing happens: {len(empty_videos):,}")
    if unpaired:
        locations = format_names([f"line {row.line} ({row.video})" for row in unpaired], 10)
        lines.append(
            f"These rows teach nothing, as no frame has tracks of both classes: {locations}"
        )
    return lines


def describe_tracks(files: Iterable[TrackFile]) -> list[str]:
    """Return one line for each group of ``files`` that are parsed the same way."""
    files_by_reading = defaultdict(list)
    for file in files:
        files_by_reading[file.reading].append(file)
    lines = []
    for reading, group in files_by_reading.items():
        paths = format_names([str(group[0].path), *(file.path.name for file in group[1:])], 3)
        classes = format_names(list(dict.fromkeys(name for f in group for name in f.classes)), 20)
        lines.append(f"{paths}: {reading}; classes: {classes}")
    return lines


def describe_splits(splits: dict[str, list[VideoSceneGraph]]) -> list[str]:
    lines = []
    for split in filter(splits.__contains__, SPLITS):
        graphs = splits[split]
        counts = Counter(
            normalize_name(graph.predicates[index])
            for graph in graphs
            for index in graph.relation_predicate
        )
        lines += [
            f"{split}: {len(graphs)} videos, {sum(len(graph.frames) for graph in graphs)} frames, "
            f"{sum(len(set(graph.object_id.tolist())) for graph in graphs)} tracks",
            "  classes: " + ", ".join(sorted({name for graph in graphs for name in graph.labels})),
        ]
        if counts:
            listed = ", ".join(f"{name} {count}" for name, count in counts.most_common())
            lines.append(f"  relations, counted in each frame: {listed}")
    return lines
