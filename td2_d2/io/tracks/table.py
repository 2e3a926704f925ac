"""A track table in CSV or MOT text, parsed once for all its videos."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...errors import MAX_OBJECTS_PER_FRAME, InputError, format_names
from ...structures import VideoSceneGraph, deduplicate_names, find_name_indices
from ..graphs import check_graph, check_in_frame
from ..tabular.tables import Row, Table, normalize_heading
from .boxes import BoxColumns
from .classes import read_classes
from .columns import BOX_COLUMNS, parse_track_table
from .track_format import BOX_FORMATS, TrackFormat


class TrackTable:
    """A parsed track table. Error messages name the line, but not the file.

    Attributes:
        rows_by_video: the row indices of each video. The key is "" if there is no video column.
        description: a human-readable summary of how the table is interpreted.
    """

    def __init__(self, path: Path, text: str, is_txt: bool, format: TrackFormat) -> None:
        table = parse_track_table(text, is_txt, format)
        if not table.lines:
            raise InputError("the file has no boxes; expected one box per line")
        is_mot = is_txt and not table.header
        has_mot_names = "bbleft" in map(normalize_heading, table.header)
        table.infer_decimal_mark(["score"], lambda row: 100)
        rows, self._scores, score_note = (
            _parse_mot_scores(table) if is_mot else _parse_csv_scores(table, has_mot_names)
        )
        self._boxes = BoxColumns(path, table, rows, format)
        self.classes = read_classes(path, table, rows, format)
        first_frame = (
            int(is_mot or has_mot_names) if format.first_frame is None else format.first_frame
        )
        self._frames = np.array([_parse_frame(row, first_frame) for row in rows])
        ids = [row.parse_integer("id") if row.get_cell("id") else -1 for row in rows]
        self._ids = np.maximum(ids, -1)
        self.rows_by_video: dict[str, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            video_name = row.get_text("video") if table.has_columns("video") else ""
            self.rows_by_video[video_name].append(index)

        frames = f"frames from {first_frame}"
        if format.first_frame is None and first_frame == 0 and self._frames.min() == 1:
            frames += " (assumed: the first box is in frame 1, so check for --first-frame 1)"
        parts = [
            f"{'MOT text' if is_mot else 'a table'} with {_describe_columns(table, self._boxes)}",
            f"boxes as {BOX_FORMATS[self._boxes.format]}, in {self._boxes.units}",
            frames,
            score_note,
            self.classes.note,
        ]
        self.description = "; ".join(filter(None, parts))

    def build_graph(self, video_names: list[str], video: VideoSceneGraph) -> VideoSceneGraph:
        """Return a validated copy of ``video`` with one video's boxes.

        Args:
            video_names: the keys of ``rows_by_video`` that refer to this video.
            video: an empty graph with the video's id and size.
        """
        rows = np.concatenate([self.rows_by_video[name] for name in video_names])
        corners = self._boxes.compute_corners(rows, self._ids[rows], video.width, video.height)
        names = [self.classes.names[row] for row in rows]
        labels = deduplicate_names(names)
        label = find_name_indices(names, labels)
        # Sort by every field, so that the result does not depend on the line order.
        keys = self._scores[rows], *corners.T[::-1], label, self._ids[rows], self._frames[rows]
        order = np.lexsort(keys)
        rows = rows[order]
        frames, starts, object_frame, counts = np.unique(self._frames[rows], True, True, True)
        if counts.max() > MAX_OBJECTS_PER_FRAME:
            raise InputError(
                f"frame {frames[counts.argmax()]} has {counts.max()} boxes, over the limit of "
                f"{MAX_OBJECTS_PER_FRAME}; keep only the highest-scoring boxes"
            )
        index_in_frame = np.arange(len(rows)) - starts[object_frame]
        graph = replace(
            video,
            labels=labels,
            frames=frames,
            object_frame=object_frame,
            object_id=np.where(self._ids[rows] < 0, -1 - index_in_frame, self._ids[rows]),
            object_label=label[order],
            boxes=corners[order],
            object_score=self._scores[rows],
        )
        try:
            check_graph(graph)
            check_in_frame(graph)
        except InputError as error:
            raise InputError(
                f"{error}. The file was read as {self.description}. Override this with --columns, "
                "--box-format or --box-units"
            ) from None
        return graph


def _describe_columns(table: Table, boxes: BoxColumns) -> str:
    """Return each parsed column with its heading, such as "frame, id=track, x1=x, ..."."""
    indices = {name: table.columns.get(name) for name in ("video", "frame", "id", "label", "score")}
    box_indices = map(table.columns.get, boxes.columns)
    indices.update(zip(BOX_COLUMNS[boxes.format], box_indices))
    entries = []
    for index, name in sorted(
        (index, name) for name, index in indices.items() if index is not None
    ):
        heading = table.get_heading(index)
        entries.append(name if normalize_heading(heading) == name else f"{name}={heading}")
    unmapped = format_names([table.get_heading(index) for index in table.get_unmapped_indices()])
    return ", ".join(entries) + (f" (not read: {unmapped})" if unmapped else "")


def _parse_frame(row: Row, first_frame: int) -> int:
    if (frame := row.parse_integer("frame")) < first_frame:
        raise row.build_error(
            "frame", f"frame numbers start at {first_frame}; pass --first-frame to change that"
        )
    return frame - first_frame


def _parse_csv_scores(table: Table, has_mot_names: bool) -> tuple[list[Row], np.ndarray, str]:
    """Return all rows, their scores, and an empty note."""
    rows, scores = list(table), []
    for row in rows:
        score = row.parse_number("score") if row.get_cell("score") else 1.0
        if has_mot_names and score == -1:
            score = 1.0
        if not 0 <= score <= 1:
            raise row.build_error(
                "score", "expected a number from 0 to 1, or pass --columns score="
            )
        scores.append(score)
    return rows, np.array(scores), ""


def _parse_mot_scores(table: Table) -> tuple[list[Row], np.ndarray, str]:
    """Return the rows to keep, their scores, and a note if confidences are not used as scores."""
    rows = list(table)
    scores = np.array(
        [row.parse_number("score") if table.has_columns("score") else 1.0 for row in rows]
    )
    if set(scores.tolist()) == {0, 1}:  # ground truth, where 0 means "ignore this box"
        valid_rows = [row for row, score in zip(rows, scores) if score]
        return valid_rows, np.ones(len(valid_rows)), "rows with confidence 0 are left out"
    if scores.min() < 0 or not 0 < scores.max() <= 1:  # -1, or a detector-specific scale
        return rows, np.ones(len(rows)), "confidences are not from 0 to 1, so every score is 1"
    return rows, scores, ""
