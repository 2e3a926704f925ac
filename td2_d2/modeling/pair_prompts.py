"""Zero-shot scoring of a pair for open-vocabulary predicates, from its layout and its crop."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from ..structures import compute_box_area, compute_index_in_run, compute_union_box, find_run_starts
from ..text.verbs import get_verb_forms, is_one_sided, to_prompt_text
from .image_text import ImageTextModel, crop_with_margin

_MARGIN = 0.05  # around a pair's union box, relative to its size
_PROXIMITY_RADIUS = 0.4  # the gap at which proximity is 1 / e, relative to the larger box's size
_SIZE_RATIO_RANGE = 0.15, 0.45  # the size ratios of two people that get weights 0 and 1
_PIXEL_SIZE_RANGE = 40, 100  # the sizes in pixels with weights 0 and 1; a blur matches any prompt
_MIN_AREA_RATIO = 1.1  # below this ratio, the larger person is the subject only half the time

# The embeddings of a predicate's templates are averaged. Between people, the plural avoids
# inflecting a verb such as "high five".
_PERSON_TEMPLATES = "people {verb} each other", "two people {verb} each other.", "{verb}"
_OBJECT_TEMPLATES = "a person {doing} a {noun}.", "a person {activity}.", "{activity}."
_PERSON_NEGATIVES = "two people.", "people talk to each other", "a person."
_OBJECT_NEGATIVES = (
    "a person standing next to a {noun}.",
    "a person standing.",
    *_PERSON_NEGATIVES[:2],
)
_DIRECTED_TEMPLATE = "a person {doing} another person."
# A verb's similarity to an object class is standardized against its similarities to these.
_REFERENCE_CLASSES = (
    "bag ball bed bicycle book bottle box car chair dog door knife laptop phone sandwich shirt"
)


def compute_proximity(first: np.ndarray, second: np.ndarray, are_people: np.ndarray) -> np.ndarray:
    """Return a (P,) prior from 0 to 1 that each pair interacts, from its boxes.

    It decays with the gap between the boxes. Two people must also have similar sizes, since
    different sizes imply different depths.

    Args:
        first, second: (P, 4) the two boxes of each pair.
        are_people: (P,) mask of the pairs of two people.
    """
    smaller, larger = np.sort(
        np.sqrt(np.maximum([compute_box_area(first), compute_box_area(second)], 1)), 0
    )
    gaps = np.maximum(np.maximum(first[:, :2] - second[:, 2:], second[:, :2] - first[:, 2:]), 0)
    gap_weight = np.exp(-((np.hypot(*gaps.T) / larger / _PROXIMITY_RADIUS) ** 2))
    size_weight = np.where(are_people, np.interp(smaller / larger, _SIZE_RATIO_RANGE, (0, 1)), 1)
    return (
        gap_weight
        * size_weight
        * np.interp(np.where(are_people, smaller, larger), _PIXEL_SIZE_RANGE, (0, 1))
    )


def is_likely_verb_object(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a (P,) mask of the pairs whose first person is likelier to be the verb's object.

    The person who pushes, hits or carries usually has the larger box. Crop embeddings do not
    distinguish the direction.

    Args:
        first, second: (P, 4) the boxes of the two people.
    """
    return compute_box_area(first) * _MIN_AREA_RATIO < compute_box_area(second)


def select_nearest_pairs(
    pairs: np.ndarray, priority: np.ndarray, pair_type: np.ndarray, count: int
) -> np.ndarray:
    """Return a (P,) mask of the pairs that rank in the top ``count`` for either of their objects.

    Args:
        pairs: (P, 2) object rows.
        priority: (P,) the ranking score, highest first.
        pair_type: (P,) each subject's pairs are ranked separately for each value.
        count: the number of pairs to select per subject and type.
    """
    order = np.lexsort((-priority, pair_type, pairs[:, 0]))
    best = order[compute_index_in_run(find_run_starts(pairs[order, 0], pair_type[order])) < count]
    keys = np.sort(pairs, 1) @ [pairs.max(initial=0) + 1, 1]
    return np.isin(keys, keys[best])


