"""The frozen encoder's output and the relation head's input."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from ..errors import MAX_PAIRS_PER_FRAME, InputError
from .columns import Columns, cat_columns, check_rows, take_rows
from .graph import VideoSceneGraph
from .indexing import find_first_true, renumber_rows
from .statistics import find_candidate_pairs
from .timeline import to_ticks

_FRAME_COLUMNS = ("frame_number", "frame_clip", "frame_time", "frame_tick", "frame_stretch")
_OBJECT_COLUMNS: tuple[str, ...]
_OBJECT_COLUMNS = ("object_frame", "boxes", "probs", "label", "score", "track", "appearance")
_OBJECT_COLUMNS += ("given_id", "output_label")
_PAIR_COLUMNS = ("pairs", "pair_union", "targets", "pair_labelled", "pair_tag")
_COLUMNS = (*_FRAME_COLUMNS, *_OBJECT_COLUMNS, *_PAIR_COLUMNS, "union", "clip_weight")


def as_tensor(array: np.ndarray | torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Return ``array`` as a tensor on the device of ``like``, using a non-blocking copy.

    Args:
        array: the data to copy.
        like: supplies the device and, if ``array`` is floating-point, the dtype.
    """
    tensor = torch.as_tensor(array)
    dtype = like.dtype if tensor.is_floating_point() else None
    return tensor.to(like.device, dtype, non_blocking=True)


def check_pair_count(
    frames: np.ndarray, object_frame: np.ndarray, label: np.ndarray, subject: int | None
) -> None:
    """Raise InputError if a frame exceeds ``MAX_PAIRS_PER_FRAME``, without building its pairs.

    Args:
        frames: (F,) frame numbers, for the error message.
        object_frame, label: (N,) each object's frame row and class.
        subject: the only class that can be a subject, or None if every class can.
    """
    object_counts = np.bincount(object_frame)
    subject_counts = (
        object_counts if subject is None else np.bincount(object_frame, label == subject)
    )
    if (
        row := find_first_true(subject_counts * (object_counts - 1) > MAX_PAIRS_PER_FRAME)
    ) is not None:
        raise InputError(
            f"frame {frames[row]}: its {object_counts[row]} objects form more than the "
            f"limit of {MAX_PAIRS_PER_FRAME} pairs; remove objects from the input"
        )


class Extras(Columns):
    """A dict of named input columns. ``extras[name]`` raises InputError if any value is missing.

    For an optional input, ``extras.get(name)`` returns the column with a row of NaN for each object
    that lacks it, or None if no object has it.
    """

    def __getitem__(self, name: str) -> np.ndarray:
        column = self.get(name)
        if column is None or np.isnan(column).any():
            raise InputError(
                f"the model reads the feature {name!r}, which {'all' if column is None else 'some'}"
                ' objects lack; add it to "features" of each object in the scene graph file. '
                "Detected objects have no features"
            )
        return column


