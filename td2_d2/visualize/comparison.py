"""Labels and predictions merged into one graph, whose relations are hits, misses and extras."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..structures import (
    VideoSceneGraph,
    compute_box_iou,
    deduplicate_names,
    find_name_indices,
    join_on_keys,
    renumber_rows,
)

HIT, MISS, EXTRA = range(3)
_MIN_IOU = 0.5


def _align_graphs(*graphs: VideoSceneGraph) -> list[VideoSceneGraph]:
    """Return two graphs restricted to their common frames, with the same name tables."""
    frames = np.intersect1d(graphs[0].frames, graphs[1].frames)
    if not len(frames):
        raise InputError(
            f"video {graphs[0].video_id!r}: the labels and the predictions share no frame; "
            "predict the labeled frames, with `td2 predict --boxes`"
        )
    labels = deduplicate_names(graphs[0].labels + graphs[1].labels)
    predicates = deduplicate_names(graphs[0].predicates + graphs[1].predicates)
    return [
        replace(
            graph,
            labels=labels,
            predicates=predicates,
            object_label=find_name_indices(graph.labels, labels)[graph.object_label],
            relation_predicate=find_name_indices(graph.predicates, predicates)[
                graph.relation_predicate
            ],
        ).select_frames(np.isin(graph.frames, frames))
        for graph in graphs
    ]


def _match_objects(
    truth: VideoSceneGraph, predictions: VideoSceneGraph
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the matching true and predicted objects, by ascending IoU."""
    true, predicted = join_on_keys(
        *(g.object_frame * len(g.labels) + g.object_label for g in (truth, predictions))
    )
    iou = compute_box_iou(truth.boxes[true], predictions.boxes[predicted], inclusive=True)
    order = np.argsort(iou)[np.sort(iou) >= _MIN_IOU]
    return true[order], predicted[order]


def _assign_new_ids(predictions: VideoSceneGraph, truth: VideoSceneGraph) -> dict[int, int]:
    """Map each predicted id to an id that ``truth`` does not use."""
    first = int(truth.object_id.max(initial=-1)) + 1
    return {
        key: first + offset for offset, key in enumerate(np.unique(predictions.object_id).tolist())
    }


def map_track_identities(
    predictions: VideoSceneGraph, truth: VideoSceneGraph
) -> tuple[dict[int, int], dict[int, int]]:
    """Map each predicted track to the true id that it matches most often.

    A track that never matches maps to its new id from ``compare_graphs``. Two mappings are
    returned: one keyed by the predicted ids, and one by those new ids.

    Args:
        predictions, truth: graphs of the same video.
    """
    new_ids = _assign_new_ids(predictions, truth)
    truth, predictions = _align_graphs(truth, predictions)
    true, predicted = _match_objects(truth, predictions)
    pairs = Counter(zip(predictions.object_id[predicted].tolist(), truth.object_id[true].tolist()))
    true_ids = new_ids | dict(pair for pair, _ in reversed(pairs.most_common()))
    return true_ids, {new: true_ids[key] for key, new in new_ids.items()}


def compare_graphs(
    predictions: VideoSceneGraph, truth: VideoSceneGraph
) -> tuple[VideoSceneGraph, np.ndarray]:
    """Return the joint graph of the common frames, and each relation's HIT, MISS or EXTRA.

    As in frame-level recall, a hit has the same triplet and both boxes at IoU 0.5 or more. A
    predicted object that matches a true one is merged with it; the others get new ids. Each
    relation has its triplet's score.

    Args:
        predictions, truth: graphs of the same video.
    """
    new_ids = _assign_new_ids(predictions, truth)
    truth, predictions = _align_graphs(truth, predictions)
    true, predicted = _match_objects(truth, predictions)
    true_object_count = len(truth.boxes)

    # Join relations on matched subject and predicate, then keep those whose objects match too.
    true_relation, match = join_on_keys(truth.relation_subject, true)
    predicate_count = len(truth.predicates)
    matched, predicted_relation = join_on_keys(
        predicted[match] * predicate_count + truth.relation_predicate[true_relation],
        predictions.relation_subject * predicate_count + predictions.relation_predicate,
    )
    true_relation = true_relation[matched]
    objects = (
        predictions.relation_object[predicted_relation] * true_object_count
        + truth.relation_object[true_relation]
    )
    objects_match = np.isin(objects, predicted * true_object_count + true)
    true_relation, predicted_relation = (
        true_relation[objects_match],
        predicted_relation[objects_match],
    )
    outcome, score = np.full(len(truth.relation_score), MISS), truth.relation_score.copy()
    outcome[true_relation], score[true_relation] = (
        HIT,
        predictions.triplet_score[predicted_relation],
    )
    extras = predictions.select_relations(
        ~np.isin(np.arange(len(predictions.relation_score)), predicted_relation)
    )

    is_unmatched = ~np.isin(np.arange(len(predictions.boxes)), predicted)
    joint_row = true_object_count + renumber_rows(is_unmatched)
    joint_row[predicted] = true  # the highest IoU is assigned last
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(truth, name), getattr(predictions, name)[is_unmatched]])
        for name in ("object_frame", "object_label", "boxes")
    }
    columns["object_id"] = np.r_[
        truth.object_id,
        np.array([new_ids[key] for key in predictions.object_id[is_unmatched].tolist()], np.int64),
    ]
    by_frame = np.argsort(columns["object_frame"], kind="stable")
    columns = {name: column[by_frame] for name, column in columns.items()}
    sorted_row = np.argsort(by_frame)
    joint = replace(
        truth,
        **columns,
        object_score=np.ones(len(by_frame)),
        features={},
        relation_subject=sorted_row[
            np.r_[truth.relation_subject, joint_row[extras.relation_subject]]
        ],
        relation_predicate=np.r_[truth.relation_predicate, extras.relation_predicate],
        relation_object=sorted_row[np.r_[truth.relation_object, joint_row[extras.relation_object]]],
        relation_score=np.r_[score, extras.triplet_score],
    )
    return joint, np.r_[outcome, np.full(len(extras.relation_score), EXTRA)]
