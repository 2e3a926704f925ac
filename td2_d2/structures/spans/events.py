"""The starts and ends of relations, found without any later frame."""

from collections import deque
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ...utils.stages import Stage
from ..graph import VideoSceneGraph
from ..timeline import NEIGHBOR_GAP_COUNT, TICK_TOLERANCE, find_absences, to_ticks
from .merging import get_max_gaps

type _RelationKey = tuple[int, str, int]  # subject id, predicate, object id
type _Position = tuple[float | None, int]  # seconds and frame number


@dataclass(frozen=True)
class RelationEvent:
    """The start or the end of a relation between two tracks.

    Attributes:
        event: ``"start"`` or ``"end"``.
        time, frame: the seconds and the number of the first frame with the relation or, for an
            end, of the first frame without it. If the input ends or pauses, of its last frame.
        subject, predicate, object: the names of the triplet.
        subject_id, object_id: the track ids.
        score: subject x predicate x object; for an end, its mean over the relation.
        start: the ``time`` of the relation's start.
        stream_id: the id that was passed to ``VideoPredictor.create_stream``.
    """

    event: Literal["start", "end"]
    time: float | None
    frame: int
    subject: str
    predicate: str
    object: str
    subject_id: int
    object_id: int
    score: float
    start: float | None
    stream_id: str | None = None

    def __str__(self) -> str:
        prefix = "" if self.stream_id is None else f"[{self.stream_id}] "
        position = f"frame {self.frame}" if self.time is None else f"{self.time:.3f} s"
        triplet = (
            f"{self.subject} {self.subject_id} {self.predicate} {self.object} {self.object_id}"
        )
        return f"{prefix}{position}: {self.event} {triplet} ({self.score:.2f})"


@dataclass
class _OpenRelation:
    start_event: RelationEvent
    max_gap: float  # the longest gap, in ticks, that does not end it
    last_tick: float = 0.0
    score_sum: float = 0.0
    frame_count: int = 0
    gap_start: _Position | None = None


class EventDetector(Stage[VideoSceneGraph, RelationEvent]):
    """Turns consecutive chunks of a graph into events. A chunk with no frame ends all relations.

    Args:
        stream_id: copied to each event.
    """

    def __init__(self, stream_id: str | None = None) -> None:
        self._stream_id = stream_id
        self._open: dict[_RelationKey, _OpenRelation] = {}
        self._position: _Position = None, 0
        self._recent_times: deque[float] = deque(maxlen=NEIGHBOR_GAP_COUNT + 2)

    def _end_relation(self, key: _RelationKey) -> RelationEvent:
        relation = self._open.pop(key)
        time, frame = relation.gap_start or self._position
        score = round(relation.score_sum / relation.frame_count, 4)
        return replace(relation.start_event, event="end", time=time, frame=frame, score=score)

    def _end_missing(
        self, present: Container[_RelationKey], tick: float
    ) -> Iterator[RelationEvent]:
        """End the relations that are not ``present``, unless their gap can still be bridged."""
        for key in [key for key in self._open if key not in present]:
            relation = self._open[key]
            relation.gap_start = relation.gap_start or self._position
            if (
                not relation.max_gap
                or tick - relation.last_tick > relation.max_gap + TICK_TOLERANCE
            ):
                yield self._end_relation(key)

    def _follows_pause(self, time: float) -> bool:
        self._recent_times.append(time)
        times = np.array(self._recent_times)
        # Consecutive frame numbers, because frames that a live run drops are no pause.
        return bool(find_absences(np.arange(len(times)), times)[-1:].any())

    def _process_frame(self, graph: VideoSceneGraph) -> Iterator[RelationEvent]:
        (tick,) = to_ticks(graph.frames, graph.seconds, graph.joining.fps).tolist()
        time = None if graph.seconds is None else round(float(graph.seconds[0]), 3)
        if time is not None and self._follows_pause(time):
            yield from self._end_missing((), tick)
        self._position = time, int(graph.frames[0])
        ids: list[int] = graph.object_id.tolist()
        names: list[str] = [graph.labels[label] for label in graph.object_label]
        triplets = zip(graph.relation_subject, graph.relation_predicate, graph.relation_object)
        rows = {
            (ids[s], graph.predicates[p], ids[o]): row for row, (s, p, o) in enumerate(triplets)
        }
        yield from self._end_missing(rows, tick)
        scores, max_gaps = graph.triplet_score.tolist(), get_max_gaps(graph).tolist()
        for key, row in rows.items():
            if key not in self._open:
                event = RelationEvent(
                    event="start",
                    time=time,
                    frame=self._position[1],
                    subject=names[graph.relation_subject[row]],
                    predicate=key[1],
                    object=names[graph.relation_object[row]],
                    subject_id=key[0],
                    object_id=key[2],
                    score=round(scores[row], 4),
                    start=time,
                    stream_id=self._stream_id,
                )
                self._open[key] = _OpenRelation(event, max_gaps[row])
                yield event
            relation = self._open[key]
            relation.last_tick, relation.gap_start = tick, None
            relation.score_sum += scores[row]
            relation.frame_count += 1

    def update(self, chunk: VideoSceneGraph) -> list[RelationEvent]:
        if not len(rows := np.arange(len(chunk.frames))):
            return self.flush()
        frames = (chunk.select_frames(rows == row) for row in rows)
        return [event for frame in frames for event in self._process_frame(frame)]

    def flush(self) -> list[RelationEvent]:
        return [self._end_relation(key) for key in list(self._open)]


def relation_events(parts: Iterable[VideoSceneGraph]) -> Iterator[RelationEvent]:
    """Yield the starts and ends of the relations in the chunks from ``VideoPredictor.stream``."""
    return EventDetector().process_all(parts)
