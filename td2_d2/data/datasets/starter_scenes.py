"""Augmentation of the starter model's training images, which consist of boxes and relations."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import batched

import numpy as np

from ...errors import MAX_FRAME_SIDE
from ...structures import VideoSceneGraph, Vocabulary, compute_box_intersection

_MAX_CLUTTER = 8
_PEOPLE_ONLY_PROBABILITY = 0.1  # that a copy keeps only its people
_OFFSET_STD = 1.0  # of the offset of clutter from its person, relative to the person's size
_LOG_SCALE_STD = 0.4  # of the random scale factors
_DUPLICATE_PROBABILITY = 0.25  # that a clutter object duplicates an object of the same image
_CLOSE_UP_PROBABILITY = 0.3  # that a copy with a held object becomes a close-up
_ARM_WIDTH = 0.15  # relative to the person's size
_MERGED_FRACTION, _MERGE_SIZE = 0.3, 4  # the fraction of copies merged, and copies per scene
_FURNITURE_PROBABILITY = 0.7  # that a seated person gets the missing chair or table


def _compute_sides(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[:, 2:] - boxes[:, :2], 1)


def _compute_size(boxes: np.ndarray) -> np.ndarray:
    return np.sqrt(_compute_sides(boxes).prod(1, keepdims=True))


def _replace_objects(
    image: VideoSceneGraph, labels: np.ndarray, boxes: np.ndarray
) -> VideoSceneGraph:
    return replace(
        image,
        object_frame=np.zeros(len(boxes), np.int64),
        object_id=np.arange(len(boxes)),
        object_label=labels,
        boxes=boxes,
        object_score=np.ones(len(boxes)),
    )


class _ClutterAugmentation:
    """Adds objects from other images at random positions, at about their size relative to a person.

    Some overlap the position of a held or used object. A score then measures how much likelier a
    layout is under interaction than by chance, which is all that boxes determine.
    """

    def __init__(self, images: Sequence[VideoSceneGraph], vocabulary: Vocabulary) -> None:
        self._person, self._hold = vocabulary.subject_index, vocabulary.predicates.index("hold")
        self._rng = np.random.default_rng(0)
        labels, sides = [], []
        for image in images:
            labels.append(image.object_label)
            sides.append(
                _compute_sides(image.boxes) / _compute_size(self._get_person_boxes(image)).mean()
            )
        self._labels, self._sides = np.concatenate(labels), np.concatenate(sides)
        weights = np.bincount(self._labels)[self._labels] ** -0.5  # oversample rare classes
        self._cdf = np.cumsum(weights / weights.sum())

    def _get_person_boxes(self, image: VideoSceneGraph) -> np.ndarray:
        return image.boxes[image.object_label == self._person]

    def _build_close_up(self, image: VideoSceneGraph) -> VideoSceneGraph:
        """Return one held object and its holder's arm, as a detector reports them in a close-up.

        The arm's box extends from a random point of the object toward one of the person. There may
        be two boxes, as detectors often return one for the hand and one for the entire arm.
        """
        rng = self._rng
        row = rng.choice(np.flatnonzero(image.relation_predicate == self._hold))
        person, object_box = image.boxes[[image.relation_subject[row], image.relation_object[row]]]
        arm_count = int(rng.integers(1, 3))
        grip, far = (
            rng.uniform(object_box[:2], object_box[2:]),
            rng.uniform(person[:2], person[2:], (arm_count, 2)),
        )
        far += (grip - far) * rng.random((arm_count, 1)) ** 2
        margin = (
            _compute_size(person[None])
            * _ARM_WIDTH
            / 2
            * rng.lognormal(0, _LOG_SCALE_STD, (arm_count, 1))
        )
        boxes = np.c_[np.minimum(grip, far) - margin, np.maximum(grip, far) + margin].round(1)
        labels = image.object_label[[image.relation_object[row], image.relation_subject[row]]]
        return replace(
            _replace_objects(image, labels.repeat([1, arm_count]), np.r_[[object_box], boxes]),
            relation_subject=1 + np.arange(arm_count),
            relation_predicate=np.full(arm_count, self._hold),
            relation_object=np.zeros(arm_count, np.int64),
            relation_score=np.ones(arm_count),
        )

    def __call__(self, original: VideoSceneGraph) -> VideoSceneGraph:
        rng, image = self._rng, original
        is_close_up = (
            self._hold in image.relation_predicate and rng.random() < _CLOSE_UP_PROBABILITY
        )
        if is_close_up:
            image = self._build_close_up(image)
        if rng.random() < _PEOPLE_ONLY_PROBABILITY:
            image = image.select_objects(image.object_label == self._person)
        count = rng.integers(_MAX_CLUTTER + 1)
        rows = np.searchsorted(self._cdf[:-1], rng.random(count))
        source_rows, is_duplicate = (
            rng.integers(len(original.boxes), size=count),
            rng.random(count) < _DUPLICATE_PROBABILITY,
        )
        labels = np.where(is_duplicate, original.object_label[source_rows], self._labels[rows])
        sampled_sides = self._sides[rows] * _compute_size(self._get_person_boxes(original)).mean()
        sides = np.where(
            is_duplicate[:, None], _compute_sides(original.boxes[source_rows]), sampled_sides
        )
        half_sides = sides * rng.lognormal(0, _LOG_SCALE_STD, (count, 1)) / 2
        anchors = rng.choice(self._get_person_boxes(image), count)
        center = (anchors[:, :2] + anchors[:, 2:]) / 2 + _compute_size(anchors) * rng.normal(
            0, _OFFSET_STD, (count, 2)
        )
        boxes = np.c_[center - half_sides, center + half_sides].clip(
            -MAX_FRAME_SIDE, MAX_FRAME_SIDE
        )
        if is_close_up:  # an arm's box is tight, so unrelated objects rarely overlap it
            is_disjoint = ~compute_box_intersection(
                boxes[:, None], self._get_person_boxes(image)
            ).any(1)
            labels, boxes = labels[is_disjoint], boxes[is_disjoint]
        labels, boxes = np.r_[image.object_label, labels], np.r_[image.boxes, boxes.round(1)]
        return _replace_objects(image, labels, boxes)


class _FurnitureAugmentation:
    """Adds a chair for a person at a table, or a table for one on a chair, from other images.

    V-COCO has no tables and HICO-DET rarely has both, so a model would learn them as exclusive.
    """

    def __init__(self, images: Sequence[VideoSceneGraph], vocabulary: Vocabulary) -> None:
        self._rng = np.random.default_rng(0)
        self._relation_types = [
            (vocabulary.predicates.index(predicate), vocabulary.objects.index(name))
            for predicate, name in (("sit_on", "chair"), ("sit_at", "dining table"))
        ]
        # For each relation type, the furniture boxes normalized to the seated person's box.
        self._layouts: list[list[np.ndarray]] = [[], []]
        for image in images:
            for layouts, relation_type in zip(self._layouts, self._relation_types):
                for person, furniture in image.boxes[self._find_pairs(image, *relation_type)]:
                    layouts.append(
                        (furniture - np.tile(person[:2], 2))
                        / np.tile(_compute_sides(person[None])[0], 2)
                    )

    @staticmethod
    def _find_pairs(image: VideoSceneGraph, predicate: int, label: int) -> np.ndarray:
        pair_indices = np.c_[image.relation_subject, image.relation_object]
        return pair_indices[
            (image.relation_predicate == predicate)
            & (image.object_label[pair_indices[:, 1]] == label)
        ]

    def __call__(self, image: VideoSceneGraph) -> VideoSceneGraph:
        subjects_by_type = [
            set(self._find_pairs(image, *relation_type)[:, 0].tolist())
            for relation_type in self._relation_types
        ]
        for (predicate, label), layouts, subjects in zip(
            self._relation_types, self._layouts, subjects_by_type
        ):
            if subjects or not layouts or self._rng.random() >= _FURNITURE_PROBABILITY:
                continue
            if seated := set.union(*subjects_by_type):
                row = min(seated)
                person, layout = image.boxes[row], layouts[self._rng.integers(len(layouts))]
                box = layout * np.tile(_compute_sides(person[None])[0], 2) + np.tile(person[:2], 2)
                image = replace(
                    _replace_objects(
                        image, np.r_[image.object_label, label], np.r_[image.boxes, [box.round(1)]]
                    ),
                    relation_subject=np.r_[image.relation_subject, row],
                    relation_predicate=np.r_[image.relation_predicate, predicate],
                    relation_object=np.r_[image.relation_object, len(image.boxes)],
                    relation_score=np.r_[image.relation_score, 1],
                )
        return image


def _merge_horizontally(
    images: Sequence[VideoSceneGraph], person: int | None, rng: np.random.Generator
) -> VideoSceneGraph:
    """Merge ``images`` into one scene, with their people roughly in a row among their objects.

    A photograph has a few labeled objects, but a detector finds dozens in a room.
    """
    moved, left = [], 0.0
    for image in images:
        people = image.boxes[image.object_label == person]
        scale = 200 * rng.lognormal(0, _LOG_SCALE_STD) / _compute_size(people).mean()
        low, high = people[:, :2].min(0), people[:, 2:].max(0)
        boxes = (image.boxes - np.tile(low, 2)) * scale + np.tile([left, rng.normal(0, 60)], 2)
        left += (high[0] - low[0]) * scale + rng.uniform(0, 300)
        moved.append(replace(image, boxes=boxes.clip(-MAX_FRAME_SIDE, MAX_FRAME_SIDE).round(1)))
    scene = VideoSceneGraph.cat(moved)
    return _replace_objects(
        replace(scene, frames=scene.frames[:1]), scene.object_label, scene.boxes
    )


def _merge_random_groups(
    copies: list[VideoSceneGraph], person: int | None
) -> list[VideoSceneGraph]:
    rng = np.random.default_rng(0)
    order, count = rng.permutation(len(copies)), int(_MERGED_FRACTION * len(copies))
    groups = ([copies[row] for row in rows] for rows in batched(order[:count], _MERGE_SIZE))
    return [
        *(_merge_horizontally(g, person, rng) for g in groups),
        *(copies[r] for r in order[count:]),
    ]


def augment_scenes(
    images: Sequence[VideoSceneGraph], copy_count: int, vocabulary: Vocabulary
) -> list[VideoSceneGraph]:
    """Return copies of ``images`` with added furniture and clutter, some merged into one scene.

    Args:
        images: single-frame graphs, which are also the source of the added objects.
        copy_count: the number of copies of each image.
        vocabulary: the vocabulary of ``images``, whose subject is the person class.
    """
    furnished = map(_FurnitureAugmentation(images, vocabulary), list(images) * copy_count)
    cluttered = list(map(_ClutterAugmentation(images, vocabulary), furnished))
    return _merge_random_groups(cluttered, vocabulary.subject_index)
