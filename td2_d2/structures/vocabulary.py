"""The classes and predicates of a dataset, and the pairs that they apply to."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache

import msgspec
import numpy as np

from ..errors import InputError


@lru_cache(maxsize=65_536)
def normalize_name(name: str) -> str:
    """Return a name's normalized form, for comparison: ``Sitting on`` gives ``sitting_on``."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


@lru_cache(maxsize=16)  # many videos are looked up in the same few long lists
def _build_name_index(known: tuple[str, ...]) -> dict[str, int]:
    return {normalize_name(name): index for index, name in enumerate(known)}


def find_name_indices(names: Iterable[str], known: Sequence[str]) -> np.ndarray:
    """Return the index of each name, or -1 if it is unknown. Names are compared normalized.

    Args:
        names: the names to look up.
        known: the list to search.
    """
    index = _build_name_index(tuple(known))
    return np.array([index.get(normalize_name(name), -1) for name in names], np.int64)


def deduplicate_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return one spelling of each name, in alphabetical order."""
    spelling = {normalize_name(name): name.strip() for name in sorted(set(names))}
    return tuple(spelling[key] for key in sorted(spelling))


class PredicateGroup(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Predicates of which at most one is selected per pair, if a pair is limited to one."""

    name: str
    predicates: tuple[str, ...]
    exclusive: bool = False  # exactly one holds for each pair
    reversed: bool = False  # its relations are directed from the object to the subject


class Vocabulary(
    msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, dict=True
):
    """Object classes and predicates. If ``subject`` is set, only that class can be a subject."""

    objects: tuple[str, ...]
    predicate_groups: tuple[PredicateGroup, ...]
    subject: str | None = None

    def __post_init__(self) -> None:
        for name_type, names in (("object class", self.objects), ("predicate", self.predicates)):
            if not names:
                raise InputError(f"the vocabulary has no {name_type}; at least one is required")
            name, count = Counter(map(normalize_name, names)).most_common(1)[0]
            if count > 1:
                raise InputError(f"the {name_type} {name!r} is listed {count} times; keep one")
        for group in self.predicate_groups:
            if not group.predicates:
                raise InputError(f"the group {group.name!r} has no predicate; remove it")
        if self.subject_index == -1:
            raise InputError(
                f"the subject {self.subject!r} is not an object class; add it to objects"
            )

    @cached_property
    def predicates(self) -> tuple[str, ...]:
        """Return all predicates, in group order, which defines the predicate indices."""
        return tuple(name for group in self.predicate_groups for name in group.predicates)

    @cached_property
    def subject_index(self) -> int | None:
        return (
            None
            if self.subject is None
            else int(find_name_indices([self.subject], self.objects)[0])
        )

    @cached_property
    def group_sizes(self) -> list[int]:
        return [len(group.predicates) for group in self.predicate_groups]

    @cached_property
    def group_of(self) -> np.ndarray:
        """Return the (predicates,) index of each predicate's group."""
        return np.repeat(np.arange(len(self.predicate_groups)), self.group_sizes)

    @cached_property
    def is_exclusive(self) -> np.ndarray:
        """Return a (predicates,) mask of the predicates in exclusive groups."""
        return np.array([group.exclusive for group in self.predicate_groups])[self.group_of]

    @cached_property
    def is_reversed(self) -> np.ndarray:
        """Return a (predicates,) mask of the predicates in reversed groups."""
        return np.array([group.reversed for group in self.predicate_groups])[self.group_of]

    @classmethod
    def ungrouped(cls, objects: Iterable[str], predicates: Iterable[str]) -> "Vocabulary":
        """Return a vocabulary with one predicate group, in which any class can be a subject.

        Args:
            objects, predicates: the names, which are deduplicated and sorted.
        """
        group = PredicateGroup("relations", deduplicate_names(predicates))
        return cls(deduplicate_names(objects), (group,))

    def extended(self, objects: Iterable[str], predicates: Iterable[str]) -> "Vocabulary":
        """Return a copy with new names appended, so that existing indices are unchanged.

        Args:
            objects: class names. Known ones are ignored.
            predicates: predicate names. New ones are appended to the last group.
        """

        def find_new_names(known: tuple[str, ...], names: Iterable[str]) -> tuple[str, ...]:
            names = deduplicate_names(names)
            return tuple(
                name for name, index in zip(names, find_name_indices(names, known)) if index < 0
            )

        *groups, last_group = self.predicate_groups
        new_predicates = find_new_names(self.predicates, predicates)
        groups.append(
            msgspec.structs.replace(last_group, predicates=last_group.predicates + new_predicates)
        )
        return Vocabulary(
            self.objects + find_new_names(self.objects, objects), tuple(groups), self.subject
        )