def crop_pair(image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return the crop of a pair's union box, with a margin.

    Args:
        image: an (H, W, 3) array.
        boxes: (2, 4) the pair's boxes.
    """
    return crop_with_margin(image, compute_union_box(*boxes), _MARGIN)


class PairPromptScorer:
    """Scores each predicate's prompt against the other predicates' and no-interaction prompts."""

    def __init__(self, model: ImageTextModel, predicates: Sequence[str]) -> None:
        self._model, self._verbs = model, list(map(get_verb_forms, predicates))
        self._is_one_sided = np.array(list(map(is_one_sided, predicates)))
        self._plausibility_cache: dict[str, np.ndarray] = {}
        self._prompt_cache: dict[str | None, tuple[np.ndarray, np.ndarray]] = {}

    def _embed_predicates(self, templates: Sequence[str], object_class: str = "") -> np.ndarray:
        sentences = [
            template.format(noun=object_class, **verb)
            for verb in self._verbs
            for template in templates
        ]
        means = (
            self._model.embed_sentences(sentences)
            .reshape(len(self._verbs), len(templates), -1)
            .mean(1)
        )
        return means / np.linalg.norm(means, axis=1, keepdims=True)

    def _embed_negatives(self, templates: Sequence[str], object_class: str = "") -> np.ndarray:
        """Embed the no-interaction prompts, except those that contain a requested predicate.

        A prompt with a requested verb, such as "talk to", would keep that predicate from ranking
        first.
        """
        requested = [f" {verb[key]} " for verb in self._verbs for key in ("verb", "doing")]
        kept = [
            template
            for template in templates
            if not any(phrase in template for phrase in requested)
        ]
        return self._model.embed_sentences(
            [template.format(noun=object_class) for template in kept]
        )

    def _embed_prompts(self, object_class: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the prompt embeddings and the object contrasts for ``object_class``.

        The embeddings have one row for each predicate, and then the negative prompts. A contrast is
        a predicate's embedding with the object minus its embedding with another person.
        """
        directed = self._embed_predicates([_DIRECTED_TEMPLATE])
        between_people = np.where(
            self._is_one_sided[:, None], directed, self._embed_predicates(_PERSON_TEMPLATES)
        )
        if object_class is None:
            return np.r_[
                between_people, self._embed_negatives(_PERSON_NEGATIVES)
            ], 0 * between_people
        name = to_prompt_text(object_class)
        negatives = self._embed_negatives(_OBJECT_NEGATIVES, name)
        object_contrast = self._embed_predicates(_OBJECT_TEMPLATES[:1], name) - directed
        return np.r_[
            self._embed_predicates(_OBJECT_TEMPLATES, name), between_people, negatives
        ], object_contrast

    def compute_plausibility(self, object_class: str) -> np.ndarray:
        """Return (predicates,) text-only logits that each predicate applies to ``object_class``.

        A crop of someone eating at a table shows eating, but not that the table is eaten. The logit
        is at most 2, so that the crop's logit still dominates. The linear mapping is fitted on
        V-COCO's training images.
        """
        if object_class not in self._plausibility_cache:
            names = [to_prompt_text(object_class), *_REFERENCE_CLASSES.split()]
            class_embeddings = self._model.embed_sentences([f"a {name}." for name in names])
            similarities = class_embeddings @ self._embed_predicates(_OBJECT_TEMPLATES[1:]).T
            z_scores = (similarities[0] - similarities[1:].mean(0)) / (
                similarities[1:].std(0) + 1e-6
            )
            self._plausibility_cache[object_class] = 2 * np.minimum(z_scores - 1, 1)
        return self._plausibility_cache[object_class]

    def compute_logits(self, embedding: np.ndarray, object_class: str | None) -> np.ndarray:
        """Return the (predicates,) logits of a pair whose subject is a person.

        Args:
            embedding: (D,) the embedding of the pair's crop.
            object_class: the class name of the pair's object, or None if it is a person.
        """
        if object_class not in self._prompt_cache:
            self._prompt_cache[object_class] = self._embed_prompts(object_class)
        similarities, object_contrast = (
            self._model.scale * rows @ embedding for rows in self._prompt_cache[object_class]
        )
        competitors = np.where(
            np.eye(len(self._verbs), len(similarities), dtype=bool), -np.inf, similarities
        )
        # The crop of a person and their tie may show a kiss whose object is not the tie.
        return (
            similarities[: len(self._verbs)]
            - logsumexp(competitors, 1)
            + np.minimum(object_contrast, 0)
        )
