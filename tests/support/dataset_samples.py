"""Small datasets in their official layouts."""

import json
import pickle
from collections import Counter

import numpy as np


def make_object_annotation(name="dish", box=(10, 5, 30, 20), contacting=("holding",)):
    """Return an Action Genome object annotation.

    Args:
        name: the class.
        box: (x, y, width, height), or None for an invisible object.
        contacting: the predicates of the contacting group.
    """
    return {
        "class": name,
        "bbox": box,
        "visible": box is not None,
        "attention_relationship": box and ["looking_at"],
        "spatial_relationship": box and ["in_front_of"],
        "contacting_relationship": box and list(contacting),
    }


def write_action_genome(root, videos, no_person=(), test=()):
    """Write Action Genome's annotation files, and return ``root``.

    Args:
        root: the dataset's directory.
        videos: maps a video id to {official frame number: object annotations}.
        no_person: the (video id, frame number) pairs that have no person box.
        test: the ids of the test videos.
    """
    objects, persons = {}, {}
    for video, frames in videos.items():
        for number, items in frames.items():
            key = f"{video}/{number:06d}.png"
            metadata = {"set": "test" if video in test else "train"}
            objects[key] = [{**item, "metadata": metadata} for item in items]
            box = np.array([[1, 2, 11, 42]], np.float32)[: (video, number) not in no_person]
            persons[key] = {"bbox": box, "bbox_size": (64, 48)}
    directory = root / "annotations"
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "object_bbox_and_relationship.pkl").write_bytes(pickle.dumps(objects))
    (directory / "person_bbox.pkl").write_bytes(pickle.dumps(persons))
    return root


def write_annotation(path, tracks, relations, **overrides):
    """Write a VidVRD annotation file, in which each box's x1 is its frame number.

    Args:
        path: the output file, whose stem is the video id.
        tracks: (class, begin, end) tuples.
        relations: (subject id, predicate, object id, begin, end) tuples.
        overrides: top-level keys to add or replace.
    """
    length = max((end for _, _, end in tracks), default=0)
    keys = ("subject_tid", "predicate", "object_tid", "begin_fid", "end_fid")
    content = {
        "video_id": path.stem,
        "frame_count": length,
        "fps": 30,
        "width": 640,
        "height": 480,
        "subject/objects": [{"tid": i, "category": track[0]} for i, track in enumerate(tracks)],
        "trajectories": [
            [
                {"tid": i, "bbox": {"xmin": frame, "ymin": i, "xmax": frame + 50, "ymax": 90}}
                for i, (_, begin, end) in enumerate(tracks)
                if begin <= frame < end
            ]
            for frame in range(length)
        ],
        "relation_instances": [dict(zip(keys, relation)) for relation in relations],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content | overrides))


def get_named_relations(graph):
    """Return the set of (frame number, subject class, predicate, object class) of ``graph``."""
    names = [graph.labels[label] for label in graph.object_label]
    return {
        (int(graph.frames[graph.object_frame[s]]), names[s], graph.predicates[p], names[o])
        for s, p, o in zip(graph.relation_subject, graph.relation_predicate, graph.relation_object)
    }


def iter_bias_conditions(graph, vocabulary, bias):
    """Yield (frame, value, set of conditions) for each relation, as a reference implementation.

    Args:
        graph, vocabulary: the relations and their vocabulary.
        bias: the ``BiasType``.
    """
    relations = [
        (frame, {"subject": graph.object_label[s], "predicate": p, "object": graph.object_label[o]})
        for frame, p, s, o in zip(
            graph.relation_frame, graph.relation_predicate, *graph.relation_pairs(vocabulary)
        )
    ]
    frames = sorted({frame for frame, _ in relations})
    for frame, relation in relations:
        sources = [relation]
        if bias.offset:
            index = frames.index(frame) + bias.offset
            sources = [
                other for other_frame, other in relations if frames.index(other_frame) == index
            ]
        conditions = {tuple(source[name] for name in bias.conditions) for source in sources}
        yield frame, relation[bias.value], conditions


def count_bias_cells(graph, vocabulary, bias):
    """Return a ``Counter`` of (condition, value).

    Args:
        graph, vocabulary: the relations and their vocabulary.
        bias: the ``BiasType``.
    """
    cells = [
        (frame, condition, value)
        for frame, value, conditions in iter_bias_conditions(graph, vocabulary, bias)
        for condition in conditions
    ]
    return Counter(cell[1:] for cell in (set(cells) if bias.offset else cells))
