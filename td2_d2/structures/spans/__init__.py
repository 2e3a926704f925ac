"""Relation spans: selecting them from frame-level scores, and merging frames into intervals."""

from .merging import RelationSpan, list_spans
from .selection import SpanSettings, find_spans
