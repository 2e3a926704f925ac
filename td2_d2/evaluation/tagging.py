"""Video tagging metrics: which triplets occur in each video, for any pair and at any time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..structures import Triplet, VideoSceneGraph, get_relation_triplets, normalize_name
from .thresholds import fit_thresholds_on_matches


def _to_triplet_key(names: Iterable[str]) -> Triplet:
    subject, predicate, target = map(normalize_name, names)
    return subject, predicate, target


def get_best_triplet_scores(graph: VideoSceneGraph, scores: np.ndarray) -> dict[Triplet, float]:
    """Return the highest score of each triplet in ``graph``.

    Args:
        graph: one video's relations.
        scores: (relations,) a score for each.
    """
    triplets, rows = np.unique(get_relation_triplets(graph), axis=0, return_inverse=True)
    best = np.zeros(len(triplets))
    np.maximum.at(best, rows.ravel(), scores)
    names = ((graph.labels[s], graph.predicates[p], graph.labels[o]) for s, p, o in triplets)
    return dict(zip(map(_to_triplet_key, names), best.tolist()))


def get_true_triplets(graph: VideoSceneGraph) -> set[Triplet]:
    """Return the tags of ``graph``, and the triplets of its relations."""
    return {
        *map(_to_triplet_key, graph.tags),
        *get_best_triplet_scores(graph, graph.relation_score),
    }


@dataclass(frozen=True)
class TaggedVideo:
    true: set[Triplet]
    scores: Mapping[Triplet, float]  # each triplet's best subject x predicate x object score
    reported: set[Triplet]  # the triplets of the reported spans


def _compute_average_precision(
    detections: Sequence[tuple[float, bool]], positive_count: int
) -> float:
    """Return one triplet's uninterpolated AP, from (score, is true) in each video that scores it.

    A positive video without a score is never recalled, and tied scores share one rank.
    """
    scores, is_true = np.array(detections).reshape(-1, 2).T
    hits, ranked = np.sort(scores[is_true > 0]), np.sort(scores)
    counts_above = [len(values) - np.searchsorted(values, hits) for values in (hits, ranked)]
    return float((counts_above[0] / counts_above[1]).sum() / positive_count)


def evaluate_tags(videos: Sequence[TaggedVideo]) -> dict[str, Any]:
    """Return tagging mAP over the true triplets, and precision and recall of the reported ones."""
    positive_counts = Counter(triplet for video in videos for triplet in video.true)
    detections = defaultdict(list)
    for video in videos:
        for triplet, score in video.scores.items():
            if triplet in positive_counts:
                detections[triplet].append((score, triplet in video.true))
    precisions = {
        " ".join(triplet): 100 * _compute_average_precision(detections[triplet], count)
        for triplet, count in sorted(positive_counts.items())
    }
    hits = sum(len(video.true & video.reported) for video in videos)
    true_count = sum(len(video.true) for video in videos)
    reported_count = sum(len(video.reported) for video in videos)
    metrics = {
        "mAP": float(np.mean(list(precisions.values()) or 0)),
        "precision": 100 * hits / max(reported_count, 1),
        "recall": 100 * hits / max(true_count, 1),
        "F1": 200 * hits / max(true_count + reported_count, 1),
    }
    return {"tags": metrics, "AP_per_tag": precisions, "counts": {"videos": len(videos)}}


def fit_tag_thresholds(
    truth: Sequence[VideoSceneGraph],
    predictions: Sequence[VideoSceneGraph],
    predicates: Sequence[str],
    precision_weight: float,
) -> list[float]:
    """Fit thresholds as ``fit_thresholds`` does, on each triplet's best score in each video.

    Args:
        truth, predictions: the same videos, in the same order.
        predicates: the names to return thresholds for.
        precision_weight: as in ``fit_thresholds``.
    """
    rows = {normalize_name(name): row for row, name in enumerate(predicates)}
    detections, expected = [], []
    for true, graph in zip(map(get_true_triplets, truth), predictions, strict=True):
        best = get_best_triplet_scores(graph, graph.relation_score)
        detections += [(rows[t[1]], score, t in true) for t, score in best.items()]
        expected += [(rows[t[1]], best.get(t, -np.inf)) for t in true if t[1] in rows]
    predicate, scores, correct = np.array(detections).reshape(-1, 3).T
    true_predicate, recall_scores = np.array(expected).reshape(-1, 2).T
    matches = predicate.astype(int), scores, correct > 0, true_predicate.astype(int), recall_scores
    return fit_thresholds_on_matches(*matches, np.ones(len(predicates), bool), precision_weight)
