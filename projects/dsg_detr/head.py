"""DSG-DETR's head: transformers along object tracklets, within frames, and along pair sequences."""

from typing import Any, ClassVar

import numpy as np
from detectron2.config import CfgNode, configurable
from torch import Tensor, nn

from td2_d2 import RELATION_HEAD_REGISTRY, ClipFeatures, FeatureShape, RelationHead
from td2_d2.layers.sequences import numbered, places_in
from td2_d2.modeling.heads import (
    OBJECT_ROWS,
    PAIR_ROWS,
    ObjectClassifier,
    ObjectTokens,
    PairTokens,
    sequence_encoder,
)

from .tracking import assign_tracklets

_PREDICATE_ROWS = {"predicates.weight": "predicates", "predicates.bias": "predicates"}


@RELATION_HEAD_REGISTRY.register()
class DSGDETRHead(RelationHead):
    """``MODEL.DTRANS`` configures the object transformer, and ``MODEL.RTRANS`` the other two."""

    VOCABULARY_ROWS: ClassVar[dict[str, str]] = PAIR_ROWS | OBJECT_ROWS | _PREDICATE_ROWS

    @configurable
    def __init__(
        self,
        *,
        task: str,
        classifier: ObjectTokens,
        tracklet_encoder: nn.Module,
        pairs: PairTokens,
        spatial: nn.Module,
        temporal: nn.Module,
        **base: Any,
    ) -> None:
        super().__init__(**base)
        self.task, self.classifier, self.tracklet_encoder = task, classifier, tracklet_encoder
        self.pairs, self.spatial, self.temporal = pairs, spatial, temporal
        self.predicates = nn.Linear(pairs.width, len(self.vocabulary.predicates))

    @classmethod
    def from_config(cls, cfg: CfgNode, shape: FeatureShape) -> dict[str, Any]:
        objects = (ObjectTokens if cfg.MODEL.TASK == "predcls" else ObjectClassifier)(cfg, shape)
        pairs = PairTokens(cfg, shape, objects.width, batch_norm=True)
        return super().from_config(cfg, shape) | {
            "task": cfg.MODEL.TASK,
            "classifier": objects,
            "tracklet_encoder": sequence_encoder(cfg, "DTRANS", "TEMPORAL_LAYERS", objects.width),
            "pairs": pairs,
            "spatial": sequence_encoder(cfg, "RTRANS", "SPATIAL_LAYERS", pairs.width),
            "temporal": sequence_encoder(cfg, "RTRANS", "TEMPORAL_LAYERS", pairs.width),
        }

    def _compute_positions(self, sequence: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Return each token's index in its sequence. Detections in one frame share an index."""
        return places_in(sequence, frame if self.task == "sgdet" else None)

    def encode_objects(self, clips: ClipFeatures) -> tuple[Tensor, Tensor | None]:
        if self.task == "sgcls":
            sequence = assign_tracklets(clips)
        else:
            sequence = numbered(clips.object_clip, clips.probs.argmax(1))
        positions = self._compute_positions(sequence, clips.object_frame)
        objects = self.tracklet_encoder(self.classifier(clips), sequence, positions)
        if isinstance(self.classifier, ObjectClassifier):
            return objects, self.classifier.decoder(objects)
        return objects, None

    def score_pairs(self, clips: ClipFeatures, objects: Tensor | None) -> Tensor:
        """Return the logits after attention within frames, and along pairs of the same classes.

        Args:
            clips, objects: as for ``RelationHead.score_pairs``.
        """
        frame = clips.pair_frame
        tokens = self.spatial(self.pairs(clips, objects), frame)
        sequence = numbered(clips.frame_clip[frame], *clips.label[clips.pairs.T])
        return self.predicates(
            self.temporal(tokens, sequence, self._compute_positions(sequence, frame))
        )
