"""Tracks and relation spans as one graph "frame" for each 30-frame segment, at stride 15."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...structures import RelationSpan, VideoSceneGraph, join_on_keys, take_rows
from ...structures.indexing import concatenate_ranges
from ...structures.vocabulary import deduplicate_names, find_name_indices

SEGMENT_LENGTH = 30
SEGMENT_STRIDE = 15


def compute_segments(frame_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each segment's begin, center and end: frame 15k + 15 represents ``[15k, 15k + 30)``.

    There is a segment for every such center below ``frame_count``, and the last is clipped to the
    video's end. A video too short for the first center is one segment, at its middle frame.
    """
    centers = np.arange(SEGMENT_LENGTH // 2, frame_count, SEGMENT_STRIDE)
    if frame_count and not len(centers):
        centers = np.array([frame_count // 2])
    begins = np.arange(len(centers)) * SEGMENT_STRIDE
    return begins, centers, np.minimum(begins + SEGMENT_LENGTH, frame_count)


def build_segment_graph(
    tracks: VideoSceneGraph, spans: Sequence[RelationSpan] = ()
) -> VideoSceneGraph:
    """Return a graph with one frame for each segment.

    Args:
        tracks: a graph whose ids are track ids; its relations are discarded. A track is in a
            segment if it has a box in a frame closer to that center than to any other, and
            contributes the closest such box.
        spans: the relations. A span is active in each segment of which it covers more than half.
            A span too short for that is active in the nearest segment.
    """
    if not len(tracks.frames):
        return tracks
    begins, centers, ends = compute_segments(int(tracks.frames[-1]) + 1)
    boundaries = (centers[1:] + centers[:-1]) / 2
    frame_numbers = tracks.frames[tracks.object_frame]
    segment = np.searchsorted(boundaries, frame_numbers)
    ids, track = np.unique(tracks.object_id, return_inverse=True)
    closest_first = np.argsort(abs(frame_numbers - centers[segment]), kind="stable")
    keys, first = np.unique((segment * len(ids) + track)[closest_first], return_index=True)
    rows = closest_first[first]

    track_ids = set(ids.tolist())
    spans = [span for span in spans if span.subject in track_ids and span.object in track_ids]
    columns = [(span.subject, span.object, span.begin, span.end) for span in spans]
    subject, target, begin, end = np.array(columns, np.int64).reshape(-1, 4).T
    # Only the segments that a span overlaps are tested.
    first = np.searchsorted(ends, begin, "right")
    counts = (np.searchsorted(begins, end) - first).clip(0)
    span_row, span_segment = (
        np.repeat(np.arange(len(spans)), counts),
        concatenate_ranges(first, counts),
    )
    low, high = begins[span_segment], ends[span_segment]
    covered = np.minimum(end[span_row], high) - np.maximum(begin[span_row], low)
    is_active = 2 * covered > high - low  # with >=, VidVRD's spans would grow by a stride
    is_short = np.bincount(span_row, is_active, len(spans)) == 0
    nearest = np.searchsorted(boundaries, (begin + end - 1) / 2)
    is_active |= is_short[span_row] & (span_segment == nearest[span_row]) & (covered > 0)
    span_row, span_segment = span_row[is_active], span_segment[is_active]

    names = [span.predicate for span in spans]
    predicates = deduplicate_names(names)
    relations = np.full((len(span_row), 3), -1)
    relations[:, 1] = find_name_indices(names, predicates)[span_row]
    for column, track_id in ((0, subject), (2, target)):
        query_keys = span_segment * len(ids) + np.searchsorted(ids, track_id)[span_row]
        matches, object_row = join_on_keys(query_keys, keys)
        relations[matches, column] = object_row
    relations = np.unique(relations[(relations >= 0).all(1)], axis=0)
    return replace(
        tracks,
        predicates=predicates,
        frames=centers,
        times=None,
        object_frame=segment[rows],
        object_id=tracks.object_id[rows],
        object_label=tracks.object_label[rows],
        boxes=tracks.boxes[rows],
        object_score=tracks.object_score[rows],
        features=take_rows(tracks.features, rows),
        relation_subject=relations[:, 0],
        relation_predicate=relations[:, 1],
        relation_object=relations[:, 2],
        relation_score=np.ones(len(relations)),
    )
