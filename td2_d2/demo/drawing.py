"""Parametric drawing of a person among objects. Coordinates are pixels of a 320x240 frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

WIDTH, HEIGHT, GROUND = 320, 240, 218

Color = tuple[int, int, int]  # BGR

# Outlines inside the unit square.
SHAPES = {
    "ball": [(0.5 + np.cos(a) / 2, 0.5 + np.sin(a) / 2) for a in np.arange(16) * np.pi / 8],
    "book": [(0, 0.1), (0.5, 0.25), (1, 0.1), (1, 0.85), (0.5, 1), (0, 0.85), (0, 0)],
    "box": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "chair": [(0, 0), (0.2, 0), (0.2, 0.5), (1, 0.5), (1, 1), (0.8, 1), (0.8, 0.68), (0.2, 0.68),
              (0.2, 1), (0, 1)],
    "cup": [(0, 0), (0.75, 0), (0.73, 0.2), (1, 0.2), (1, 0.7), (0.67, 0.7), (0.62, 1), (0.13, 1)],
    "cone": [(0.5, 0), (1, 1), (0, 1)],
}  # fmt: skip


@dataclass
class SceneObject:
    """A drawn object. ``blur`` is a kernel width in pixels, ``occlusion`` the covered fraction."""

    shape: str
    color: Color
    center: np.ndarray
    size: np.ndarray
    blur: int = 0
    occlusion: float = 0.0

    @property
    def box(self) -> np.ndarray:
        return np.r_[self.center - self.size / 2, self.center + self.size / 2]


@dataclass
class Person:
    """A stick figure. ``gaze`` is a unit vector, and ``hand`` is None when the arm is at rest."""

    x: float
    height: float
    color: Color
    gaze: np.ndarray
    hand: np.ndarray | None = None
    hand_color: Color = (150, 190, 240)
    stride: float = 0.3
    sitting: bool = False
    kicking: bool = False
    ground: float = GROUND

    @property
    def facing(self) -> int:
        return 1 if self.gaze[0] >= 0 else -1

    def get_point(self, forward: float, up: float) -> np.ndarray:
        """Return the pixel position of a point of the upper body.

        Args:
            forward, up: the offset from the feet, as fractions of the person's height.
        """
        up -= 0.17 * self.sitting
        return np.array(
            [self.x + self.facing * forward * self.height, self.ground - up * self.height]
        )

    @property
    def head(self) -> np.ndarray:
        return self.get_point(0, 0.88)

    def compute_limbs(self) -> list[np.ndarray]:
        """Return the torso, the legs and the arm, in that order, each as a polyline."""
        hip, shoulder, step = self.get_point(0, 0.42), self.get_point(0, 0.72), 0.16 * self.height
        feet = [np.array([self.x + side * self.stride * step, self.ground]) for side in (-1, 1)]
        legs = [np.array([hip, foot]) for foot in feet]
        if self.sitting:
            knee = self.get_point(0.2, 0.42)
            legs = [np.array([hip, knee, (knee[0], self.ground)])]
        elif self.kicking:
            legs[1] = np.array([hip, self.get_point(0.3, 0.14)])
        hand = self.get_point(0.1, 0.42) if self.hand is None else self.hand
        return [np.array([self.get_point(0, 0.78), hip]), *legs, np.array([shoulder, hand])]

    @property
    def box(self) -> np.ndarray:
        head = self.head + 0.15 * self.height * np.array([[-1, -0.85], [1, 1]])
        points = np.vstack([*self.compute_limbs(), head])
        return np.r_[points.min(0) - 3, points.max(0) + 3]


def draw_background(rng: np.random.Generator) -> np.ndarray:
    """Draw a light wall with three panels, and a floor."""
    background = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    background[:] = wall = rng.integers(200, 240) + rng.integers(-12, 12, 3)
    for _ in range(3):
        (x, y), (width, height) = rng.integers(0, (WIDTH, 90)), rng.integers(30, 80, 2)
        background[y : y + height, x : x + width] = wall + rng.integers(-22, 3, 3)
    background[GROUND - 8 :] = wall - rng.integers(35, 60, 3)
    return background


def _to_fixed_point(points: np.ndarray) -> np.ndarray:
    """Convert to fixed point with 4 fractional bits, for OpenCV's subpixel drawing."""
    return np.round(points * 16).astype(np.int32)


def _draw_disk(image: np.ndarray, center: np.ndarray, radius: float, color: Color) -> None:
    cv2.circle(
        image, _to_fixed_point(center).tolist(), round(radius * 16), color, -1, cv2.LINE_AA, 4
    )


def _draw_object(image: np.ndarray, scene_object: SceneObject) -> None:
    outline = [
        _to_fixed_point(
            scene_object.box[:2] + np.array(SHAPES[scene_object.shape]) * scene_object.size
        )
    ]
    cv2.fillPoly(image, outline, scene_object.color, cv2.LINE_AA, 4)
    cv2.polylines(image, outline, True, (50, 50, 50), 1, cv2.LINE_AA, 4)
    x1, y1, x2, y2 = np.maximum(scene_object.box + np.array([-5, -3, 5, 3]), 0).astype(int)
    patch = image[y1:y2, x1:x2]
    if scene_object.blur and patch.size:
        patch[:] = cv2.blur(patch, (scene_object.blur, scene_object.blur // 2 + 1))
    patch[round(len(patch) * (1 - scene_object.occlusion)) :] = 150


def draw_scene(
    background: np.ndarray, person: Person, scene_objects: Sequence[SceneObject]
) -> np.ndarray:
    """Return an image of a person and objects.

    Args:
        background: the result of ``draw_background``, which is not modified.
        person: the person to draw.
        scene_objects: those larger than a third of the person's height are drawn behind the person.
    """
    image = background.copy()
    scene_objects = sorted(scene_objects, key=lambda scene_object: -scene_object.size.max())
    behind_count = sum(
        scene_object.size.max() > person.height / 3 for scene_object in scene_objects
    )
    for scene_object in scene_objects[:behind_count]:
        _draw_object(image, scene_object)
    limbs = person.compute_limbs()
    for limb, width in zip(limbs, [13, *[7] * len(limbs)]):
        cv2.polylines(image, [_to_fixed_point(limb)], False, person.color, width, cv2.LINE_AA, 4)
    radius = 0.12 * person.height
    _draw_disk(image, person.head, radius, (150, 190, 240))
    _draw_disk(image, person.head + 0.75 * radius * person.gaze, 0.42 * radius, (30, 30, 30))
    for scene_object in scene_objects[behind_count:]:
        _draw_object(image, scene_object)
    _draw_disk(image, limbs[-1][-1], 5, person.hand_color)
    return image
