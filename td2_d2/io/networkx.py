"""Scene graphs as NetworkX graphs."""

import networkx as nx
import numpy as np

from ..errors import InputError
from ..structures import VideoSceneGraph, list_spans, unify_classes_by_id, unify_classes_by_track


def to_networkx(graph: VideoSceneGraph, frame: int | None = None) -> nx.MultiDiGraph:
    """Convert a scene graph to a NetworkX multigraph.

    Nodes are object ids, with a ``label``; edges have a ``predicate`` and a ``score``. For one
    frame, nodes also have a ``box`` and a ``score``. For the entire video, an edge is a span over
    the frames ``[begin, end)``, with ``start_seconds`` and ``end_seconds`` if the video has
    timestamps. Its ``subject_label`` and ``object_label`` are correct even if an id is reused for
    another object.

    Args:
        graph: the scene graph of one video.
        frame: the number of the frame to convert; by default the entire video.
    """
    result: nx.MultiDiGraph = nx.MultiDiGraph(video_id=graph.video_id)
    graph = unify_classes_by_track(graph)
    if frame is None:
        ids, rows = np.unique(graph.object_id, return_index=True)
        for key, label in zip(ids.tolist(), unify_classes_by_id(graph).object_label[rows]):
            result.add_node(key, label=graph.labels[label])
        for span in list_spans(graph):
            names = [name for name in vars(span) if name not in ("subject", "object")]
            data = {name: value for name in names if (value := getattr(span, name)) is not None}
            result.add_edge(span.subject, span.object, **data)
        return result

    if frame not in graph.frames:
        raise InputError(f"video {graph.video_id!r} has no frame {frame}; see graph.frames")
    graph = graph.select_frames(graph.frames == frame)
    keys = graph.object_id.tolist()
    for key, label, box, score in zip(keys, graph.object_label, graph.boxes, graph.object_score):
        result.add_node(key, label=graph.labels[label], box=tuple(box.tolist()), score=float(score))
    for row, score in enumerate(graph.relation_score.tolist()):
        subject, target = keys[graph.relation_subject[row]], keys[graph.relation_object[row]]
        predicate = graph.predicates[graph.relation_predicate[row]]
        result.add_edge(subject, target, predicate=predicate, score=score)
    return result
