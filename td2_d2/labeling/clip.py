"""The immutable labeling state of one video."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
from msgspec.structs import replace as replace_struct

from ..data.datasets.span_labels import FrameTimes, Tracks
from ..errors import InputError
from ..structures import VideoSceneGraph, normalize_name


class Span(msgspec.Struct, frozen=True, order=True):
    """A relation between two tracks, from video frame ``first`` to ``last`` inclusive."""

    subject: int
    predicate: str
    object: int
    first: int
    last: int
    score: float = -1.0  # the model's score for a proposal, or -1 for a label

    @property
    def is_proposed(self) -> bool:
        return self.score >= 0

    @property
    def relation_key(self) -> tuple[int, str, int]:
        return self.subject, normalize_name(self.predicate), self.object


def _filter_overlapping(blockers: Iterable[Span], spans: Iterable[Span]) -> Iterator[Span]:
    """Yield the ``spans`` that overlap no span of the same relation in ``blockers``."""
    # For each relation: its blockers' sorted first frames, and the running maximum of their last.
    first_frames: dict[tuple[int, str, int], list[int]] = defaultdict(list)
    max_last_frames: dict[tuple[int, str, int], list[int]] = defaultdict(list)
    for blocker in sorted(blockers, key=lambda blocker: blocker.first):
        first_frames[blocker.relation_key].append(blocker.first)
        maxima = max_last_frames[blocker.relation_key]
        maxima.append(max([blocker.last, *maxima[-1:]]))
    for span in spans:
        # The number of blockers that start no later than the span's last frame.
        start_count = bisect_right(first_frames[span.relation_key], span.last)
        if not start_count or max_last_frames[span.relation_key][start_count - 1] < span.first:
            yield span


def merge_spans(spans: Iterable[Span]) -> tuple[Span, ...]:
    """Merge adjacent or overlapping labels per relation, and drop proposals that overlap one."""
    spans = sorted(set(spans), key=lambda span: span.first)
    labels: dict[tuple[int, str, int], list[Span]] = defaultdict(list)
    for span in (span for span in spans if not span.is_proposed):
        runs = labels[span.relation_key]
        if runs and span.first <= runs[-1].last + 1:
            runs[-1] = replace_struct(runs[-1], last=max(span.last, runs[-1].last))
        else:
            runs.append(span)
    merged = [span for runs in labels.values() for span in runs]
    proposed = _filter_overlapping(merged, (span for span in spans if span.is_proposed))
    return tuple(sorted([*proposed, *merged]))


@dataclass(frozen=True)
class Clip:
    """The tracks and spans of one video.

    Attributes:
        graph: the tracks, without relations.
        timeline: the times of the video's frames.
        spans: the labels and the proposals.
        rejected: rejected proposals. New proposals that overlap them are dropped.
        tags: the clip-level labels, which the page does not edit.
        is_empty: whether the clip is marked as having no relations.
        split: the dataset split.
        drawn_keyframes: the keyframes of each manually drawn track.
    """

    graph: VideoSceneGraph
    timeline: FrameTimes
    spans: tuple[Span, ...] = ()
    rejected: tuple[Span, ...] = ()
    tags: tuple[tuple[str, str, str], ...] = ()
    is_empty: bool = False
    split: str = "train"
    drawn_keyframes: Mapping[int, tuple[int, ...]] = field(default_factory=dict)

    @cached_property
    def tracks(self) -> Tracks:
        return Tracks(self.graph, self.timeline)

    @property
    def labels(self) -> list[Span]:
        return [span for span in self.spans if not span.is_proposed]

    def check_tracks(self, *ids: int) -> None:
        if missing := set(ids) - self.tracks.classes.keys():
            raise InputError(f"Object {min(missing)} does not exist. Select another object.")
        if len(set(ids)) < len(ids):
            raise InputError("Select two different objects.")

    def split_by_coverage(self, span: Span) -> list[Span]:
        """Return the segments of ``span`` in which both of its tracks have boxes."""
        track_ids = {span.subject, span.object}
        if len(track_ids) < 2 or not self.tracks.classes.keys() >= track_ids:
            return []
        intervals = self.tracks.get_covered_ranges(span.subject, span.object, span.first, span.last)
        return [replace_struct(span, first=first, last=last) for first, last in intervals]

    def replace_spans(self, spans: Iterable[Span]) -> "Clip":
        spans = merge_spans(spans)
        is_empty = self.is_empty and all(span.is_proposed for span in spans)
        clip = replace(self, spans=spans, is_empty=is_empty)
        vars(clip)["tracks"] = self.tracks  # reuse the index, which is slow for a long video
        return clip

    def replace_proposals(self, proposals: Iterable[Span]) -> "Clip":
        """Return a copy in which ``proposals`` replace the existing proposals."""
        allowed = _filter_overlapping(self.rejected, () if self.is_empty else proposals)
        return self.replace_spans(
            [
                *self.labels,
                *(segment for span in allowed for segment in self.split_by_coverage(span)),
            ]
        )
