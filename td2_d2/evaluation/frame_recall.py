"""The frame-level protocol: recall of each true frame's relations among the top K candidates."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..structures import (
    LabelStatistics,
    VideoSceneGraph,
    Vocabulary,
    compute_tau_factors,
    find_candidate_pairs,
)
from ..structures.blocks import count_blocks, select_frame_numbers, split_frame_numbers
from .direction import check_directions, compute_direction_evidence
from .matching import (
    BATCH_RELATIONS,
    Matching,
    VideoPair,
    get_video_indices,
    pair_videos,
    stack_videos,
)
from .scale import check_scale, compute_scale_evidence

KS = (10, 20, 50, 100)
CONSTRAINTS = ("with_constraint", "semi_constraint", "no_constraint")
# Denser near 0: AR-Loss's scores are so close together that a small τ reorders many of them.
TAUS = tuple(step / 50 for step in range(-50, 51) if abs(step) <= 10 or step % 5 == 0)
UNSEEN = "unseen_triplets"
UNDETECTED = ""  # in the confusion matrix: the pair was not detected
MAX_WORST_VIDEOS = 50  # the length of "worst_videos" in the results

Subsets = Mapping[str, Callable[[VideoSceneGraph], np.ndarray]]


@dataclass(frozen=True)
class VideoOutcome:
    """The matching results that the metrics need from one video with R true relations."""

    frame: np.ndarray  # (R,) index among the frames that have a relation
    predicate: np.ndarray  # (R,)
    best_predicate: np.ndarray  # (R,) see Matching.get_best_predicates
    ranks: np.ndarray  # (model and lookup table, constraints and taus, R) rank of the first hit
    subsets: np.ndarray  # (subsets, R) bool
    frame_count: int
    missing_frame_count: int
    is_missing: bool
    is_resized: bool  # the prediction has a different frame size from the truth
    scale: np.ndarray  # see compute_scale_evidence
    direction: np.ndarray  # see compute_direction_evidence


def build_lookup_graph(
    truth: VideoSceneGraph, vocabulary: Vocabulary, statistics: LabelStatistics
) -> VideoSceneGraph:
    """Return the class lookup table's predictions for the true objects.

    Args:
        truth: supplies the boxes and classes.
        vocabulary: defines the candidate pairs and the predicates.
        statistics: the training set's predicate rates for each pair of classes.
    """
    pairs = find_candidate_pairs(truth.object_frame, truth.object_label, vocabulary.subject_index)
    first, second = pairs[:, :1], pairs[:, 1:]
    return replace(
        truth,
        object_score=np.ones(len(truth.boxes)),
        relation_subject=np.where(vocabulary.is_reversed, second, first).ravel(),
        relation_predicate=np.tile(np.arange(len(vocabulary.predicates)), len(pairs)),
        relation_object=np.where(vocabulary.is_reversed, first, second).ravel(),
        relation_score=statistics.rates(*truth.object_label[pairs.T]).ravel(),
    )


class FrameRecall:
    """Accumulates frame-level recall video by video, storing a few bytes per true relation.

    The parameters are those of ``evaluate_frames``.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        statistics: LabelStatistics | None = None,
        subsets: Subsets | None = None,
    ) -> None:
        self._vocabulary, self._statistics = vocabulary, statistics
        self._subsets = dict(subsets or {})
        self._factors: list[np.ndarray] = []
        if statistics is not None:
            self._factors = [compute_tau_factors(statistics.prior, tau) for tau in TAUS]
            self._subsets[UNSEEN] = lambda graph: _is_unseen(graph, vocabulary, statistics)
        self._outcomes: dict[str, VideoOutcome] = {}
        self._pending: list[VideoPair] = []
        self._pending_relation_count = 0

    def add_video(self, truth: VideoSceneGraph, prediction: VideoSceneGraph) -> None:
        """Add one video. Small videos are queued, and matched in batches.

        Args:
            truth, prediction: its graphs, both indexed by the vocabulary.
        """
        if not np.isfinite(prediction.relation_score.sum() + prediction.object_score.sum()):
            raise InputError(
                f"video {truth.video_id!r}: a predicted score is not finite; check the model"
            )
        if (count := count_blocks(len(prediction.relation_score))) > 1:
            self.get_outcomes()[truth.video_id] = self._match_in_blocks(truth, prediction, count)
            return
        self._pending.append((truth, prediction))
        self._pending_relation_count += len(prediction.relation_score) + len(truth.relation_score)
        if self._pending_relation_count >= BATCH_RELATIONS:
            self._match_pending()

    def get_outcomes(self) -> dict[str, VideoOutcome]:
        """Return the outcomes by video id, so that those of several processes can be merged."""
        if self._pending:
            self._match_pending()
        return self._outcomes

    def _compute_ranks(self, matching: Matching) -> list[np.ndarray]:
        constrained = [matching.rank_with_constraint(), matching.rank_semi_constraint()]
        curve = map(matching.rank_with_constraint, self._factors)
        return [*constrained, matching.rank_no_constraint(), *curve]

    def _match_pending(self) -> None:
        videos, self._pending, self._pending_relation_count = self._pending, [], 0
        for (truth, _), outcome in zip(videos, self._match_videos(videos)):
            self._outcomes[truth.video_id] = replace(
                outcome, subsets=self._compute_subset_masks(truth)
            )

    def _compute_subset_masks(self, truth: VideoSceneGraph) -> np.ndarray:
        masks = [compute_mask(truth) for compute_mask in self._subsets.values()]
        return np.array(masks, bool).reshape(len(masks), len(truth.relation_score))

    def _match_in_blocks(
        self, truth: VideoSceneGraph, prediction: VideoSceneGraph, count: int
    ) -> VideoOutcome:
        """Return the outcome of a video with many scores, matched in ``count`` blocks of frames."""
        sorted_truth = truth.select_relations(np.argsort(truth.relation_frame, kind="stable"))
        blocks = [
            next(
                self._match_videos(
                    [
                        (
                            select_frame_numbers(sorted_truth, numbers),
                            select_frame_numbers(prediction, numbers),
                        )
                    ]
                )
            )
            for numbers in split_frame_numbers(np.union1d(truth.frames, prediction.frames), count)
        ]
        rows = np.argsort(np.argsort(truth.relation_frame, kind="stable"))
        return VideoOutcome(
            frame=np.unique(truth.relation_frame, return_inverse=True)[1],
            predicate=truth.relation_predicate,
            best_predicate=np.concatenate([block.best_predicate for block in blocks])[rows],
            ranks=np.concatenate([block.ranks for block in blocks], -1)[..., rows],
            subsets=self._compute_subset_masks(truth),
            frame_count=sum(block.frame_count for block in blocks),
            missing_frame_count=sum(block.missing_frame_count for block in blocks),
            is_missing=False,
            is_resized=blocks[0].is_resized,
            scale=np.sum([block.scale for block in blocks], 0),
            direction=np.sum([block.direction for block in blocks], 0),
        )

    def _match_videos(self, videos: Sequence[VideoPair]) -> Iterator[VideoOutcome]:
        """Yield each video's outcome, with empty ``subsets``."""
        vocabulary = self._vocabulary
        truth, prediction = (stack_videos(graphs) for graphs in zip(*videos))
        matching = Matching(truth, prediction, vocabulary)
        models = [matching]
        if self._statistics is not None:
            table = build_lookup_graph(truth, vocabulary, self._statistics)
            models.append(Matching(truth, table, vocabulary))
        ranks = np.array([self._compute_ranks(model) for model in models])
        best_predicates = matching.get_best_predicates()

        true, detected = matching.same_class_pairs
        video = get_video_indices(truth.frames[truth.object_frame[true]])
        scale = compute_scale_evidence(
            truth.boxes[true], prediction.boxes[detected], true, video, len(videos)
        )
        direction = compute_direction_evidence(truth, matching, vocabulary, len(videos))
        scored_frames, frame = np.unique(truth.frames[truth.relation_frame], return_inverse=True)
        frame_counts = np.bincount(get_video_indices(scored_frames), minlength=len(videos))
        missing_frames = scored_frames[~np.isin(scored_frames, prediction.frames)]
        missing_counts = np.bincount(get_video_indices(missing_frames), minlength=len(videos))

        rows, first_frame = slice(0, 0), 0
        for index, (graph, predicted) in enumerate(videos):
            count = len(graph.relation_score)
            rows = slice(rows.stop, rows.stop + count)
            yield VideoOutcome(
                frame=frame[rows] - first_frame,
                predicate=graph.relation_predicate,
                best_predicate=best_predicates[rows],
                ranks=ranks[..., rows],
                subsets=np.zeros((0, count), bool),
                frame_count=int(frame_counts[index]),
                missing_frame_count=int(missing_counts[index]),
                is_missing=count > 0 and not len(predicted.frames),
                is_resized=(graph.width, graph.height) != (predicted.width, predicted.height),
                scale=scale[index],
                direction=direction[index],
            )
            first_frame += frame_counts[index]

    def compute_results(
        self, outcomes: Mapping[str, VideoOutcome], strict: bool = False
    ) -> dict[str, Any]:
        """Return the metrics of all videos, after checking box scale and relation direction.

        Args:
            outcomes: from ``get_outcomes``, possibly merged across processes.
            strict: raise ``InputError`` for swapped predictions instead of logging a warning.
        """
        videos = [outcomes[video_id] for video_id in sorted(outcomes)]
        frame_counts = [video.frame_count for video in videos]
        if not sum(frame_counts):
            raise InputError("the truth has no relation to recall; evaluate on labeled videos")
        check_scale({key: video.scale for key, video in outcomes.items() if video.is_resized})
        check_scale({key: video.scale for key, video in outcomes.items()})
        directions = {key: video.direction for key, video in outcomes.items()}
        check_directions(directions, self._vocabulary, strict)
        starts = np.cumsum(frame_counts) - frame_counts
        frame = np.concatenate([video.frame + start for video, start in zip(videos, starts)])
        predicate = np.concatenate([video.predicate for video in videos])
        ranks = np.concatenate([video.ranks for video in videos], -1)
        masks = np.concatenate([video.subsets for video in videos], -1)

        names = self._vocabulary.predicates
        all_relations = _RecallWeights(frame, predicate, names)
        results, *table = reports = [_build_report(all_relations, model) for model in ranks]
        for name, mask in zip(self._subsets, masks):
            subset = _RecallWeights(frame[mask], predicate[mask], names)
            for report, model in zip(reports, ranks):
                metrics = subset.compute_metrics(model[0, mask]) if mask.any() else {}
                report.setdefault("subsets", {})[name] = {"relations": int(mask.sum()), **metrics}
        best_predicate = np.concatenate([video.best_predicate for video in videos])
        results["confusion"] = _compute_confusion(predicate, best_predicate, names)
        results["worst_videos"] = _find_worst_videos(outcomes)
        results["counts"] = {
            "videos": int(np.count_nonzero(frame_counts)),
            "missing_videos": sum(video.is_missing for video in videos),
            "frames": sum(frame_counts),
            "missing_frames": sum(video.missing_frame_count for video in videos),
            "relations": len(frame),
            "absent_predicates": int((all_relations.totals == 0).sum()),
        }
        return results | ({"lookup_table": table[0]} if table else {})


