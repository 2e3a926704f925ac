"""A dataset's statistics, formatted as text."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...errors import format_names
from ...structures import LabelStatistics, VideoRecord, Vocabulary, get_labeled_graph

_MAX_LISTED = 8


def format_text_table(rows: Sequence[Sequence[object]]) -> str:
    """Format ``rows`` as a table: the first column left-aligned, the others right-aligned."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells
    )


def describe_dataset(splits: Mapping[str, Sequence[VideoRecord]], vocabulary: Vocabulary) -> str:
    """Return a table of counts, followed by each split's name frequencies and warnings.

    Args:
        splits: the records of each split, by name.
        vocabulary: the vocabulary of the records' graphs.
    """
    rows: list[Sequence[object]] = [
        ("", "videos", "frames", "labeled frames", "objects", "pairs", "relations")
    ]
    notes = []
    for split, records in splits.items():
        graphs = [get_labeled_graph(record) for record in records]
        statistics = LabelStatistics.count(graphs, vocabulary)
        rows.append(
            (
                split,
                len(records),
                sum(len(record["graph"].frames) for record in records),
                sum(len(graph.frames) for graph in graphs),
                sum(len(graph.boxes) for graph in graphs),
                int(statistics.pair_counts.counts.sum()),
                int(statistics.triplet_counts.counts.sum()),
            )
        )
        if records:
            notes += [f"{split}: {note}" for note in _build_notes(records, statistics, vocabulary)]
    heading = f"{len(vocabulary.objects)} classes, {len(vocabulary.predicates)} predicates"
    return "\n\n".join([heading, format_text_table(rows), "\n".join(notes)])


def _format_ranking(names: Sequence[str], counts: np.ndarray) -> str:
    """List the most frequent names and the rarest, which would include any misspelled one."""
    ranked = [f"{names[i]} {counts[i]:,}" for i in np.argsort(-counts, kind="stable") if counts[i]]
    if len(ranked) > _MAX_LISTED:
        ranked[_MAX_LISTED // 2 : -_MAX_LISTED // 2] = ["..."]
    return ", ".join(ranked) or "none"


def _build_notes(
    records: Sequence[VideoRecord], statistics: LabelStatistics, vocabulary: Vocabulary
) -> list[str]:
    counts, names = statistics.predicate_counts, vocabulary.predicates
    labels = np.concatenate([record["graph"].object_label for record in records])
    notes = [
        _format_ranking(vocabulary.objects, np.bincount(labels)),
        _format_ranking(names, counts),
    ]
    if absent := [name for name, count in zip(names, counts) if not count]:
        notes.append(f"no example of {format_names(absent)}")
    triplets = statistics.triplet_counts
    if unpaired := triplets.counts[
        statistics.pair_counts.get_counts(*triplets.indices[:2]) == 0
    ].sum():
        subject_note = f", which start at a {vocabulary.subject}" if vocabulary.subject else ""
        notes.append(f"{unpaired:,} relations lie outside the candidate pairs{subject_note}")
    missing_videos = [
        record["graph"].video_id
        for record in records
        if "file_name" not in record or not Path(record["file_name"]).exists()
    ]
    if len(missing_videos) == len(records):
        notes.append("no video's pixels are there, so only a boxes-only model can use it")
    elif missing_videos:
        notes.append(f"no pixels for {format_names(missing_videos)}")
    return notes
