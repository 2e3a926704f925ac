"""Scene graph files: one video per ``.json`` file, or one per line of ``.jsonl``."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import IO, Annotated, Any, Literal

import msgspec
import numpy as np

from ..errors import (
    MAX_BLANK_LINES,
    MAX_FEATURE_VALUES,
    MAX_FRAME_SIDE,
    MAX_OBJECTS_PER_FRAME,
    MAX_UNPACKED_BYTES,
    InputError,
    prefix_input_errors,
)
from ..structures import Columns, SpanJoining, VideoSceneGraph, Vocabulary, find_first_true
from ..structures.vocabulary import deduplicate_names, find_name_indices
from ..utils.file_io import (
    StrPath,
    decode_json,
    get_content_suffix,
    open_input,
    open_output,
    read_json,
)

logger = logging.getLogger(__name__)

_Id = Annotated[int, msgspec.Meta(ge=-(2**62), le=2**62)]
_Name = Annotated[str, msgspec.Meta(min_length=1)]
_Side = Annotated[int, msgspec.Meta(gt=0, le=MAX_FRAME_SIDE)]
_Float32 = Annotated[float, msgspec.Meta(ge=-3e38, le=3e38)]
_Feature = Annotated[list[_Float32], msgspec.Meta(min_length=1)] | _Float32
_SCORE_TOLERANCE = 1e-3  # by which a score may be outside [0, 1]
VIDEO_TRAILER = b"]}\n"  # follows a video's last frame


class _Object(msgspec.Struct, gc=False):
    id: _Id
    label: _Name
    box: tuple[float, float, float, float]
    score: float = 1.0
    features: dict[_Name, _Feature] | msgspec.UnsetType | None = msgspec.UNSET


class _StrictObject(_Object, gc=False, forbid_unknown_fields=True):
    pass


class _Relation(msgspec.Struct, gc=False):
    subject: _Id
    predicate: _Name
    object: _Id
    score: float = 1.0


class _Tag(msgspec.Struct, gc=False):
    subject: _Name
    predicate: _Name
    object: _Name


class _Frame[Decoded](msgspec.Struct, gc=False, omit_defaults=True, kw_only=True):
    """``Decoded`` is the type that objects are decoded to."""

    frame: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    time: Annotated[float, msgspec.Meta(ge=0)] | None = None
    objects: Annotated[list[Decoded], msgspec.Meta(max_length=MAX_OBJECTS_PER_FRAME)]
    relations: list[_Relation] | None = None


class _Video[Decoded](msgspec.Struct, omit_defaults=True, kw_only=True):
    format: Literal["td2-scene-graph/1"]
    video_id: _Name
    width: _Side
    height: _Side
    fps: Annotated[float, msgspec.Meta(gt=0)] | None = None
    span_joining: SpanJoining | None = None
    clip_labels: list[_Tag] = []
    frames: list[_Frame[Decoded]]


def is_graph_file(path: StrPath) -> bool:
    return get_content_suffix(path) in (".json", ".jsonl")


def read_vocabulary(path: StrPath) -> Vocabulary:
    return read_json(path, Vocabulary)


def read_graphs(path: StrPath, vocabulary: Vocabulary | None = None) -> list[VideoSceneGraph]:
    """Read and validate all videos of a scene graph file.

    Args:
        path: a ``.json`` or ``.jsonl`` file, optionally gzipped.
        vocabulary: if set, labels and predicates are converted to this vocabulary's indices.
    """
    graphs: dict[str, VideoSceneGraph] = {}
    unknown_fields: set[str] = set()

    def decode_video(document: bytes) -> _Video:
        """Decode a video, collecting unknown object fields until some have been found."""
        if not unknown_fields:
            with suppress(InputError):  # other errors are raised again below
                return decode_json(document, _Video[_StrictObject])
        video = decode_json(document, _Video[_Object])
        if not unknown_fields:
            for frame in decode_json(document, _Video[dict[str, Any]]).frames:
                unknown_fields.update(*frame.objects)
            unknown_fields.difference_update(_Object.__struct_fields__)
        return video

    def add_video(document: bytes) -> None:
        graph = _to_graph(decode_video(document))
        if graph.video_id in graphs:
            raise InputError(f"video {graph.video_id!r} comes twice; merge or rename them")
        graphs[graph.video_id] = graph.in_vocabulary(vocabulary) if vocabulary else graph

    with open_input(path) as file:
        if get_content_suffix(path) == ".jsonl":
            lines = iter(lambda: file.readline(MAX_UNPACKED_BYTES + 1), b"")
            for line_number, line in enumerate(lines, 1):
                if not line.isspace():
                    with prefix_input_errors(f"line {line_number}"):
                        add_video(line)
                elif line_number - len(graphs) > MAX_BLANK_LINES:
                    raise InputError(f"more than {MAX_BLANK_LINES} blank lines; remove them")
        else:
            add_video(file.read(MAX_UNPACKED_BYTES + 1))
        if not graphs:
            raise InputError("the file has no videos; write one scene graph per line")
    if unknown_fields:
        field_names = ", ".join(sorted(unknown_fields))
        logger.warning(
            f"{path}: objects have fields that are not read: {field_names:.200}. "
            'To pass numbers to a model, write them as "features": {"NAME": [0.4]}.'
        )
    return list(graphs.values())


def _build_name_column(names: list[str]) -> tuple[tuple[str, ...], np.ndarray]:
    spellings = list(set(names))
    table = deduplicate_names(spellings)
    index = dict(zip(spellings, find_name_indices(spellings, table).tolist()))
    return table, np.fromiter(map(index.__getitem__, names), np.int64, len(names))


def _build_feature_columns(video_id: str, frames: list[_Frame]) -> Columns:
    columns: Columns = {}
    object_count = sum(len(frame.objects) for frame in frames)
    start = value_count = 0
    for frame in frames:
        for row, item in enumerate(frame.objects, start):
            for name, value in item.features.items() if item.features else ():
                width = len(value) if isinstance(value, list) else 1
                if name not in columns:
                    if (value_count := value_count + object_count * width) > MAX_FEATURE_VALUES:
                        raise InputError(
                            f"video {video_id!r}: its features are over the limit of "
                            f"{MAX_FEATURE_VALUES:,} values; use fewer, or split the video"
                        )
                    columns[name] = np.full((object_count, width), np.nan)
                if width != columns[name].shape[1]:
                    raise InputError(
                        f"video {video_id!r}, frame {frame.frame}, object {item.id}: the feature "
                        f"{name!r} has length {width}, expected {columns[name].shape[1]}; "
                        "use one length for all objects"
                    )
                columns[name][row] = value
        start += len(frame.objects)
    return columns


def _to_graph(video: _Video) -> VideoSceneGraph:
    frames = sorted(video.frames, key=lambda frame: frame.frame)
    objects = list(chain.from_iterable(frame.objects for frame in frames))
    relations = list(chain.from_iterable(frame.relations or () for frame in frames))
    subjects: list[int] = []
    targets: list[int] = []
    start = 0
    for frame in frames:
        rows = {item.id: row for row, item in enumerate(frame.objects, start)}
        start += len(frame.objects)
        try:
            subjects += [rows[item.subject] for item in frame.relations or ()]
            targets += [rows[item.object] for item in frame.relations or ()]
        except KeyError as error:
            raise InputError(
                f"video {video.video_id!r}, frame {frame.frame}: a relation references id {error}, "
                "but no object in that frame has it; add the object or remove the relation"
            ) from None
    labels, object_label = _build_name_column([item.label for item in objects])
    predicates, relation_predicate = _build_name_column([item.predicate for item in relations])
    times = [frame.time for frame in frames]
    graph = VideoSceneGraph(
        video.video_id,
        video.width,
        video.height,
        video.fps,
        labels,
        predicates,
        frames=np.array([frame.frame for frame in frames], np.int64),
        times=None if None in times or not times else np.array(times),
        object_frame=np.repeat(np.arange(len(frames)), [len(frame.objects) for frame in frames]),
        object_id=np.array([item.id for item in objects], np.int64),
        object_label=object_label,
        boxes=np.array([item.box for item in objects], np.float64).reshape(-1, 4),
        object_score=np.array([item.score for item in objects], np.float64),
        relation_subject=np.array(subjects, np.int64),
        relation_predicate=relation_predicate,
        relation_object=np.array(targets, np.int64),
        relation_score=np.array([item.score for item in relations], np.float64),
        features=_build_feature_columns(video.video_id, frames),
        joining=video.span_joining or SpanJoining(),
        tags=tuple((tag.subject, tag.predicate, tag.object) for tag in video.clip_labels),
    )
    check_graph(graph)
    check_in_frame(graph)
    check_scores(graph)
    return graph


def check_scores(graph: VideoSceneGraph) -> None:
    """Reject scores outside [0, 1], which would invalidate products and thresholds."""
    columns = (graph.object_score, graph.object_frame), (graph.relation_score, graph.relation_frame)
    for scores, frame_rows in columns:
        if (row := find_first_true(np.abs(scores - 0.5) > 0.5 + _SCORE_TOLERANCE)) is not None:
            raise InputError(
                f"video {graph.video_id!r}, frame {graph.frames[frame_rows[row]]}: a score is "
                f"{scores[row]}; write scores from 0 to 1, not logits or percentages"
            )


def check_in_frame(graph: VideoSceneGraph) -> None:
    """Reject a graph in which over a third of the box centers are outside the frame.

    Some are allowed, because a tracker may follow an object past the edge.
    """
    centers = (graph.boxes[:, :2] + graph.boxes[:, 2:]) / 2
    outside = np.flatnonzero(((centers < 0) | (centers > (graph.width, graph.height))).any(1))
    if len(outside) > max(2, len(centers) / 3):
        raise InputError(
            f"video {graph.video_id!r}: {len(outside)} of {len(centers)} boxes lie mostly outside "
            f"the {graph.width}x{graph.height} frame, the first in frame "
            f"{graph.frames[graph.object_frame[outside[0]]]}, so they seem to be in another scale; "
            "use this video's pixels"
        )


def check_graph(graph: VideoSceneGraph) -> None:
    """Reject duplicate frames and ids, and boxes that are not pixel corners of this video."""

    def reject_rows(is_invalid: np.ndarray, problem: str) -> None:
        if (row := find_first_true(is_invalid)) is not None:
            raise InputError(
                f"video {graph.video_id!r}, frame {graph.frames[graph.object_frame[row]]}, "
                f"object {graph.object_id[row]} at {graph.boxes[row].tolist()}: {problem}"
            )

    if (row := find_first_true(np.diff(graph.frames) == 0)) is not None:
        frame = graph.frames[row]
        raise InputError(f"video {graph.video_id!r}: frame {frame} comes twice; merge the two")
    if not len(graph.boxes):
        return
    order = np.lexsort((graph.object_id, graph.object_frame))
    is_duplicate = np.zeros(len(order), bool)
    is_duplicate[order[1:]] = (np.diff(graph.object_id[order]) == 0) & (
        np.diff(graph.object_frame[order]) == 0
    )
    reject_rows(is_duplicate, "the id comes twice in this frame; use a unique id per object")
    low, high = graph.boxes[:, :2], graph.boxes[:, 2:]
    reject_rows(
        np.any(high < low, axis=1), "the box is inverted; write x1, y1, x2, y2, not x, y, w, h"
    )
    size = np.array([graph.width, graph.height])
    reject_rows(
        ~np.all((low >= -2 * size) & (high <= 3 * size), axis=1),
        f"the box lies far outside the {graph.width}x{graph.height} frame; use this video's pixels",
    )
    if 0 < graph.boxes.max() <= 1.5 and size.min() > 16:
        reject_rows(np.ones(1, bool), "all boxes lie between 0 and 1; write pixels, not fractions")


def _encode_frames(graph: VideoSceneGraph) -> bytes:
    """Encode the graph's frames as comma-separated JSON objects."""
    graph = graph.select_relations(np.argsort(graph.relation_frame, kind="stable"))
    objects = list(
        map(
            _Object,
            graph.object_id.tolist(),
            np.array(graph.labels, object)[graph.object_label].tolist(),
            graph.boxes.tolist(),
            graph.object_score.tolist(),
        )
    )
    for name, column in graph.features.items():
        for row in np.flatnonzero(~np.isnan(column).any(1)).tolist():
            objects[row].features = (objects[row].features or {}) | {name: column[row].tolist()}
    relations = list(
        map(
            _Relation,
            graph.object_id[graph.relation_subject].tolist(),
            np.array(graph.predicates, object)[graph.relation_predicate].tolist(),
            graph.object_id[graph.relation_object].tolist(),
            graph.relation_score.tolist(),
        )
    )
    edges = np.arange(len(graph.frames) + 1)
    object_offsets = np.searchsorted(graph.object_frame, edges).tolist()
    relation_offsets = np.searchsorted(graph.relation_frame, edges).tolist()
    frames = [
        _Frame(
            frame=number,
            time=None if graph.times is None else round(float(graph.times[row]), 6),
            objects=objects[object_offsets[row] : object_offsets[row + 1]],
            relations=relations[relation_offsets[row] : relation_offsets[row + 1]],
        )
        for row, number in enumerate(graph.frames.tolist())
    ]
    return msgspec.json.encode(frames)[1:-1]


