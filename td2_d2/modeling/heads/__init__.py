"""Relation heads, which map ``ClipFeatures`` to predicate scores."""

from . import frequency, sttran, td2
from .base import RELATION_HEAD_REGISTRY, RelationHead
from .pairs import PAIR_ROWS, PairScorer, PairTokens, sequence_encoder
from .sttran import OBJECT_ROWS, ObjectClassifier, ObjectTokens
