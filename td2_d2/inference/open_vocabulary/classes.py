"""Open-vocabulary names: validating them, and mapping classes to the model's."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from fvcore.common.config import CfgNode

from ...config import get_vocabulary
from ...errors import InputError
from ...modeling.image_text import ImageTextModel
from ...structures import normalize_name
from ...text.verbs import to_prompt_text
from ..class_map import get_labels_by_name

MAX_NAME_COUNT, MAX_NAME_LENGTH = 100, 80


def parse_names(names: str | Sequence[str], option: str) -> list[str]:
    """Return the validated names, with ``_`` for each space and without duplicates.

    Args:
        names: a list of names, or one string of names separated by commas or semicolons.
        option: the command-line option, for error messages.
    """
    items = names.replace(";", ",").split(",") if isinstance(names, str) else list(names)
    if not all(isinstance(item, str) for item in items):
        raise InputError(f"{option} must be a string or a list of strings, got {names!r:.100}")
    unique_names: dict[str, str] = {}
    for name in filter(None, ("_".join(item.replace("_", " ").split()) for item in items)):
        if len(name) > MAX_NAME_LENGTH:
            raise InputError(
                f"{option}: {name[:30]!r}... is over the limit of {MAX_NAME_LENGTH} characters; "
                "put commas between the names"
            )
        unique_names.setdefault(normalize_name(name), name)
    if not 0 < len(unique_names) <= MAX_NAME_COUNT:
        raise InputError(
            f"{option} has {len(unique_names)} names; expected from 1 to {MAX_NAME_COUNT}"
        )
    return list(unique_names.values())


def build_class_prompt(name: str) -> str:
    """Return the prompt of the class ``name`` for the image-text model."""
    return f"a photo of a {to_prompt_text(name)}."


class OpenVocabulary:
    """The image-text model of a config, which is downloaded and loaded on first use."""

    def __init__(self, cfg: CfgNode) -> None:
        self._cfg, self._classes = cfg, get_vocabulary(cfg).objects

    @cached_property
    def model(self) -> ImageTextModel:
        node = self._cfg.MODEL
        return ImageTextModel(node.WORDS.MODEL, node.DEVICE, node.PRECISION)

    def _find_nearest_class(self, name: str) -> int:
        """Return the index of the model's class whose prompt is most similar to that of ``name``.

        The embeddings are centered on the classes' mean, because all prompts are highly similar.
        """
        embeddings = self.model.embed_sentences(list(map(build_class_prompt, self._classes)))
        (query,), mean = self.model.embed_sentences([build_class_prompt(name)]), embeddings.mean(0)
        norms = np.maximum(np.linalg.norm(embeddings - mean, axis=1), 1e-9)
        return int(np.argmax((embeddings - mean) @ (query - mean) / norms))

    def find_proxy_labels(self, names: Sequence[str]) -> np.ndarray:
        """Return the model's label for each name: the same class, a synonym, or the nearest one."""
        label_by_name = get_labels_by_name(self._classes)
        labels = [
            label_by_name[key]
            if (key := normalize_name(name)) in label_by_name
            else self._find_nearest_class(name)
            for name in names
        ]
        return np.array(labels, np.int64)
