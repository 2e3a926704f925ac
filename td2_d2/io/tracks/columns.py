"""Column inference for track tables in CSV or MOT text."""

import re
from collections import Counter
from dataclasses import replace

from ...errors import InputError
from ...structures import normalize_name
from ..tabular.tables import (
    SEPARATORS,
    Schema,
    Table,
    find_header,
    is_number,
    iter_start_candidates,
    normalize_heading,
    parse_table,
    split_rows,
    try_parse_integer,
)
from ..video.images import is_image_file
from .class_lists import COCO_CLASSES
from .track_format import TrackFormat

BOX_COLUMNS = {
    "xyxy": ("x1", "y1", "x2", "y2"),
    "xywh": ("x1", "y1", "w", "h"),
    "cxcywh": ("cx", "cy", "w", "h"),
}
HEADING_UNITS = {  # as in "x (%)"
    **dict.fromkeys(("px", "pixel", "pixels"), "pixels"),
    **dict.fromkeys(("percent", "pct"), "percent"),
    **dict.fromkeys(("norm", "normalized", "normalised", "rel", "fraction"), "fractions"),
}
# Under these headings, every value is a class name, even a number.
LABEL_HEADINGS = ("label", "class", "classname", "category", "name")


def _build_center_headings(axis: str) -> list[str]:
    stems = ("c", "center", "centre", "centroid", "ctr", "mid")
    return [name for stem in stems for name in (axis + stem, stem + axis)]


def _add_box_prefixes(*names: str) -> list[str]:
    return [prefix + name for prefix in ("bbox", "box", "bb") for name in names]


_SCHEMA = Schema(
    {
        "video": ("video_id", "video_name"),
        "frame": ("frame_id", "frame_number", "frame_index", "frame_idx"),
        "id": ("track", "track_id", "tracker_id", "object_id"),
        "score": ("confidence", "conf"),
        "x1": ("x_min", "left", "bb_left", "xtl"),
        "y1": ("y_min", "top", "bb_top", "ytl"),
        "x2": ("x_max", "right", "xbr"),
        "y2": ("y_max", "bottom", "ybr"),
        "cx": (),
        "cy": (),
        "w": ("width", "bb_width"),
        "h": ("height", "bb_height"),
    },
    requirements=[[("frame",)], list(BOX_COLUMNS.values())],
    fallbacks={
        "video": [
            stem + suffix
            for stem in ("video", "vid", "clip", "movie", "sequence", "seq", "recording", "file")
            for suffix in ("name", "file", "file_name", "path", "", "id")
        ]
        + ["source_video", "source_file", "source", "path"],
        "frame": ("frame_no", "frame_num", "frame_nr"),
        "id": ("obj_id", "tid", "track_no", "tracking_id", "target_id", "instance_id", "person_id"),
        "x1": ("x", *_add_box_prefixes("x1", "x_min", "left", "x")),
        "y1": ("y", *_add_box_prefixes("y1", "y_min", "top", "y")),
        "x2": _add_box_prefixes("x2", "x_max", "right"),
        "y2": _add_box_prefixes("y2", "y_max", "bottom"),
        "cx": (*_build_center_headings("x"), *_add_box_prefixes(*_build_center_headings("x"))),
        "cy": (*_build_center_headings("y"), *_add_box_prefixes(*_build_center_headings("y"))),
        "w": _add_box_prefixes("w", "width"),
        "h": _add_box_prefixes("h", "height"),
    },
    units={name: tuple(HEADING_UNITS) for names in BOX_COLUMNS.values() for name in names},
    hint=(
        ", or map the columns, as in --columns frame=HEADING. A box is x1, y1, x2, y2, "
        "or x, y, w, h, or cx, cy, w, h; for MOT text, name the file .txt"
    ),
)
_MOT_COLUMNS = {"frame": 0, "id": 1, "x1": 2, "y1": 3, "w": 4, "h": 5, "score": 6, "label": 7}
_CLASS_HEADING = re.compile(
    "(obj|object|pred|predicted|det|detected|detection|coco|yolo|gt)?"
    "(class|cls|category|cat|label|species)(id|idx|index|name|number|num|no)?|name"
)
_AMBIGUOUS_CLASS_HEADING = re.compile(
    "(class|cls|category|label|type|kind|tag|obj|object)(e?s|id|name)?$"
)
_VIDEO_FILE = re.compile(r"\.(mp4|mov|mkv|webm|avi|m4v|mpe?g|m2?ts|wmv|flv|3gp)$", re.IGNORECASE)
_COMMON_CLASSES = {*map(normalize_name, COCO_CLASSES), "pedestrian"}


