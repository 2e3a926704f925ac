"""Short simulations in which a person walks to objects and interacts with them."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..structures import PredicateGroup, Vocabulary
from .drawing import GROUND, WIDTH, Person, SceneObject, draw_background, draw_scene
from .footage import RenderedFrame

VOCABULARY = Vocabulary(
    objects=("person", "ball", "book", "box", "chair", "cup"),
    subject="person",
    predicate_groups=(
        PredicateGroup("attention", ("looking_at", "not_looking_at"), exclusive=True),
        PredicateGroup("spatial", ("left_of", "right_of", "above", "beneath"), reversed=True),
        PredicateGroup(
            "contact",
            (
                "not_contacting",
                "touching",
                "holding",
                "carrying",
                "sitting_on",
                "kicking",
                "drinking_from",
            ),
        ),
    ),
)

# Each class's size, color and possible actions.
_OBJECT_CLASSES = {
    "ball": ((28, 28), (60, 70, 220), ("kick", "kick", "carry")),
    "book": ((36, 26), (190, 110, 50), ("hold", "carry", "touch")),
    "box": ((36, 32), (70, 150, 200), ("carry", "touch", "lift")),
    "chair": ((46, 62), (70, 140, 70), ("sit", "sit", "touch")),
    "cup": ((28, 28), (170, 80, 170), ("drink", "drink", "hold")),
}
_SPEED = 11  # pixels per frame


class _Simulation:
    """Each step of ``iter_contacts`` updates the scene and yields the contact with ``target``."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        color = tuple(rng.integers(30, 130, 3).tolist())
        self.person = Person(rng.uniform(40, 280), rng.uniform(112, 136), color, np.array([1, 0]))
        labels = rng.choice(list(_OBJECT_CLASSES), rng.integers(2, 5), replace=False)
        self.scene_objects = []
        for label, x in zip(labels, rng.permutation([50, 120, 200, 270]) + rng.uniform(-12, 12, 4)):
            size, color, _ = _OBJECT_CLASSES[label]
            sides = np.array(size) * rng.uniform(0.9, 1.15)
            shade = tuple((color + rng.integers(-30, 30, 3)).tolist())
            self.scene_objects.append(
                SceneObject(label, shade, np.array([x, GROUND - sides[1] / 2]), sides)
            )
        self.target = self.scene_objects[0]

    def _walk_to(self, target_x: float) -> Iterator[None]:
        person = self.person
        while abs(distance := target_x - person.x) > 1:
            person.gaze = np.array([np.sign(distance), 0])
            person.x += np.clip(distance, -_SPEED, _SPEED)
            person.stride = 1.3 - person.stride
            yield
        person.stride = 0.3

    def _move_target_to(
        self, position: np.ndarray, frame_count: int, contact: str
    ) -> Iterator[str]:
        for center in np.linspace(self.target.center, position, frame_count + 1)[1:]:
            self.target.center = center
            self.person.hand = center + self.target.size * (-0.35 * self.person.facing, 0.1)
            yield contact

    def _handle_target(self, action: str) -> Iterator[str]:
        person, target = self.person, self.target
        yield from self._move_target_to(target.center, 5 if action == "touch" else 2, "touching")
        if action != "touch":
            yield from self._move_target_to(person.get_point(0.3, 0.55), 3, "holding")
            if action == "carry":
                target_x = np.clip(person.x + self.rng.choice([-70, 70]), 60, WIDTH - 60)
                for _ in self._walk_to(target_x):
                    target.center = person.get_point(0.3, 0.55)
                    yield from self._move_target_to(target.center, 1, "carrying")
            elif action == "drink":
                yield from self._move_target_to(person.get_point(0.2, 0.85), 1, "drinking_from")
                yield from self._move_target_to(target.center, 3, "drinking_from")
            else:
                position = person.get_point(0.12, 1.15) if action == "lift" else target.center
                yield from self._move_target_to(position, 2, "holding")
                yield from self._move_target_to(position, 2, "holding")
            rest_position = np.array([person.get_point(0.3, 0)[0], GROUND - target.size[1] / 2])
            yield from self._move_target_to((target.center + rest_position) / 2, 1, "holding")
            yield from self._move_target_to(rest_position, 1, "touching")
        person.hand = None

    def iter_contacts(self) -> Iterator[str]:
        person = self.person
        while True:
            others = [item for item in self.scene_objects if item is not self.target]
            self.target = target = others[self.rng.integers(len(others))]
            action = self.rng.choice(_OBJECT_CLASSES[target.shape][2])
            side = np.sign(target.center[0] - person.x)
            stop = target.center[0] - (side or 1) * 40 * (action != "sit")
            yield from ("not_contacting" for _ in self._walk_to(np.clip(stop, 25, WIDTH - 25)))
            person.gaze = np.array([1 if target.center[0] >= person.x - 2 else -1, 0])
            if action == "sit":
                person.sitting = True
                yield from ["sitting_on"] * 6
                person.sitting = False
            elif action == "kick":
                person.kicking = True
                yield from ["kicking"] * 2
                person.kicking = False
                for distance in (24, 16, 8):
                    target.center[0] = np.clip(target.center[0] + person.facing * distance, 20, 300)
                    yield "not_contacting"
            else:
                yield from self._handle_target(action)


def _compute_predicates(person: Person, target: SceneObject, contact: str) -> list[str]:
    offset = target.center[0] - person.x
    spatial = "right_of" if offset > 0 else "left_of"
    if contact == "sitting_on":
        spatial = "beneath"
    elif target.center[1] < person.box[1] + 5 or target.center[1] < person.head[1] - 15:
        spatial = "above"
    ahead = offset * person.facing > 0 and contact != "sitting_on"
    return ["looking_at" if ahead else "not_looking_at", spatial, contact]


def render_scene(seed: int, frame_count: int) -> Iterator[RenderedFrame]:
    """Yield the frames of one video.

    Objects are randomly blurred or occluded for three frames, which does not change their labels.

    Args:
        seed: determines the scene and the actions.
        frame_count: the length of the video.
    """
    rng = np.random.default_rng(seed)
    background, simulation = draw_background(rng), _Simulation(rng)
    person = simulation.person
    for frame, contact in enumerate(islice(simulation.iter_contacts(), frame_count)):
        for item in simulation.scene_objects if frame % 3 == 0 else ():
            sample = rng.random()
            item.blur, item.occlusion = 15 * (sample < 0.06), rng.uniform(0.5, 1) * (sample > 0.95)
        annotations: list[tuple[str, np.ndarray, list[str]]] = [("person", person.box, [])]
        for item in simulation.scene_objects:
            item_contact = contact if item is simulation.target else "not_contacting"
            annotations.append(
                (item.shape, item.box, _compute_predicates(person, item, item_contact))
            )
        yield RenderedFrame(draw_scene(background, person, simulation.scene_objects), annotations)
