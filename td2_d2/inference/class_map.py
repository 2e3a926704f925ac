"""Mapping class names from a detector's vocabulary, or a user's, to a model's."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..structures import VideoSceneGraph, find_name_indices, normalize_name
from ..utils.file_io import read_json

logger = logging.getLogger(__name__)

SYNONYMS = Path(__file__).resolve().parents[1] / "assets" / "class_synonyms.json"
UNKNOWN, _DROPPED = -1, -2

type ClassRules = Mapping[str, str | None]
"""A user's ``--class-map``: from a name to one of the model's classes, or to None to drop it."""


@lru_cache(maxsize=8)
def get_labels_by_name(classes: tuple[str, ...]) -> Mapping[str, int]:
    """Map the normalized name of each class, and of each synonym of one, to its index."""
    labels_by_name: dict[str, int] = {}
    for names in reversed(read_json(SYNONYMS, list[list[str]])):
        labels = find_name_indices(names, classes)
        labels_by_name |= {
            normalize_name(n): label for label in labels[labels >= 0][:1] for n in names
        }
    return labels_by_name | {normalize_name(name): label for label, name in enumerate(classes)}


class ClassMap:
    """Maps a name by the user's rules, else to the class of that name, else to a synonym.

    Args:
        classes: the target classes.
        rules: the user's rules.
        keeps_unknown: objects with no match get the additional class "", instead of being dropped.

    Attributes:
        unmapped: by name, the number of objects that were dropped so far for lack of a match.
    """

    def __init__(
        self, classes: tuple[str, ...], rules: ClassRules, keeps_unknown: bool = False
    ) -> None:
        self._classes, self._keeps_unknown = classes, keeps_unknown
        self._labels_by_name = dict(get_labels_by_name(classes))
        self.unmapped = Counter[str]()
        for name, target in rules.items():
            label = _DROPPED if target is None else find_name_indices([target], classes)[0]
            if label == UNKNOWN:
                raise InputError(
                    f"the class map sends {name!r} to {target!r}, which the model lacks; choose "
                    f"among {', '.join(classes)}"
                )
            self._labels_by_name[normalize_name(str(name))] = label

    def get_labels(self, names: Sequence[str]) -> np.ndarray:
        """Return each name's class index: ``UNKNOWN`` with no match, and -2 if a rule drops it."""
        labels = [self._labels_by_name.get(normalize_name(name), UNKNOWN) for name in names]
        return np.array(labels, np.int64)

    def find_unknown_names(self, graph: VideoSceneGraph) -> list[str]:
        """Return the class names of the graph's objects that have no match."""
        labels = self.get_labels(graph.labels)
        return [graph.labels[i] for i in np.unique(graph.object_label) if labels[i] == UNKNOWN]

    def map_graph(self, graph: VideoSceneGraph) -> VideoSceneGraph:
        """Return the graph in the target classes, without the objects that have none."""
        labels, classes = self.get_labels(graph.labels)[graph.object_label], self._classes
        if self._keeps_unknown:
            labels, classes = np.where(labels == UNKNOWN, len(classes), labels), (*classes, "")
        self.unmapped.update(graph.labels[index] for index in graph.object_label[labels == UNKNOWN])
        return replace(graph, labels=classes, object_label=labels).select_objects(labels >= 0)

    def describe_unmapped(self) -> str:
        return ", ".join(f"{name} ({count}x)" for name, count in self.unmapped.most_common())

    def log_unmapped(self) -> None:
        """Log a warning that lists the dropped classes."""
        if self.unmapped:
            logger.warning(
                f"Left out, as the model has no such class: {self.describe_unmapped()}. "
                "--class-map can send them to classes that it has."
            )
