"""Conversion of the label directory that Ultralytics writes with ``save_txt`` to a track table."""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ..tabular.tables import is_number, read_text, try_parse_integer
from .class_lists import read_class_list
from .track_format import TrackFormat

_FRAME_FILE_STEM = re.compile(r"(?:(.*)_)?([0-9]{1,9})")
_CLASS_LIST_NAMES = ("classes.txt", "labels.txt")
FORMAT_DESCRIPTION = "Ultralytics' labels"


def _read_box_lines(path: Path) -> list[list[str]]:
    lines = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (cells := line.split()):
            continue
        is_box = 5 <= len(cells) <= 7 and all(map(is_number, cells)) and "," not in line
        if not is_box or try_parse_integer(cells[0]) is None or max(map(float, cells[1:5])) > 1.5:
            raise InputError(
                f"{path}: line {number} must be 'class cx cy w h [score] [id]' with the box in "
                "fractions; polygons and keypoints are not supported"
            )
        lines.append(cells)
    return lines


def convert_labels_to_csv(directory: Path, format: TrackFormat) -> tuple[str, TrackFormat]:
    """Return the labels as CSV text, and the format for reading that text.

    Args:
        directory: the label directory or its parent. ``clip_7.txt`` is frame 7 of ``clip``.
        format: the user's options, which must not include columns or box options.
    """
    if format.columns or format.box_format or format.box_units:
        raise InputError(
            f"{directory}: Ultralytics labels have a fixed layout; omit --columns and --box-*"
        )
    directory = directory / "labels" if (directory / "labels").is_dir() else directory
    files = [f for f in sorted(directory.glob("[!.]*")) if f.suffix.lower() == ".txt"]
    for class_file in (file for file in files if file.name.lower() in _CLASS_LIST_NAMES):
        if not format.class_list:
            class_list = read_class_list(class_file)
            names = class_list if isinstance(class_list, dict) else dict(enumerate(class_list))
            format = replace(format, class_names=names | dict(format.class_names))
    frames = []
    for file in (file for file in files if file.name.lower() not in _CLASS_LIST_NAMES):
        match = _FRAME_FILE_STEM.fullmatch(file.stem)
        video, number = match.groups("") if match else (file.stem, "1")
        frames.append((video, number, _read_box_lines(file)))
    rows = [(video, number, cells) for video, number, lines in frames for cells in lines]
    if not rows:
        raise InputError(f"{directory}: no .txt file contains a box; expected Ultralytics labels")

    first_frame = format.first_frame
    is_image_sequence = any(number.startswith("0") for _, number, _ in frames)
    if first_frame is None and is_image_sequence and min(int(number) for _, number, _ in frames):
        raise InputError(
            f"{directory}: the files are named after images, which may be numbered from 0 or 1; "
            "pass --first-frame"
        )
    has_video_column = not is_image_sequence or len({video for video, _, _ in frames}) > 1
    # The sixth value is the score or the id. A tracker omits the id until a track is confirmed.
    has_scores = any(
        len(c) == 7 or try_parse_integer(c[-1]) is None for *_, c in rows if len(c) > 5
    )
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(
        ["video"] * has_video_column + ["frame", "class_id", "cx", "cy", "w", "h", "score", "id"]
    )
    for video, number, cells in rows:
        score_and_id = cells[5:] if has_scores else ["", *cells[5:]]
        writer.writerow([video] * has_video_column + [int(number), *cells[:5], *score_and_id])
    return buffer.getvalue(), replace(
        format,
        box_units="fractions",
        first_frame=int(not is_image_sequence) if first_frame is None else first_frame,
        first_class=format.first_class or 0,
    )