def _compute_confusion(
    predicate: np.ndarray, best_predicate: np.ndarray, names: Sequence[str]
) -> dict[str, dict[str, int]]:
    """Return, for each true predicate, how often each predicate was the best of its group."""
    columns = [UNDETECTED, *names]
    confusion: dict[str, dict[str, int]] = {}
    cells, counts = np.unique(predicate * len(columns) + best_predicate + 1, return_counts=True)
    for cell, count in zip(cells.tolist(), counts.tolist()):
        confusion.setdefault(names[cell // len(columns)], {})[columns[cell % len(columns)]] = count
    return confusion


def _find_worst_videos(outcomes: Mapping[str, VideoOutcome]) -> list[dict[str, Any]]:
    """Return the videos with the lowest R@20 with constraint; ties by descending relation count."""
    entries = []
    for video_id, video in outcomes.items():
        if video.frame_count:
            recalls = np.bincount(video.frame, video.ranks[0, 0] < 20) / np.bincount(video.frame)
            entries.append((round(100 * float(recalls.mean()), 6), -len(video.frame), video_id))
    worst = sorted(entries)[:MAX_WORST_VIDEOS]
    return [
        {"video_id": name, "R@20": recall, "relations": -count} for recall, count, name in worst
    ]


def _is_unseen(
    graph: VideoSceneGraph, vocabulary: Vocabulary, statistics: LabelStatistics
) -> np.ndarray:
    first, second = (graph.object_label[rows] for rows in graph.relation_pairs(vocabulary))
    return statistics.triplet_counts.get_counts(first, second, graph.relation_predicate) == 0


class _RecallWeights:
    """The weight that a hit on each of a set of true relations has in each metric."""

    def __init__(self, frame: np.ndarray, predicate: np.ndarray, names: Sequence[str]) -> None:
        self.names = names
        self.totals = np.bincount(predicate, minlength=len(names))
        self._cell = predicate * (len(KS) + 1)
        frame_totals = np.bincount(frame)
        cells, cell, cell_totals = np.unique(
            frame * len(names) + predicate, return_inverse=True, return_counts=True
        )
        frame_counts = np.bincount(cells % len(names), minlength=len(names))
        self._weights = {
            "R": 1 / (frame_totals[frame] * np.count_nonzero(frame_totals)),
            "mR": 1 / (self.totals[predicate] * len(names)),
            "frame_mR": 1 / (cell_totals[cell] * frame_counts[predicate] * len(names)),
        }

    def compute_contributions(self, ranks: np.ndarray) -> dict[str, np.ndarray]:
        """Return, for each metric, each predicate's contribution in percent: (predicates, KS)."""
        cell = self._cell + np.searchsorted(KS, np.arange(256), "right")[ranks]
        shape = len(self.names), len(KS) + 1
        return {
            name: 100 * np.bincount(cell, weights, np.prod(shape)).reshape(shape).cumsum(1)[:, :-1]
            for name, weights in self._weights.items()
        }

    def compute_metrics(self, ranks: np.ndarray) -> dict[str, float]:
        sums = {
            name: contribution.sum(0)
            for name, contribution in self.compute_contributions(ranks).items()
        }
        sums["F"] = 2 * sums["R"] * sums["mR"] / np.maximum(sums["R"] + sums["mR"], 1e-12)
        return {
            f"{name}@{k}": round(float(values[index]), 6)
            for index, k in enumerate(KS)
            for name, values in sums.items()
        }


def _build_report(relations: _RecallWeights, ranks: np.ndarray) -> dict[str, Any]:
    metrics = [relations.compute_metrics(row) for row in ranks]
    report: dict[str, Any] = dict(zip(CONSTRAINTS, metrics))
    recalls = relations.compute_contributions(ranks[0])["mR"] * len(relations.names)
    for k, column in zip(KS, recalls.T.round(6).tolist()):
        present = np.flatnonzero(relations.totals).tolist()
        report[f"recall_per_predicate@{k}"] = {relations.names[p]: column[p] for p in present}
    if curve := metrics[len(CONSTRAINTS) :]:
        report["curve"] = [{"tau": tau, **point} for tau, point in zip(TAUS, curve)]
        report["peak"] = {f"F@{k}": max(point[f"F@{k}"] for point in curve) for k in KS}
    return report


def evaluate_frames(
    truth: Sequence[VideoSceneGraph],
    predictions: Sequence[VideoSceneGraph],
    vocabulary: Vocabulary,
    statistics: LabelStatistics | None = None,
    subsets: Subsets | None = None,
) -> dict[str, Any]:
    """Return R, mR, frame_mR and F in percent, under each constraint.

    Args:
        truth, predictions: the videos' graphs, paired by video id.
        vocabulary: the classes and predicate groups to score.
        statistics: of the training set. Adds the R-mR curve, the lookup table's metrics and recall
            on unseen triplets.
        subsets: functions that return a mask over a true graph's relations, by name. Recall with
            constraint is reported for each.
    """
    recall = FrameRecall(vocabulary, statistics, subsets)
    for pair in pair_videos(truth, predictions, vocabulary):
        recall.add_video(*pair)
    results = recall.compute_results(recall.get_outcomes(), strict=True)
    extra = {graph.video_id for graph in predictions} - {graph.video_id for graph in truth}
    results["counts"]["extra_videos"] = len(extra)
    return results
