"""Serialization of a graph for the page's scripts, which call it a layer."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from ..structures import Timeline, VideoSceneGraph, list_spans
from ..text.names import to_display_name
from .comparison import EXTRA, HIT, MISS
from .style import compute_box_lifetime, get_track_color

_OUTCOMES = {HIT: "hit", MISS: "miss", EXTRA: "extra"}
_BOX_STEPS = 8192  # quantization steps per frame side; int16 then covers ±4 frame sides


def pack_array(values: Any, dtype: str) -> bytes:
    """Return the bytes of a JavaScript typed array. msgspec encodes them in JSON as base64.

    Args:
        values: an array-like of numbers.
        dtype: a little-endian NumPy type, such as ``"<f8"``.
    """
    return np.asarray(values).astype(dtype).tobytes()


def build_layer(
    graph: VideoSceneGraph,
    title: str,
    times: Mapping[int, float],
    fps: float,
    outcome: np.ndarray | None = None,
    identities: Mapping[int, int] | None = None,
    always_numbered: bool = False,
) -> dict[str, Any]:
    """Return the tracks, boxes and spans of ``graph`` as the data of one layer.

    Args:
        graph: the graph to serialize.
        title: the layer's name on the page.
        times, fps: the time of each frame by number, and the playback rate.
        outcome: each relation's HIT, MISS or EXTRA.
        identities: maps an id to the number that identifies and colors its object in all layers.
        always_numbered: show a track's id even if it is the only track of its class.
    """
    seconds = np.array([times[number] for number in graph.frames.tolist()])
    clock, timeline = Timeline(replace(graph, times=seconds, fps=fps)), Timeline(graph)

    def to_seconds(extents: Any) -> np.ndarray:
        begins, ends = np.array(extents, np.int64).reshape(-1, 2).T
        return (
            np.c_[clock.get_seconds(begins), clock.get_seconds(ends, True)]
            if len(begins)
            else begins
        )

    # Labels may reuse an id for another class in another frame, so a track here is id and class.
    ids, id_index = np.unique(graph.object_id, return_inverse=True)
    keys, track = np.unique(id_index * len(graph.labels) + graph.object_label, return_inverse=True)
    id_index, label = np.divmod(keys, max(len(graph.labels), 1))
    track_names = list(
        zip(ids[id_index].tolist(), (to_display_name(graph.labels[index]) for index in label))
    )
    steps_by_id = dict(graph.joining.steps)
    steps = tuple(
        (index, steps_by_id[key])
        for index, (key, _) in enumerate(track_names)
        if key in steps_by_id
    )
    joining = msgspec.structs.replace(graph.joining, steps=steps)
    graph = replace(graph, object_id=track, joining=joining)
    name_counts = Counter(name for _, name in track_names)
    tracks = [
        {
            "label": name,
            "id": key,
            "numbered": always_numbered or name_counts[name] > 1,
            "identity": (identity := (identities or {}).get(key, key)),
            "colour": get_track_color(identity),
        }
        for key, name in track_names
    ]

    subgraphs, spans = {"": graph}, []
    if outcome is not None:
        subgraphs = {
            name: graph.select_relations(outcome == code) for code, name in _OUTCOMES.items()
        }
    for name, subgraph in subgraphs.items():
        subgraph_spans = list_spans(subgraph)
        extents = to_seconds([(span.begin, span.end) for span in subgraph_spans]).round(4).tolist()
        for span, extent in zip(subgraph_spans, extents):
            triplet = span.subject, to_display_name(span.predicate), span.object
            spans.append([*triplet, *extent, round(span.score, 2), name])

    relative_boxes = graph.boxes / np.tile([graph.width, graph.height], 2)
    return {
        "title": title,
        "tracks": tracks,
        "spans": spans,
        "numbers": pack_array(graph.frames, "<f8"),
        "times": pack_array(seconds, "<f8"),
        "lasts": pack_array(to_seconds(np.c_[timeline.starts, timeline.stops]), "<f8"),
        "starts": pack_array(
            np.searchsorted(graph.object_frame, np.arange(len(seconds) + 1)), "<i4"
        ),
        "track": pack_array(track, "<i4"),
        "boxes": pack_array((relative_boxes * _BOX_STEPS).round().clip(-(2**15), 2**15 - 1), "<i2"),
        "boxSteps": _BOX_STEPS,
        "reach": compute_box_lifetime(timeline, fps),
        "scored": bool((graph.triplet_score != 1).any()),
        "counts": outcome is not None
        and {name: len(subgraph.relation_score) for name, subgraph in subgraphs.items()},
    }
