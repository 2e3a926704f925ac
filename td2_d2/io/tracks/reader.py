"""Reader for user-supplied boxes: a scene graph file, a table, or another tool's export."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from ...errors import InputError, format_names, prefix_input_errors
from ...structures import VideoSceneGraph, deduplicate_names, find_name_indices, normalize_name
from ...utils.file_io import StrPath, get_content_suffix
from ..graphs import is_graph_file, read_graphs
from ..tabular.tables import read_text
from ..video.names import VideoNameIndex, match_video, split_path
from . import ultralytics
from .cvat import CvatFile
from .label_studio import LabelStudioFile, is_label_studio_file
from .table import TrackTable
from .track_format import TrackFormat

_DEFAULT_FORMAT = TrackFormat()


def has_fixed_layout(path: StrPath) -> bool:
    """Return whether the file's format defines its class names and box layout, unlike a table."""
    return not Path(path).is_dir() and (is_graph_file(path) or get_content_suffix(path) == ".xml")


class TrackFile:
    """A track file that is parsed once and then queried for any number of videos.

    Attributes:
        is_table: whether its ids are track ids and its video names must match the input's. That is
            true for every format except a scene graph file.
        video_ids: the video names in the file. A table may have none.
        reading: a human-readable summary of how the file is interpreted.
        classes: the classes in the file, such as "cup" or "41=cup".
        first_class: the number of the first name in the class list, if a list was used.
    """

    def __init__(self, path: StrPath, format: TrackFormat = _DEFAULT_FORMAT) -> None:
        self.path, self.format = Path(path), format
        self._export: CvatFile | LabelStudioFile | None = None
        self._renames = {str(number): name for number, name in format.class_names.items()}
        self.is_table = True
        self.first_class: int | None = None
        if get_content_suffix(path) == ".zip":
            raise InputError(
                f"{path}: archives are not supported; extract it and pass its contents"
            )
        if not has_fixed_layout(path):
            self._read_table()
        elif format != format.for_graphs():
            raise InputError(
                f"{path}: this format defines its class names and box layout; omit --columns, "
                "--box-format, --box-units, --first-frame and any --classes list"
            )
        elif get_content_suffix(path) == ".xml" or is_label_studio_file(path):
            self._export = export = (LabelStudioFile if is_graph_file(path) else CvatFile)(path)
            self.video_ids, self.reading = export.video_ids, export.description
            self.classes = export.classes
        else:
            self._read_graphs()
        self._names = VideoNameIndex(self.video_ids)

    def _read_table(self) -> None:
        path, format = self.path, self.format
        text, format = (
            ultralytics.convert_labels_to_csv(path, format)
            if path.is_dir()
            else (read_text(path), format)
        )
        with prefix_input_errors(path):
            self._table = TrackTable(path, text, get_content_suffix(path) == ".txt", format)
        self.video_ids = list(filter(None, self._table.rows_by_video))
        self.reading, self.classes = self._table.description, self._table.classes.summary
        self.first_class = self._table.classes.first_class
        if path.is_dir():
            self.reading = f"{ultralytics.FORMAT_DESCRIPTION};{self.reading.partition(';')[2]}"

    def _read_graphs(self) -> None:
        self._graphs = {
            graph.video_id: rename_classes(graph.without_relations(), self._renames)
            for graph in read_graphs(self.path)
        }
        self.is_table, self.video_ids = False, list(self._graphs)
        self.reading = "a scene graph file; boxes as corners, in pixels; frames from 0"
        labels = (name for graph in self._graphs.values() for name in graph.labels)
        self.classes = list(deduplicate_names(labels))

    def describe(self) -> str:
        """Return a one-line summary of how the file is interpreted."""
        if not self.video_ids:
            videos = "it names no video, so it serves each input"
        elif self.format.video_id:
            videos = f"its video {self.format.video_id!r} is used"
        elif len(self.video_ids) == 1 and not self.is_table:
            videos = f"its only video, {self.video_ids[0]!r}, serves a lone input of any name"
        else:
            videos = f"videos: {format_names(self.video_ids, 3)}"
        return f"{self.path}: {self.reading}; classes: {format_names(self.classes, 20)}; {videos}"

    def boxes_of(
        self, video_id: str, width: int, height: int, alone: bool = True, source: Path | None = None
    ) -> VideoSceneGraph:
        """Return one video's boxes as a graph without relations.

        Boxes without an id get negative ids that are unique within a frame: see ``has_track_ids``.

        Args:
            video_id: the input video's name.
            width, height: its frame size in pixels.
            alone: whether it is the only input that is looked up in this file.
            source: its path, which distinguishes it from same-named videos in other directories.
        """
        with prefix_input_errors(self.path):
            names = self._resolve_names(video_id, alone, source)
            video = VideoSceneGraph(video_id, width, height)
            if self._export:
                return rename_classes(
                    self._export.build_graph(names[0], video, source), self._renames
                )
            if self.is_table:
                return self._table.build_graph(names, video)
            graph = self._graphs[names[0]]
            check_graph_size(graph, width, height)
            return replace(graph, video_id=video_id, predicates=())

    def check_batch(self, video_ids: Iterable[str]) -> None:
        """Reject a batch in which two inputs, such as a.mp4 and a.mov, match the same name."""
        id_by_name: dict[str, str] = {}
        for video_id in video_ids:
            for name in self._match_names(video_id):
                if id_by_name.setdefault(name, video_id) != video_id:
                    raise InputError(
                        f"{self.path}: video {name!r} could be {id_by_name[name]} or {video_id}; "
                        "write the full file name, or remove one of the inputs"
                    )

    def _match_names(self, video_id: str) -> list[str]:
        """Return the names that match ``video_id``. A table may have several spellings."""
        if self.is_table:
            return self._names.find_aliases(video_id)
        return [name] if (name := self._names.find_unique_match(video_id)) else []

    def _resolve_names(self, video_id: str, alone: bool, source: Path | None) -> list[str]:
        """Return the file's names for an input video, or raise InputError if there are none."""
        if selected_id := self.format.video_id:
            if not alone:
                raise InputError("--video-id applies to one input only; omit it for a batch")
            if not self.video_ids:
                raise InputError(f"the file names no video; omit --video-id {selected_id}")
            matches = self._match_names(selected_id)
        elif not self.video_ids:
            return [""]
        else:
            matches = self._match_names(video_id)
            if source:
                matches = matches or self._match_names(source.absolute().as_posix())
                matches = [name for name in matches if not _is_different_file(name, source)]
            if alone and not self.is_table and len(self.video_ids) == 1:
                matches = self.video_ids
        if matches:
            return matches

        requested_id, available_ids = selected_id or video_id, format_names(self.video_ids)
        qualifier = "unique " if self._names.find_best_matches(requested_id) else ""
        problem = f"the file has no {qualifier}video {requested_id!r}"
        if alone:
            problem += f"; add its boxes, or with --video-id use one of the ids {available_ids}"
        else:
            problem += f", only {available_ids}; add its boxes, or remove that input"
        if not has_fixed_layout(self.path) and self.path.is_file():
            problem += ". If that column does not name videos, pass --columns video="
        raise InputError(problem)


