"""Table formatting for the results of every evaluation protocol."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..io.tabular.result_tables import ResultTable, format_cell
from .frame_recall import CONSTRAINTS

_FRAME_COLUMNS = "R@10 R@20 R@50 R@100 mR@10 mR@20 mR@50 mR@100 frame_mR@20 F@20"
_VIDEO_COLUMNS = "mAP R@50 R@100 P@1 P@5 P@10"

_Row = tuple[str, Mapping[str, float]]


def _build_table(title: str, rows: Sequence[_Row], columns: str) -> ResultTable:
    names = columns.split()
    cells = [(name, [float(row[c]) if c in row else None for c in names]) for name, row in rows]
    return ResultTable(title, names, cells)


def _format_table(table: ResultTable) -> list[str]:
    columns = table.columns
    lines = [
        ("", list(columns)),
        *((name, list(map(format_cell, row))) for name, row in table.rows),
    ]
    name_width = max(len(name) for name, _ in lines)
    widths = [max(len(column), 5) + 1 for column in columns]
    return [
        name.ljust(name_width) + "".join(map(str.rjust, cells, widths)) for name, cells in lines
    ]


def _build_frame_rows(results: Mapping[str, Any]) -> list[_Row]:
    def get_rows(report: Mapping[str, Any]) -> list[_Row]:
        subsets = report.get("subsets", {}).items()
        return [(name, report[name]) for name in CONSTRAINTS] + [
            (f"{name} ({row['relations']:,})", row) for name, row in subsets
        ]

    rows = [(name.replace("_", " "), row) for name, row in get_rows(results)]
    if "lookup_table" not in results:
        return rows
    lookup_rows = [("  lookup table", row) for _, row in get_rows(results["lookup_table"])]
    return [row for row_pair in zip(rows, lookup_rows) for row in row_pair]


def _build_video_rows(results: Mapping[str, Any]) -> list[_Row]:
    reports = {"all": results, "zero-shot": results.get("zero_shot")}
    return [
        (
            f"{name} ({report.get('video_counts', report['counts'])['relations']:,})",
            report.get("relation_detection", {}) | report.get("relation_tagging", {}),
        )
        for name, report in reports.items()
        if report
    ]


def _build_event_rows(results: Mapping[str, Any]) -> list[_Row]:
    rows = [("events", results["events"])]
    rows += [(f"  {name}", row) for name, row in results["events_per_predicate"].items()]
    if "lookup_table_events" in results:
        rows.append(("lookup table", results["lookup_table_events"]))
    return [
        (f"{name} ({row['true']:,} true, {row['predicted']:,} found)", row) for name, row in rows
    ]


def build_result_tables(results: Mapping[str, Any]) -> list[ResultTable]:
    """Return one table for each protocol in ``results``."""
    tables = []
    if "with_constraint" in results:
        tables.append(_build_table("Frames", _build_frame_rows(results), _FRAME_COLUMNS))
    if "relation_detection" in results:
        tables.append(_build_table("Videos", _build_video_rows(results), _VIDEO_COLUMNS))
    if "events" in results:
        tables.append(_build_table("Events", _build_event_rows(results), "precision recall F1"))
    if "tags" in results:
        rows = [(f"  {name}", {"mAP": value}) for name, value in results["AP_per_tag"].items()]
        tables.append(
            _build_table("Tags", [("tags", results["tags"]), *rows], "mAP precision recall F1")
        )
    return tables


def format_results(results: Mapping[str, Any]) -> str:
    """Return ``results`` as text: its tables, its counts, and notes on missing data."""
    lines = [line for table in build_result_tables(results) for line in _format_table(table)]
    counts = results["counts"]
    sizes = [f"{name}: {counts[name]:,}" for name in ("videos", "frames") if name in counts]
    lines.append("Scored " + ", ".join(sizes) + ".")
    notes = {
        "missing_videos": "Videos with no prediction, which score 0",
        "missing_frames": "Frames with no prediction, which score 0",
        "extra_videos": "Predicted videos that the truth lacks, which are left out",
        "unpredicted_names": "True classes and predicates that no prediction names",
        "absent_predicates": "Predicates that the truth lacks, which count as 0 in mR",
    }
    lines += [f"{note}: {counts[name]:,}." for name, note in notes.items() if counts.get(name)]
    if "lookup_table" in results:
        lines.append("The lookup table is given the true boxes and classes.")
    return "\n".join(lines)
