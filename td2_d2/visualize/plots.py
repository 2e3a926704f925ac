"""Plots of frame-level results."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..utils.file_io import StrPath, write_atomically

_COLORS = {"model": "#1f6fb4", "lookup table (true boxes and classes)": "#999999"}
_MAX_CONFUSION_PREDICATES = 40

_Reports = Mapping[str, Mapping[str, Any]]


def _create_curve_axes(k: int, title: str) -> tuple[Figure, Axes]:
    figure = Figure((6, 4.5), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=f"mR@{k} (%)", ylabel=f"R@{k} (%)", title=title)
    axes.grid(alpha=0.3)
    return figure, axes


def _save_figure(figure: Figure, path: StrPath) -> None:
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120)


def plot_curves(curves: Mapping[str, np.ndarray], k: int, title: str, path: StrPath) -> None:
    """Write a plot of several R-mR curves, each between its best R and its best mR.

    Args:
        curves: (mR, R) rows, by legend label.
        k: the K of R@K, for the axis labels.
        title: the plot's title.
        path: the output image.
    """
    figure, axes = _create_curve_axes(k, title)
    for name, points in curves.items():
        first, last = sorted(points.argmax(0))
        color = "#999999" if name == "lookup table" else None
        axes.plot(*points[first : last + 1].T, ".-", label=name, color=color)
    axes.legend(frameon=False)
    _save_figure(figure, path)


def _draw_curve(reports: _Reports) -> Figure:
    figure, axes = _create_curve_axes(10, "Recall against mean recall")
    for name, report in reports.items():
        points = {point["tau"]: (point["mR@10"], point["R@10"]) for point in report["curve"]}
        axes.plot(*zip(*points.values()), ".-", color=_COLORS[name], label=name)
        offset = (5, 5) if name == "model" else (-36, -14)  # the two curves may be close together
        for tau in (0, 0.5, 1):
            axes.annotate(
                f"τ = {tau}", points[tau], offset, textcoords="offset points", color=_COLORS[name]
            )
    axes.margins(0.12)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _draw_predicate_recall(reports: _Reports) -> Figure:
    recalls = {name: report["recall_per_predicate@20"] for name, report in reports.items()}
    predicates = sorted(recalls["model"], key=recalls["model"].get, reverse=True)
    figure = Figure((7, min(1.5 + 0.25 * len(predicates), 100)), layout="constrained")
    axes = figure.subplots()
    rows, height = np.arange(len(predicates)), 0.8 / len(reports)
    for index, (name, recall) in enumerate(recalls.items()):
        values = [recall[predicate] for predicate in predicates]
        top = rows - 0.4 + index * height
        axes.barh(top, values, height, align="edge", color=_COLORS[name], label=name)
    # Dollar signs in a predicate name must not start mathtext.
    axes.set_yticks(rows, [name[:40] for name in predicates], parse_math=False)
    axes.set(xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5), xlabel="Recall@20 with constraint (%)")
    axes.set(title="Recall per predicate", axisbelow=True)
    axes.grid(axis="x", alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def _draw_confusion(reports: _Reports) -> Figure:
    """Draw the confusion matrix of the most frequent predicates, in vocabulary order."""
    counts = reports["model"]["confusion"]
    totals = {name: sum(row.values()) for name, row in counts.items()}
    most_frequent = sorted(totals, key=totals.__getitem__, reverse=True)[:_MAX_CONFUSION_PREDICATES]
    names = [name for name in counts if name in most_frequent]
    percentages = np.array([[counts[a].get(b, 0) / totals[a] for b in [*names, ""]] for a in names])
    percentages = 100 * np.c_[percentages, (1 - percentages.sum(1)).clip(0)]
    side = 0.27 * len(names)
    figure = Figure((3.6 + side, 2.4 + side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(
        axes.imshow(percentages, "Blues", vmin=0, vmax=100), label="% of the row", shrink=0.7
    )
    for row, column in np.argwhere(percentages >= 5):
        color = "white" if percentages[row, column] > 55 else "black"
        text = f"{percentages[row, column]:.0f}"
        axes.text(column, row, text, ha="center", va="center", color=color, fontsize=7)
    labels = [name[:40] for name in names]
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    labels += ["(pair not found)", "(another)"]
    axes.set_xticks(range(len(labels)), labels, parse_math=False, rotation=90)
    axes.set(xlabel="Best predicate of the group", ylabel="True predicate")
    return figure


def plot_results(
    results: Mapping[str, Any], output_directory: StrPath, prefix: str = ""
) -> list[Path]:
    """Write each plot for which ``results`` has data, and return the paths.

    Args:
        results: from ``evaluate_frames``.
        output_directory: receives the PNG files.
        prefix: prepended to each file name.
    """
    reports = dict(zip(_COLORS, filter(None, [results, results.get("lookup_table")])))
    plots = {
        "curve": ("curve.png", _draw_curve),
        "recall_per_predicate@20": ("recall_per_predicate.png", _draw_predicate_recall),
        "confusion": ("confusion.png", _draw_confusion),
    }
    paths = []
    for key, (name, draw) in plots.items():
        if key in results:
            paths.append(Path(output_directory) / (prefix + name))
            _save_figure(draw(reports), paths[-1])
    return paths
