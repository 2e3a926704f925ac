"""Conversion of the four box columns of a track table to corners in pixels."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import MAX_FRAME_SIDE, InputError
from ...structures import find_first_true
from ..tabular.tables import Row, Table
from .columns import BOX_COLUMNS, HEADING_UNITS
from .track_format import BOX_FORMATS, TrackFormat

logger = logging.getLogger(__name__)

_EDGE_TOLERANCE = 0.02  # the fraction of the frame size by which a box may exceed the frame
# The fractions of out-of-frame boxes at which a better-fitting format is a warning or an error.
_WARNING_FRACTION, _ERROR_FRACTION = 0.05, 0.3


def to_corners(values: np.ndarray, box_format: str) -> np.ndarray:
    """Convert boxes to (N, 4) x1, y1, x2, y2.

    Args:
        values: (N, 4) boxes in ``box_format``.
        box_format: a key of ``BOX_FORMATS``.
    """
    first, second = values[:, :2], values[:, 2:]
    if box_format == "xywh":
        return np.c_[first, first + second]
    if box_format == "cxcywh":
        return np.c_[first - second / 2, first + second / 2]
    return values


def _is_inverted(values: np.ndarray, box_format: str) -> np.ndarray:
    corners = to_corners(values, box_format)
    return np.any(corners[:, 2:] < corners[:, :2], axis=1)


def _compute_overflow_fraction(values: np.ndarray, box_format: str, size: np.ndarray) -> float:
    offsets = np.abs(to_corners(values, box_format) / size - 0.5)
    return float((offsets > 0.5 + _EDGE_TOLERANCE).any(1).mean())


def _has_corner_motion(values: np.ndarray, tracks: np.ndarray, size: np.ndarray) -> bool:
    """Return whether the last two values move with the first two along tracks, as x2, y2 do."""
    _, starts, track = np.unique(tracks, return_index=True, return_inverse=True)
    offsets = ((values - values[starts[track]]) / size)[tracks >= 0]
    displacement = np.abs(offsets[:, :2]).sum(1)
    mismatch = np.abs(offsets[:, 2:] - offsets[:, :2]).sum()
    return bool(displacement.max(initial=0) > 0.05 and mismatch < displacement.sum() / 4)


def _has_clipped_boxes(corners: np.ndarray, size: np.ndarray) -> bool:
    """Return whether at least 3 distinct boxes end within 1 pixel of the frame's edge."""
    at_edge = (np.abs(corners - size * [0, 0, 1, 1]) <= 1).any(1)
    return len(np.unique(corners[at_edge], axis=0)) >= 3


def _format_options(box_formats: Sequence[str]) -> str:
    return " or ".join(f"--box-format {name} ({BOX_FORMATS[name]})" for name in box_formats)


