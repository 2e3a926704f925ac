"""Seeded predictions and challenge files for the evaluation tests."""

from dataclasses import replace

import numpy as np

from td2_d2.structures import VideoSceneGraph


def build_noisy_prediction(truth, vocabulary, seed=0, jitter=5.0, decimals=8):
    """Return random scores for every predicate of every pair, on two copies of each true object.

    Args:
        truth: supplies the objects.
        vocabulary: defines the candidate pairs and the predicates.
        seed: of the random generator.
        jitter: the standard deviation of each box's offset, in pixels.
        decimals: the scores' precision; a low value produces ties.
    """
    rng = np.random.default_rng(seed)
    rows = np.repeat(np.arange(len(truth.boxes)), 2)
    frame, label = truth.object_frame[rows], truth.object_label[rows]
    relations = [
        (b, predicate, a) if vocabulary.is_reversed[predicate] else (a, predicate, b)
        for a, b in zip(*np.nonzero(frame[:, None] == frame))
        if a != b and vocabulary.subject_index in (None, label[a])
        for predicate in range(len(vocabulary.predicates))
    ]
    subject, predicate, target = np.array(relations, np.int64).reshape(-1, 3).T
    return replace(
        truth,
        object_frame=frame,
        object_id=2 * truth.object_id[rows] + np.arange(len(rows)) % 2,
        object_label=label,
        boxes=truth.boxes[rows] + np.tile(rng.normal(0, jitter, (len(rows), 2)), 2),
        object_score=rng.uniform(0.5, 1, len(rows)).round(decimals),
        relation_subject=subject,
        relation_predicate=predicate,
        relation_object=target,
        relation_score=rng.random(len(relations)).round(decimals),
    )


def shuffle_graph(graph: VideoSceneGraph, seed):
    """Return an equivalent graph with shuffled objects and relations, and new ids.

    Args:
        graph: the graph to shuffle.
        seed: of the random generator.
    """
    rng = np.random.default_rng(seed)
    order = np.lexsort((rng.random(len(graph.boxes)), graph.object_frame))
    row = np.argsort(order)
    return replace(
        graph,
        object_id=np.arange(len(order)),
        object_label=graph.object_label[order],
        boxes=graph.boxes[order],
        object_score=graph.object_score[order],
        relation_subject=row[graph.relation_subject],
        relation_object=row[graph.relation_object],
    ).select_relations(rng.permutation(len(graph.relation_score)))


def build_annotation_json(video_id="v", frames=60):
    """Return an annotation of a dog that chases a ball, in the official format.

    Args:
        video_id: the video's id.
        frames: the number of frames that have boxes.
    """

    def build_box(tid, x):
        return {"tid": tid, "bbox": {"xmin": x, "ymin": 50, "xmax": x + 20, "ymax": 80}}

    instance = {"subject_tid": 4, "object_tid": 1, "predicate": "chase"}
    return {
        "video_id": video_id,
        "frame_count": frames + 5,
        "fps": 30,
        "width": 320,
        "height": 240,
        "subject/objects": [{"tid": 4, "category": "dog"}, {"tid": 1, "category": "ball"}],
        "trajectories": [[build_box(4, 40 + f), build_box(1, 100 + 2 * f)] for f in range(frames)],
        "relation_instances": [instance | {"begin_fid": 0, "end_fid": 45}],
    }
