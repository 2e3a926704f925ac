"""Noise on labeled tracks that simulates an imperfect tracker."""

from dataclasses import replace

import numpy as np

from ..structures import VideoSceneGraph, jitter_boxes


def corrupt_tracks(
    graph: VideoSceneGraph, drop: float, jitter: float, relabel: float, rng: np.random.Generator
) -> VideoSceneGraph:
    """Return a copy with independent noise on each box. The remaining boxes keep their relations.

    Args:
        graph: the labeled video.
        drop, relabel: the probability that a box is removed, or gets another of its video's
            classes.
        jitter: the standard deviation of each corner, as a fraction of the box's side.
        rng: the source of the noise.
    """
    box_count, class_count = len(graph.boxes), len(graph.labels)
    label_offset = rng.integers(1, max(class_count, 2), box_count) * (
        rng.random(box_count) < relabel
    )
    graph = replace(
        graph,
        boxes=jitter_boxes(graph.boxes, rng.normal(0, jitter, (box_count, 4))).round(1),
        object_label=(graph.object_label + label_offset) % class_count,
    )
    return graph.select_objects(rng.random(box_count) >= drop)
