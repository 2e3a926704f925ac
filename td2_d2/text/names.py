"""Formatting of class and predicate names.

This is separate from ``verbs`` so that drawing does not import LemmInflect.
"""


def to_display_name(name: str) -> str:
    """Return "Sitting on" for "Sitting_on", with all whitespace collapsed to single spaces."""
    return " ".join(name.replace("_", " ").split())
