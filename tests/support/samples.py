"""Small seeded inputs for tests."""

import numpy as np

from td2_d2.structures import PredicateGroup, VideoSceneGraph, Vocabulary

GROUPED_VOCABULARY = Vocabulary(
    objects=("person", "cup", "table", "book"),
    subject="person",
    predicate_groups=(
        PredicateGroup("attention", ("looking_at", "not_looking_at"), exclusive=True),
        PredicateGroup("spatial", ("above", "beneath", "behind"), reversed=True),
        PredicateGroup("contact", ("holding", "touching", "wiping")),
    ),
)
FLAT_VOCABULARY = Vocabulary.ungrouped(["ball", "cat", "dog"], ["chase", "near", "watch"])


def make_random_graph(
    seed, vocabulary=GROUPED_VOCABULARY, frames=6, objects=4, video_id=None, presence=0.8
):
    """Return a graph of randomly moving tracks with random relations. Track 0 has class 0.

    Args:
        seed: the random seed.
        vocabulary: the classes and predicates to sample.
        frames, objects: the number of frames and of tracks.
        video_id: by default ``video{seed}``.
        presence: the probability that a track has a box in a frame.
    """
    rng = np.random.default_rng(seed)
    labels = np.r_[0, rng.integers(1, len(vocabulary.objects), objects - 1)]
    corner = rng.uniform(10, 150, (objects, 2)) + rng.normal(0, 1, (frames, objects, 2)).cumsum(0)
    boxes = np.concatenate([corner, corner + rng.uniform(20, 60, (objects, 2))], -1).round(2)
    frame, track = np.nonzero(rng.random((frames, objects)) < presence)
    relations = []
    for a, b in zip(*np.nonzero(frame[:, None] == frame)):
        if a == b or (vocabulary.subject and track[a] != 0):
            continue
        for group in vocabulary.predicate_groups:
            count = 1 if group.exclusive else rng.integers(0, min(2, len(group.predicates)) + 1)
            for name in rng.choice(group.predicates, count, replace=False):
                first, second = (b, a) if group.reversed else (a, b)
                relations.append((first, vocabulary.predicates.index(name), second))
    subject, predicate, target = np.array(relations, np.int64).reshape(-1, 3).T
    return VideoSceneGraph(
        video_id or f"video{seed}",
        320,
        240,
        10.0,
        vocabulary.objects,
        vocabulary.predicates,
        frames=np.arange(frames),
        object_frame=frame,
        object_id=track,
        object_label=labels[track],
        boxes=boxes[frame, track],
        object_score=np.ones(len(frame)),
        relation_subject=subject,
        relation_predicate=predicate,
        relation_object=target,
        relation_score=np.ones(len(relations)),
    )