def resolve_column_name(heading: str) -> str:
    """Return the canonical column name for ``heading``, or ``heading`` itself if it is unknown."""
    key = normalize_heading(heading)
    if _CLASS_HEADING.fullmatch(key):
        return "label"
    return _SCHEMA.known_headings[key][0] if key in _SCHEMA.known_headings else heading


def parse_track_table(text: str, is_txt: bool, format: TrackFormat) -> Table:
    """Parse a table with the column names of ``COLUMNS``. MOT text has an empty ``header``.

    Args:
        text: the file's content.
        is_txt: whether the file's suffix is .txt, which permits MOT text.
        format: the user's options, whose ``columns`` override the inference.
    """
    schema = replace(_SCHEMA, overrides=format.columns) if format.columns else _SCHEMA
    numbered = {name: value for name, value in format.columns.items() if value.isdecimal()}
    uses_headings = any(value and not value.isdecimal() for value in format.columns.values())
    is_fully_numbered = not schema.find_missing_columns(numbered)
    if is_fully_numbered or (is_txt and not uses_headings and _is_mot_text(text)):
        return _parse_headerless_table(text, schema, format)

    table = parse_table(text, schema)
    if "video" not in format.columns:
        _infer_video_column(table)
    if "label" not in format.columns and (index := _find_class_column(table)) is not None:
        table.columns["label"] = index
    return table


def _is_mot_text(text: str) -> bool:
    """Return whether ``text`` has no complete header, and none that contradicts MOT's columns."""
    columns = find_header(text, _SCHEMA).columns
    is_compatible = len(columns) < 2 or columns.items() <= _MOT_COLUMNS.items()
    return bool(_SCHEMA.find_missing_columns(columns)) and is_compatible


def _infer_video_column(table: Table) -> None:
    """Drop a video column of per-frame image names, and detect one of video file names."""
    pairs = {
        (row.get_cell("video"), row.get_cell("frame"))
        for row in table
        if table.has_columns("video")
    }
    names, frames = {name for name, _ in pairs}, {frame for _, frame in pairs}
    if 1 < len(pairs) == len(names) == len(frames) and all(map(is_image_file, names)):
        del table.columns["video"]
    for index in table.get_unmapped_indices():
        cells = table.get_column_cells(index)
        if not table.has_columns("video") and all(map(_VIDEO_FILE.search, cells)):
            table.columns["video"] = index


def _find_class_column(table: Table) -> int | None:
    """Return the index of the column of class names, or else of class numbers, or else None."""
    keys = {i: normalize_heading(table.header[i]) for i in table.get_unmapped_indices()}
    cells = {i: table.get_column_cells(i) for i in keys}
    values = {i: {normalize_name(cell) for cell in set(cells[i])} - {""} for i in keys}
    standard = [i for i in keys if keys[i] in LABEL_HEADINGS]
    class_like = [i for i in keys if _CLASS_HEADING.fullmatch(keys[i]) and values[i]]
    ambiguous = [i for i in keys if _AMBIGUOUS_CLASS_HEADING.search(keys[i])]
    # A single common class name may be a coincidence, such as "train" in a split column.
    by_content = [
        i
        for i in keys
        if "person" in values[i] or len(values[i] & _COMMON_CLASSES) + (i in ambiguous) > 1
    ]

    def is_refinement(source: int, target: int) -> bool:
        """Return False if ``source`` groups the classes of ``target``, as "vehicle" would."""
        return len(set(zip(cells[source], cells[target]))) == len(set(cells[source]))

    numbers = [i for i in standard + class_like if all(map(is_number, values[i]))]
    names = [i for i in standard if i not in numbers]
    names = names or [i for i in class_like if i not in numbers + standard]
    names = names or [i for i in by_content if all(is_refinement(i, n) for n in numbers[:1])]
    if candidates := names or [index for index in numbers if index in standard] or numbers:
        for other in candidates[1:]:
            if cells[other] != cells[candidates[0]]:
                raise InputError(
                    f"line {table.header_line}: {table.header[candidates[0]]!r} and "
                    f"{table.header[other]!r} could both be the class column; select one, as in "
                    f"--columns 'label={table.header[other]}'"
                )
        return candidates[0]
    for index in ambiguous:
        has_fractions = any(
            is_number(cell) and try_parse_integer(cell) is None for cell in values[index]
        )
        if len(values[index]) > 1 and not has_fractions and _is_stable_along_tracks(table, index):
            raise InputError(
                f"line {table.header_line}: column {table.header[index]!r} may contain classes; "
                f"if so, pass --columns 'label={table.header[index]}', or if every box is a "
                "person, --columns label="
            )
    return None


