"""Conversion of a directory of videos, tracks and a spreadsheet of relation spans to a dataset."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from ...errors import InputError, format_names, prefix_input_errors
from ...io.graphs import read_vocabulary, write_graphs
from ...io.tabular.span_table import SpanRow
from ...io.tracks.reader import TrackFile, TrackFormat, has_fixed_layout
from ...io.video.discovery import list_videos
from ...io.video.names import VideoNameIndex
from ...io.video.sources import FrameSource
from ...structures import VideoSceneGraph, attach_track_steps, unify_classes_by_track
from ...utils.file_io import StrPath, open_output, write_json
from ...utils.progress import create_progress_bar
from .clip_labels import check_classes, extract_tags, find_unpaired_tags, get_class_names
from .custom_directory import (
    TRACK_SUFFIXES,
    CustomVideo,
    attach_timestamps,
    get_sheet_path,
    get_video_directory,
    read_rows_by_video,
    read_tracks_with_ids,
    resolve_split,
)
from .data_directory import SPLITS
from .finder import VideoFinder
from .label_summary import (
    describe_label,
    describe_rows,
    describe_splits,
    describe_tags,
    describe_tracks,
    format_label_list,
)
from .span_labels import SpanLabel, label_with_spans

_REPORT_FILE = "prepared_rows.txt"

FindTracks = Callable[[tuple[str, ...]], Callable[[FrameSource, str], VideoSceneGraph]]
"""Maps class names to a function from (video source, video id) to the tracks of those classes."""


def prepare_custom_labels(
    directory: StrPath,
    output: StrPath,
    format: TrackFormat | None = None,
    max_cut: float = 50,
    class_map: Mapping[str, str | None] | None = None,
    find_tracks: FindTracks | None = None,
) -> str:
    """Validate a directory of labeled videos, write a ``--data`` directory, and return a summary.

    Nothing is written unless all inputs are valid.

    Args:
        directory: contains ``videos/``, ``relations.csv`` and optionally ``tracks/``.
        output: the output directory.
        format: how to read the files in ``tracks/``.
        max_cut: the percentage of its span that a row may lose because a track lacks boxes.
        class_map: maps a class to its new name, or to None to drop its boxes.
        find_tracks: builds the tracker that is used if there is no ``tracks/``.
    """
    directory, output = Path(directory), Path(output)
    sheet, video_directory = get_sheet_path(directory), get_video_directory(directory)
    for required_path in (sheet,) if find_tracks else (sheet, directory / "tracks"):
        if not required_path.exists():
            raise InputError(
                f"{required_path}: it is missing; the directory needs videos/ and relations.csv, "
                "and tracks/ if you supply the boxes"
            )
    link = output / "videos"
    if video_directory == directory and link.resolve().parent == directory.resolve():
        raise InputError(f"{output}: it contains the input videos; choose another --output")
    if link.exists() and not link.samefile(video_directory):
        raise InputError(f"{link}: exists and is not {video_directory}; choose another --output")

    vocabulary_path = directory / "vocabulary.json"
    vocabulary = read_vocabulary(vocabulary_path) if vocabulary_path.exists() else None
    video_rows = read_rows_by_video(sheet, video_directory)
    all_rows = [row for rows in video_rows.values() for row in rows]
    with prefix_input_errors(
        sheet
    ):  # report errors in the sheet and the tracks before any slow step
        video_splits = {video: resolve_split(rows) for video, rows in video_rows.items()}
        if "train" not in video_splits.values():
            raise InputError("no row is for training; add some, with the split train")
        video_tags = {video: extract_tags(rows) for video, rows in video_rows.items()}
    files: dict[CustomVideo, TrackFile] = {}
    if find_tracks and not (directory / "tracks").exists():
        tracks = _detect_tracks(find_tracks, list(video_rows), all_rows, sheet)
    else:
        files = _open_track_files(directory / "tracks", list(video_rows), format or TrackFormat())
        tracks = _read_tracks(files, class_map or {})
    with prefix_input_errors(sheet):
        check_classes(all_rows, tracks.values())
    splits: dict[str, list[VideoSceneGraph]] = {}
    labels: list[SpanLabel] = []
    unpaired: list[SpanRow] = []
    for video, rows in video_rows.items():
        graph, split = replace(tracks.pop(video), tags=video_tags[video]), video_splits[video]
        if files:
            with prefix_input_errors(files[video].path):
                graph = attach_timestamps(graph, video)
        if spans := [row for row in rows if row.seconds or row.frames]:
            with prefix_input_errors(sheet):
                graph, video_labels = label_with_spans(graph, spans, video.timeline)
            labels += video_labels
        else:
            graph = replace(graph.without_relations(), predicates=())
        unpaired += find_unpaired_tags(graph, rows)
        with prefix_input_errors(vocabulary_path):
            graph = graph.in_vocabulary(vocabulary) if vocabulary else graph
        splits.setdefault(split, []).append(attach_track_steps(unify_classes_by_track(graph)))
    labels.sort(key=lambda label: label.row.line)
    with prefix_input_errors(sheet):
        _check_cuts(labels, max_cut)
    for split in SPLITS:
        if split not in splits and (stale_file := output / f"{split}.jsonl.gz").exists():
            raise InputError(
                f"{stale_file}: {sheet.name} has no such split; remove this earlier file"
            )

    for split, graphs in splits.items():
        write_graphs(output / f"{split}.jsonl.gz", graphs)
    with open_output(output / _REPORT_FILE) as file:
        file.write("".join(f"{describe_label(label)}\n" for label in labels).encode())
    if vocabulary and not output.samefile(directory):
        write_json(output / "vocabulary.json", vocabulary)
    if not link.exists():
        link.unlink(missing_ok=True)  # a dangling symlink
        link.symlink_to(os.path.relpath(video_directory.resolve(), output.resolve()), True)
    lines = [
        f"Wrote {output}; train on it with `td2 train --data {output} ...`.",
        *describe_tracks(files.values()),
        *describe_splits(splits),
        *describe_rows(labels, output / _REPORT_FILE),
        *describe_tags(all_rows, unpaired),
    ]
    if renamed := [str(file.path) for video, file in files.items() if _is_renamed(file, video)]:
        lines.append(f"Used, though they name another video: {format_names(renamed)}")
    unused = _list_unused(video_directory, {video.path for video in video_rows})
    if video_directory == directory:  # list only videos, not the labels next to them
        unused = sorted({path.name for path in list_videos(directory)[0]}.intersection(unused))
    if unused:
        lines.append(
            f"Left out, because {sheet.name} has no row for them: {format_names(unused, 50)}"
        )
    return "\n".join(lines)


def _detect_tracks(
    find_tracks: FindTracks, videos: list[CustomVideo], rows: list[SpanRow], sheet: Path
) -> dict[CustomVideo, VideoSceneGraph]:
    if not (classes := get_class_names(rows)):
        raise InputError(f"{sheet}: it names no class to find; name some, or add tracks/")
    sources, find_video_tracks = [video.source for video in videos], find_tracks(classes)
    items = create_progress_bar(list(zip(videos, sources)), "Finding tracks", "video")
    return {video: find_video_tracks(source, video.name) for video, source in items}


def _list_unused(directory: Path, used: set[Path]) -> list[str]:
    """List the unused entries of ``directory`` and of its subdirectories with ``used`` videos."""
    ancestors = {
        parent for path in used for parent in path.parents if parent.is_relative_to(directory)
    }
    entries = {entry for parent in ancestors for entry in parent.glob("[!.]*")}
    return sorted(entry.relative_to(directory).as_posix() for entry in entries - used - ancestors)


def _open_track_files(
    directory: Path, videos: list[CustomVideo], format: TrackFormat
) -> dict[CustomVideo, TrackFile]:
    """Return each video's track file. Two videos must not resolve to the same file."""
    finder = VideoFinder(directory, TRACK_SUFFIXES)
    owners: dict[Path, CustomVideo] = {}
    for video in videos:
        if not (path := finder.find_path(video.name)):
            raise InputError(
                f"{directory / video.name.removesuffix(video.path.suffix)}.csv: it is missing; "
                f"add the boxes of {video.name} (.csv, .txt, .json or .xml)"
            )
        if owners.setdefault(path, video) is not video:
            raise InputError(
                f"{path}: it could be for {owners[path].name} or {video.name}; give each its own "
                f"file, such as {video.path.name}{path.suffix}"
            )

    # Scene graph files may be mixed with tables; column, box and frame options do not apply.
    graph_format = format if all(map(has_fixed_layout, owners)) else format.for_graphs()
    files = {
        video: TrackFile(path, graph_format if has_fixed_layout(path) else format)
        for path, video in owners.items()
    }
    file_by_first_class = {file.first_class: file.path.name for file in files.values()}
    if 0 in file_by_first_class and 1 in file_by_first_class:
        raise InputError(
            f"{directory}: classes seem to count from 0 in {file_by_first_class[0]}, and from 1 in "
            f"{file_by_first_class[1]}; give --first-class 0 or --first-class 1"
        )
    return files


def _is_renamed(file: TrackFile, video: CustomVideo) -> bool:
    return bool(file.video_ids) and not VideoNameIndex(file.video_ids).has_match(video.name)


def _read_tracks(
    files: dict[CustomVideo, TrackFile], class_map: Mapping[str, str | None]
) -> dict[CustomVideo, VideoSceneGraph]:
    labeled_names = VideoNameIndex(video.name for video in files)
    tracks = {}
    for video, file in files.items():
        # A file may use its video's former name, unless another labeled video has that name.
        is_only_video = not any(map(labeled_names.has_match, file.video_ids)) or bool(
            file.format.video_id
        )
        tracks[video] = read_tracks_with_ids(file, video, class_map, is_only_video)
    return tracks


def _check_cuts(labels: list[SpanLabel], max_cut: float) -> None:
    truncated = [
        label
        for label in labels
        if round(100 * label.cut_length / (label.end - label.start or 1), 1) > max_cut
    ]
    if truncated:
        problem = (
            f"these rows run past their tracks, and would lose over {max_cut:g}% of their spans. "
            "Shorten each, add the boxes, or write another row if the object continues under "
            "another id; --max-cut 100 keeps the truncated spans"
        )
        raise InputError("\n".join([problem, *format_label_list(truncated)]))
