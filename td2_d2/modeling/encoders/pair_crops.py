"""Pair features from an image-text model's embedding of each pair's crop."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from fvcore.common.config import CfgNode

from ...config import get_vocabulary
from ...structures import compute_box_area, normalize_name
from ...structures.clip import ClipFeatures
from ..image_text import ImageTextModel
from ..pair_prompts import PairPromptScorer, compute_proximity, crop_pair, select_nearest_pairs
from ..precision import select_dtype
from .base import ENCODER_REGISTRY, FeatureShape
from .hub import HubEncoder

_CROP_INTERVAL_SECONDS = 0.35  # a pair's crop is encoded again after this interval
_MIN_PROXIMITY = 0.05  # pairs with a lower proximity are not encoded
_DEFAULT_LOGIT = -5.0  # for a pair that is not encoded, or whose subject is not a person


@ENCODER_REGISTRY.register()
class PairCropEncoder(HubEncoder):
    """Embeds the crops of each object's pairs with its nearest people and other objects.

    ``MODEL.ENCODER.PARTNERS`` is the number of each. ``union`` is the crop's embedding, or zeros
    for other pairs. ``pair_extras["words"]`` (P, predicates) has the zero-shot logits of the
    predicate names, which a head can use as a prior.
    """

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        node, vocabulary = cfg.MODEL, get_vocabulary(cfg)
        self._precision, self._partner_count = node.PRECISION, node.ENCODER.PARTNERS
        self._model = ImageTextModel(node.WORDS.MODEL, "cpu", node.PRECISION)
        self.pin_weights(self._model.net, node.WORDS.MODEL)
        self._scorer = PairPromptScorer(self._model, vocabulary.predicates)
        self._predicate_count = len(vocabulary.predicates)
        self._classes = (*vocabulary.objects, "thing")  # the last is for unknown classes
        self._is_person = np.array([normalize_name(name) == "person" for name in self._classes])
        self.shape = FeatureShape(0, self._model.embed_sentences(["a photo."]).shape[1], 1)

    @property
    def dtype(self) -> torch.dtype:
        return select_dtype(self._precision, self.device, is_large=True)

    @property
    def batch(self) -> int:
        return 32

    def _assign_crops(
        self, clips: ClipFeatures, is_selected: np.ndarray
    ) -> tuple[list[int], np.ndarray]:
        """Return the pairs to crop, and each pair's one-based crop index (P,), or 0 for none.

        A crop is shared by both directions of a pair, and by the same two tracks for
        ``_CROP_INTERVAL_SECONDS``.
        """
        cropped_pairs: list[int] = []
        latest_crop: dict[tuple[int, ...], int] = {}
        crop_index, frame = np.zeros(len(clips.pairs), np.int64), clips.pair_frame
        for pair in np.flatnonzero(is_selected).tolist():
            key = tuple(sorted(clips.track[clips.pairs[pair]].tolist()))
            previous = frame[cropped_pairs[latest_crop[key] - 1]] if key in latest_crop else None
            current = frame[pair]
            if previous != current and (
                previous is None
                or not clips.frame_time[current] - clips.frame_time[previous]
                < _CROP_INTERVAL_SECONDS
            ):
                cropped_pairs.append(pair)
                latest_crop[key] = len(cropped_pairs)
            crop_index[pair] = latest_crop[key]
        return cropped_pairs, crop_index

    def describe(self, images: Sequence[np.ndarray], clips: ClipFeatures) -> ClipFeatures:
        """Add the crop embeddings and the zero-shot logits of the selected pairs.

        Args:
            images, clips: as for ``Encoder.describe``.
        """
        labels = np.minimum(clips.label[clips.pairs], len(self._classes) - 1)
        is_person, boxes = self._is_person[labels], clips.boxes[clips.pairs]
        proximity = compute_proximity(boxes[:, 0], boxes[:, 1], is_person.all(1))
        priority = proximity * compute_box_area(boxes).min(1) ** 0.25
        is_selected = select_nearest_pairs(
            clips.pairs, priority, is_person[:, 1], self._partner_count
        )
        cropped_pairs, crop_index = self._assign_crops(
            clips, is_selected & (proximity >= _MIN_PROXIMITY)
        )
        embeddings = np.zeros((1 + len(cropped_pairs), self.shape.union_channels), np.float32)
        self._model.net.to(self.device)
        if cropped_pairs:
            frame = clips.pair_frame
            embeddings[1:] = self._model.embed_images(
                [crop_pair(images[frame[p]], boxes[p]) for p in cropped_pairs]
            )
        logits = np.full((len(crop_index), self._predicate_count), _DEFAULT_LOGIT, np.float32)
        for pair in np.flatnonzero((crop_index > 0) & is_person[:, 0]):
            object_class = None if is_person[pair, 1] else self._classes[labels[pair, 1]]
            logits[pair] = self._scorer.compute_logits(
                embeddings[crop_index[pair]], object_class
            ) + np.log(proximity[pair])
        return replace(
            clips,
            union=torch.from_numpy(embeddings)[..., None, None].to(self.dtype),
            pair_union=crop_index,
            pair_extras=clips.pair_extras | {"words": logits},
        )
