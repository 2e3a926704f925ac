"""Edits to a clip's tracks. A span stays attached to its boxes when their track id changes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as replace_struct

from ..errors import MAX_OBJECTS_PER_FRAME, InputError
from ..io.tracks.keyframes import interpolate_boxes
from ..structures import VideoSceneGraph, find_name_indices
from ..structures.columns import cat_columns
from .clip import Clip, Span
from .span_edits import Edit, validate_name

_DELETED_ID = -1  # as a new id, it deletes the box


def _get_box_frames(graph: VideoSceneGraph) -> np.ndarray:
    return graph.frames[graph.object_frame]


def _get_unused_id(clip: Clip) -> int:
    return max(clip.tracks.classes, default=-1) + 1


def _set_track_class(graph: VideoSceneGraph, track: int, name: str) -> VideoSceneGraph:
    labels = (
        graph.labels if find_name_indices([name], graph.labels)[0] >= 0 else (*graph.labels, name)
    )
    label = np.where(
        graph.object_id == track, find_name_indices([name], labels)[0], graph.object_label
    )
    return replace(graph, labels=labels, object_label=label)


def _reassign_span(span: Span, new_ids: Mapping[int, int], first: int, last: int) -> Iterator[Span]:
    """Split ``span`` at the range ``first`` to ``last``, and apply ``new_ids`` inside it."""
    track_ids = {
        name: new_ids.get(old := getattr(span, name), old) for name in ("subject", "object")
    }
    segments = (
        replace_struct(span, last=min(span.last, first - 1)),
        replace_struct(span, first=max(span.first, first), last=min(span.last, last), **track_ids),
        replace_struct(span, first=max(span.first, last + 1)),
    )
    return (segment for segment in segments if segment.first <= segment.last)


def _reassign_ids(
    clip: Clip, new_ids: Mapping[int, int], first: int = 0, last: int = 2**62
) -> Clip:
    """Apply ``new_ids`` to the boxes in frames ``first`` to ``last``, and update the spans.

    Boxes take the class of their new track. Where that track already has a box, it keeps it.
    """
    graph, frames = clip.graph, _get_box_frames(clip.graph)
    ids, is_inside = graph.object_id.copy(), (first <= frames) & (frames <= last)
    if not (is_reassigned := is_inside & np.isin(ids, list(new_ids))).any():
        raise InputError(
            f"Object {min(new_ids)} has no box in that frame range. Go to another frame."
        )
    for old, new in new_ids.items():
        is_occupied = np.isin(frames, frames[(graph.object_id == new) & ~is_reassigned])
        rows = is_inside & (graph.object_id == old)
        ids[rows] = np.where(is_occupied[rows], _DELETED_ID, new)
    graph = replace(graph, object_id=ids).select_objects(ids != _DELETED_ID)
    for new in new_ids.values() & clip.tracks.classes.keys():
        graph = _set_track_class(graph, new, clip.tracks.classes[new])
    affected_ids = {*new_ids, *new_ids.values()}
    drawn_keyframes = {
        track: keys for track, keys in clip.drawn_keyframes.items() if track not in affected_ids
    }
    for track in clip.drawn_keyframes.keys() & new_ids.keys():  # keep a shortened track's keyframes
        remaining = _get_box_frames(graph)[graph.object_id == track]
        if new_ids[track] == _DELETED_ID and len(remaining):
            keys = clip.drawn_keyframes[track]
            drawn_keyframes[track] = tuple(
                key for key in keys if remaining[0] <= key <= remaining[-1]
            )
    clip = replace(clip, graph=graph, drawn_keyframes=drawn_keyframes)

    def update_spans(spans: tuple[Span, ...]) -> Iterator[Span]:
        for span in spans:
            if not {span.subject, span.object} & new_ids.keys():
                yield span
                continue
            for segment in _reassign_span(span, new_ids, first, last):
                yield from clip.split_by_coverage(segment)

    rejected = tuple(update_spans(clip.rejected))
    return replace(clip, rejected=rejected).replace_spans(update_spans(clip.spans))


class RenameTrack(Edit):
    track: int
    name: str

    def apply_to(self, clip: Clip) -> Clip:
        clip.check_tracks(self.track)
        return replace(
            clip, graph=_set_track_class(clip.graph, self.track, validate_name(self.name))
        )


class DeleteTrack(Edit):
    """Delete a track's boxes in frames ``first`` to ``last``, which by default is all of them."""

    track: int
    first: int = 0
    last: int = 2**62

    def apply_to(self, clip: Clip) -> Clip:
        clip.check_tracks(self.track)
        return _reassign_ids(clip, {self.track: _DELETED_ID}, self.first, self.last)


