"""Training additions to a clip's features: predicate targets and box augmentation."""

from dataclasses import dataclass, replace

import numpy as np

from ..structures import (
    VideoRecord,
    Vocabulary,
    get_pair_tags,
    jitter_boxes,
    join_on_keys,
    mirror_boxes,
)
from ..structures.clip import ClipFeatures


def attach_targets(clip: ClipFeatures, record: VideoRecord, vocabulary: Vocabulary) -> ClipFeatures:
    """Return ``clip`` with its predicate targets, labeled-pair mask and tag indices.

    Args:
        clip: the features. ``clip.track`` must still hold the ground-truth ids.
        record: the clip's ground truth, with the optional "labelled" and "query_pairs" filters.
        vocabulary: defines the predicate columns and the reversed groups.
    """
    graph = record["graph"]
    frame_row = np.searchsorted(graph.frames, clip.frame_number)[clip.pair_frame]
    ids, track = np.unique(graph.object_id, return_inverse=True)

    def encode_pair(frame: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (frame * len(ids) + first) * len(ids) + second

    first, second = graph.relation_pairs(vocabulary)
    pair_key = encode_pair(frame_row, *np.searchsorted(ids, clip.track[clip.pairs.T]))
    relation, pair = join_on_keys(
        encode_pair(graph.relation_frame, track[first], track[second]),
        pair_key,
    )
    targets = np.zeros((len(clip.pairs), len(vocabulary.predicates)), bool)
    targets[pair, graph.relation_predicate[relation]] = True
    is_labeled = (
        record["labelled"][frame_row] if "labelled" in record else np.ones(len(targets), bool)
    )
    if (query_pairs := record.get("query_pairs")) is not None:
        query_pairs = query_pairs[
            np.isin(query_pairs[:, 0], graph.frames) & np.isin(query_pairs[:, 1:], ids).all(1)
        ]
        rows = (
            np.searchsorted(graph.frames, query_pairs[:, 0]),
            *np.searchsorted(ids, query_pairs[:, 1:].T),
        )
        is_labeled = is_labeled & np.isin(pair_key, encode_pair(*rows))
    pair_tag, (first, second) = np.full(targets.shape, -1, np.int32), clip.label[clip.pairs.T]
    if graph.tags:
        for tag_index, (subject, predicate, target) in enumerate(get_pair_tags(graph, vocabulary)):
            pair_tag[(first == subject) & (second == target), predicate] = tag_index
    return replace(clip, targets=targets, pair_labelled=is_labeled, pair_tag=pair_tag)


@dataclass(frozen=True)
class BoxAugmentation:
    """Random box noise and flips; see ``INPUT.BOX_JITTER``, ``TRACK_JITTER`` and ``MIRROR``."""

    box_jitter: float = 0.0
    track_jitter: float = 0.0
    mirror: bool = False

    def __call__(self, clips: ClipFeatures, rng: np.random.Generator) -> ClipFeatures:
        if not (self.box_jitter or self.track_jitter or self.mirror):
            return clips
        shape = clips.boxes.shape
        noise = rng.normal(0, self.box_jitter, shape)
        noise += rng.normal(0, self.track_jitter, shape)[clips.object_tracks]
        boxes = jitter_boxes(clips.boxes, noise)
        if self.mirror:
            is_mirrored = rng.choice([True, False], (clips.num_clips, 1))[clips.object_clip]
            boxes = np.where(is_mirrored, mirror_boxes(boxes), boxes)
        return replace(clips, boxes=boxes)
