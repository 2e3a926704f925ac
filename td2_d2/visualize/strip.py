"""A figure for a paper: a row of frames, each above its graph."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from ..errors import InputError
from ..io.video.sources import FrameSource
from ..structures import VideoSceneGraph
from ..text.names import to_display_name
from ..utils.file_io import StrPath, write_atomically
from .comparison import EXTRA, HIT, MISS, compare_graphs
from .style import get_track_color

_DEFAULT_FRAME_COUNT, _MAX_FRAMES, _MAX_RELATIONS = 4, 16, 16
_PANEL_WIDTH, _ROW_HEIGHT = 2.8, 0.24  # in inches: a frame's width, and a relation's height
_NODE_WIDTH = 0.27  # as a fraction of the panel's width
_DARK_COLOR = "#14181f"
_OUTCOME_STYLES: dict[int, Any] = {
    HIT: ("hit", "#1a7f37", "-"),
    MISS: ("miss", "#c62828", "--"),
    EXTRA: ("extra", "#946200", ":"),
}
# Store text as text instead of outlines, and disable mathtext in names.
_RC_PARAMS: Any = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "font.size": 7,
}


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _format_object_name(graph: VideoSceneGraph, row: int) -> str:
    """Return the object's class name, plus its id if the frame has another of that class."""
    label, frame = graph.object_label[row], graph.object_frame[row]
    is_shared = ((graph.object_label == label) & (graph.object_frame == frame)).sum() > 1
    number = f" {graph.object_id[row]}" if is_shared else ""
    return _truncate_text(to_display_name(graph.labels[label]), 24 - len(number)) + number


def _draw_frame(
    axes: Axes, graph: VideoSceneGraph, frame: int, relations: np.ndarray, image: np.ndarray | None
) -> None:
    """Draw ``image`` with the boxes of ``relations``, or with all boxes if that is empty."""
    rows = np.union1d(graph.relation_subject[relations], graph.relation_object[relations])
    if image is not None:
        axes.imshow(image[..., ::-1], extent=(0, graph.width, graph.height, 0))
    for row in (rows if len(rows) else np.flatnonzero(graph.object_frame == frame)).tolist():
        (x1, y1, x2, y2), color = graph.boxes[row], get_track_color(int(graph.object_id[row]))
        axes.add_patch(
            Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color=color, linewidth=1.4)
        )
        chip = {"facecolor": color, "linewidth": 0, "pad": 1}
        axes.text(
            max(x1, 0),
            max(y1, 0),
            _format_object_name(graph, row),
            va="top",
            bbox=chip,
            clip_on=True,
        )
    seconds = graph.seconds
    title = f"frame {graph.frames[frame]}" + (
        "" if seconds is None else f", {seconds[frame]:.1f} s"
    )
    axes.set(xlim=(0, graph.width), ylim=(graph.height, 0), xticks=[], yticks=[], title=title)
    axes.set(aspect="equal", facecolor="#f2f3f5")


def _build_edges(graph: VideoSceneGraph, relations: np.ndarray) -> list[tuple[int, int, int]]:
    """Return sorted (left object, right object, relation). The left one has the higher degree."""
    pairs = np.c_[graph.relation_subject[relations], graph.relation_object[relations]].tolist()
    degrees = Counter(row for pair in set(map(frozenset, pairs)) for row in pair)
    edges = []
    for pair, relation in zip(pairs, relations.tolist()):
        left, right = sorted(pair, key=lambda row: (-degrees[row], row))
        edges.append((left, right, relation))
    return sorted(edges)


def _draw_graph(
    axes: Axes, graph: VideoSceneGraph, relations: np.ndarray, outcome: np.ndarray | None
) -> None:
    """Draw each relation as an arrow on a separate line, so that labels cannot overlap."""
    edges = _build_edges(graph, relations)
    for line, (left, _, relation) in enumerate(edges):
        _, color, dashes = (
            ("", _DARK_COLOR, "-") if outcome is None else _OUTCOME_STYLES[outcome[relation]]
        )
        tip = "->" if graph.relation_subject[relation] == left else "<-"
        arrow = {"arrowstyle": tip, "color": color, "linestyle": dashes, "linewidth": 0.8}
        axes.annotate(
            "", (1 - _NODE_WIDTH, line + 0.75), (_NODE_WIDTH, line + 0.75), arrowprops=arrow
        )
        predicate = _truncate_text(
            to_display_name(graph.predicates[graph.relation_predicate[relation]]), 22
        )
        axes.text(0.5, line + 0.68, predicate, ha="center", va="bottom", color=color)
    for side, x in enumerate((0, 1 - _NODE_WIDTH)):
        line = 0
        for rows, run in groupby(edge[: side + 1] for edge in edges):
            count, color = len(list(run)), get_track_color(int(graph.object_id[rows[side]]))
            axes.add_patch(
                Rectangle((x, line + 0.15), _NODE_WIDTH, count - 0.15, color=color, linewidth=0)
            )
            center = x + _NODE_WIDTH / 2, line + 0.07 + count / 2
            name = textwrap.fill(
                _format_object_name(graph, rows[side]), 13, max_lines=2, placeholder="…"
            )
            axes.text(*center, name, ha="center", va="center", fontsize=6.5, linespacing=0.95)
            line += count


