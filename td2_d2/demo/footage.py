"""Conversion of rendered frames to a video file and its scene graph."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..io.video.writer import open_video_writer
from ..structures import VideoSceneGraph, Vocabulary
from .drawing import HEIGHT, WIDTH

FPS = 8.0


class RenderedFrame(NamedTuple):
    """An image and each object's class, box and predicates relative to the first object."""

    image: np.ndarray
    objects: Sequence[tuple[str, np.ndarray, Sequence[str]]]


def write_labeled_video(
    rendered_frames: Iterable[RenderedFrame], path: Path, vocabulary: Vocabulary
) -> VideoSceneGraph:
    """Write a video and return its labels. A class occurs once, so its index is the track id.

    Args:
        rendered_frames: the frames, in order.
        path: the video file.
        vocabulary: must contain the frames' classes and predicates.
    """
    objects: list[tuple[int, int]] = []
    boxes, relations = [], []
    with open_video_writer(path, FPS) as writer:
        for frame, rendered in enumerate(rendered_frames):
            writer.write(rendered.image)
            subject_row = len(objects)
            for row, (label, box, names) in enumerate(rendered.objects, subject_row):
                objects.append((frame, vocabulary.objects.index(label)))
                boxes.append(box)
                for index in map(vocabulary.predicates.index, names):
                    pair_indices = (
                        (row, subject_row) if vocabulary.is_reversed[index] else (subject_row, row)
                    )
                    relations.append((*pair_indices, index))
    object_frame, labels = np.array(objects).T
    subject, target, predicate = np.array(relations).T
    return VideoSceneGraph(
        path.name,
        WIDTH,
        HEIGHT,
        FPS,
        vocabulary.objects,
        vocabulary.predicates,
        frames=np.arange(frame + 1),
        object_frame=object_frame,
        object_id=labels,
        object_label=labels,
        boxes=np.clip(boxes, 0, (WIDTH, HEIGHT) * 2).round(1),
        object_score=np.ones(len(labels)),
        relation_subject=subject,
        relation_predicate=predicate,
        relation_object=target,
        relation_score=np.ones(len(predicate)),
    )
