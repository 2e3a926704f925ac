"""Renders Action Genome's label sequences, with their long tail and biases and noisy visual cues.

A class determines a shape and a hue. A spatial predicate determines the position relative to the
person, attention the gaze, and contact the distance, the arm and the hand's hue.
"""

import colorsys
from collections.abc import Iterator

import numpy as np

from ..demo.drawing import (
    HEIGHT,
    SHAPES,
    WIDTH,
    Color,
    Person,
    SceneObject,
    draw_background,
    draw_scene,
)
from ..demo.footage import RenderedFrame
from ..structures import ACTION_GENOME, VideoSceneGraph

_CUE_NOISE = 0.2  # probability that a cue shows a random predicate instead of the true one
_BLUR_PROBABILITY, _OCCLUSION_PROBABILITY = 0.1, 0.15  # per object and frame
_HUE_COUNT = 6
_ATTENTION, _SPATIAL, _CONTACT = (group.predicates for group in ACTION_GENOME.predicate_groups)
_SPATIAL_OFFSETS = dict(zip(_SPATIAL, [(0, -90), (0, 80), (85, -15), (-85, -15), (55, 55), (0, 0)]))


def hue_to_bgr(hue: float, value: float = 0.85) -> Color:
    """Convert an HSV color with saturation 0.8 to BGR.

    Args:
        hue: in turns; it wraps around at 1.
        value: the brightness, from 0 to 1.
    """
    red, green, blue = (
        round(255 * channel) for channel in colorsys.hsv_to_rgb(hue % 1, 0.8, value)
    )
    return blue, green, red


def get_class_appearance(label: int, *hue_offsets: float) -> tuple[str, Color]:
    """Return the shape and the color of an Action Genome class.

    Args:
        label: the class index, from 1.
        hue_offsets: added to the class's hue.
    """
    shape, hue = divmod(label - 1, _HUE_COUNT)
    return list(SHAPES)[shape], hue_to_bgr(sum(hue_offsets, hue / _HUE_COUNT))


def _sample_cue(predicates: list[str], choices: tuple[str, ...], rng: np.random.Generator) -> str:
    candidates = [name for name in predicates if name in choices]
    return str(rng.choice(candidates if candidates and rng.random() >= _CUE_NOISE else choices))


def sample_class_shift(graph: VideoSceneGraph, rng: np.random.Generator) -> np.ndarray:
    """Return a class index map that replaces about half of a video's classes with absent ones.

    Args:
        graph: the video, in Action Genome's vocabulary.
        rng: selects the classes and their replacements.
    """
    classes = np.arange(len(ACTION_GENOME.objects))
    present = np.unique(graph.object_label[graph.object_label > 0])
    changed = present[rng.random(len(present)) < 0.5]
    classes[changed] = rng.permutation(np.setdiff1d(classes[1:], present))[: len(changed)]
    return classes


def render_labels(
    graph: VideoSceneGraph, rng: np.random.Generator, classes: np.ndarray | None = None
) -> Iterator[RenderedFrame]:
    """Yield a rendered frame for each labeled frame.

    Args:
        graph: the labels, in Action Genome's vocabulary.
        rng: the source of the layout and the noise.
        classes: maps each class index to the one to draw; by default the identity.
    """
    background, color = draw_background(rng), hue_to_bgr(rng.random(), 0.3)
    x, facing = rng.uniform(130, 190), rng.choice([-1, 1])
    class_count = len(ACTION_GENOME.objects)
    sizes, offsets = rng.uniform(30, 42, (class_count, 2)), rng.normal(0, 16, (class_count, 2))
    hue_offsets = rng.normal(0, 0.02, class_count)
    _, target = graph.relation_pairs(ACTION_GENOME)
    for frame in range(len(graph.frames)):
        person = Person(x + rng.normal(0, 3), 120, color, np.array([0.0, 0.0]), ground=185)
        person.gaze = np.array([0.01 * facing, 0.0])
        rows = np.flatnonzero((graph.object_frame == frame) & (graph.object_label > 0))
        scene_objects, objects = [], []
        for row in rng.permutation(rows[np.unique(graph.object_label[rows], return_index=True)[1]]):
            names = [graph.predicates[index] for index in graph.relation_predicate[target == row]]
            label = graph.object_label[row] if classes is None else classes[graph.object_label[row]]
            contact = _sample_cue(names, _CONTACT, rng)
            offset = np.array(_SPATIAL_OFFSETS[_sample_cue(names, _SPATIAL, rng)]) * (facing, 1)
            offset = offset * (1 if contact == "not_contacting" else 0.65)
            center = person.get_point(0, 0.55) + offset + offsets[label] + rng.normal(0, 5, 2)
            scene_object = SceneObject(
                *get_class_appearance(label, hue_offsets[label], rng.normal(0, 0.03)),
                np.clip(center, 22, (WIDTH - 22, HEIGHT - 22)),
                sizes[label],
                blur=21 * (rng.random() < _BLUR_PROBABILITY),
                occlusion=rng.uniform(0.6, 1) * (rng.random() < _OCCLUSION_PROBABILITY),
            )
            if _sample_cue(names, _ATTENTION, rng) == "looking_at":
                direction = scene_object.center - person.head
                person.gaze = direction / max(np.linalg.norm(direction), 1)
            if contact != "not_contacting":
                person.hand = scene_object.center
                person.hand_color = hue_to_bgr(_CONTACT.index(contact) / len(_CONTACT), 1)
            scene_objects.append(scene_object)
            objects.append((ACTION_GENOME.objects[label], scene_object.box, names))
        yield RenderedFrame(
            draw_scene(background, person, scene_objects), [("person", person.box, []), *objects]
        )
