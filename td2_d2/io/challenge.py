"""The VidVRD challenge's file formats: VidVRD and VidOR annotations, and predictions."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from ..errors import MAX_FRAME_SIDE, MAX_OBJECTS_PER_FRAME, InputError, prefix_input_errors
from ..structures import RelationSpan, TrackedRelations, Triplet, VideoSceneGraph, find_first_true
from ..structures.vocabulary import deduplicate_names, find_name_indices
from ..utils.file_io import StrPath, decode_json, get_content_suffix, open_output, read_json
from .graphs import check_graph

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Text = Annotated[str, msgspec.Meta(min_length=1)]
_Pixels = Annotated[int, msgspec.Meta(gt=0, le=MAX_FRAME_SIDE)]
_Corners = tuple[float, float, float, float]


class _Track(msgspec.Struct, gc=False):
    tid: _Count
    category: _Text


class _Box(msgspec.Struct, gc=False):
    xmin: float
    ymin: float
    xmax: float
    ymax: float


class _TrackedBox(msgspec.Struct, gc=False):
    tid: _Count
    bbox: _Box


class _Instance(msgspec.Struct, gc=False):
    subject_tid: _Count
    object_tid: _Count
    predicate: _Text
    begin_fid: _Count
    end_fid: _Count


class Annotation(msgspec.Struct, kw_only=True):
    """One video's official annotation file."""

    video_id: _Text
    video_path: str | None = None  # only VidOR has it
    frame_count: _Count  # can exceed the length of `trajectories`
    fps: Annotated[float, msgspec.Meta(gt=0)] | None = None
    width: _Pixels
    height: _Pixels
    objects: list[_Track] = msgspec.field(name="subject/objects")
    trajectories: list[Annotated[list[_TrackedBox], msgspec.Meta(max_length=MAX_OBJECTS_PER_FRAME)]]
    relation_instances: list[_Instance]

    def _check_references(self) -> None:
        tids = {track.tid for track in self.objects}
        if len(tids) < len(self.objects):
            raise InputError("duplicate tid in subject/objects; use a unique tid per track")
        hint = "is not in subject/objects; add it there"
        for frame, tracked_boxes in enumerate(self.trajectories):
            for tracked_box in tracked_boxes:
                if tracked_box.tid not in tids:
                    raise InputError(f"trajectories[{frame}]: the tid {tracked_box.tid} {hint}")
        for index, item in enumerate(self.relation_instances):
            if (tid := min({item.subject_tid, item.object_tid} - tids, default=None)) is not None:
                raise InputError(f"relation_instances[{index}]: the tid {tid} {hint}")
            if item.end_fid <= item.begin_fid:
                raise InputError(
                    f"relation_instances[{index}]: end_fid must be greater than begin_fid, got "
                    f"{item.end_fid} and {item.begin_fid}"
                )

    def to_tracks(self) -> VideoSceneGraph:
        """Return the validated boxes of ``trajectories`` as a graph. Object ids are tids."""
        tracked_boxes = list(chain.from_iterable(self.trajectories))
        categories = [track.category for track in self.objects]
        labels = deduplicate_names(categories)
        label_by_tid = dict(
            zip((t.tid for t in self.objects), find_name_indices(categories, labels))
        )
        frames = np.arange(len(self.trajectories))
        graph = VideoSceneGraph(
            self.video_id,
            self.width,
            self.height,
            self.fps,
            labels,
            frames=frames,
            object_frame=np.repeat(frames, list(map(len, self.trajectories))),
            object_id=np.array([item.tid for item in tracked_boxes], np.int64),
            object_label=np.array([label_by_tid[item.tid] for item in tracked_boxes], np.int64),
            boxes=_to_box_array([msgspec.structs.astuple(item.bbox) for item in tracked_boxes]),
            object_score=np.ones(len(tracked_boxes)),
        )
        check_graph(graph)
        return graph

    def to_spans(self) -> list[RelationSpan]:
        """Return ``relation_instances`` as spans."""
        category = {track.tid: track.category for track in self.objects}
        return [
            RelationSpan(
                item.subject_tid,
                item.object_tid,
                category[item.subject_tid],
                item.predicate,
                category[item.object_tid],
                item.begin_fid,
                item.end_fid,
                start_seconds=self.fps and item.begin_fid / self.fps,
                end_seconds=self.fps and item.end_fid / self.fps,
            )
            for item in self.relation_instances
        ]

    def to_tracked_relations(self) -> TrackedRelations:
        """Return the spans with their boxes, as input for evaluation."""
        spans, tracks = self.to_spans(), self.to_tracks()
        tids_with_boxes = set(np.unique(tracks.object_id).tolist())
        for index, span in enumerate(spans):
            if (
                tid := min({span.subject, span.object} - tids_with_boxes, default=None)
            ) is not None:
                raise InputError(
                    f"relation_instances[{index}]: the tid {tid} has no box; add its trajectory"
                )
        return TrackedRelations.from_spans(spans, tracks, clip=True)


