"""VidVRD and VidOR in their official layouts, as graphs over segments."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...errors import InputError, prefix_input_errors
from ...io.challenge import list_annotation_files, read_annotation
from ...structures import VideoRecord, Vocabulary
from ...utils.file_io import StrPath, join_safe_path
from ...utils.progress import create_progress_bar
from .data_directory import infer_vocabulary
from .label_cache import Splits, load_cached_splits
from .segments import build_segment_graph


@dataclass(frozen=True)
class ChallengeLayout:
    """The paths of a dataset in the VidVRD challenge's format, relative to its root."""

    name: str
    splits: dict[str, str]  # the annotation directory of each split
    video_directory: str
    is_partially_labeled: bool  # a segment with no relation is unknown, not negative

    def load_split(self, root: StrPath, split: str) -> list[VideoRecord]:
        """Return the records of one split.

        Args:
            root: the dataset's directory.
            split: a key of ``splits``, whose annotation directory must exist.
        """
        self._require_splits(root, [split])
        return [record.copy() for record in self.load_available_splits(root)[split]]

    def load_vocabulary(self, root: StrPath) -> Vocabulary:
        """Return the classes and predicates of all the splits that exist under ``root``."""
        records = next(iter(self.load_available_splits(root).values()))
        return infer_vocabulary([records[0]["graph"]])

    def load_available_splits(self, root: StrPath) -> Splits:
        root = Path(root).resolve()
        files = {
            split: list_annotation_files(root / self.splits[split])
            for split in self._require_splits(root, list(self.splits))
        }
        sources = [path for paths in files.values() for path in paths]
        return load_cached_splits(root, sources, partial(self._parse_splits, root, files))

    def _require_splits(self, root: StrPath, splits: list[str]) -> list[str]:
        """Return the ``splits`` that exist under ``root``; raise an ``InputError`` if none does."""
        available = [split for split in splits if Path(root, self.splits[split]).is_dir()]
        if not available:
            raise InputError(
                f"{Path(root, self.splits[splits[0]]).absolute()} is missing; put the annotations "
                f"there, or set DETECTRON2_DATASETS to the directory that contains {self.name}/"
            )
        return available

    def _parse_splits(self, root: Path, files: dict[str, list[Path]]) -> Splits:
        splits = {
            split: [
                self._read_record(root, path)
                for path in create_progress_bar(paths, f"Reading {self.name}_{split}", "video")
            ]
            for split, paths in files.items()
        }
        by_id: dict[str, VideoRecord] = {}
        for record in (record for records in splits.values() for record in records):
            first = by_id.setdefault(record["graph"].video_id, record)
            if first is not record:
                raise InputError(
                    f"{record['annotation_file']}: video {record['graph'].video_id!r} is also in "
                    f"{first['annotation_file']}; remove one of the two"
                )
        with prefix_input_errors(root):
            vocabulary = infer_vocabulary([record["graph"] for record in by_id.values()])
        for record in by_id.values():
            record["graph"] = record["graph"].in_vocabulary(vocabulary)
        return splits

    def _read_record(self, root: Path, path: Path) -> VideoRecord:
        annotation = read_annotation(path)
        with prefix_input_errors(path):
            graph = build_segment_graph(annotation.to_tracks(), annotation.to_spans())
            name = annotation.video_path or f"{annotation.video_id}.mp4"
            video = join_safe_path(root / self.video_directory, name)
        record = VideoRecord(graph=graph, file_name=str(video), annotation_file=str(path))
        if self.is_partially_labeled:
            record["labelled"] = np.bincount(graph.relation_frame, minlength=len(graph.frames)) > 0
        return record


VIDVRD = ChallengeLayout("vidvrd", {"train": "train", "test": "test"}, "videos", True)
VIDOR = ChallengeLayout(
    "vidor", {"train": "annotation/training", "val": "annotation/validation"}, "video", False
)