def _select_frame_rows(graph: VideoSceneGraph, numbers: Sequence[int]) -> np.ndarray:
    """Return the rows of frames ``numbers``, or of evenly spaced frames that have a relation."""
    if missing := sorted(set(numbers) - set(graph.frames.tolist())):
        nearest = graph.frames[np.argsort(abs(graph.frames - float(missing[0])))[:2]].tolist()
        raise InputError(f"the graph has no frame {missing[0]}; the nearest are {sorted(nearest)}")
    if numbers:
        return np.searchsorted(graph.frames, sorted(set(numbers)))
    rows = (
        np.unique(graph.relation_frame)
        if len(graph.relation_score)
        else np.arange(len(graph.frames))
    )
    if not len(rows):
        raise InputError("the graph has no frame to show; check its frames")
    return np.unique(rows[np.linspace(0, len(rows) - 1, _DEFAULT_FRAME_COUNT).round().astype(int)])


def check_strip_options(path: StrPath, numbers: Sequence[int]) -> None:
    """Raise ``InputError`` for an unsupported file type or too many frames.

    Args:
        path, numbers: as in ``write_strip``.
    """
    if len(numbers) > _MAX_FRAMES:
        raise InputError(f"--frames has {len(numbers)} values; expected at most {_MAX_FRAMES}")
    if Path(path).suffix.lower() not in (".svg", ".pdf", ".png"):
        raise InputError(f"{path}: --strip writes SVG, PDF or PNG; use one of those extensions")


def write_strip(
    path: StrPath,
    source: FrameSource | None,
    graph: VideoSceneGraph,
    truth: VideoSceneGraph | None = None,
    numbers: Sequence[int] = (),
) -> None:
    """Write a row of frames, each above its graph.

    Args:
        path: the output SVG, PDF or PNG file.
        source: the video. If None, the boxes are drawn on a blank background.
        graph: the relations to draw.
        truth: if set, relations are styled as hits, misses and extras.
        numbers: the frames to draw. If empty, they are evenly spaced.
    """
    graph, outcome = compare_graphs(graph, truth) if truth else (graph, None)
    frames = _select_frame_rows(graph, numbers)
    images = {f.number: f.image for f in source.iter_frames(graph.frames[frames])} if source else {}
    relations = defaultdict(list)
    for relation in np.argsort(-graph.relation_score, kind="stable").tolist():
        relations[graph.object_frame[graph.relation_subject[relation]]].append(relation)
    line_count = min(max(len(relations[frame]) for frame in frames), _MAX_RELATIONS) + 1
    heights = _PANEL_WIDTH * min(graph.height / graph.width, 2), _ROW_HEIGHT * line_count
    with matplotlib.rc_context(_RC_PARAMS):
        figure = Figure(
            ((_PANEL_WIDTH + 0.1) * len(frames), sum(heights) + 0.6), layout="constrained"
        )
        panels = figure.subplots(2, len(frames), height_ratios=heights, squeeze=False)
        for frame, (frame_axes, graph_axes) in zip(frames.tolist(), panels.T):
            top_relations = np.array(relations[frame][:_MAX_RELATIONS], int)
            _draw_frame(frame_axes, graph, frame, top_relations, images.get(graph.frames[frame]))
            _draw_graph(graph_axes, graph, top_relations, outcome)
            if (omitted_count := len(relations[frame]) - _MAX_RELATIONS) > 0:
                graph_axes.text(0.5, line_count - 0.2, f"and {omitted_count} weaker", ha="center")
            graph_axes.set(xlim=(0, 1), ylim=(line_count, 0))
            graph_axes.set_axis_off()
        if truth:
            handles = [
                Line2D([], [], label=n, color=c, linestyle=d)
                for n, c, d in _OUTCOME_STYLES.values()
            ]
            figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=200)
