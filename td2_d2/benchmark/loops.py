"""Both evaluation protocols as plain loops: the baseline for speed, and the tests' reference."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..evaluation.frame_recall import KS
from ..structures import TrackedRelations, VideoSceneGraph, Vocabulary

Relation = tuple[int, int, int, float]  # subject row, predicate, object row, score
Tube = tuple[tuple[str, str, str], float, tuple[int, int], Any]  # triplet, score, span, boxes


def _compute_area(x1: float, y1: float, x2: float, y2: float) -> float:
    return max(x2 - x1 + 1, 0) * max(y2 - y1 + 1, 0)


def _compute_intersection(a: Sequence[float], b: Sequence[float]) -> float:
    return _compute_area(max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3]))


def _group_by_frame(graph: VideoSceneGraph) -> dict[int, list[Relation]]:
    frames = defaultdict(list)
    columns = graph.relation_subject, graph.relation_predicate, graph.relation_object
    for a, p, b, score in zip(*columns, graph.relation_score):
        frames[graph.frames[graph.object_frame[a]]].append((a, p, b, score))
    return frames


def _apply_constraint(
    relations: list[Relation], vocabulary: Vocabulary, constraint: str, weights: Sequence[float]
) -> Iterator[Relation]:
    groups = defaultdict(list)
    for a, p, b, score in relations:
        groups[a, b, vocabulary.group_of[p]].append((a, p, b, score))
    for (*_, group), members in groups.items():
        if constraint == "no_constraint":
            yield from members
        elif constraint == "semi_constraint" and not vocabulary.predicate_groups[group].exclusive:
            yield from (member for member in members if member[3] > 0.9)
        else:
            yield max(members, key=lambda member: member[3] * weights[member[1]])


def _is_match(
    truth: VideoSceneGraph, row: int, prediction: VideoSceneGraph, predicted_row: int
) -> bool:
    a, b = truth.boxes[row], prediction.boxes[predicted_row]
    if truth.object_label[row] != prediction.object_label[predicted_row]:
        return False
    return (
        _compute_intersection(a, b)
        / (_compute_area(*a) + _compute_area(*b) - _compute_intersection(a, b))
        >= 0.5
    )


def compute_frame_metrics(
    truths: Sequence[VideoSceneGraph],
    predictions: Sequence[VideoSceneGraph],
    vocabulary: Vocabulary,
    constraint: str,
    weights: Sequence[float] | None = None,
) -> dict[str, float]:
    """Compute the frame-level metrics, one relation at a time.

    Args:
        truths, predictions: the ground truth and the predictions of the same videos, in order.
        vocabulary: the vocabulary of both.
        constraint: "with_constraint", "semi_constraint" or "no_constraint".
        weights: the per-predicate score weights that τ defines; by default all 1.
    """
    predicate_count = len(vocabulary.predicates)
    frames: list[list[tuple[int, int]]] = []
    for truth, prediction in zip(truths, predictions):
        predicted, confidence = _group_by_frame(prediction), prediction.object_score
        for number, relations in _group_by_frame(truth).items():
            selected = _apply_constraint(
                predicted[number], vocabulary, constraint, weights or [1] * predicate_count
            )
            ranked = sorted(selected, key=lambda r: -confidence[r[0]] * r[3] * confidence[r[2]])
            frames.append([])
            for a, p, b, _ in relations:
                ranks = (
                    rank
                    for rank, (c, q, d, _) in enumerate(ranked)
                    if p == q
                    and _is_match(truth, a, prediction, c)
                    and _is_match(truth, b, prediction, d)
                )
                frames[-1].append((p, next(ranks, max(KS))))
    metrics: dict[str, Any] = {}
    for k in KS:
        predicate_hits = [
            [hits for frame in frames if (hits := [rank < k for q, rank in frame if q == p])]
            for p in range(predicate_count)
        ]
        recall = 100 * float(np.mean([np.mean([rank < k for _, rank in f]) for f in frames]))
        mean = (
            100
            * sum(np.concatenate(hits).mean() for hits in predicate_hits if hits)
            / predicate_count
        )
        framewise = sum(np.mean([sum(f) / len(f) for f in hits]) for hits in predicate_hits if hits)
        metrics |= {
            f"R@{k}": recall,
            f"mR@{k}": mean,
            f"frame_mR@{k}": 100 * framewise / predicate_count,
        }
        metrics[f"F@{k}"] = 2 * recall * mean / (recall + mean)
    return metrics


def _compute_volume_iou(a: Tube, b: Tube, role: int) -> float:
    frames = range(max(a[2][0], b[2][0]), min(a[2][1], b[2][1]))
    intersection = sum(
        _compute_intersection(a[3][role][f - a[2][0]], b[3][role][f - b[2][0]]) for f in frames
    )
    return intersection and intersection / (
        sum(_compute_area(*box) for t in (a, b) for box in t[3][role]) - intersection
    )


def compute_video_metrics(
    truth: Mapping[str, Sequence[Tube]],
    predictions: Mapping[str, Sequence[Tube]],
    overlap: Callable[[Tube, Tube, int], float] = _compute_volume_iou,
) -> dict[str, float]:
    """Compute the video-level metrics, one relation at a time.

    Args:
        truth, predictions: the relations by video id.
        overlap: returns the overlap of two tubes' subjects (role 0) or objects (role 1).
    """
    aps, hit_lists, tag_lists = [], [], []
    for name, true in filter(lambda item: item[1], truth.items()):
        ranked = sorted(predictions.get(name, []), key=lambda item: -item[1])
        unmatched, hits, precision = list(true), [], []
        for prediction in ranked:
            overlaps = [
                min(overlap(prediction, t, 0), overlap(prediction, t, 1))
                if t[0] == prediction[0]
                else 0
                for t in unmatched
            ]
            hits.append(max(overlaps, default=0) >= 0.5)
            if hits[-1]:
                unmatched.pop(overlaps.index(max(overlaps)))
            precision.append((len(true) - len(unmatched)) / len(hits))
        aps.append(sum(max(precision[i:]) for i, hit in enumerate(hits) if hit) / len(true))
        hit_lists.append(hits)
        tags, true_tags = (
            dict.fromkeys(prediction[0] for prediction in ranked),
            {t[0] for t in true},
        )
        tag_lists.append([tag in true_tags for tag in tags] or [False])
    total = sum(map(len, truth.values()))
    metrics: dict[str, Any] = {"mAP": np.mean(aps)}
    metrics |= {f"R@{k}": sum(sum(hits[:k]) for hits in hit_lists) / total for k in (50, 100)}
    metrics |= {f"P@{k}": np.mean([np.mean(tags[:k]) for tags in tag_lists]) for k in (1, 5, 10)}
    return {key: 100 * value for key, value in metrics.items()}


def to_tracked_relations(tubes: Sequence[Tube]) -> TrackedRelations:
    """Convert ``tubes`` to the evaluator's input format."""
    lengths = np.repeat([end - begin for _, _, (begin, end), _ in tubes], 2).astype(int)
    return TrackedRelations(
        [tube[0] for tube in tubes],
        np.array([tube[1] for tube in tubes]),
        np.array([tube[2] for tube in tubes], int).reshape(-1, 2),
        (lengths.cumsum() - lengths).reshape(-1, 2),
        np.concatenate([np.zeros((0, 4))] + [np.reshape(tube[3], (-1, 4)) for tube in tubes]),
    )
