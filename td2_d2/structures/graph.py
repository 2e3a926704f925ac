"""A video's objects and relations, frame by frame, as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import msgspec
import numpy as np

from ..errors import InputError, format_names
from .columns import Columns, cat_columns, check_rows, take_rows
from .indexing import concatenate_ranges, find_first_true, renumber_rows
from .vocabulary import Vocabulary, find_name_indices

_OBJECT_COLUMNS = ("object_frame", "object_id", "object_label", "boxes", "object_score")
_RELATION_COLUMNS = ("relation_subject", "relation_predicate", "relation_object", "relation_score")
_MAX_PRINTED_TRIPLETS = 10


def _make_empty_field(dtype: type = np.int64, *shape: int) -> Any:
    return field(default_factory=lambda: np.zeros((0, *shape), dtype))


class SpanJoining(msgspec.Struct, frozen=True, omit_defaults=True):
    """The settings that merge a graph's frame-level relations into spans. See ``SpanSettings``."""

    max_gap: Annotated[float, msgspec.Meta(ge=0)] = 0
    fps: Annotated[float, msgspec.Meta(ge=0, le=1e6)] = 0.0
    reach: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0
    unbridged: tuple[str, ...] = ()  # the predicates to which ``max_gap`` does not apply
    length: Annotated[int, msgspec.Meta(ge=0, lt=2**31)] = 0  # the video's frame count, if known
    # (id, interval in video frames) of each track that is sampled more sparsely than the graph.
    steps: tuple[tuple[int, Annotated[int, msgspec.Meta(ge=0, lt=2**31)]], ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class VideoSceneGraph:
    """Labels or predictions for F frames, N objects and R relations.

    Frames are in ascending order, and objects are sorted by frame. Relations are in any order,
    and have the same direction as in a file (``table in_front_of person``).
    """

    video_id: str
    width: int
    height: int
    fps: float | None = None
    labels: tuple[str, ...] = ()  # the names that object_label indexes
    predicates: tuple[str, ...] = ()  # the names that relation_predicate indexes

    frames: np.ndarray = _make_empty_field()  # (F,) zero-based numbers of decoded frames
    times: np.ndarray | None = None  # (F,) presentation timestamps in seconds

    object_frame: np.ndarray = _make_empty_field()  # (N,) row of `frames`
    object_id: np.ndarray = _make_empty_field()  # (N,) unique within a frame
    object_label: np.ndarray = _make_empty_field()  # (N,)
    boxes: np.ndarray = _make_empty_field(np.float64, 4)  # (N, 4) x1, y1, x2, y2
    object_score: np.ndarray = _make_empty_field(np.float64)  # (N,)

    relation_subject: np.ndarray = _make_empty_field()  # (R,) object row
    relation_predicate: np.ndarray = _make_empty_field()  # (R,)
    relation_object: np.ndarray = _make_empty_field()  # (R,) object row
    relation_score: np.ndarray = _make_empty_field(np.float64)  # (R,) of the predicate alone

    # Additional inputs of a model, each (N, D). An object that lacks one has a row of NaN.
    features: Columns = field(default_factory=dict)

    joining: SpanJoining = SpanJoining()

    # Subject class, predicate and object class of relations whose pair and time are unknown.
    tags: tuple[tuple[str, str, str], ...] = ()

    def __post_init__(self) -> None:
        check_rows(self.features, len(self.boxes), "objects")

    def __repr__(self) -> str:
        track_count = len(np.unique(self.object_id))
        return (
            f"VideoSceneGraph({self.video_id!r}, {self.width}x{self.height}, "
            f"{len(self.frames):,} frames, {track_count:,} tracks, "
            f"{len(self.relation_score):,} frame-level relations)"
        )

    def __str__(self) -> str:
        """Summarize the graph, and list its most frequent triplets with their frame counts."""
        subjects, objects = self.object_label[[self.relation_subject, self.relation_object]]
        rows = np.c_[subjects, self.relation_predicate, objects, self.relation_frame]
        triplets, counts = np.unique(np.unique(rows, axis=0)[:, :3], axis=0, return_counts=True)
        lines = [repr(self)]
        for row in np.argsort(-counts, kind="stable")[:_MAX_PRINTED_TRIPLETS]:
            subject, predicate, object_label = triplets[row]
            triplet = (
                f"{self.labels[subject]} {self.predicates[predicate]} {self.labels[object_label]}"
            )
            lines.append(f"  {triplet}: {counts[row]:,} frames")
        if len(counts) > _MAX_PRINTED_TRIPLETS:
            lines.append(f"  and {len(counts) - _MAX_PRINTED_TRIPLETS:,} more triplets")
        return "\n".join(lines)

    @property
    def seconds(self) -> np.ndarray | None:
        """The (F,) ``times``, or else ``frames / fps``, or None if neither is available."""
        return self.frames / self.fps if self.times is None and self.fps else self.times

    @property
    def is_photograph(self) -> bool:
        """Whether the graph has only frame 0, and no timestamp."""
        return self.seconds is None and self.frames.tolist() == [0]

    @property
    def relation_frame(self) -> np.ndarray:
        """The (R,) row of ``frames`` of each relation."""
        return self.object_frame[self.relation_subject]

    @property
    def triplet_score(self) -> np.ndarray:
        """The (R,) product of the subject, predicate and object scores, which ranks relations."""
        pair_score = (
            self.object_score[self.relation_subject] * self.object_score[self.relation_object]
        )
        return pair_score * self.relation_score

    def in_vocabulary(self, vocabulary: Vocabulary) -> "VideoSceneGraph":
        """Return the graph with the class and predicate indices of ``vocabulary``.

        Raises:
            InputError: an object's class or a relation's predicate is not in ``vocabulary``.
        """
        if self.labels == vocabulary.objects and self.predicates == vocabulary.predicates:
            return self
        return replace(
            self,
            labels=vocabulary.objects,
            predicates=vocabulary.predicates,
            object_label=self._remap_indices(
                "class", self.labels, vocabulary.objects, self.object_label, self.object_frame
            ),
            relation_predicate=self._remap_indices(
                "predicate",
                self.predicates,
                vocabulary.predicates,
                self.relation_predicate,
                self.relation_frame,
            ),
        )

    def _remap_indices(
        self,
        name_type: str,
        names: Sequence[str],
        vocabulary_names: Sequence[str],
        indices: np.ndarray,
        frame_rows: np.ndarray,
    ) -> np.ndarray:
        remapped = find_name_indices(names, vocabulary_names)[indices]
        if (row := find_first_true(remapped < 0)) is not None:
            raise InputError(
                f"video {self.video_id!r}, frame {self.frames[frame_rows[row]]}: the {name_type} "
                f"{names[indices[row]]!r} is not in the vocabulary "
                f"({format_names(vocabulary_names, 12)}); correct it, or use a vocabulary that has "
                "it"
            )
        return remapped

    def relation_pairs(self, vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
        """Return the (R,) subject rows and object rows, swapped for reversed predicate groups."""
        is_reversed = vocabulary.is_reversed[self.relation_predicate]
        return (
            np.where(is_reversed, self.relation_object, self.relation_subject),
            np.where(is_reversed, self.relation_subject, self.relation_object),
        )

    def select_relations(self, keep: np.ndarray) -> "VideoSceneGraph":
        """Return the graph with only the relations in ``keep``, a mask or an array of rows."""
        return replace(self, **{name: getattr(self, name)[keep] for name in _RELATION_COLUMNS})

    def select_objects(self, keep: np.ndarray) -> "VideoSceneGraph":
        """Return the graph with only the objects in the mask ``keep`` and their relations."""
        rows = renumber_rows(keep)
        graph = self.select_relations(keep[self.relation_subject] & keep[self.relation_object])
        return replace(
            graph,
            relation_subject=rows[graph.relation_subject],
            relation_object=rows[graph.relation_object],
            **self._take_object_columns(keep),
        )

    def _take_object_columns(self, rows: np.ndarray) -> dict[str, Any]:
        columns = {name: getattr(self, name)[rows] for name in _OBJECT_COLUMNS}
        return columns | {"features": take_rows(self.features, rows)}

    def with_relations_of(self, other: "VideoSceneGraph") -> "VideoSceneGraph":
        """Append the relations of ``other``, which has the same objects and names, to a copy."""
        columns = {
            name: np.r_[getattr(self, name), getattr(other, name)] for name in _RELATION_COLUMNS
        }
        return replace(self, **columns)

    def without_relations(self) -> "VideoSceneGraph":
        """Return the graph with all its objects and no relations."""
        return self.select_relations(np.zeros(0, np.int64))

    def objects_in(self, rows: np.ndarray) -> "VideoSceneGraph":
        """Return a graph of these ``rows`` of ``frames``, with their objects and no relations.

        Unlike ``select_frames``, it does not scan the whole video.
        """
        starts, stops = np.searchsorted(self.object_frame, [rows, rows + 1])
        columns = self._take_object_columns(concatenate_ranges(starts, stops - starts))
        columns["object_frame"] = np.repeat(np.arange(len(rows)), stops - starts)
        times = None if self.times is None else self.times[rows]
        return replace(self.without_relations(), frames=self.frames[rows], times=times, **columns)

    def in_frame_order(self) -> "VideoSceneGraph":
        """Return the graph with its frames sorted by number and its objects sorted by frame."""
        frame_order = np.argsort(self.frames, kind="stable")
        object_frame = np.argsort(frame_order)[self.object_frame]
        object_order = np.argsort(object_frame, kind="stable")
        new_row = np.argsort(object_order)
        return replace(
            self,
            frames=self.frames[frame_order],
            times=None if self.times is None else self.times[frame_order],
            relation_subject=new_row[self.relation_subject],
            relation_object=new_row[self.relation_object],
            **self._take_object_columns(object_order)
            | {"object_frame": object_frame[object_order]},
        )

    def select_frames(self, keep: np.ndarray) -> "VideoSceneGraph":
        """Return the graph with only the frames in the mask ``keep``."""
        graph = self.select_objects(keep[self.object_frame])
        return replace(
            graph,
            frames=self.frames[keep],
            times=None if self.times is None else self.times[keep],
            object_frame=renumber_rows(keep)[graph.object_frame],
        )

    @staticmethod
    def cat(parts: Sequence["VideoSceneGraph"]) -> "VideoSceneGraph":
        """Concatenate consecutive chunks of a video. Each may only append to ``labels``."""
        if len(parts) == 1:
            return parts[0]
        frame_starts = np.cumsum([0] + [len(chunk.frames) for chunk in parts])
        object_starts = np.cumsum([0] + [len(chunk.boxes) for chunk in parts])
        starts = {
            "object_frame": frame_starts,
            "relation_subject": object_starts,
            "relation_object": object_starts,
        }
        names = ["frames", *_OBJECT_COLUMNS, *_RELATION_COLUMNS]
        if all(chunk.times is not None for chunk in parts):
            names.append("times")
        features = cat_columns([chunk.features for chunk in parts], np.diff(object_starts))
        columns: dict[str, Any] = {"times": None, "features": features, "labels": parts[-1].labels}
        for name in names:
            arrays = [getattr(chunk, name) for chunk in parts]
            if name in starts:
                arrays = [array + start for array, start in zip(arrays, starts[name])]
            columns[name] = np.concatenate(arrays)
        return replace(parts[0], **columns)
