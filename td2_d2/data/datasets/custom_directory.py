"""The layout of a user's directory of labeled videos, and the assignment of rows to videos."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ...errors import InputError, prefix_input_errors
from ...io.tabular.span_table import SpanRow, read_spans
from ...io.tracks.reader import TrackFile, has_track_ids, rename_classes
from ...io.video.sources import FrameSource, open_video
from ...structures import VideoSceneGraph, normalize_name
from .data_directory import SPLITS
from .finder import VideoFinder
from .span_labels import MAX_OVERSHOOT, FrameTimes

TRACK_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".json.gz", ".xml", ".xlsx")
SHEET_FILE_NAME, BACKUP_DIRECTORY_NAME = "relations.csv", "backups"
_SPLIT_ALIASES = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}


class CustomVideo:
    """A user's video in videos/. It is opened and decoded once, on first use."""

    def __init__(self, path: Path, directory: Path) -> None:
        self.path, self.name = path, path.relative_to(directory).as_posix()

    @cached_property
    def source(self) -> FrameSource:
        return open_video(self.path)

    @cached_property
    def timeline(self) -> FrameTimes:
        return FrameTimes(self.source.read_times(), self.source.fps)


def get_video_directory(directory: Path) -> Path:
    """Return the videos/ subdirectory if it exists, otherwise ``directory`` itself."""
    return directory / "videos" if (directory / "videos").exists() else directory


def get_sheet_path(directory: Path) -> Path:
    """Return the path of the relations spreadsheet in ``directory``. The file may not exist."""
    sheet, workbook = directory / SHEET_FILE_NAME, directory / "relations.xlsx"
    if sheet.exists() and workbook.exists():
        raise InputError(f"{directory}: it has both {sheet.name} and {workbook.name}; keep one")
    return workbook if workbook.exists() else sheet


def read_rows_by_video(sheet: Path, directory: Path) -> dict[CustomVideo, list[SpanRow]]:
    """Read a relations spreadsheet and return its rows grouped by video, sorted by video path.

    Args:
        sheet: the spreadsheet's path.
        directory: the directory against which video names are resolved.
    """
    finder = VideoFinder(directory)
    videos: dict[Path, CustomVideo] = {}

    def find_video(name: str) -> CustomVideo | None:
        path = finder.find_path(name)
        return videos.setdefault(path, CustomVideo(path, directory)) if path else None

    def get_max_seconds(name: str) -> float:
        video = find_video(name) if name else None
        return video.timeline.edges[-1] + MAX_OVERSHOOT if video else math.inf

    video_rows = defaultdict(list)
    for row in read_spans(sheet, get_max_seconds):
        with prefix_input_errors(f"{sheet}: line {row.line}"):
            if row.video is None:
                raise InputError("the row names no video; add a video column with the file name")
            if not (video := find_video(row.video)):
                raise InputError(f"there is no {row.video!r} in {directory}; correct the name")
        video_rows[video].append(row)
    return dict(sorted(video_rows.items(), key=lambda item: item[0].path))


def resolve_split(rows: list[SpanRow]) -> str:
    """Return the split of one video's ``rows``: the one that any row names, or "train"."""
    selected = None
    for row in rows:
        if row.split:
            split = _SPLIT_ALIASES.get(normalize_name(row.split), normalize_name(row.split))
            if split not in SPLITS:
                raise InputError(
                    f"line {row.line}: split is {row.split!r}; write train, val or test"
                )
            if selected not in (None, split):
                raise InputError(
                    f"line {row.line}: {row.video!r} is in both {selected} and {split}, which "
                    "invalidates its scores; keep each video in one split"
                )
            selected = split
    return selected or "train"


def attach_timestamps(graph: VideoSceneGraph, video: CustomVideo) -> VideoSceneGraph:
    """Return ``graph`` with the frame rate and the timestamps of ``video``.

    Args:
        graph: the tracks. A frame number beyond the end of the video raises an ``InputError``.
        video: the video that the tracks belong to.
    """
    timeline = video.timeline
    if graph.frames.max(initial=0) >= timeline.frame_count:
        error = video.source.build_missing_frame_error(graph.frames[-1], timeline.frame_count - 1)
        raise InputError(f"{error}, or give --first-frame")
    seconds = timeline.edges[graph.frames] if video.source.is_video else None
    return replace(graph, fps=video.source.fps, times=seconds)


def read_tracks_with_ids(
    file: TrackFile,
    video: CustomVideo,
    class_map: Mapping[str, str | None] | None = None,
    is_only_video: bool = True,
) -> VideoSceneGraph:
    """Read the tracks of a video, and check that every box has a track id.

    Args:
        file, video: the track file, and the video whose boxes are read from it.
        class_map: maps a class to its new name, or to None to drop its boxes.
        is_only_video: whether ``file`` is used for no other video.
    """
    graph = file.boxes_of(
        video.name, video.source.width, video.source.height, is_only_video, video.path
    )
    graph = rename_classes(graph, class_map or {})
    if not has_track_ids(graph):
        raise InputError(
            f"{file.path}: some boxes have no id; give each object one id in all its frames"
        )
    return graph
