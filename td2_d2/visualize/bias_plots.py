"""Support and query conditionals side by side, as in Figures 2 and 3 of MVSGG's supplement."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from ..utils.file_io import StrPath, write_atomically

_SET_STYLES = (("support set", "#3b75af"), ("query set", "#ef8636"))
_MAX_COLUMNS = 3


def plot_conditionals(
    path: StrPath, title: str, panels: Mapping[str, tuple[Sequence[str], np.ndarray]]
) -> None:
    """Write a bar chart of the support and query probabilities for each condition.

    Args:
        path: the output image.
        title: the figure's title.
        panels: maps a condition to its values' names and their (2, values) probabilities.
    """
    columns = min(max(len(panels), 2), _MAX_COLUMNS)
    rows = max(-(-len(panels) // columns), 1)
    with (
        rc_context({"text.parse_math": False}),
        write_atomically(path) as temporary_path,
    ):  # no mathtext
        figure = Figure((4.2 * columns, 3 * rows + 0.7), layout="constrained")
        figure.suptitle(title, fontweight="bold")
        for index, (condition, (names, probabilities)) in enumerate(panels.items(), 1):
            axes = figure.add_subplot(rows, columns, index, title=condition, xlabel="%")
            positions = np.arange(len(names))
            for probability, shift, (label, color) in zip(probabilities, (-0.2, 0.2), _SET_STYLES):
                axes.barh(positions + shift, 100 * probability, 0.4, label=label, color=color)
            axes.set_yticks(positions, names)
            axes.invert_yaxis()
            axes.spines[["top", "right"]].set_visible(False)
        if panels:
            legend = figure.axes[0].get_legend_handles_labels()
            figure.legend(*legend, loc="outside lower center", ncols=2, frameon=False)
        else:
            figure.text(0.5, 0.5, "No condition occurs in both sets.", ha="center")
        figure.savefig(temporary_path, dpi=90)
