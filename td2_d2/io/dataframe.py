"""Results as pandas DataFrames."""

from collections.abc import Iterable
from dataclasses import astuple, fields

import pandas as pd

from ..structures import VideoSceneGraph, list_spans, unify_classes_by_track
from ..structures.spans.events import RelationEvent
from .tabular.span_table import SPAN_COLUMNS, get_span_row


def to_dataframe(graph: VideoSceneGraph | Iterable[RelationEvent]) -> pd.DataFrame:
    """Return a graph's spans, with the columns and rows of ``td2 predict --csv``.

    ``start`` and ``end`` are NaN if the video has no times. Given events in place of a graph, it
    returns one row for each, with the fields of ``RelationEvent`` as columns.
    """
    if not isinstance(graph, VideoSceneGraph):
        columns = [field.name for field in fields(RelationEvent)]
        return pd.DataFrame(list(map(astuple, graph)), columns=columns)
    rows = [
        get_span_row(graph.video_id, span) for span in list_spans(unify_classes_by_track(graph))
    ]
    return pd.DataFrame(rows, columns=SPAN_COLUMNS).astype(
        dict.fromkeys(("start", "end", "score"), float)
    )
