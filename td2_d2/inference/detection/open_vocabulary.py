"""Open-vocabulary Hugging Face detectors: OWL and Grounding DINO."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert

from ...errors import InputError
from ...modeling.hub import build_hub_inputs
from ...text.verbs import to_prompt_text

OWL, GROUNDING_DINO = ("owlv2", "owlvit"), ("grounding-dino", "mm-grounding-dino")


def _tokenize_joint_prompt(
    tokenizer: Any, names: Sequence[str], max_tokens: int
) -> tuple[Any, list[slice]]:
    """Tokenize Grounding DINO's prompt ("person. travel mug."), and return each name's slice."""
    phrases = [" ".join(name.replace(".", " ").replace("?", " ").split()) for name in names]
    lengths = [len(tokenizer.tokenize(phrase)) for phrase in phrases]
    starts = np.cumsum([1] + [length + 1 for length in lengths]).tolist()
    if starts[-1] >= max_tokens:
        raise InputError(
            f"the prompt for {len(names)} classes has {starts[-1] + 1} tokens, but this detector "
            f"accepts at most {max_tokens}; give fewer --objects, or use OWLv2"
        )
    token_slices = [slice(start, start + max(length, 1)) for start, length in zip(starts, lengths)]
    return tokenizer(". ".join(phrases) + ".", return_tensors="pt"), token_slices


class OpenVocabularyDetector:
    """Detects the prompted classes. Each box gets its highest-scoring class.

    Args:
        processor, net: see ``load_hub_detector``.
        classes: the class names, from which the prompts are built.
        min_score: detections below it are dropped.
        device: where the network runs.
    """

    def __init__(
        self,
        processor: Any,
        net: Any,
        classes: Sequence[str],
        min_score: float,
        device: torch.device,
    ) -> None:
        self._processor, self._net = processor.image_processor, net.to(device)
        self.classes, self._min_score = tuple(classes), min_score
        self._model_type = net.config.model_type
        names, self._token_slices = list(map(to_prompt_text, classes)), None
        if self._model_type in OWL:
            length = net.config.text_config.max_position_embeddings
            options = {"padding": "max_length", "max_length": length, "truncation": True}
            prompts = [f"a photo of a {name}" for name in names]
            text = processor.tokenizer(prompts, return_tensors="pt", **options)
        else:
            text, self._token_slices = _tokenize_joint_prompt(
                processor.tokenizer, names, net.config.max_text_len
            )
        self._text_inputs = text.to(device)

    @torch.no_grad()
    def _detect_in_image(self, image: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        pixels = build_hub_inputs(self._processor, [image])
        outputs = self._net(**pixels.to(self._net.device), **self._text_inputs)
        logits = outputs.logits[0]
        if self._token_slices:
            logits = torch.stack([logits[:, tokens].amax(1) for tokens in self._token_slices], 1)
        scores, labels = logits.sigmoid().max(1)
        height, width = image.shape[:2]
        if self._model_type == "owlv2":  # OWLv2 pads the image to a square
            height = width = max(height, width)
        boxes = box_convert(outputs.pred_boxes[0], "cxcywh", "xyxy")
        boxes, keep = boxes * boxes.new_tensor([width, height] * 2), scores > self._min_score
        return boxes[keep], scores[keep], labels[keep]

    def __call__(self, images: Sequence[np.ndarray]) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Return the boxes, scores and classes of each BGR image."""
        return list(map(self._detect_in_image, images))
