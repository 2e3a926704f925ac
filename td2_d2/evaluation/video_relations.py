"""The video-level protocol of the VidVRD challenge: detection and tagging of relation spans."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from itertools import chain, pairwise
from typing import Any

import numpy as np

from ..errors import InputError
from ..structures import VideoSceneGraph, compute_box_area, compute_box_intersection
from ..structures.indexing import (
    compute_index_in_run,
    concatenate_ranges,
    find_run_starts,
    join_on_keys,
)
from ..structures.trajectories import TrackedRelations, Triplet, normalize_triplet
from .matching import MIN_IOU, argsort_within_groups, require_common_video
from .scale import check_scale, compute_scale_evidence

RECALL_KS = (50, 100)
PRECISION_KS = (1, 5, 10)
_BATCH_BOXES = 16_000  # boxes compared per batch, to fit in the CPU cache
_NO_RELATIONS = TrackedRelations.from_spans([], VideoSceneGraph("", 1, 1), clip=False)


class _TripletIds(dict[Triplet, int]):
    """Assigns consecutive ids to triplets. Spellings with the same key share an id."""

    def __missing__(self, triplet: Triplet) -> int:
        self[triplet] = self.setdefault(normalize_triplet(triplet), len(self))
        return self[triplet]

    def get_names(self, numbers: np.ndarray) -> set[str]:
        """Return the classes and predicates of the triplets with the ids ``numbers``."""
        used = set(np.flatnonzero(np.bincount(numbers)).tolist())
        return {
            name
            for key, number in self.items()
            if number in used
            for name in normalize_triplet(key)
        }


class _Relations:
    """The relations of all videos, by video and descending score. Ties keep the file's order."""

    def __init__(self, videos: Sequence[TrackedRelations], triplet_ids: _TripletIds) -> None:
        self.video = np.repeat(np.arange(len(videos)), [len(video.scores) for video in videos])
        order = argsort_within_groups(
            self.video, np.concatenate([video.scores for video in videos])
        )
        triplets = chain.from_iterable(video.triplets for video in videos)
        self.triplet = np.fromiter(map(triplet_ids.__getitem__, triplets), np.int64)[order]
        self.key = self.triplet * len(videos) + self.video
        self.begin, self.end = np.concatenate([v.durations for v in videos]).take(order, 0).T
        self._starts = np.concatenate([video.starts for video in videos]).take(order, 0)
        self._boxes = [video.boxes for video in videos]

    def gather_boxes(
        self, rows: np.ndarray, side: int, begin: np.ndarray, end: np.ndarray
    ) -> np.ndarray:
        """Return the concatenated boxes of one side of each relation.

        Args:
            rows: relation rows, sorted by video.
            side: 0 for the subject, 1 for the object.
            begin, end: the frame range [begin, end) of each row.
        """
        length = end - begin
        box_rows = concatenate_ranges(self._starts[rows, side] + begin - self.begin[rows], length)
        video = self.video[rows]
        run_heads = np.flatnonzero(find_run_starts(video))
        edges = pairwise([*(length.cumsum() - length)[run_heads].tolist(), len(box_rows)])
        coordinates = np.empty((4, len(box_rows)))  # contiguous rows make the arithmetic faster
        for index, (low, high) in zip(video[run_heads].tolist(), edges):
            coordinates[:, low:high] = self._boxes[index].take(box_rows[low:high], 0).T
        return coordinates.T

    def compute_volumes(self, rows: np.ndarray, side: int) -> np.ndarray:
        """Return the box area in pixels, summed over each relation's duration.

        Args:
            rows: relation rows.
            side: 0 for the subject, 1 for the object.
        """
        rows, inverse = np.unique(rows, return_inverse=True)
        begin, end = self.begin[rows], self.end[rows]
        areas = compute_box_area(self.gather_boxes(rows, side, begin, end), inclusive=True)
        return _sum_segments(areas, end - begin)[inverse]


