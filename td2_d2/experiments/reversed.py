"""Rendered videos of a person and one object, with two reversible biases.

An object is on one of two adjacent sides of the person, and its class determines the likelier one.
It usually approaches through three distances and then jumps back. When the biases are reversed, the
other side is likelier and the object usually recedes. The image shows each predicate with noise, at
about 93% accuracy, so a model benefits from learning the biases.
"""

from collections.abc import Iterator

import numpy as np

from ..demo.drawing import Person, SceneObject, draw_background, draw_scene
from ..demo.footage import RenderedFrame
from ..structures import ACTION_GENOME, PredicateGroup, Vocabulary
from .rendered import get_class_appearance, hue_to_bgr

_BIAS_PROBABILITY = 0.9  # probability that a relation follows its bias
_FRAME_COUNT = 12
_SIDES = ("right_of", "beneath", "left_of", "above")  # clockwise
_DISTANCES = {"far_from": 90, "near": 60, "touching": 30}  # in pixels
_ANGLE_NOISE, _DISTANCE_NOISE = np.radians(30), 9
_CLASSES = (1, 3, 5, 13, 15, 17, 31, 33)  # the rendered testbed's, so its detector can be reused

VOCABULARY = Vocabulary(
    ("person", *(ACTION_GENOME.objects[label] for label in _CLASSES)),
    (
        PredicateGroup("side", _SIDES, exclusive=True, reversed=True),
        PredicateGroup("distance", tuple(_DISTANCES), exclusive=True),
    ),
    "person",
)


def render_biased_video(rng: np.random.Generator, is_reversed: bool) -> Iterator[RenderedFrame]:
    """Yield the frames of one video.

    Args:
        rng: the source of the class, the layout and the noise.
        is_reversed: reverse both biases.
    """
    class_index = int(rng.integers(len(_CLASSES)))
    side = (class_index + ((rng.random() < _BIAS_PROBABILITY) == is_reversed)) % len(_SIDES)
    angle = rng.normal(side * np.pi / 2, _ANGLE_NOISE)
    steps = np.where((rng.random(_FRAME_COUNT) < _BIAS_PROBABILITY) == is_reversed, -1, 1)
    distances = np.array(list(_DISTANCES))[(rng.integers(3) + steps.cumsum()) % len(_DISTANCES)]
    background, color = draw_background(rng), hue_to_bgr(rng.random(), 0.3)
    person = Person(rng.uniform(130, 190), 120, color, np.array([1.0, 0.0]), ground=185)
    appearance, size = (
        get_class_appearance(_CLASSES[class_index], rng.normal(0, 0.02)),
        rng.uniform(30, 42, 2),
    )
    for distance in distances:
        radius = rng.normal(_DISTANCES[distance], _DISTANCE_NOISE)
        offset = radius * np.array([np.cos(angle), np.sin(angle)])
        scene_object = SceneObject(*appearance, person.get_point(0, 0.55) + offset, size)
        annotation = VOCABULARY.objects[class_index + 1], scene_object.box, [_SIDES[side], distance]
        yield RenderedFrame(
            draw_scene(background, person, [scene_object]), [("person", person.box, []), annotation]
        )