@dataclass(frozen=True, eq=False)
class ClipFeatures:
    """F frames, N objects and P pairs of one or more clips, as flat tables.

    Frames are sorted by clip, objects by frame, and pairs by subject. Only ``appearance`` and
    ``union`` are tensors. The other columns are NumPy arrays, so that a head can compute its
    indices on the CPU without synchronizing with a GPU.

    ``extras`` and ``pair_extras`` hold additional inputs by name, with one row for each object or
    pair. They are sliced, batched and cached with the other columns. A graph's ``features`` are
    copied to ``extras``, and an encoder may add to both.
    """

    frame_number: np.ndarray  # (F,) in the video
    frame_clip: np.ndarray  # (F,) 0, 0, ..., 1, 1, ...
    frame_time: np.ndarray  # (F,) seconds, or NaN

    object_frame: np.ndarray  # (N,) frame row
    boxes: np.ndarray  # (N, 4) in the video's pixels
    probs: np.ndarray  # (N, classes) without background; one-hot for input classes
    label: np.ndarray  # (N,) the input or detected class; in training the true class, or -1
    score: np.ndarray  # (N,)
    track: np.ndarray  # (N,) shared by linked objects of one clip; before linking, the input id

    pairs: np.ndarray  # (P, 2) object rows

    appearance: torch.Tensor | None = None  # (N, D)
    union: torch.Tensor | None = None  # (U, channels, side, side); (i, j) and (j, i) share a row
    pair_union: np.ndarray | None = None  # (P,) row of `union`

    targets: np.ndarray | None = None  # (P, predicates) bool
    pair_labelled: np.ndarray | None = None  # (P,) bool; the loss ignores unlabeled pairs
    # (P, predicates) the index of the video-level tag that this relation matches, or -1
    pair_tag: np.ndarray | None = None
    clip_weight: np.ndarray | None = None  # (clips,) in the loss; 1 by default

    extras: Columns = field(default_factory=dict)  # each (N, ...)
    pair_extras: Columns = field(default_factory=dict)  # each (P, ...)

    # (F,) time in frames of the model's rate, INPUT.FPS. If None, frame numbers are used.
    frame_tick: np.ndarray | None = None
    # (F,) at inference, an index shared by the interleaved clips of one segment of a video
    frame_stretch: np.ndarray | None = None
    given_id: np.ndarray | None = None  # (N,) the id in the results, if not `track`
    output_label: np.ndarray | None = None  # (N,) the class in the results, if not `label`

    def __post_init__(self) -> None:
        for name, count, unit in (
            ("extras", len(self.boxes), "objects"),
            ("pair_extras", len(self.pairs), "pairs"),
        ):
            columns = Extras({key: np.asarray(value) for key, value in getattr(self, name).items()})
            check_rows(columns, count, unit)
            object.__setattr__(self, name, columns)

    @classmethod
    def from_graph(cls, graph: VideoSceneGraph) -> "ClipFeatures":
        """Return one clip with the objects of ``graph`` and no pairs."""
        frame_count = len(graph.frames)
        return cls(
            frame_number=graph.frames,
            frame_clip=np.zeros(frame_count, np.int64),
            frame_time=np.full(frame_count, np.nan) if graph.times is None else graph.times,
            object_frame=graph.object_frame,
            boxes=graph.boxes,
            probs=(graph.object_label[:, None] == np.arange(len(graph.labels))).astype(np.float32),
            label=graph.object_label,
            score=graph.object_score,
            track=graph.object_id,
            pairs=np.zeros((0, 2), np.int64),
            extras={name: column.astype(np.float32) for name, column in graph.features.items()},
        )

    def with_ticks(self, video_fps: float | None, fps: float) -> "ClipFeatures":
        """Return this single clip with ``frame_tick`` set.

        Args:
            video_fps: the video's frame rate, used if ``frame_time`` has NaN.
            fps: ticks per second. If it is at most 0, the clip is returned unchanged.
        """
        if fps <= 0:
            return self
        seconds: np.ndarray | None = self.frame_time
        if np.isnan(self.frame_time).any():
            seconds = self.frame_number / video_fps if video_fps else None
        return replace(self, frame_tick=to_ticks(self.frame_number, seconds, fps))

    def paired(self, subject: int | None, among: np.ndarray | None = None) -> "ClipFeatures":
        """Return a copy with ``pairs`` set to the candidate pairs.

        Args:
            subject: the only class that can be a subject, or None if every class can.
            among: (N,) mask of the objects to pair. By default, all objects.
        """
        rows = np.arange(len(self.label)) if among is None else np.flatnonzero(among)
        frame, label = self.object_frame[rows], self.label[rows]
        check_pair_count(self.frame_number, frame, label, subject)
        return replace(self, pairs=rows[find_candidate_pairs(frame, label, subject)])

    @property
    def num_clips(self) -> int:
        """The number of clips in the batch."""
        return int(self.frame_clip.max(initial=0)) + 1

    @property
    def frame_step(self) -> np.ndarray:
        """The (F,) index of each frame within its clip, which is its position in attention."""
        return np.arange(len(self.frame_clip)) - np.searchsorted(self.frame_clip, self.frame_clip)

    @property
    def object_clip(self) -> np.ndarray:
        """The (N,) clip index of each object."""
        return self.frame_clip[self.object_frame]

    @property
    def pair_frame(self) -> np.ndarray:
        """The (P,) frame row of each pair."""
        return self.object_frame[self.pairs[:, 0]]

    @property
    def object_tracks(self) -> np.ndarray:
        """The (N,) zero-based track index of each object. No two clips share an index."""
        track = np.unique(self.track, return_inverse=True)[1]
        return np.unique(self.object_clip * len(track) + track, return_inverse=True)[1]

    @property
    def pair_tracks(self) -> np.ndarray:
        """The (P,) keys that are equal for pairs with the same subject track and object track."""
        tracks = self.object_tracks
        return tracks[self.pairs[:, 0]] * len(tracks) + tracks[self.pairs[:, 1]]

    def unordered_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (U, 2) unique undirected pairs, and the (P,) row of each pair among them."""
        unique_pairs, rows = np.unique(np.sort(self.pairs, 1), axis=0, return_inverse=True)
        return unique_pairs, rows.ravel()

    def _take_columns(self, names: Sequence[str], rows: np.ndarray) -> dict[str, Any]:
        return {
            name: getattr(self, name)[rows] for name in names if getattr(self, name) is not None
        }

    def _take_object_columns(self, rows: np.ndarray) -> dict[str, Any]:
        return self._take_columns(_OBJECT_COLUMNS, rows) | {"extras": take_rows(self.extras, rows)}

    def take_objects(self, rows: np.ndarray) -> "ClipFeatures":
        """Return a copy with only the objects in ``rows``. The clips must have no pairs."""
        return replace(self, **self._take_object_columns(rows))

    def with_objects_of(self, other: "ClipFeatures") -> tuple["ClipFeatures", np.ndarray]:
        """Merge in the objects of ``other``, which has the same frames. Neither may have pairs.

        Returns:
            The merged features, and each object's row in the concatenation of ``self``
            and ``other``.
        """
        merged = ClipFeatures.cat([self, other])
        merged = replace(merged, object_frame=np.r_[self.object_frame, other.object_frame])
        order = np.argsort(merged.object_frame, kind="stable")
        return replace(self, **merged._take_object_columns(order)), order

    def select_pairs(self, keep: np.ndarray) -> "ClipFeatures":
        """Return a copy with only the pairs in the mask ``keep``."""
        return self.take_pairs(np.flatnonzero(keep))

    def take_pairs(self, rows: np.ndarray) -> "ClipFeatures":
        """Return a copy with only the pairs in the ascending ``rows``, and all objects."""
        columns = self._take_columns(_PAIR_COLUMNS, rows)
        columns["pair_extras"] = take_rows(self.pair_extras, rows)
        if self.union is not None:
            used, columns["pair_union"] = np.unique(columns["pair_union"], return_inverse=True)
            columns["union"] = self.union if len(used) == len(self.union) else self.union[used]
        return replace(self, **columns)

    def select_frames(self, keep: np.ndarray) -> "ClipFeatures":
        """Return the features of the frames in the mask ``keep``."""
        if keep.all():
            return self
        object_mask = keep[self.object_frame]
        clips = self.select_pairs(object_mask[self.pairs[:, 0]])
        columns = self._take_columns(_FRAME_COLUMNS, np.flatnonzero(keep))
        columns |= self._take_object_columns(np.flatnonzero(object_mask))
        columns["object_frame"] = renumber_rows(keep)[columns["object_frame"]]
        return replace(clips, pairs=renumber_rows(object_mask)[clips.pairs], **columns)

    @staticmethod
    def cat(parts: Sequence["ClipFeatures"], one_clip: bool = False) -> "ClipFeatures":
        """Concatenate features into one batch.

        Args:
            parts: features that have the same optional columns.
            one_clip: concatenate their frames into a single clip instead.
        """
        if len(parts) == 1:
            return parts[0]
        sizes = {
            "frame_clip": [0 if one_clip else part.num_clips for part in parts],
            "object_frame": [len(part.frame_number) for part in parts],
            "pairs": [len(part.boxes) for part in parts],
            "pair_union": [0 if part.union is None else len(part.union) for part in parts],
        }
        columns: dict[str, Any] = {
            "extras": cat_columns([p.extras for p in parts], [len(p.boxes) for p in parts]),
            "pair_extras": cat_columns(
                [p.pair_extras for p in parts], [len(p.pairs) for p in parts]
            ),
        }
        for name in _COLUMNS:
            arrays = [getattr(part, name) for part in parts]
            if arrays[0] is None:
                continue
            if name in sizes:
                arrays = [p + start for p, start in zip(arrays, np.cumsum([0, *sizes[name]]))]
            columns[name] = (torch.cat if torch.is_tensor(arrays[0]) else np.concatenate)(arrays)
        return ClipFeatures(**columns)