def read_annotation(path: StrPath) -> Annotation:
    """Read an annotation file. ``tracks`` validates the boxes: call it in ``located(path)``."""
    annotation = read_json(path, Annotation)
    with prefix_input_errors(path):
        annotation._check_references()
    return annotation


def list_annotation_files(directory: StrPath) -> list[Path]:
    """Return the non-hidden JSON files under ``directory``, recursively."""
    paths = [
        path
        for path in sorted(Path(directory).rglob("*"))
        if get_content_suffix(path) == ".json" and not path.name.startswith(".")
    ]
    if not paths:
        raise InputError(
            f"{directory}: not a directory with .json annotation files; check the path"
        )
    return paths


class _Prediction(msgspec.Struct, gc=False):
    triplet: Triplet
    score: float
    duration: tuple[_Count, _Count]
    sub_traj: list[_Corners]
    obj_traj: list[_Corners]


class _Predictions(msgspec.Struct):
    results: dict[str, msgspec.Raw]  # decoded one video at a time, to limit memory use


def _to_box_array(boxes: list[_Corners]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)).reshape(-1, 4)


def _to_relations(items: list[_Prediction]) -> TrackedRelations:
    trajectories = [boxes for item in items for boxes in (item.sub_traj, item.obj_traj)]
    lengths = np.array(list(map(len, trajectories)), np.int64).reshape(-1, 2)
    durations = np.array([item.duration for item in items], np.int64).reshape(-1, 2)
    if (row := find_first_true((lengths != np.diff(durations)).any(1))) is not None:
        raise InputError(
            f"relation {row} has the duration {durations[row].tolist()}, but {lengths[row, 0]} "
            f"and {lengths[row, 1]} boxes; expected one box for each frame of [begin, end)"
        )
    starts = lengths.cumsum().reshape(-1, 2) - lengths
    boxes = _to_box_array(list(chain.from_iterable(trajectories)))
    inverted = (boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])
    if (row := find_first_true(inverted)) is not None:
        raise InputError(
            f"relation {np.searchsorted(starts[:, 0], row, 'right') - 1}: the box "
            f"{boxes[row].tolist()} is inverted; write x1, y1, x2, y2, not x, y, w, h"
        )
    scores = np.array([item.score for item in items], np.float64)
    return TrackedRelations([item.triplet for item in items], scores, durations, starts, boxes)


def read_predictions(path: StrPath) -> dict[str, TrackedRelations]:
    """Read a predictions file, and return each video's relations by video id."""
    videos = {}
    for video_id, raw in read_json(path, _Predictions).results.items():
        with prefix_input_errors(f"{path}: video {video_id!r}"):
            videos[video_id] = _to_relations(decode_json(bytes(raw), list[_Prediction]))
    return videos


def _to_predictions(relations: TrackedRelations) -> Iterator[_Prediction]:
    boxes = relations.boxes.round(2).tolist()
    columns = relations.scores.tolist(), relations.durations.tolist(), relations.starts.tolist()
    for triplet, score, (begin, end), starts in zip(relations.triplets, *columns):
        subject, target = (boxes[start : start + end - begin] for start in starts)
        yield _Prediction(triplet, score, (begin, end), subject, target)


def write_predictions(path: StrPath, videos: Mapping[str, TrackedRelations]) -> None:
    """Write predictions in the challenge's format.

    Args:
        path: the JSON file.
        videos: each video's relations by video id.
    """
    with open_output(path) as file:
        file.write(b'{"version":"VERSION 1.0","results":{')
        for index, (video_id, relations) in enumerate(videos.items()):
            entry = msgspec.json.encode({video_id: list(_to_predictions(relations))})
            if index > 0:
                file.write(b",")
            file.write(entry[1:-1])
        file.write(b"}}\n")
