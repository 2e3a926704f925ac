"""The parser and matcher for span search queries, such as "person 2 hold bottle"."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import permutations
from typing import Any

from ..structures.spans.merging import RelationSpan

Words = tuple[str, ...]

_SEPARATOR = re.compile(r"[\s_#]")
_IGNORED = re.compile(r"\?")
_FILLER_WORDS = {
    "a",
    "an",
    "the",
    "when",
    "did",
    "does",
    "is",
    "was",
    "anyone",
    "someone",
    "anything",
}


def _normalize_text(text: str) -> str:
    """Return ``text`` case-folded, with a space for each separator and no ignored character."""
    return _SEPARATOR.sub(" ", _IGNORED.sub("", text.casefold()))


def split_words(text: str) -> Words:
    return tuple(_normalize_text(text).split())


@cache
def export_grammar() -> dict[str, Any]:
    """Return the grammar's tables as JSON data, for ``assets/viewer/query.js``.

    JavaScript has no case folding, so "replacements" maps each character for which normalization
    differs from lowercasing. All such characters are in the Basic Multilingual Plane.
    """
    replacements = {
        character: normalized
        for character in map(chr, range(0x10000))
        if (normalized := _normalize_text(character)) != character.lower()
    }
    return {"fillerWords": sorted(_FILLER_WORDS), "replacements": replacements}


class Query:
    """A query whose terms match a span's subject, predicate and object, in any order.

    A term that is a whole name matches only that name, so "holding" does not match "not holding".
    Any other word may match one word of a class ("phone") or the first word of a predicate ("sit"),
    but never a substring of a word. A number after a class is a track id.

    Args:
        text: the query.
        names: all class and predicate names in the searched results.
    """

    def __init__(self, text: str, names: Iterable[str]) -> None:
        self._names = set(map(split_words, names))
        known_words = {word for name in self._names for word in name}
        words = [
            word for word in split_words(text) if word in known_words or word not in _FILLER_WORDS
        ]
        self.unknown_words = [
            word for word in words if word not in known_words and not word.isdecimal()
        ]
        self._terms: list[tuple[Words, int | None]] = []
        while words:
            length = next((n for n in range(len(words), 1, -1) if self._is_name(words[:n])), 1)
            term, words = tuple(words[:length]), words[length:]
            has_id = words and words[0].isdecimal() and not self._is_name(words[:1])
            self._terms.append((term, int(words.pop(0)) if has_id else None))

    def _is_name(self, words: Sequence[str]) -> bool:
        return tuple(words) in self._names

    def _matches_term(
        self, term: Words, track: int | None, name: str, name_track: int | None
    ) -> bool:
        """Return whether ``term`` and ``track`` match; ``name_track`` is None for a predicate."""
        words = split_words(name)
        if self._is_name(term):
            is_named = term == words
        else:
            is_named = term[0] in (words[:1] if name_track is None else words)
        return is_named and track in (None, name_track)

    def matches_span(self, span: RelationSpan) -> bool:
        """Return whether each term matches a different element of the triplet of ``span``."""
        elements = zip(span.triplet, (span.subject, None, span.object))
        return any(
            all(
                self._matches_term(*term, *element)
                for term, element in zip(self._terms, assignment)
            )
            for assignment in permutations(elements, len(self._terms))
        )

    def matches_object(self, label: str, track: int) -> bool:
        """Return whether the query is empty, or is one term that matches an object.

        Args:
            label, track: the object's class name and track id.
        """
        return len(self._terms) <= 1 and all(
            self._matches_term(*t, label, track) for t in self._terms
        )