class GraphWriter:
    """Writes videos chunk by chunk, so that memory use is independent of their length."""

    def __init__(self, file: IO[bytes], path: StrPath) -> None:
        self._file, self._path = file, path
        self._video_id: str | None = None
        self._has_frames = False

    def write(self, chunk: VideoSceneGraph) -> None:
        """Append the next chunk of the current video, or the first chunk of a new one."""
        if chunk.video_id != self._video_id:
            if self._video_id is not None and get_content_suffix(self._path) != ".jsonl":
                raise InputError(f"{self._path}: multiple videos require the suffix .jsonl")
            self.end_video()
            header: _Video = _Video(
                format="td2-scene-graph/1",
                video_id=chunk.video_id,
                width=int(chunk.width),
                height=int(chunk.height),
                fps=chunk.fps and float(chunk.fps),
                span_joining=None if chunk.joining == SpanJoining() else chunk.joining,
                clip_labels=[_Tag(*tag) for tag in chunk.tags],
                frames=[],
            )
            self._file.write(msgspec.json.encode(header).removesuffix(b"]}"))
            self._video_id = chunk.video_id
        if len(chunk.frames):
            self._file.write((b"," if self._has_frames else b"") + _encode_frames(chunk))
            self._has_frames = True

    def end_video(self) -> None:
        if self._video_id is not None:
            self._file.write(VIDEO_TRAILER)
        self._video_id, self._has_frames = None, False


def write_graphs(path: StrPath, graphs: Iterable[VideoSceneGraph]) -> None:
    """Write a scene graph file atomically.

    Args:
        path: a ``.json`` file for one video, or ``.jsonl`` for any number; optionally ``.gz``.
        graphs: complete videos, or their consecutive chunks.
    """
    with open_output(path) as file:
        writer = GraphWriter(file, path)
        for graph in graphs:
            writer.write(graph)
        writer.end_video()
