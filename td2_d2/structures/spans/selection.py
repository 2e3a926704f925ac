"""Selecting the frame-level relations that form spans. Object ids must be track ids."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import msgspec
import numpy as np

from ...utils.stages import Stage
from ..blocks import count_blocks, iter_subject_blocks
from ..graph import SpanJoining, VideoSceneGraph
from ..indexing import compute_index_in_run, concatenate_ranges, find_run_starts
from ..timeline import NEIGHBOR_GAP_COUNT, TICK_TOLERANCE, Timeline, to_ticks
from ..tracks import (
    compute_series_keys,
    smooth_scores,
    sort_relations_by_series,
    unify_classes_by_id,
)
from .merging import RelationSpan, get_max_gaps, get_track_steps, list_spans
from .weighting import ObjectWeighting

_MAX_LOOKBACK_TICKS = 90  # limits how far hysteresis moves a span's start, to allow streaming
_MARGIN_FRAMES = (
    NEIGHBOR_GAP_COUNT + 5
)  # context beyond a length in ticks that can affect the selection


@dataclass(frozen=True)
class SpanSettings:
    """Settings that turn frame-level scores into spans. The defaults only threshold each frame.

    Lengths are in frames at ``fps`` frames per second. If ``fps`` is 0 or the graph has no
    timestamps, they are in the video's frames.
    """

    threshold: float | Sequence[float] = 0.5  # or one for each of the graph's predicates
    smooth: int = 0  # scores are first averaged over this many frames on either side
    hysteresis: float = 0.0  # a span continues while scores stay above threshold * (1 - this)
    max_gap: float = 0  # gaps up to this long are bridged
    min_length: float = 1  # shorter spans are dropped
    reach: int = 0  # if set, the video's frame f is the center of [f - reach, f + reach)
    top_k: int = 0  # if set, only a pair's best k predicates in each frame or segment count
    max_spans: int = 0  # if set, only a video's best spans are kept
    fps: float = 0.0
    # For each predicate, the number of its exclusive group or -1. In each frame, a pair gets such a
    # group's best predicate regardless of the threshold, and its gaps are not bridged.
    exclusive: Sequence[int] = ()
    weighing: ObjectWeighting | None = None  # if set, object scores adjust the thresholds

    def joining(self, graph: VideoSceneGraph) -> SpanJoining:
        """Return the merge settings that follow from these settings and the graph's sampling."""
        joining = SpanJoining(
            reach=self.reach, length=graph.joining.length, steps=graph.joining.steps
        )
        if not self.max_gap:
            return joining
        names = tuple(compress(graph.predicates, (group >= 0 for group in self.exclusive)))
        return msgspec.structs.replace(joining, max_gap=self.max_gap, fps=self.fps, unbridged=names)


def _rank_in_pair(graph: VideoSceneGraph, group: np.ndarray) -> np.ndarray:
    """Return each relation's (R,) rank by descending score within its pair and ``group``."""
    pair = graph.relation_subject * len(graph.boxes) + graph.relation_object
    order = np.lexsort((graph.relation_predicate, -graph.relation_score, group, pair))
    rank = np.empty(len(order), np.int64)
    rank[order] = compute_index_in_run(find_run_starts(pair[order], group[order]))
    return rank


def _estimate_frame_durations(graph: VideoSceneGraph) -> np.ndarray | None:
    """Return the (F,) approximate frame durations, as weights that offset uneven sampling."""
    if graph.times is None or len(graph.times) < 2:
        return None
    gaps = np.diff(graph.times).round(6).clip(1e-6)
    return np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])


def _apply_thresholds(
    graph: VideoSceneGraph, settings: SpanSettings, timeline: Timeline, emitted_passing: np.ndarray
) -> np.ndarray:
    """Return an (R,) mask of the relations that pass their thresholds.

    ``emitted_passing`` fixes the result for the first rows.
    """
    weights = _estimate_frame_durations(graph) if settings.fps else None
    graph = smooth_scores(graph, settings.smooth, settings.fps, weights)
    by_predicate = np.broadcast_to(settings.threshold, len(graph.predicates))
    thresholds = by_predicate[graph.relation_predicate]
    if settings.weighing:
        thresholds = settings.weighing.compute_thresholds(graph, thresholds)
    is_enabled = thresholds < np.inf
    strong = graph.relation_score >= thresholds
    weak = graph.relation_score >= np.where(is_enabled, thresholds * (1 - settings.hysteresis), 2)
    if max(settings.exclusive, default=-1) >= 0:
        group = np.array(settings.exclusive)[graph.relation_predicate]
        is_group_best = is_enabled & (_rank_in_pair(graph, group) == 0)
        strong, weak = np.where(group >= 0, is_group_best, [strong, weak])
    if settings.top_k:
        is_top_k = _rank_in_pair(graph, is_enabled) < settings.top_k
        strong, weak = strong & is_top_k, weak & is_top_k
    strong[: len(emitted_passing)] = weak[: len(emitted_passing)] = emitted_passing
    if not settings.hysteresis:
        return strong

    # A contiguous run of weak scores passes from _MAX_LOOKBACK_TICKS before its first strong score.
    candidates = np.flatnonzero(weak | strong)
    order, is_start = sort_relations_by_series(graph.select_relations(candidates))
    order = candidates[order]
    row = graph.relation_frame[order]
    is_start[1:] |= timeline.has_break_between(
        row[:-1], row[1:], 0, get_track_steps(graph)[order[1:]]
    )
    ticks = timeline.get_ticks(graph.frames)[row]
    onset = np.minimum.reduceat(np.where(strong[order], ticks, np.inf), np.flatnonzero(is_start))
    first_tick = onset[np.cumsum(is_start) - 1] - _MAX_LOOKBACK_TICKS
    strong[order] |= (ticks >= first_tick) & (order >= len(emitted_passing))
    return strong