def _is_different_file(name: str, source: Path) -> bool:
    """Return whether ``name``, relative to ancestors of ``source``, finds only other videos."""
    parts = split_path(name)
    if len(parts) < 2:
        return False
    directories = (ancestor.joinpath(*parts[:-1]) for ancestor in source.absolute().parents)
    candidates = list(
        filter(os.path.exists, (directory / source.name for directory in directories))
    )
    return bool(candidates) and not any(map(source.samefile, candidates))


def rename_classes(graph: VideoSceneGraph, class_map: Mapping[str, str | None]) -> VideoSceneGraph:
    """Return a copy of ``graph`` with renamed classes.

    Args:
        graph: the graph whose object classes are renamed.
        class_map: old name -> new name. Objects of a class that maps to None are removed.
    """
    by_key = {normalize_name(old): new for old, new in class_map.items()}
    names = [by_key.get(normalize_name(label), label) or "" for label in graph.labels]
    labels = deduplicate_names(filter(None, names))
    label = find_name_indices(names, labels)[graph.object_label]
    return replace(graph, labels=labels, object_label=label).select_objects(label >= 0)


def read_tracks(
    path: StrPath, video_id: str, width: int, height: int, format: TrackFormat = _DEFAULT_FORMAT
) -> VideoSceneGraph:
    """Read one video's boxes: see ``TrackFile.boxes_of``.

    Args:
        path: the track file.
        video_id: the input video's name.
        width, height: its frame size in pixels.
        format: options that override what is inferred from the file.
    """
    return TrackFile(path, format).boxes_of(video_id, width, height)


def has_track_ids(graph: VideoSceneGraph) -> bool:
    """Return False if some boxes have no id, and so must still be linked into tracks."""
    return bool((graph.object_id >= 0).all())


def read_video_graph(path: StrPath, video_id: str | None) -> VideoSceneGraph:
    """Read one video from a scene graph file.

    Args:
        path: the scene graph file.
        video_id: the video's id or file stem. It is ignored if the file has only one video.
    """
    graphs = {graph.video_id: graph for graph in read_graphs(path)}
    names = list(graphs)
    name = names[0] if len(names) == 1 else video_id and match_video(video_id, names)
    if not name:
        problem = f"none uniquely matches {video_id!r}" if video_id else "none was selected"
        raise InputError(
            f"{path}: the file has {len(names)} videos and {problem}; use one of the ids "
            + format_names(names)
        )
    return graphs[name]


def check_graph_size(graph: VideoSceneGraph, width: int, height: int) -> None:
    """Raise InputError unless the graph's frame size equals the video's.

    Args:
        graph: the graph to check.
        width, height: the video's frame size in pixels.
    """
    if (graph.width, graph.height) != (width, height):
        raise InputError(
            f"the boxes are for {graph.width}x{graph.height} frames, but the video is "
            f"{width}x{height}; use the original video, or scale the boxes"
        )
