"""Matching a video name against the names in a file or a directory."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple


class _ParsedName(NamedTuple):
    directories: list[str]  # innermost first, casefolded
    basename: str
    stem: str

    @classmethod
    def from_string(cls, name: str) -> "_ParsedName":
        normalized = unicodedata.normalize("NFKC", name).rstrip(". ")
        *directories, basename = split_path(normalized) or [""]
        # A numeric suffix is not an extension: the stem of both take.2 and take.2.mp4 is take.2.
        stem = re.sub(r"\.(?!\d+$)[^\W_]{2,4}$", "", basename)
        return cls([directory.casefold() for directory in reversed(directories)], basename, stem)


def split_path(name: str) -> list[str]:
    """Split a POSIX or Windows path into its components."""
    return [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]


class VideoNameIndex:
    """An index of video names that ignores letter case and Unicode normalization form.

    Either name may omit the suffix or the directories, but different suffixes or directories never
    match. A lookup compares only the names with the same stem.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._parsed = {name: _ParsedName.from_string(name) for name in names}
        self._by_spelling: dict[str, list[str]] = defaultdict(list)
        for name, parsed in self._parsed.items():
            for spelling in {parsed.basename.casefold(), parsed.stem.casefold()}:
                self._by_spelling[spelling].append(name)

    def find_best_matches(self, query: str) -> list[str]:
        """Return the best matches for ``query``. More than one is a tie."""
        if query in self._parsed:
            return [query]
        similarities = dict(self._iter_matches(query))
        best = max(similarities.values(), default=None)
        return [name for name, similarity in similarities.items() if similarity == best]

    def find_aliases(self, query: str) -> list[str]:
        """Return all names that denote the video ``query``, or [] if the match is ambiguous."""
        if not (closest := self.find_best_matches(query)):
            return []
        directories = self._parsed[closest[0]].directories
        matches = dict(self._iter_matches(query))
        names = [name for name in matches if self._parsed[name].directories == directories]
        is_consistent = all(
            _compute_similarity(self._parsed[a], self._parsed[b]) for a, b in combinations(names, 2)
        )
        if is_consistent and set(closest) <= set(names):
            return names
        return [] if closest[1:] else closest

    def has_match(self, query: str) -> bool:
        """Return whether any name matches ``query``, stopping at the first match."""
        return query in self._parsed or any(self._iter_matches(query))

    def _iter_matches(self, query: str) -> Iterator[tuple[str, tuple[bool, ...]]]:
        parsed_query = _ParsedName.from_string(query)
        for spelling in (parsed_query.basename, parsed_query.stem):
            for name in self._by_spelling.get(spelling.casefold(), ()):
                if similarity := _compute_similarity(parsed_query, self._parsed[name]):
                    yield name, similarity

    def find_unique_match(self, query: str) -> str | None:
        """Return the best match for ``query``, or None if there is none or a tie."""
        matches = self.find_best_matches(query)
        return matches[0] if len(matches) == 1 else None


def _compute_similarity(a: _ParsedName, b: _ParsedName) -> tuple[bool, ...] | None:
    """Return a key that is greater for a closer match, or None for different videos."""
    if any(left != right for left, right in zip(a.directories, b.directories)):
        return None
    for left, right in ((a.basename, b.basename), (a.basename, b.stem), (a.stem, b.basename)):
        if left.casefold() == right.casefold():
            is_same_suffix = (left, right) == (a.basename, b.basename)
            return a.directories == b.directories, left == right, is_same_suffix
    return None


def match_video(query: str, names: list[str]) -> str | None:
    """Return the unique best match, or None. For repeated lookups, use ``VideoNameIndex``.

    Args:
        query: the video name to look up.
        names: the candidates.
    """
    return VideoNameIndex(names).find_unique_match(query)
