"""STTran with an encoder along object sequences, a memory of prototypes, and mixture heads."""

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
    PairScorer,
    sequence_encoder,
)

from .losses import compute_contrastive_loss
from .memory import PrototypeMemory
from .mixture import MixtureHeads

_PREDICATE_ROWS = ["pairs.classifier.mean", "pairs.classifier.variance"]
_PREDICATE_ROWS += ["memory.prototypes", "memory.sums", "memory.counts"]


@RELATION_HEAD_REGISTRY.register()
class TempuraHead(RelationHead):
    """``MODEL.DTRANS`` configures the object encoder, and ``MODEL.RTRANS`` the pair encoder."""

    VOCABULARY_ROWS: ClassVar[dict[str, str]] = (
        PAIR_ROWS | OBJECT_ROWS | dict.fromkeys(_PREDICATE_ROWS, "predicates")
    )

    @configurable
    def __init__(
        self,
        *,
        classifier: ObjectClassifier | None,
        sequences: nn.Module | None,
        pairs: PairScorer,
        components: int,
        input_weight: float,
        contrastive_weight: float,
        **base: Any,
    ) -> None:
        super().__init__(**base)
        self.classifier, self.sequences, self.pairs = classifier, sequences, pairs
        self.contrastive_weight = contrastive_weight
        pairs.classifier = MixtureHeads(pairs.width, components, self.loss.sizes, self.loss.softmax)
        self.memory = PrototypeMemory(len(self.vocabulary.predicates), pairs.width, input_weight)

    @classmethod
    def from_config(cls, cfg: CfgNode, shape: FeatureShape) -> dict[str, Any]:
        classifier = sequences = None
        if cfg.MODEL.TASK != "predcls":
            classifier = ObjectClassifier(cfg, shape)
            sequences = sequence_encoder(cfg, "DTRANS", "TEMPORAL_LAYERS", classifier.width)
        return super().from_config(cfg, shape) | {
            "classifier": classifier,
            "sequences": sequences,
            "pairs": PairScorer(cfg, shape, shape.appearance or 1, batch_norm=True),
            "components": cfg.MODEL.TEMPURA.COMPONENTS,
            "input_weight": cfg.MODEL.TEMPURA.OWN_SHARE,
            "contrastive_weight": cfg.MODEL.TEMPURA.CONTRASTIVE_WEIGHT,
        }

    def encode_objects(self, clips: ClipFeatures) -> tuple[Tensor | None, Tensor | None]:
        """Encode the objects along sequences: those of one clip with the same detected class."""
        if self.classifier is None or self.sequences is None:
            return None, None
        sequence = numbered(clips.object_clip, clips.probs.argmax(1))
        positions = places_in(sequence, clips.object_frame)
        objects = self.sequences(self.classifier(clips), sequence, positions)
        return objects, self.classifier.decoder(objects)

    def classify(self, clips: ClipFeatures, logits: Tensor | None, task: str) -> ClipFeatures:
        """Classify the objects with the background excluded from the softmax, in sgdet too.

        Args:
            clips, logits, task: as for ``RelationHead.classify``.
        """
        if logits is not None:
            logits = logits.clone()
            logits[:, -1] = -np.inf
        return super().classify(clips, logits, task)

    def _compute_contrastive_loss(self, clips: ClipFeatures, objects: Tensor) -> Tensor:
        sizes = np.bincount(clips.object_clip, minlength=clips.num_clips).tolist()
        losses = map(
            compute_contrastive_loss, objects.split(sizes), self.tensor(clips.label).split(sizes)
        )
        weights = np.ones(len(sizes)) if clips.clip_weight is None else clips.clip_weight
        return sum(loss * weight for loss, weight in zip(losses, weights.tolist())) / len(sizes)

    def score_pairs(
        self, clips: ClipFeatures, objects: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the pair logits and the contrastive loss.

        Args:
            clips: the batch. Pair tokens are built from its detector features.
            objects: the encoded objects, used only for the contrastive loss.
        """
        appearance = (
            np.ones((len(clips.boxes), 1)) if clips.appearance is None else clips.appearance
        )
        features, losses = self.pairs.features(clips, self.tensor(appearance)), {}
        if self.training:
            assert clips.targets is not None and clips.pair_labelled is not None
            blended = self.memory(features)
            targets = self.tensor(clips.targets & clips.pair_labelled[:, None])
            self.memory.accumulate_features(features, targets, self.predicate_counts.sum())
            features = blended
        if self.training and objects is not None:
            loss = self._compute_contrastive_loss(clips, objects)
            losses["loss_contrastive"] = self.contrastive_weight * loss
        return self.pairs.classifier(features), losses
