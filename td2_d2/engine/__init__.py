"""Training and testing."""

from .meta import MetaHook
from .trainers.detector import DetectorTrainer
from .trainers.relation import RelationTrainer