def _is_stable_along_tracks(table: Table, index: int) -> bool:
    """Return whether a column rarely changes within a track, like a class and unlike a score."""
    previous_cell: dict[tuple[str, str], str] = {}
    change_counts: Counter[bool] = Counter()
    for row, cell in zip(table, table.get_column_cells(index)):
        track = row.get_cell("video"), row.get_cell("id")
        if track[1] and not track[1].startswith("-"):
            if track in previous_cell:
                change_counts[cell != previous_cell[track]] += 1
            previous_cell[track] = cell
    return 3 * change_counts[True] <= change_counts[False]


def _parse_headerless_table(text: str, schema: Schema, format: TrackFormat) -> Table:
    """Parse from the first numeric line, with MOT's columns unless ``schema`` overrides them."""
    starts = [
        (number, -count, separator)
        for number, separator, cells in iter_start_candidates(text, SEPARATORS + " ")
        if (count := sum(map(is_number, cells))) >= 4 or sum(map(is_number, cells[:2])) == 2
    ]
    if not starts:
        raise InputError("not MOT text; expected frame,id,x,y,w,h on each line")
    number, _, separator = min(starts)
    table = Table({}, list(split_rows(text, separator, number - 1)), separator)
    column_count = max(6, *(len(cells) for _, cells in table.lines))
    standard = {name: [index] for name, index in _MOT_COLUMNS.items() if index < column_count}
    if column_count > 9 and _has_world_coordinates(table):
        del standard["label"]
    matches = schema.apply_overrides(standard)
    if missing := schema.find_missing_columns(matches):
        raise InputError(f"--columns leaves {', '.join(missing)} unassigned; assign each a column")
    table.columns = {name: candidates[0] for name, candidates in matches.items()}

    is_score_inferred = table.has_columns("score") and not {"score", "label"} & set(format.columns)
    if is_score_inferred and _is_seventh_column_class_like(table, column_count):
        if column_count > 7 or not (format.class_names or format.class_list):
            raise InputError(
                "column 7 could be the class or the MOT confidence, where 0 excludes a box. "
                "For classes, pass --columns label=7, and name any numbers with --classes or "
                "--class-map; for a confidence, pass --columns score=7"
            )
        table.columns["label"] = table.columns.pop("score")
    is_label_inferred = "label" not in format.columns
    if column_count > 9 and is_label_inferred and set(table.get_column_cells(7)) == {"-1"}:
        for index in range(8, column_count):
            numbers = set(map(try_parse_integer, set(table.get_column_cells(index))))
            if len(numbers) > 1 and None not in numbers and _is_stable_along_tracks(table, index):
                raise InputError(
                    f"column {index + 1} may contain classes; if so, pass --columns "
                    f"label={index + 1}, or if every box is a person, --columns label="
                )
    return table


def _has_world_coordinates(table: Table) -> bool:
    """Return whether columns 8 to 10 are MOT15's x, y, z or padding, not a class and flags."""
    x, y, z = (set(table.get_column_cells(index)) for index in (7, 8, 9))
    if not all(map(is_number, x - {""})):
        return False
    if len(x | y | z) == 1 or None in map(try_parse_integer, x):
        return True
    return any(is_number(cell) and abs(float(cell.replace(",", "."))) > 2 for cell in y)


def _is_seventh_column_class_like(table: Table, column_count: int) -> bool:
    cells = set(table.get_column_cells(6)) - {""}
    if cells and not any(map(is_number, cells)):
        return True
    numbers = set(map(try_parse_integer, cells))
    if numbers == {0, 1}:
        return column_count == 7  # ground truth with 0/1 flags has more columns
    if None in numbers or numbers <= {-1, 0, 1} or numbers == {100}:
        return False
    return _is_stable_along_tracks(table, 6)
