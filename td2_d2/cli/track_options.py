"""Track file options, shared by every command that reads one."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, prefix_input_errors

if TYPE_CHECKING:
    from ..io.tracks.class_lists import ClassList
    from ..io.tracks.track_format import TrackFormat


def add_track_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "how to read tracks", "Unset options are inferred from the file, and printed."
    ).add_argument
    add(
        "--columns",
        metavar="LIST",
        help="map columns by heading or number (label=kind,score=7), disable one (video=), or list "
        "all in order (frame,id,label,skip,cx,cy,w,h)",
    )
    add(
        "--box-format",
        metavar="FORMAT",
        help="xyxy (corners), xywh (top left corner and size) or cxcywh (center and size)",
    )
    add("--box-units", metavar="UNITS", help="pixels, or fractions or percent of the frame")
    add("--first-frame", type=int, metavar="N", help="the file's number for the first frame")
    add(
        "--classes",
        metavar="NAMES",
        help="names for class numbers: coco (80 classes in YOLO's order), a file, a list "
        "(person,cup) or pairs (0=person,41=cup)",
    )
    add("--first-class", type=int, metavar="N", help="the number of a list's first class")
    add("--video-id", metavar="ID", help="the video in the file to use, if its name differs")


def build_track_format(args: argparse.Namespace) -> "TrackFormat":
    """Return the parsed track options, including any class numbers named by ``--class-map``."""
    from ..io.tracks.class_lists import extract_numbered_classes
    from ..io.tracks.track_format import TrackFormat
    from ..utils.file_io import read_json

    classes = _parse_classes_option(args.classes, args.first_class) if args.classes else []
    names = classes if isinstance(classes, dict) else {}
    if path := getattr(args, "class_map", None):
        names |= extract_numbered_classes(read_json(path, dict[str, str | None]))
    return TrackFormat(
        columns=_parse_columns_option(args.columns) if args.columns else {},
        box_format=args.box_format,
        box_units=args.box_units,
        first_frame=args.first_frame,
        class_names=names,
        class_list=tuple(classes) if isinstance(classes, list) else (),
        first_class=args.first_class,
        video_id=args.video_id,
    )


def _parse_classes_option(value: str, first_class: int | None) -> "ClassList":
    from ..io.tracks.class_lists import COCO_CLASSES, parse_class_list, read_class_list

    if value.lower() == "coco":
        return dict(enumerate(COCO_CLASSES, first_class or 0))
    if Path(value).suffix.lower() in (".yaml", ".yml"):
        raise InputError(
            f"{value}: --classes does not support YAML; use a .txt file, one name per line"
        )
    is_path_like = "," not in value and "=" not in value and Path(value).name != Path(value).stem
    if is_path_like or os.path.isfile(value):  # noqa: PTH113 (the list may exceed NAME_MAX)
        return read_class_list(value)
    with prefix_input_errors("--classes"):
        return parse_class_list(value.split(","))


def _parse_columns_option(value: str) -> dict[str, str]:
    from ..io.tracks.columns import resolve_column_name
    from ..io.tracks.track_format import COLUMNS

    entries = [entry.strip() for entry in value.split(",")]
    if all("=" in entry for entry in entries):
        pairs = [entry.split("=", 1) for entry in entries]
        columns = {}
    else:
        pairs = [
            [name, str(number)]
            for number, name in enumerate(entries, 1)
            if name not in ("", "skip")
        ]
        columns = dict.fromkeys(COLUMNS, "")  # unlisted columns are absent
    overrides = {resolve_column_name(name): column.strip() for name, column in pairs}
    if len(overrides) < len(pairs):
        raise InputError(f"--columns {value} names a column twice; remove the duplicate")
    return columns | overrides
