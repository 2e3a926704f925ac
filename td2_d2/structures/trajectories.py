"""A video's relation spans, with subject and object boxes in every frame, as flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .graph import VideoSceneGraph
from .indexing import find_rows_by_value
from .spans.merging import RelationSpan
from .vocabulary import normalize_name

Triplet = tuple[str, str, str]


def normalize_triplet(triplet: Triplet) -> Triplet:
    """Return the triplet with each name normalized, for comparison."""
    return normalize_name(triplet[0]), normalize_name(triplet[1]), normalize_name(triplet[2])


@dataclass(frozen=True, eq=False)
class TrackedRelations:
    """R relations. The relations of one track share its rows of ``boxes``."""

    triplets: Sequence[Triplet]  # subject's class, predicate, object's class
    scores: np.ndarray  # (R,)
    durations: np.ndarray  # (R, 2) frames [begin, end)
    starts: np.ndarray  # (R, 2) the rows of the subject's and the object's box in frame `begin`
    boxes: np.ndarray  # (B, 4) the boxes of later frames follow those rows

    def select_rows(self, rows: Sequence[int]) -> "TrackedRelations":
        index = np.array(rows, np.int64)
        return replace(
            self,
            triplets=[self.triplets[row] for row in rows],
            scores=self.scores[index],
            durations=self.durations[index],
            starts=self.starts[index],
        )

    @classmethod
    def from_spans(
        cls, spans: Sequence[RelationSpan], tracks: VideoSceneGraph, clip: bool
    ) -> "TrackedRelations":
        """Attach to each span the boxes of its subject and object, interpolated between frames.

        Args:
            spans: the relation spans.
            tracks: the graph that has the boxes of their object ids.
            clip: clip each span to the frames that both tracks cover. Otherwise a track's first and
                last boxes are repeated as needed.
        """
        ids = np.array([(span.subject, span.object) for span in spans], np.int64).reshape(-1, 2)
        durations = np.array([(span.begin, span.end) for span in spans], np.int64).reshape(-1, 2)
        track_ids = np.unique(ids)
        rows = find_rows_by_value(tracks.object_id, track_ids)
        frames = [tracks.frames[tracks.object_frame[object_rows]] for object_rows in rows]
        id_indices = find_rows_by_value(
            ids.ravel(), track_ids
        )  # each track's indices into the flat ids
        for track_frames, indices in zip(frames, id_indices) if clip else ():
            durations[indices // 2] = durations[indices // 2].clip(
                track_frames[0], track_frames[-1] + 1
            )

        starts = np.zeros_like(ids)
        chunks, box_count = [np.zeros((0, 4))], 0
        for object_rows, track_frames, indices in zip(rows, frames, id_indices):
            span_rows, role = np.divmod(indices, 2)
            frame_range = np.arange(durations[span_rows].min(), durations[span_rows].max() + 1)
            starts[span_rows, role] = box_count + durations[span_rows, 0] - frame_range[0]
            coordinates = tracks.boxes[object_rows].T
            chunks.append(
                np.stack(
                    [np.interp(frame_range, track_frames, values) for values in coordinates], 1
                )
            )
            box_count += len(frame_range)
        scores = np.array([span.score for span in spans], np.float64)
        return cls([s.triplet for s in spans], scores, durations, starts, np.concatenate(chunks))
