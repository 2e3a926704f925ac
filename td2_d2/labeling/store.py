"""Persistence of a directory's labels, in the files that ``td2 prepare labels`` reads."""

import shutil
from collections import Counter
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import msgspec

from ..data.datasets.clip_labels import extract_tags
from ..data.datasets.custom_directory import (
    BACKUP_DIRECTORY_NAME,
    SHEET_FILE_NAME,
    TRACK_SUFFIXES,
    CustomVideo,
    attach_timestamps,
    get_sheet_path,
    get_video_directory,
    read_rows_by_video,
    read_tracks_with_ids,
    resolve_split,
)
from ..data.datasets.finder import VideoFinder
from ..data.datasets.span_labels import resolve_frame_range
from ..errors import InputError, prefix_input_errors
from ..io.graphs import read_vocabulary, write_graphs
from ..io.tabular.span_table import SpanRow, write_rows
from ..io.tracks.reader import TrackFile, TrackFormat, has_fixed_layout
from ..io.video.discovery import list_videos
from ..io.video.images import is_image_file
from ..structures import VideoSceneGraph, deduplicate_names, unify_classes_by_track
from ..utils.file_io import read_json, write_json
from ..utils.fingerprint import get_file_fingerprint
from .clip import Clip, Span

_STATE_DIRECTORY = ".td2-label"  # files that only td2 label reads


class Notes(msgspec.Struct):
    """The stored editor state of a clip, apart from its labels and tracks."""

    proposals: list[Span] = []
    rejected: list[Span] = []
    drawn: dict[int, tuple[int, ...]] = {}
    split: str = "train"
    model: str = ""  # the fingerprint of the model that made the proposals


def _build_rows(clip: Clip, name: str) -> list[SpanRow]:
    classes, edges, rows = clip.tracks.classes, clip.timeline.edges, []
    for span in sorted(clip.labels, key=lambda span: span.first):
        seconds = float(edges[span.first]), float(edges[span.last + 1])
        has_seconds = clip.timeline.unit == "s" and seconds[1] - seconds[0] > 1e-3
        triplet = classes[span.subject], span.predicate, classes[span.object]
        extent = seconds if has_seconds else None, (span.first, span.last)
        rows.append(SpanRow(0, *triplet, *extent, 1.0, span.subject, span.object))
    rows += [SpanRow(0, *tag, None, None) for tag in clip.tags]
    if clip.is_empty:
        rows.append(SpanRow(0, "", "", "", None, None))
    return [replace(row, video=name, split=clip.split) for row in rows]