def _filter_spans(
    graph: VideoSceneGraph, settings: SpanSettings, timeline: Timeline, passing: np.ndarray
) -> np.ndarray:
    """Return an (R,) mask of the relations in a retained span, including its bridged gaps."""
    if not (settings.max_gap or settings.max_spans or settings.min_length > 1) or not passing.any():
        return passing
    order, is_start = sort_relations_by_series(graph)
    indices = np.flatnonzero(passing[order])
    row = graph.relation_frame[order[indices]]
    is_start = find_run_starts(np.cumsum(is_start)[indices])
    later_rows = order[indices[1:]]
    is_start[1:] |= timeline.has_break_between(
        row[:-1], row[1:], get_max_gaps(graph)[later_rows], get_track_steps(graph)[later_rows]
    )
    firsts, lasts = np.flatnonzero(is_start), np.flatnonzero(np.r_[is_start[1:], True])
    begins, ends = timeline.begins[row[firsts]], timeline.ends[row[lasts]]
    starts, counts = indices[firsts], indices[lasts] + 1 - indices[firsts]

    kept = np.arange(len(firsts))
    if settings.min_length > 1:
        kept = kept[
            timeline.get_ticks(ends, True) - timeline.get_ticks(begins)
            >= settings.min_length - TICK_TOLERANCE
        ]
    if 0 < settings.max_spans < len(kept):
        scores = graph.triplet_score[order[concatenate_ranges(starts, counts)]]
        means = np.add.reduceat(scores, np.cumsum(counts) - counts) / counts
        kept = kept[np.lexsort((begins[kept], -means[kept]))[: settings.max_spans]]
    selected = np.zeros(len(order), bool)
    selected[order[concatenate_ranges(starts[kept], counts[kept])]] = True
    return selected


def _select_relations(
    graph: VideoSceneGraph, settings: SpanSettings, emitted_passing: np.ndarray
) -> tuple[VideoSceneGraph, np.ndarray]:
    """Return the graph of selected relations, and the mask from ``_apply_thresholds``."""
    graph = replace(graph, joining=settings.joining(graph))
    timeline = Timeline(
        replace(graph, joining=msgspec.structs.replace(graph.joining, fps=settings.fps))
    )
    passing, kept = np.zeros((2, len(graph.relation_score)), bool)
    # Subjects are independent, unless their spans compete for `max_spans`.
    for rows in iter_subject_blocks(graph, 1 if settings.max_spans else count_blocks(len(passing))):
        block = graph.select_relations(rows)
        passing[rows] = _apply_thresholds(
            block, settings, timeline, emitted_passing[rows[rows < len(emitted_passing)]]
        )
        kept[rows] = _filter_spans(block, settings, timeline, passing[rows])
    selected = graph.select_relations(kept)
    return settings.weighing.drop_low_confidence_objects(
        selected
    ) if settings.weighing else selected, passing


def _prune_low_score_relations(
    graph: VideoSceneGraph, settings: SpanSettings, emitted_passing: np.ndarray
) -> tuple[VideoSceneGraph, np.ndarray]:
    """Return ``graph`` and ``emitted_passing`` without the relations that cannot affect a span.

    That is most relations in a crowd: their series never reaches the lower hysteresis threshold,
    and they are too old to be averaged with a score that future frames could raise to it.
    """
    if settings.top_k or settings.weighing:  # with these, low scores affect other relations
        return graph, emitted_passing
    min_scores = np.broadcast_to(settings.threshold, len(graph.predicates)).astype(float)
    min_scores[min_scores < np.inf] *= 1 - settings.hysteresis
    min_scores = np.fmin(min_scores, settings.threshold) - 1e-9  # a mean may be rounded up
    min_scores[np.flatnonzero(np.array(settings.exclusive) >= 0)] = -np.inf
    ticks = to_ticks(graph.frames, graph.seconds, settings.fps)
    is_recent = ticks >= ticks[-1] - 2 * settings.smooth - 1
    keep = np.zeros(len(graph.relation_score), bool)
    keep[: len(emitted_passing)] = emitted_passing
    for rows in iter_subject_blocks(graph, count_blocks(len(keep))):
        block = graph.select_relations(rows)
        can_pass = keep[rows] | (block.relation_score >= min_scores[block.relation_predicate])
        series = compute_series_keys(block)
        keep[rows] = np.isin(series, series[can_pass]) | is_recent[block.relation_frame]
    return graph.select_relations(keep), emitted_passing[keep[: len(emitted_passing)]]


