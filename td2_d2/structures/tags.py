"""Tags: video-level labels, which state that some pair of two classes has a relation."""

import numpy as np

from .graph import VideoSceneGraph
from .vocabulary import Vocabulary, find_name_indices


def get_tag_indices(graph: VideoSceneGraph, vocabulary: Vocabulary) -> np.ndarray:
    """Return the (T, 3) subject class, predicate and object class of each tag.

    Args:
        graph: the graph that has the tags.
        vocabulary: defines the indices. A name that it lacks gets -1.
    """
    tables = vocabulary.objects, vocabulary.predicates, vocabulary.objects
    columns = [
        find_name_indices([tag[i] for tag in graph.tags], names) for i, names in enumerate(tables)
    ]
    return np.stack(columns, 1)


def get_pair_tags(graph: VideoSceneGraph, vocabulary: Vocabulary) -> np.ndarray:
    """Return ``get_tag_indices`` in pair order: subject and object are swapped in reversed groups.

    Args:
        graph: the graph that has the tags.
        vocabulary: defines the indices. A tag with a name that it lacks is dropped.
    """
    tags = get_tag_indices(graph, vocabulary)
    tags = tags[(tags >= 0).all(1)]
    return np.where(vocabulary.is_reversed[tags[:, 1], None], tags[:, ::-1], tags)


def get_relation_triplets(graph: VideoSceneGraph) -> np.ndarray:
    """Return the (R, 3) subject class, predicate and object class of each relation."""
    label = graph.object_label
    return np.c_[
        label[graph.relation_subject], graph.relation_predicate, label[graph.relation_object]
    ]


def has_labels(graph: VideoSceneGraph) -> bool:
    """Return whether the graph has at least one tag or relation."""
    return bool(graph.tags or len(graph.relation_score))
