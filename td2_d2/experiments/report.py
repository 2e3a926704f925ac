"""Tables and curves of a grid's runs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..io.tabular.result_tables import Cell, ResultTable, format_cell, write_tables
from ..utils.file_io import open_output
from ..visualize.plots import plot_curves
from .grid import Grid, Run, Settings


def extract_metrics(results: Mapping[str, Any], k: int) -> dict[str, float]:
    """Return the table columns of one run on one test set.

    Args:
        results: the content of the run's ``results.json``.
        k: the K of R@K.
    """
    row: dict[str, float] = {}
    if "with_constraint" in results:
        row |= {name: results["with_constraint"][name] for name in (f"R@{k}", f"mR@{k}", f"F@{k}")}
        row["peak F on the curve"] = max(point[f"F@{k}"] for point in results["curve"])
        bias_recalls = [
            subset[f"R@{k}"]
            for name, subset in results["subsets"].items()
            if name != "unseen_triplets" and subset["relations"]
        ]
        row |= {f"R@{k} against biases": float(np.mean(bias_recalls))} if bias_recalls else {}
    return row | results.get("relation_detection", {}) | results.get("relation_tagging", {})


def _build_table(
    title: str, variants: Mapping[str, tuple[Settings, Sequence[Run]]], dataset: str, k: int
) -> ResultTable:
    columns: list[str] = []
    rows = []
    for name, (tuned, runs) in variants.items():
        seed_metrics = [extract_metrics((run.results or {})[dataset], k) for run in runs]
        columns = columns or list(seed_metrics[0])
        values = np.array(
            [[metrics.get(column, np.nan) for column in columns] for metrics in seed_metrics]
        )
        cells: list[Cell] = [
            (column.mean(), column.std(ddof=1)) if len(runs) > 1 else column[0]
            for column in values.T
        ]
        tuned_text = ", ".join(f"{key.split('.')[-1]} {value}" for key, value in tuned.items())
        rows.append((name, [*cells, round(np.median([run.seconds for run in runs])), tuned_text]))
    return ResultTable(f"{title}: {dataset}", [*columns, "CPU s", "Tuned"], rows)


def _format_markdown(table: ResultTable) -> list[str]:
    lines = [["Variant", *table.columns], ["---"] * (len(table.columns) + 1)]
    lines += [[name, *map(format_cell, cells)] for name, cells in table.rows]
    return ["", f"## {table.title}", "", *("| " + " | ".join(line) + " |" for line in lines)]


def _compute_mean_curve(reports: Sequence[Mapping[str, Any]], k: int) -> np.ndarray:
    points = [[(p[f"mR@{k}"], p[f"R@{k}"]) for p in report["curve"]] for report in reports]
    return np.mean(points, 0)


def write_report(
    grid: Grid, variants: Mapping[str, tuple[Settings, Sequence[Run]]], k: int, output: Path
) -> str:
    """Write ``results.md``, ``.tex`` and ``.csv`` and a plot per table; return the Markdown.

    Args:
        grid: defines the tables.
        variants: each variant's tuned values and runs, by name.
        k: the K of R@K.
        output: the output directory.
    """
    lines = ["Mean ± standard deviation over seeds; frame-level figures are with constraint."]
    tables = []
    for title, names in grid.tables.items():
        rows = {name: variants[name] for name in names if name in variants}
        if len(rows) < min(2, len(variants)):  # --only excluded the variants to compare
            continue
        results = {name: [run.results or {} for run in runs] for name, (_, runs) in rows.items()}
        for dataset, example in next(iter(results.values()), [{}])[0].items():
            tables.append(_build_table(title, rows, dataset, k))
            lines += _format_markdown(tables[-1])
            if "curve" in example:
                curves = {
                    n: _compute_mean_curve([r[dataset] for r in runs], k)
                    for n, runs in results.items()
                }
                curves["lookup table"] = _compute_mean_curve([example["lookup_table"]], k)
                plot = re.sub(r"\W+", "_", f"{title} {dataset}".lower()) + ".png"
                plot_curves(curves, k, f"{title}: {dataset}", output / plot)
                lines += ["", f"![R against mR]({plot})"]
    text = "\n".join(lines) + "\n"
    with open_output(output / "results.md") as file:
        file.write(text.encode())
    for name in ("results.tex", "results.csv"):
        write_tables(output / name, tables)
    return text
