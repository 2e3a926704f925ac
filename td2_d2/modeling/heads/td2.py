"""TD²-Net's head: D-Trans over objects, then RTrans over pairs."""

from typing import Any, ClassVar

import numpy as np
import torch
from fvcore.common.config import CfgNode
from torch import Tensor, nn

from ...config.construction import build_from_config, make_configurable
from ...layers import geometry
from ...layers.attention import MessagePassing, build_feed_forward
from ...layers.selector import TopKSelector
from ...structures.clip import ClipFeatures
from .base import RELATION_HEAD_REGISTRY, FeatureShape, RelationHead
from .pairs import PAIR_ROWS, PairScorer, get_transformer_arguments
from .word_prior import WordPrior


@RELATION_HEAD_REGISTRY.register()
class TD2Head(RelationHead):
    """TD²-Net's head. An object token is the sum of appearance, class and geometry embeddings.

    Args:
        width: the token width of D-Trans.
        appearance: the width of the encoder's object features, or 0.
        shape, motion, timing: which geometry features an object token includes.
        step: the number of ticks between the frames of a clip.
        dtrans, pairs: D-Trans, and the pair scorer with RTrans.
        radius: if set, D-Trans ignores tracks and attends to all objects within this many steps.
        classifies: whether there is an object classifier on the output of D-Trans.
        words: if set, a zero-shot prior to which the pair logits are a residual.
    """

    VOCABULARY_ROWS: ClassVar[dict[str, str]] = PAIR_ROWS | {
        "class_embedding": "objects",
        "classifier.weight": "objects",
        "classifier.bias": "objects",
        "words.probe.weight": "predicates",
        "words.probe.bias": "predicates",
    }

    @make_configurable
    def __init__(
        self,
        *,
        width: int,
        appearance: int,
        shape: bool,
        motion: bool,
        timing: bool,
        step: int,
        dtrans: MessagePassing,
        radius: int | None,
        classifies: bool,
        pairs: PairScorer,
        words: WordPrior | None = None,
        **base: Any,
    ) -> None:
        super().__init__(**base)
        class_count = len(self.vocabulary.objects)
        self.appearance = None
        if appearance:
            project = nn.Identity() if appearance == width else nn.Linear(appearance, width)
            self.appearance = nn.Sequential(nn.LayerNorm(appearance), project)
        self.class_embedding = nn.Parameter(0.5 * torch.randn(class_count, width))
        self.shape, self.motion, self.timing, self.step = shape, motion, timing, step
        geometry_width = shape * geometry.SHAPE_WIDTH + motion * geometry.MOTION_WIDTH
        geometry_width += timing * geometry.TIMING_WIDTH
        self.measures = build_feed_forward(geometry_width, width, width) if geometry_width else None
        self.dtrans, self.radius, self.pairs = dtrans, radius, pairs
        self.classifier = nn.Linear(width, class_count + 1) if classifies else None
        self.words = words
        if words is not None:
            for weight in pairs.classifier.parameters():
                nn.init.zeros_(weight)

    @classmethod
    def from_config(cls, cfg: CfgNode, shape: FeatureShape) -> dict[str, Any]:
        head, node = cfg.MODEL.RELATION_HEAD, cfg.MODEL.DTRANS
        selector = None
        if node.TOP_K and node.TEMPORAL_LAYERS:
            width = 0 if node.UNIFORM_DRAWS else node.SELECTOR_WIDTH
            selector = TopKSelector(node.WIDTH, width, node.TOP_K, node.STRAIGHT_THROUGH)
        sizes = get_transformer_arguments(cfg, "DTRANS", node.WIDTH)
        return super().from_config(cfg, shape) | {
            "width": node.WIDTH,
            "appearance": shape.appearance,
            "shape": head.GEOMETRY,
            "motion": head.MOTION,
            "timing": head.TIMING,
            "step": cfg.INPUT.FRAME_STEP,
            "dtrans": MessagePassing(**sizes, selector=selector),
            "radius": None if node.LINKING else node.RADIUS,
            "classifies": cfg.MODEL.TASK != "predcls",
            "pairs": build_from_config(PairScorer, cfg, shape, node.WIDTH),
            "words": WordPrior(cfg, shape) if head.FROM_WORDS else None,
        }

    def _compute_geometry_features(self, clips: ClipFeatures) -> np.ndarray:
        components = [geometry.compute_shape_features(clips.boxes)] if self.shape else []
        if self.motion or self.timing:
            motion = geometry.Motion(clips, self.step)
            components += [motion.compute_object_features()] if self.motion else []
            components += [motion.compute_timing_features()] if self.timing else []
        return np.hstack(components)

    def encode_objects(self, clips: ClipFeatures) -> tuple[Tensor, Tensor | None]:
        tokens = (self.tensor(clips.probs) @ self.class_embedding).to(self.class_embedding.dtype)
        if self.appearance:
            tokens = tokens + self.appearance(self.tensor(clips.appearance))
        if self.measures:
            tokens = tokens + self.measures(self.tensor(self._compute_geometry_features(clips)))
        group = clips.object_tracks if self.radius is None else clips.object_clip
        frame = clips.object_frame
        tokens = self.dtrans(tokens, group, frame, clips.frame_step[frame], self.radius)
        return tokens, self.classifier(tokens) if self.classifier else None

    def score_pairs(
        self, clips: ClipFeatures, objects: Tensor | None
    ) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        """Return the pair scorer's logits, combined with the zero-shot prior if there is one.

        Args:
            clips, objects: as for ``RelationHead.score_pairs``.
        """
        logits = self.pairs(clips, objects)
        return logits if self.words is None else self.words(clips, logits, self.predicate_counts)