def _sum_segments(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, lengths.cumsum() - lengths)


def _compute_vious(truth: _Relations, predicted: _Relations, pairs: np.ndarray) -> np.ndarray:
    """Return the smaller of the subject's and the object's vIoU for each row of ``pairs``.

    A row is (prediction, true relation, overlap begin, overlap end). Values below MIN_IOU are upper
    bounds, because such a pair's object side is skipped.
    """
    viou = np.ones(len(pairs))
    for side in range(2):
        active = np.flatnonzero(viou >= MIN_IOU)
        row, true, begin, end = pairs[active].T
        boxes = (
            predicted.gather_boxes(row, side, begin, end),
            truth.gather_boxes(true, side, begin, end),
        )
        intersection = _sum_segments(compute_box_intersection(*boxes, inclusive=True), end - begin)
        union = (
            predicted.compute_volumes(row, side) + truth.compute_volumes(true, side) - intersection
        )
        viou[active] = np.minimum(viou[active], intersection / union)
    return viou


def _match_relations(
    truth: _Relations, predicted: _Relations, video_ids: Sequence[str]
) -> np.ndarray:
    """Return a mask of the predictions that greedy matching assigns to a true relation."""
    row, true = join_on_keys(predicted.key, truth.key)
    begin = np.maximum(predicted.begin[row], truth.begin[true])
    end = np.minimum(predicted.end[row], truth.end[true])
    pairs = np.stack([row, true, begin, end], 1)[begin < end]
    row, true, begin, end = pairs.T
    first_boxes = (
        truth.gather_boxes(true, 0, begin, begin + 1),
        predicted.gather_boxes(row, 0, begin, begin + 1),
    )
    check_scale(
        dict(
            zip(
                video_ids,
                compute_scale_evidence(*first_boxes, true, truth.video[true], len(video_ids)),
            )
        )
    )

    batches = np.split(pairs, np.flatnonzero(np.diff((end - begin).cumsum() // _BATCH_BOXES)) + 1)
    viou = np.concatenate([_compute_vious(truth, predicted, batch) for batch in batches])
    order = argsort_within_groups(row, viou)
    hits: set[int] = set()
    matched_truth: set[int] = set()
    for prediction, target in pairs[order[viou[order] >= MIN_IOU], :2].tolist():
        if prediction not in hits and target not in matched_truth:
            hits.add(prediction)
            matched_truth.add(target)
    return np.isin(np.arange(len(predicted.key)), list(hits))


def _build_report(
    truth: _Relations, predicted: _Relations, hits: np.ndarray, triplet_mask: np.ndarray
) -> dict[str, Any]:
    """Return the metrics for the triplets in ``triplet_mask``.

    Different triplets never compete for a true relation, so masking some changes no other hit.
    """
    totals = np.bincount(truth.video, triplet_mask[truth.triplet])
    video_count = int(np.count_nonzero(totals))
    counts = {"videos": video_count, "relations": int(totals.sum())}
    if not video_count:
        return {"counts": counts}
    kept = triplet_mask[predicted.triplet] & (totals[predicted.video] > 0)
    video, key, hits = predicted.video[kept], predicted.key[kept], hits[kept]

    rank, hit_video = compute_index_in_run(find_run_starts(video))[hits] + 1, video[hits]
    precision = (compute_index_in_run(find_run_starts(hit_video)) + 1) / rank
    # The best precision from each hit on; the offset keeps the videos apart.
    envelope = np.maximum.accumulate((precision - hit_video)[::-1])[::-1] + hit_video
    detection = {"mAP": (envelope / totals[hit_video]).sum() / video_count}
    detection |= {f"R@{k}": (rank <= k).sum() / totals.sum() for k in RECALL_KS}

    tags = np.sort(np.unique(key, return_index=True)[1])
    video, is_correct = video[tags], np.isin(key[tags], truth.key)
    rank, tag_counts = (
        compute_index_in_run(find_run_starts(video))[is_correct],
        np.bincount(video)[video[is_correct]],
    )
    tagging = {
        f"P@{k}": ((rank < k) / np.minimum(tag_counts, k)).sum() / video_count for k in PRECISION_KS
    }
    return {
        task: {name: round(100 * float(value), 6) for name, value in metrics.items()}
        for task, metrics in (("relation_detection", detection), ("relation_tagging", tagging))
    } | {"counts": counts}


def evaluate_events(
    truth: Mapping[str, TrackedRelations], predictions: Mapping[str, TrackedRelations]
) -> dict[str, Any]:
    """Return precision, recall and F1 of all predicted spans in percent, overall and by predicate.

    Spans are matched as for detection. Videos with no true span count too.

    Args:
        truth, predictions: the relations of each video, by video id.
    """
    video_ids, triplet_ids = sorted(truth), _TripletIds()
    true = _Relations([truth[key] for key in video_ids], triplet_ids)
    predicted = _Relations([predictions.get(key, _NO_RELATIONS) for key in video_ids], triplet_ids)
    hits = _match_relations(true, predicted, video_ids)

    def compute_metrics(true_count: int, predicted_count: int, hit_count: int) -> dict[str, float]:
        fractions = {
            "precision": hit_count / max(predicted_count, 1),
            "recall": hit_count / max(true_count, 1),
            "F1": 2 * hit_count / max(predicted_count + true_count, 1),
        }
        counts = {"true": true_count, "predicted": predicted_count}
        return {name: round(100 * fraction, 6) for name, fraction in fractions.items()} | counts

    predicate_of = {
        number: normalize_triplet(triplet)[1] for triplet, number in triplet_ids.items()
    }
    counts = [
        Counter(map(predicate_of.__getitem__, triplets.tolist()))
        for triplets in (true.triplet, predicted.triplet, predicted.triplet[hits])
    ]
    return {
        "events": compute_metrics(*(count.total() for count in counts)),
        "events_per_predicate": {
            name: compute_metrics(*(count[name] for count in counts))
            for name in sorted(set(predicate_of.values()))
        },
    }


def evaluate_videos(
    truth: Mapping[str, TrackedRelations],
    predictions: Mapping[str, TrackedRelations],
    training_triplets: Set[Triplet] | None = None,
) -> dict[str, Any]:
    """Return the relation detection and tagging metrics, in percent.

    Args:
        truth, predictions: the relations of each video, by video id.
        training_triplets: if set, the zero-shot metrics are added.
    """
    require_common_video(truth, predictions)
    video_ids = sorted(key for key, relations in truth.items() if relations.triplets)
    if not video_ids:
        raise InputError("the truth has no relation to detect; evaluate on labeled videos")
    triplet_ids = _TripletIds()
    true = _Relations([truth[key] for key in video_ids], triplet_ids)
    predicted = _Relations([predictions.get(key, _NO_RELATIONS) for key in video_ids], triplet_ids)
    hits = _match_relations(true, predicted, video_ids)

    results = _build_report(true, predicted, hits, np.ones(len(triplet_ids), bool))
    results["counts"]["missing_videos"] = len(set(video_ids) - set(predictions))
    results["counts"]["extra_videos"] = len(set(predictions) - set(truth))
    results["counts"]["unpredicted_names"] = len(
        triplet_ids.get_names(true.triplet) - triplet_ids.get_names(predicted.triplet)
    )
    if training_triplets is not None:
        # As in the challenge's evaluator, only triplets that some true video has are kept.
        unseen = np.isin(np.arange(len(triplet_ids)), true.triplet)
        unseen[
            [
                triplet_ids[key]
                for key in map(normalize_triplet, training_triplets)
                if key in triplet_ids
            ]
        ] = False
        results["zero_shot"] = _build_report(true, predicted, hits, unseen)
    return results