class Store:
    """Reads and writes the files in ``directory``, and backs up replaced files to backups/.

    It never writes outside ``directory``.

    Attributes:
        videos: the clips, sorted by path.
        rows: the spreadsheet's rows, by video path.
    """

    def __init__(self, directory: Path, format: TrackFormat) -> None:
        self.directory, self._format = directory, format
        video_directory = get_video_directory(directory)
        paths, others = list_videos(video_directory)
        if video_directory != directory:  # in videos/, images and frame directories are clips too
            paths += [path for path in others if path.is_dir() or is_image_file(path)]
        if not paths:
            raise InputError(
                f"{video_directory}: no videos found; add some there or in {directory / 'videos'}"
            )
        self._sheet_fingerprint: object = "unread"
        self.rows: dict[Path, list[SpanRow]] = {}
        self._backed_up: set[Path] = set()
        self.read_sheet()
        nested = self.rows.keys() - paths
        nested_parents = {parent for path in nested for parent in path.parents}
        clips = nested | (set(paths) - nested_parents)
        self.videos = [CustomVideo(path, video_directory) for path in sorted(clips)]
        self._stem_counts = Counter(video.path.with_suffix("") for video in self.videos)
        for name in ("tracks", BACKUP_DIRECTORY_NAME, _STATE_DIRECTORY):
            self._check_contained(directory / name / "file")

    def _check_contained(self, path: Path) -> Path:
        if not path.parent.resolve().is_relative_to(self.directory.resolve()):
            raise InputError(
                f"{path.parent}: resolves outside {self.directory}; make it a real directory"
            )
        return path

    def get_state_path(self, video: CustomVideo | None, suffix: str) -> Path:
        """Return the path of a file in the state directory.

        Args:
            video: the video that the file belongs to, or None for a shared file.
            suffix: the text after the video's name, or the whole file name if ``video`` is None.
        """
        file_name = f"{video.name if video else ''}{suffix}"
        return self._check_contained(self.directory / _STATE_DIRECTORY / file_name)

    def _back_up_once(self, path: Path) -> Path:
        """Copy ``path`` to backups/ on first use, to preserve its content before this run."""
        if path not in self._backed_up and path.exists():
            timestamp = datetime.now().strftime("%Y-%m-%d_%H%M%S.%f")[:-3]
            backup_path = self._check_contained(
                self.directory
                / BACKUP_DIRECTORY_NAME
                / timestamp
                / path.relative_to(self.directory)
            )
            backup_path.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, backup_path)
        self._backed_up.add(path)
        return self._check_contained(path)

    def _remove_superseded(self, old_path: Path | None, new_path: Path) -> None:
        """Remove ``old_path`` after its content was written to ``new_path`` in another format."""
        if old_path and old_path != new_path and self._back_up_once(old_path).exists():
            is_directory = old_path.is_dir() and not old_path.is_symlink()
            (shutil.rmtree if is_directory else Path.unlink)(old_path)

    def read_sheet(self) -> bool:
        """Reload the spreadsheet if another program changed it, and return whether one did."""
        sheet = get_sheet_path(self.directory)
        fingerprint = get_file_fingerprint(sheet) if sheet.exists() else None
        if fingerprint == self._sheet_fingerprint:
            return False
        rows = read_rows_by_video(sheet, get_video_directory(self.directory)) if fingerprint else {}
        self.rows = {video.path: video_rows for video, video_rows in rows.items()}
        self._sheet_fingerprint = fingerprint
        self._backed_up.discard(sheet)  # so that external changes are backed up too
        return True

    def list_predicates(self) -> list[str]:
        """Return the predicates from vocabulary.json, from the page and from the spreadsheet."""
        vocabulary_path = self.directory / "vocabulary.json"
        added_path = self.get_state_path(None, "predicates.json")
        names = (
            list(read_vocabulary(vocabulary_path).predicates) if vocabulary_path.exists() else []
        )
        names += read_json(added_path, list[str]) if added_path.exists() else []
        used = deduplicate_names(row.predicate for rows in self.rows.values() for row in rows)
        return list(filter(None, dict.fromkeys([*names, *used])))

    def add_predicate(self, name: str) -> None:
        write_json(
            self.get_state_path(None, "predicates.json"),
            [*dict.fromkeys([*self.list_predicates(), name])],
        )

    def find_track_path(self, video: CustomVideo) -> Path | None:
        return VideoFinder(self.directory / "tracks", TRACK_SUFFIXES).find_path(video.name)

    def read_tracks(self, video: CustomVideo) -> VideoSceneGraph | None:
        if not (path := self.find_track_path(video)):
            return None
        file = TrackFile(
            path, self._format.for_graphs() if has_fixed_layout(path) else self._format
        )
        graph = unify_classes_by_track(read_tracks_with_ids(file, video))
        with prefix_input_errors(path):
            return attach_timestamps(graph, video)

    def write_tracks(self, video: CustomVideo, graph: VideoSceneGraph) -> None:
        """Write a video's tracks as a scene graph file, which replaces a file in any format.

        Args:
            video: the video whose track file is written.
            graph: the tracks.
        """
        old_path, name = self.find_track_path(video), Path(video.name)
        is_unique = self._stem_counts[video.path.with_suffix("")] == 1 and video.path.is_file()
        stem = name.with_suffix("") if is_unique else name
        new_path = self.directory / "tracks" / f"{stem}.json"
        if old_path:
            self._back_up_once(old_path)
        write_graphs(self._back_up_once(new_path), [replace(graph, video_id=video.name, tags=())])
        self._remove_superseded(old_path, new_path)

    def read_notes(self, video: CustomVideo) -> Notes:
        path = self.get_state_path(video, ".notes.json")
        return read_json(path, Notes) if path.exists() else Notes()

    def read_clip(self, video: CustomVideo, graph: VideoSceneGraph) -> Clip:
        """Build a clip from the spreadsheet's rows and the stored notes.

        Args:
            video: the video to read.
            graph: its tracks, which the rows refer to.
        """
        rows, notes, labels = self.rows.get(video.path, []), self.read_notes(video), []
        clip = Clip(
            graph, video.timeline, rejected=tuple(notes.rejected), drawn_keyframes=notes.drawn
        )
        with prefix_input_errors(get_sheet_path(self.directory)):
            split, tags = resolve_split(rows) if rows else notes.split, extract_tags(rows)
            for row in (row for row in rows if row.seconds or row.frames):
                with prefix_input_errors(f"line {row.line}"):
                    subject = clip.tracks.find_track(row.subject, row.subject_id)
                    target = clip.tracks.find_track(row.object, row.object_id)
                    first, last = resolve_frame_range(row, video.timeline)
                last = min(max(first, last), video.timeline.frame_count - 1)
                labels.append(Span(subject, row.predicate, target, min(first, last), last))
        is_empty = bool(rows) and all(row.is_empty for row in rows)
        clip = replace(clip, split=split, tags=tags, is_empty=is_empty)
        return clip.replace_spans(labels).replace_proposals(notes.proposals)

    def write_notes(self, video: CustomVideo, clip: Clip, model_fingerprint: str) -> None:
        """Write a clip's ``Notes``.

        Args:
            video: the video whose notes are written.
            clip: the source of the proposals, rejections, keyframes and split.
            model_fingerprint: identifies the model that made the proposals.
        """
        proposals = [span for span in clip.spans if span.is_proposed]
        notes = Notes(
            proposals,
            list(clip.rejected),
            dict(clip.drawn_keyframes),
            clip.split,
            model_fingerprint,
        )
        write_json(self.get_state_path(video, ".notes.json"), notes)

    def write_labels(self, video: CustomVideo, clip: Clip) -> None:
        """Rewrite the spreadsheet with new rows for one video.

        Args:
            video: the video whose rows are replaced.
            clip: the source of the labels, tags and split.
        """
        rows = self.rows | {video.path: _build_rows(clip, video.name)}
        old_path, new_path = get_sheet_path(self.directory), self.directory / SHEET_FILE_NAME
        self._back_up_once(old_path)
        write_rows(
            self._back_up_once(new_path), (row for path in sorted(rows) for row in rows[path])
        )
        self._remove_superseded(old_path, new_path)
        self.rows, self._sheet_fingerprint = rows, get_file_fingerprint(new_path)
