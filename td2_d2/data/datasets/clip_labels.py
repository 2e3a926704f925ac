"""Conversion of spreadsheet rows without times to a video's tags."""

import re
from collections.abc import Iterable, Sequence

from ...errors import InputError, format_names
from ...io.tabular.span_table import SpanRow
from ...structures import (
    Triplet,
    VideoSceneGraph,
    deduplicate_names,
    find_candidate_pairs,
    normalize_name,
)


def get_class_names(rows: Iterable[SpanRow]) -> tuple[str, ...]:
    """Return the class names in ``rows``, without the track id that a span row may append."""
    names = [
        name if row.is_tag else re.sub(r"[\s#]*[0-9.]+$", "", name)
        for row in rows
        for name in (row.subject, row.object)
    ]
    return deduplicate_names(name for name in names if any(map(str.isalpha, name)))


def extract_tags(rows: Sequence[SpanRow]) -> tuple[Triplet, ...]:
    """Return the distinct tags in the ``rows`` of one video."""
    if (empty_row := next((row for row in rows if row.is_empty), None)) is not None:
        for row in rows:
            if not row.is_empty:
                raise InputError(
                    f"line {empty_row.line} says that nothing happens in {row.video!r}, but line "
                    f"{row.line} gives it a relation; remove one of them"
                )
    triplets = ((row.subject, row.predicate, row.object) for row in rows if row.is_tag)
    return tuple({tuple(map(normalize_name, triplet)): triplet for triplet in triplets}.values())


def find_unpaired_tags(graph: VideoSceneGraph, rows: Iterable[SpanRow]) -> list[SpanRow]:
    """Return the tag rows whose two classes never share a frame, so that training ignores them.

    Args:
        graph, rows: the tracks and the spreadsheet rows of one video.
    """
    names = list(map(normalize_name, graph.labels))
    pairs = graph.object_label[find_candidate_pairs(graph.object_frame, graph.object_label, None)]
    present = {(names[first], names[second]) for first, second in set(map(tuple, pairs.tolist()))}
    tags = (row for row in rows if row.is_tag)
    return [
        row
        for row in tags
        if (normalize_name(row.subject), normalize_name(row.object)) not in present
    ]


def check_classes(rows: Iterable[SpanRow], graphs: Iterable[VideoSceneGraph]) -> None:
    """Raise an ``InputError`` if a tag names a class that has no track in any video.

    Args:
        rows, graphs: the spreadsheet rows and the tracks of all videos.
    """
    present = {graph.labels[i] for graph in graphs for i in set(graph.object_label.tolist())}
    keys = set(map(normalize_name, present))
    for row in rows:
        for name in (row.subject, row.object) if row.is_tag else ():
            if normalize_name(name) not in keys:
                raise InputError(
                    f"line {row.line}: no video has a track of the class {name!r}. A row without "
                    "times names two classes; for one track, give the row a start and an end. "
                    f"The tracks' classes are {format_names(sorted(present), 20) or 'none'}"
                )