class MergeTracks(Edit):
    track: int
    other: int  # is merged into track

    def apply_to(self, clip: Clip) -> Clip:
        clip.check_tracks(self.track, self.other)
        return _reassign_ids(clip, {self.other: self.track})


class SplitTrack(Edit):
    track: int
    frame: int  # the first frame of the new track

    def apply_to(self, clip: Clip) -> Clip:
        clip.check_tracks(self.track)
        return _reassign_ids(clip, {self.track: _get_unused_id(clip)}, self.frame)


class SwapTracks(Edit):
    track: int
    other: int
    frame: int  # the first frame in which the ids are swapped

    def apply_to(self, clip: Clip) -> Clip:
        clip.check_tracks(self.track, self.other)
        return _reassign_ids(clip, {self.track: self.other, self.other: self.track}, self.frame)


def _restore_empty_frames(clip: Clip) -> VideoSceneGraph:
    """Add the frames without boxes, which a track table omits, at the median frame step."""
    graph = clip.graph
    step = max(1, int(np.median(np.diff(graph.frames)))) if len(graph.frames) > 1 else 1
    grid = np.arange(
        graph.frames[0] % step if len(graph.frames) else 0, clip.timeline.frame_count, step
    )
    is_near = np.searchsorted(graph.frames, grid - step, "right") < np.searchsorted(
        graph.frames, grid + step
    )
    frames = np.union1d(graph.frames, grid[~is_near])
    times = clip.timeline.edges[frames] if clip.timeline.unit == "s" else None
    object_frame = np.searchsorted(frames, _get_box_frames(graph))
    return replace(graph, frames=frames, times=times, object_frame=object_frame)


def _set_track_boxes(
    graph: VideoSceneGraph, track: int, rows: np.ndarray, boxes: np.ndarray
) -> VideoSceneGraph:
    """Set the boxes of ``track`` at the frame indices ``rows``. The caller sets their class."""
    graph = graph.select_objects((graph.object_id != track) | ~np.isin(graph.object_frame, rows))
    count = len(rows)
    return replace(
        graph,
        object_frame=np.r_[graph.object_frame, rows],
        object_id=np.r_[graph.object_id, np.full(count, track)],
        object_label=np.r_[graph.object_label, np.zeros(count, np.int64)],
        boxes=np.r_[graph.boxes, boxes.round(1)],
        object_score=np.r_[graph.object_score, np.ones(count)],
        features=cat_columns([graph.features, {}], [len(graph.boxes), count]),
    ).in_frame_order()


class DrawBox(Edit):
    """Add a keyframe to ``track``, or create a track of class ``name`` that spans the video.

    Boxes are interpolated up to the neighboring keyframes. In a track that was not drawn manually,
    every box is a keyframe.
    """

    frame: int
    box: tuple[float, float, float, float]
    track: int | None = None
    name: str = ""

    def apply_to(self, clip: Clip) -> Clip:
        graph = _restore_empty_frames(clip)
        box = np.clip(self.box, 0, (graph.width, graph.height) * 2)
        if not (box[2:] - box[:2] >= 2).all():
            raise InputError("A box must be at least 2x2 pixels. Drag between opposite corners.")
        frame = int(graph.frames[np.abs(graph.frames - float(self.frame)).argmin()])
        drawn_keyframes = dict(clip.drawn_keyframes)
        if self.track is None:
            track, name, extent = _get_unused_id(clip), validate_name(self.name), graph.frames
            drawn_keyframes[track] = ()
        else:
            clip.check_tracks(track := self.track)
            name = clip.tracks.classes[track]
            extent = _get_box_frames(graph)[graph.object_id == track]
        is_keyframe = (graph.object_id == track) & (_get_box_frames(graph) != frame)
        if track in drawn_keyframes:
            is_keyframe &= np.isin(_get_box_frames(graph), drawn_keyframes[track])
            drawn_keyframes[track] = tuple(sorted({*drawn_keyframes[track], frame}))
        keys = _get_box_frames(graph)[is_keyframe]
        position = int(np.searchsorted(keys, frame))
        first = keys[position - 1] + 1 if position else min(extent[0], frame)
        last = keys[position] - 1 if position < len(keys) else max(extent[-1], frame)
        rows = np.flatnonzero((first <= graph.frames) & (graph.frames <= last))
        keys, boxes = (
            np.insert(keys, position, frame),
            np.insert(graph.boxes[is_keyframe], position, box, 0),
        )
        boxes = interpolate_boxes(graph.frames[rows], keys, boxes)
        graph = _set_track_boxes(graph, track, rows, boxes)
        if np.bincount(graph.object_frame).max() > MAX_OBJECTS_PER_FRAME:
            raise InputError(f"A frame may have at most {MAX_OBJECTS_PER_FRAME} objects.")
        return replace(
            clip, graph=_set_track_class(graph, track, name), drawn_keyframes=drawn_keyframes
        )