class BoxColumns:
    """The boxes of a whole file. Evidence against a format or unit applies to all its videos."""

    def __init__(self, path: Path, table: Table, rows: Sequence[Row], format: TrackFormat) -> None:
        self._path, self._user_format = path, format
        layouts = [name for name, columns in BOX_COLUMNS.items() if table.has_columns(*columns)]
        self.format = format.box_format or layouts[0]
        layout = self.format if self.format in layouts else layouts[0]
        self.columns = BOX_COLUMNS[layout]

        header_units = {
            HEADING_UNITS[table.units[name]] for name in self.columns if name in table.units
        }
        if len(header_units) > 1:
            raise InputError(
                f"the box headings mix {' and '.join(sorted(header_units))}; use one unit"
            )
        self._explicit_units = format.box_units or next(iter(header_units), None)
        self.units = self._explicit_units or "pixels"

        table.infer_decimal_mark(self.columns, lambda row: 3 * MAX_FRAME_SIDE)
        self._values = np.array([[row.parse_number(name) for name in self.columns] for row in rows])
        self._values = self._values.clip(-1e12, 1e12)  # prevents overflow in later sums
        # The 90th percentile ignores a few outliers.
        self._robust_max = np.quantile(self._values.max(1), 0.9, method="higher")
        self._fits_percent = self._robust_max <= 110 and self._values.max() <= 300
        plausible = [name for name in BOX_FORMATS if _is_inverted(self._values, name).mean() < 0.01]
        self._other_formats = [name for name in plausible if name != self.format]

        # The headings x, y, w, h are used for every format, whereas x2 and cx imply one.
        if layout not in (self.format, "xywh") and layout in plausible:
            headings = ", ".join(table.get_heading(table.columns[name]) for name in self.columns)
            raise InputError(
                f"--box-format is {self.format}, but the columns {headings} are the "
                f"{BOX_FORMATS[layout]}; omit the option, or rename them x, y, w, h"
            )
        if (index := find_first_true(_is_inverted(self._values, self.format))) is not None:
            problem = "is inverted" if self.format == "xyxy" else "has a negative size"
            options = _format_options(self._other_formats)
            hint = f", or if the file uses another format, pass {options}" if options else ""
            raise InputError(
                f"line {rows[index].line}: read as {BOX_FORMATS[self.format]}, the box "
                f"{self._values[index].tolist()} {problem}; correct it{hint}"
            )

    def compute_corners(
        self, rows: np.ndarray, tracks: np.ndarray, width: int, height: int
    ) -> np.ndarray:
        """Return one video's (N, 4) corners in pixels, after checking the units and the format.

        Args:
            rows: (N,) the indices of the video's rows.
            tracks: (N,) the track id of each row, negative if it has none.
            width, height: the video's frame size in pixels.
        """
        size = np.array([width, height] * 2, float)
        self._check_units(rows, width, height)
        scale = {"pixels": 1, "fractions": size, "percent": size / 100}[self.units]
        values = self._values[rows] * scale
        if not self._user_format.box_format and self.format == "xywh":
            self._check_format(values, tracks, size)
        corners = to_corners(values, self.format)
        is_computed = (self.format, self.units) != ("xyxy", "pixels")
        return corners.round(6) if is_computed else corners

    def _check_units(self, rows: np.ndarray, width: int, height: int) -> None:
        if self.units != "fractions" and 0 < self._robust_max <= 1.5 and min(width, height) > 16:
            raise InputError(
                f"box values are between 0 and 1; write {self.units}, not fractions, or pass "
                "--box-units fractions (and --box-format cxcywh for centers, as in YOLO)"
            )
        if self._explicit_units or not self._fits_percent or max(width, height) < 200:
            return
        message = (
            f"most box values are at most {self._robust_max:g} in a {width}x{height} frame, so "
            "they may be percentages; pass --box-units percent or --box-units pixels"
        )
        # Percentages usually cover much of the range 0 to 100, and are rarely multiples of 0.5.
        values = self._values[rows]
        max_coordinate = to_corners(values, self.format).max()
        is_round = (values * 2 % 1 == 0).mean() > 0.75
        spans_percent_range = 75 <= max_coordinate <= 110 and max(width, height) >= 480
        if spans_percent_range or (max_coordinate > 50 and not is_round):
            raise InputError(message)
        logger.warning(f"{self._path}: {message}. They are read as pixels.")

    def _check_format(self, values: np.ndarray, tracks: np.ndarray, size: np.ndarray) -> None:
        """Reject, or warn about, xyxy or cxcywh boxes that were inferred to be xywh."""
        overflow = _compute_overflow_fraction(values, "xywh", size)
        overflows = {
            name: _compute_overflow_fraction(values, name, size) for name in self._other_formats
        }
        # The absence of inverted boxes is already evidence for xyxy, so its ratio is lower.
        min_ratio = {"xyxy": 2, "cxcywh": 10}
        candidates = [name for name in overflows if min_ratio[name] * overflows[name] < overflow]
        problem = f"{overflow:.0%} of the boxes extend outside the {size[0]:g}x{size[1]:g} frame"
        is_error = True
        if candidates and overflow >= _ERROR_FRACTION:
            problem += ", but they fit in another format"
        elif "xyxy" in overflows and _has_corner_motion(values, tracks, size):
            candidates = ["xyxy"]
            problem = "box sizes change by as much as box positions, which indicates corners"
        elif "cxcywh" in candidates and _has_clipped_boxes(to_corners(values, "cxcywh"), size):
            candidates = ["cxcywh"]
            problem += ", but as centers they end exactly at the edge"
        elif candidates and overflow >= _WARNING_FRACTION:
            problem, is_error = problem + ", but would fit in another format", False
        else:
            return
        message = (
            f"read as {BOX_FORMATS['xywh']}, {problem}; pass {_format_options(candidates)}, "
            "or --box-format xywh to confirm this format"
        )
        if is_error:
            raise InputError(message)
        logger.warning(f"{self._path}: {message}.")
