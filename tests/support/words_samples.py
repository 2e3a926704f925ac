"""A color-based stub of the image-text model, and a loader for the real model."""

import numpy as np
import pytest
import torch

from td2_d2.errors import InputError
from td2_d2.inference.open_vocabulary import classes
from td2_d2.modeling import image_text
from td2_d2.modeling.encoders import pair_crops

# Embedding index per prompt substring: 1 is green, 2 yellow, 0 the default; 3 and 4 match no image.
EMBEDDING_INDICES = {
    "hug": 1,
    "box": 1,
    "kiss": 2,
    "helmet": 2,
    "photo of a person": 3,
    "worker": 3,
}
EMBEDDING_INDICES |= {"suitcase": 4, "crate": 4, "push": 1}
GREEN, YELLOW = (0, 255, 0), (0, 255, 255)


class ColorImageTextModel:
    """Stub that embeds an image one-hot: index 1 if it contains green, else 2 if yellow, else 0."""

    scale = 20.0

    def __init__(self, *_):
        self.net, self.crop_count = torch.nn.Linear(1, 1), 0
        torch.nn.init.ones_(self.net.weight)
        torch.nn.init.ones_(self.net.bias)

    def embed_images(self, images):
        self.crop_count += len(images)
        matches = [
            [(np.abs(image - np.array(color)).max(2) < 60).any() for color in (GREEN, YELLOW)]
            for image in images
        ]
        return np.eye(5, dtype=np.float32)[
            [row.index(True) + 1 if any(row) else 0 for row in matches]
        ]

    def embed_sentences(self, prompts):
        indices = [
            next((index for key, index in EMBEDDING_INDICES.items() if key in prompt), 0)
            for prompt in prompts
        ]
        embeddings = np.eye(5, dtype=np.float32)
        embeddings[[1, 2], 4] = 0.3  # makes "suitcase" the nearest class to "box"
        return embeddings[indices]


def patch_image_text_model(monkeypatch):
    model = ColorImageTextModel()
    for module in (classes, pair_crops):
        monkeypatch.setattr(module, "ImageTextModel", lambda *_: model)
    return model


def load_real_image_text_model():
    try:
        return image_text.ImageTextModel("google/siglip2-base-patch16-224", "cpu", "auto")
    except InputError as error:
        pytest.skip(str(error))