def select_span_relations(graph: VideoSceneGraph, settings: SpanSettings) -> VideoSceneGraph:
    """Return the graph with only the relations that form spans, as input for ``list_spans``.

    Args:
        graph: frame-level scores, whose object ids are track ids.
        settings: the thresholds and the temporal filters.
    """
    return _select_relations(graph, settings, np.zeros(0, bool))[0]


class SpanSelector(Stage[VideoSceneGraph, VideoSceneGraph]):
    """Applies ``select_span_relations`` to consecutive chunks of a video, in bounded memory.

    Args:
        settings: how scores become spans.
        lookahead: with ``math.inf``, frames are buffered while later ones could change them (all
            frames, with ``max_spans``), and the output may be split at other frames than the input.
            With 0, each chunk is treated as the end of the video: a span is listed only once it
            is strong and long enough, not during its gaps, and ``max_spans`` has no effect.
    """

    def __init__(self, settings: SpanSettings, lookahead: float = math.inf) -> None:
        self._is_causal = not lookahead
        self._settings = replace(settings, max_spans=0) if self._is_causal else settings
        # The ticks before and after a frame that can affect it.
        self._past_ticks = settings.smooth + settings.max_gap + settings.min_length - 1
        self._future_ticks = self._past_ticks + (_MAX_LOOKBACK_TICKS if settings.hysteresis else 0)
        self._buffer: list[VideoSceneGraph] = []
        self._emitted_count = 0  # of the buffer's first frames, which are kept as context
        self._emitted_passing = np.zeros(0, bool)  # threshold results of their relations

    def _merge_buffer(self) -> bool:
        """Concatenate the buffer, unless it is large and grew too little to justify a rescan."""
        old_count, *new_counts = (len(chunk.relation_score) for chunk in self._buffer)
        is_large = count_blocks(old_count + sum(new_counts)) > 1
        if is_large and 2 * sum(new_counts) < old_count and not self._is_causal:
            return False
        self._buffer = [VideoSceneGraph.cat(self._buffer)]
        if is_large:
            self._buffer[0], self._emitted_passing = _prune_low_score_relations(
                self._buffer[0], self._settings, self._emitted_passing
            )
        return True

    def _emit_frames(self) -> Iterator[VideoSceneGraph]:
        """Yield the frames that are final, and drop those that no later frame depends on."""
        (graph,), settings = self._buffer, self._settings
        row = np.arange(len(graph.frames))
        ticks = to_ticks(graph.frames, graph.seconds, settings.fps)
        margin = _MARGIN_FRAMES + 3 * max((step for _, step in graph.joining.steps), default=0)
        if self._is_causal:
            stop = len(row)
        elif len(row) > self._emitted_count + margin:
            stop = int(np.searchsorted(ticks, ticks[-margin] - self._future_ticks - 2)) - margin
        else:
            return
        if stop > self._emitted_count:
            selected, passing = _select_relations(graph, settings, self._emitted_passing)
            selected = selected.select_frames((row >= self._emitted_count) & (row < stop))
            oldest_tick = ticks[min(stop, len(row) - 1)] - self._past_ticks - 2
            start = max(0, int(np.searchsorted(ticks, oldest_tick)) - margin)
            self._emitted_passing = passing[
                slice(*graph.relation_frame.searchsorted([start, stop]))
            ]
            self._buffer, self._emitted_count = [graph.select_frames(row >= start)], stop - start
            yield selected

    def update(self, chunk: VideoSceneGraph) -> Iterable[VideoSceneGraph]:
        if self._settings.max_spans:
            self._buffer.append(chunk)
            return ()
        if self._future_ticks <= 0:
            return (select_span_relations(chunk, self._settings),)
        self._buffer.append(chunk.select_relations(np.argsort(chunk.relation_frame, kind="stable")))
        return self._emit_frames() if self._merge_buffer() else ()

    def flush(self) -> Iterable[VideoSceneGraph]:
        if not self._buffer or self._is_causal:
            return ()
        graph, self._buffer = VideoSceneGraph.cat(self._buffer), []
        selected, _ = _select_relations(graph, self._settings, self._emitted_passing)
        return (selected.select_frames(np.arange(len(graph.frames)) >= self._emitted_count),)


def find_spans(graph: VideoSceneGraph, settings: SpanSettings | None = None) -> list[RelationSpan]:
    """Convert any model's frame-level scores into spans, sorted by start frame.

    Args:
        graph: frame-level scores, whose object ids are track ids.
        settings: the thresholds and the temporal filters. By default, ``SpanSettings()``.
    """
    return list_spans(select_span_relations(unify_classes_by_id(graph), settings or SpanSettings()))
