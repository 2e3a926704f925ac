"""Lookup of a video's files in a directory, by its name in a spreadsheet or scene graph file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...errors import InputError
from ...io.video.names import VideoNameIndex, split_path
from ...utils.file_io import join_safe_path

_SIDECAR_SUFFIXES = (".csv", ".json", ".srt", ".txt", ".vtt", ".xlsx", ".xml")


class VideoFinder:
    """Finds a video, image or frame directory by name, matching as ``VideoNameIndex`` does.

    Directory listings are cached.

    Args:
        directory: the root of the search.
        suffixes: if not empty, find instead the file that is named after the video and has one of
            these suffixes, or the directory that is named after it.
    """

    def __init__(self, directory: Path, suffixes: Sequence[str] = ()) -> None:
        self._directory, self._suffixes = directory, suffixes
        self._listings: dict[tuple[Path, bool], tuple[VideoNameIndex, dict[str, list[Path]]]] = {}

    def find_path(self, video_id: str) -> Path | None:
        """Return the path for ``video_id``, or None. An ambiguous name raises an ``InputError``."""
        join_safe_path(self._directory, video_id)  # rejects a name that escapes the directory
        path, components = self._directory, split_path(video_id)
        for depth, component in enumerate(components, 1):
            names, paths = self._list_directory(path, is_last=depth == len(components))
            matches = [
                entry for name in names.find_best_matches(component) for entry in paths[name]
            ]
            if not matches:
                return None
            if len(matches) > 1:
                first, second = matches[0].name, matches[1].name
                if self._suffixes:
                    raise InputError(f"{path}: it has both {first} and {second}; keep one")
                raise InputError(
                    f"{path}: video {video_id!r} could be {first} or {second}; remove one, or use "
                    "the full file name as the video_id"
                )
            path = matches[0]
        return path

    def _list_directory(
        self, directory: Path, is_last: bool
    ) -> tuple[VideoNameIndex, dict[str, list[Path]]]:
        if (directory, is_last) not in self._listings:
            paths = defaultdict(list)
            for entry in sorted(directory.glob("*")):
                if (
                    name := self._get_video_name(entry)
                    if is_last
                    else entry.is_dir() and entry.name
                ):
                    paths[name].append(entry)
            self._listings[directory, is_last] = VideoNameIndex(paths), paths
        return self._listings[directory, is_last]

    def _get_video_name(self, entry: Path) -> str | None:
        """Return the name of the video that ``entry`` is or belongs to, or None."""
        if not self._suffixes:
            return None if entry.suffix.lower() in _SIDECAR_SUFFIXES else entry.name
        if entry.is_dir():  # contains one file per frame
            return entry.name
        matching_suffixes = [
            suffix for suffix in self._suffixes if entry.name.lower().endswith(suffix)
        ]
        return entry.name[: -len(matching_suffixes[0])] if matching_suffixes else None
