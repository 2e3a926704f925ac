"""Image and text embeddings from a model such as SigLIP or CLIP."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ..structures import split_into_chunks
from .hub import build_hub_inputs, load_from_hub, read_network
from .precision import select_dtype

_BATCH_SIZE = 16


def crop_with_margin(image: np.ndarray, box: np.ndarray, margin: float) -> np.ndarray:
    """Return the crop of a box with a margin, clipped to the image.

    Args:
        image: an (H, W, 3) array.
        box: x1, y1, x2, y2 in pixels.
        margin: the padding on each side, as a fraction of the square root of the box's area.
    """
    padding = margin * np.sqrt(np.maximum(box[2:] - box[:2], 1).prod())
    size = np.array(image.shape[1::-1])
    left, top = low = np.floor(box[:2] - padding).astype(int).clip(0, size - 1)
    right, bottom = np.maximum(np.ceil(box[2:] + padding).astype(int), low + 1)
    return image[top:bottom, left:right]


def _read_model(source: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoProcessor

    net = read_network(AutoModel, source)
    if not hasattr(net, "get_text_features"):
        raise ValueError(f"{type(net).__name__} has no text encoder")
    return AutoProcessor.from_pretrained(source, trust_remote_code=False), net


def _to_unit_vectors(output: Any) -> np.ndarray:
    vectors = output if torch.is_tensor(output) else output.pooler_output
    return torch.nn.functional.normalize(vectors.float(), dim=1).cpu().numpy()


class ImageTextModel:
    """Computes unit-length embeddings. Their dot products times ``scale`` are the logits."""

    def __init__(self, name: str, device: str | torch.device, precision: str) -> None:
        hints = "MODEL.WORDS.MODEL", "use only classes and predicates in the model's vocabulary"
        self._processor, self.net = load_from_hub(name, _read_model, "image-text model", *hints)
        self.net.to(device)
        self._precision = precision
        self.scale = float(self.net.logit_scale.exp())
        self._sentence_cache: dict[str, np.ndarray] = {}

    @torch.no_grad()
    def embed_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return the (N, D) embeddings of one or more BGR images."""
        device, embeddings = self.net.device, []
        is_bfloat16 = select_dtype(self._precision, device, True) == torch.bfloat16
        for rows in split_into_chunks(np.arange(len(images)), _BATCH_SIZE):
            inputs = build_hub_inputs(
                self._processor.image_processor, [images[row] for row in rows]
            )
            pixels = inputs["pixel_values"]
            with torch.autocast(device.type, torch.bfloat16, enabled=is_bfloat16):
                embeddings.append(
                    _to_unit_vectors(self.net.get_image_features(pixel_values=pixels.to(device)))
                )
        return np.concatenate(embeddings)

    @torch.no_grad()
    def embed_sentences(self, sentences: Sequence[str]) -> np.ndarray:
        """Return the (N, D) embeddings of one or more sentences.

        Each is cached, and computed unbatched so that it does not depend on the other sentences.
        """
        max_length = self.net.config.text_config.max_position_embeddings
        options = {"padding": "max_length", "max_length": max_length, "truncation": True}
        for sentence in sentences:
            if sentence not in self._sentence_cache:
                tokens = self._processor.tokenizer([sentence], return_tensors="pt", **options)
                features = self.net.get_text_features(tokens["input_ids"].to(self.net.device))
                self._sentence_cache[sentence] = _to_unit_vectors(features)[0]
        return np.stack([self._sentence_cache[sentence] for sentence in sentences])
