"""Labels whose biases differ between training and testing, for measuring debiasing methods."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from ..structures import VideoSceneGraph

Triplet = tuple[str, str, str]


def _list_triplets(graph: VideoSceneGraph) -> list[Triplet]:
    subjects, targets = graph.object_label[[graph.relation_subject, graph.relation_object]].tolist()
    return [
        (graph.labels[subject], graph.predicates[predicate], graph.labels[target])
        for subject, predicate, target in zip(subjects, graph.relation_predicate.tolist(), targets)
    ]


def select_favored_triplets(graphs: Iterable[VideoSceneGraph]) -> set[Triplet]:
    """Return half of the triplets.

    Each class pair contributes every second predicate in order of frequency. Successive pairs
    alternate between starting at the first and at the second.
    """
    counts = Counter(triplet for graph in graphs for triplet in _list_triplets(graph))
    by_classes = defaultdict(list)
    for triplet in sorted(counts, key=lambda triplet: (-counts[triplet], triplet)):
        by_classes[triplet[::2]].append(triplet)
    return {t for row, triplets in enumerate(by_classes.values()) for t in triplets[row % 2 :: 2]}


def subsample_relations(
    graph: VideoSceneGraph, favored: set[Triplet], keep_fraction: float, is_reversed: bool
) -> VideoSceneGraph:
    """Return a copy that keeps all favored relations and a fraction of the others.

    A predicate of two tracks is kept or dropped in all of its frames.

    Args:
        graph: the labeled video.
        favored: the triplets whose relations are all kept.
        keep_fraction: the fraction of the other relations to keep.
        is_reversed: swap the roles of the favored and the other triplets.
    """
    ids = graph.object_id[[graph.relation_subject, graph.relation_object]].T.tolist()
    keep_mask = [
        (triplet in favored) != is_reversed
        or zlib.crc32(repr((graph.video_id, track_ids, triplet)).encode()) < keep_fraction * 2**32
        for track_ids, triplet in zip(ids, _list_triplets(graph))
    ]
    return graph.select_relations(np.array(keep_mask, bool))
