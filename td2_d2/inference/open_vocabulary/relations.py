"""Scoring the predicates of ``--relations`` instead of the model's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from fvcore.common.config import CfgNode
from scipy.special import expit, logit

from ...config import get_vocabulary
from ...errors import InputError, format_names
from ...modeling.pair_prompts import (
    PairPromptScorer,
    compute_proximity,
    is_likely_verb_object,
    select_nearest_pairs,
)
from ...structures import (
    PredicateGroup,
    VideoSceneGraph,
    Vocabulary,
    compute_box_area,
    compute_box_iou,
    find_candidate_pairs,
    find_name_indices,
    join_on_keys,
)
from ...text.verbs import find_verb_indices, is_one_sided, requires_person_object
from ..class_map import ClassMap
from .classes import OpenVocabulary

_NEW_PREDICATE_THRESHOLD = 0.6
_UNENCODED_LOGIT = -10.0  # for a pair whose crop is not encoded
_RELATED_SCORE = 0.5  # a person-object pair's layout prior is scaled down below this model score
_MAX_EVIDENCE = 4.0  # the maximum that a crop adds to the logit of one of the model's predicates
_MIN_PRIORITY = 0.3  # layout prior x both object scores, from which a pair is encoded
_MIN_PHOTO_PRIORITY = 0.05  # the same for a photograph, which has no later frames
_OVERLAP_IOU = 0.6  # above it, two person boxes are an embrace or a duplicate detection
_PENALTY_FACTOR = 0.5  # multiplies the score of a relation that more likely belongs to another pair

type EmbedPairs = Callable[[VideoSceneGraph, int, np.ndarray], list[np.ndarray]]
"""See ``PairCropEmbedder.embed_pairs``."""


def _match_relations_to_pairs(
    graph: VideoSceneGraph, pairs: np.ndarray, ignore_order: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of the relations whose objects are in ``pairs``, and each one's pair row."""
    tables = np.c_[graph.relation_subject, graph.relation_object], pairs
    keys = [(np.sort(t, 1) if ignore_order else t) @ [len(graph.boxes), 1] for t in tables]
    return join_on_keys(*keys)


def _compute_max_pair_scores(chunk: VideoSceneGraph, pairs: np.ndarray) -> np.ndarray:
    """Return the (P,) maximum score that the model gave each pair, in either direction."""
    relation, pair = _match_relations_to_pairs(chunk, pairs, ignore_order=True)
    max_scores = np.zeros(len(pairs))
    np.maximum.at(max_scores, pair, chunk.relation_score[relation])
    return max_scores


def _select_pairs_to_encode(
    chunk: VideoSceneGraph, pairs: np.ndarray, layout_prior: np.ndarray, are_people: np.ndarray
) -> np.ndarray:
    """Return a (P,) mask of each person's best object, neighboring and overlapping person."""
    boxes, priority = chunk.boxes[pairs], layout_prior * chunk.object_score[pairs].prod(1)
    pair_type = are_people * (1 + (compute_box_iou(boxes[:, 0], boxes[:, 1]) > _OVERLAP_IOU))
    rank_score = priority * np.where(are_people, compute_box_area(boxes).min(1) ** 0.25, 1)
    min_priority = _MIN_PHOTO_PRIORITY if chunk.is_photograph else _MIN_PRIORITY
    return select_nearest_pairs(pairs, rank_score, pair_type, 1) & (priority >= min_priority)


def _find_outscored_pairs(
    chunk: VideoSceneGraph, pairs: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Return a (P, predicates) mask of where either person scores higher with a third person.

    The crop of a bystander and one member of a couple may include the other member, and so also
    show the couple's relation.
    """
    triplet_scores = scores * chunk.object_score[pairs].prod(1)[:, None]
    max_scores = np.zeros((len(chunk.boxes), scores.shape[1]))
    np.maximum.at(max_scores, pairs[:, 0], triplet_scores)
    return triplet_scores < max_scores[pairs].max(1)


class OpenVocabularyRelations:
    """Scores the requested predicates: the model's with the model, and new ones from pair crops.

    Crops are encoded only if there are new predicates. They can then also raise the model's scores.

    Args:
        cfg: the config, whose ``MODEL.WORDS.RELATIONS`` lists the requested predicates.
        words: provides the image-text model.

    Attributes:
        vocabulary: the model's classes, and the requested predicates as the user spelled them.
        new_predicates: the requested predicates that the model lacks.
    """

    def __init__(self, cfg: CfgNode, words: OpenVocabulary) -> None:
        self._cfg, self._words, model_vocabulary = cfg, words, get_vocabulary(cfg)
        classes, predicates = model_vocabulary.objects, model_vocabulary.predicates
        names = tuple(cfg.MODEL.WORDS.RELATIONS)
        self.vocabulary = Vocabulary(classes, (PredicateGroup("relations", names),))
        self._model_indices = find_verb_indices(names, predicates)  # -1 for a new predicate
        self._model_names = [
            predicates[index] if index >= 0 else name
            for name, index in zip(names, self._model_indices)
        ]
        self.new_predicates = [name for name, index in zip(names, self._model_indices) if index < 0]
        self._is_one_sided = list(map(is_one_sided, self.new_predicates))
        self._needs_person = list(map(requires_person_object, self.new_predicates))
        (self._person_label,) = ClassMap(classes, {}).get_labels(["person"])
        if self.new_predicates and self._person_label < 0:
            raise InputError(
                f"--relations {format_names(self.new_predicates)}: a new predicate needs a person "
                "as subject, and this model has no class person; "
                f"choose among {format_names(predicates)}"
            )

    def get_thresholds(self, model_thresholds: Sequence[float] | float) -> list[float]:
        """Return the threshold of each requested predicate, given those of the model's."""
        predicate_count = len(get_vocabulary(self._cfg).predicates)
        values = np.broadcast_to(model_thresholds, predicate_count).tolist()
        return [values[i] if i >= 0 else _NEW_PREDICATE_THRESHOLD for i in self._model_indices]

    @cached_property
    def _prompt_scorer(self) -> PairPromptScorer:
        return PairPromptScorer(self._words.model, self.vocabulary.predicates)

    def _penalize_unlikely_pairs(
        self, chunk: VideoSceneGraph, pairs: np.ndarray, are_people: np.ndarray, scores: np.ndarray
    ) -> np.ndarray:
        """Return the (P, new predicates) scores, lowered where a crop shows another pair's."""
        scores, person_pairs = scores.copy(), pairs[are_people]
        is_reversed = np.outer(
            is_likely_verb_object(*chunk.boxes[person_pairs.T]), self._is_one_sided
        )
        is_penalized = _find_outscored_pairs(chunk, person_pairs, scores[are_people]) | is_reversed
        scores[are_people] *= np.where(is_penalized, _PENALTY_FACTOR, 1)
        scores[np.outer(~are_people, self._needs_person)] = 0
        return scores

    def _score_with_crops(
        self,
        chunk: VideoSceneGraph,
        requested: VideoSceneGraph,
        classes: np.ndarray,
        embed_pairs: EmbedPairs,
    ) -> VideoSceneGraph:
        """Return ``requested`` with the crops' evidence and the new predicates' relations added.

        ``requested`` is ``chunk`` with only the relations of the requested predicates.
        """
        pairs = find_candidate_pairs(chunk.object_frame, classes, self._person_label)
        are_people = classes[pairs[:, 1]] == self._person_label
        layout_prior = compute_proximity(
            chunk.boxes[pairs[:, 0]], chunk.boxes[pairs[:, 1]], are_people
        )
        relatedness = np.minimum(_compute_max_pair_scores(chunk, pairs) / _RELATED_SCORE, 1)
        layout_prior *= np.where(are_people, 1, relatedness)
        is_encoded = _select_pairs_to_encode(chunk, pairs, layout_prior, are_people)
        logits = np.full((len(pairs), len(self._model_indices)), _UNENCODED_LOGIT)
        new_indices = np.flatnonzero(self._model_indices < 0)
        for row in range(len(chunk.frames)):
            encoded_pairs = np.flatnonzero(is_encoded & (chunk.object_frame[pairs[:, 0]] == row))
            embeddings = embed_pairs(chunk, row, pairs[encoded_pairs])
            for pair, embedding in zip(encoded_pairs, embeddings):
                label = chunk.object_label[pairs[pair, 1]]
                object_name = None if are_people[pair] else chunk.labels[label]
                logits[pair] = self._prompt_scorer.compute_logits(embedding, object_name)
                if object_name:
                    plausibility = self._prompt_scorer.compute_plausibility(object_name)
                    logits[pair, new_indices] += plausibility[new_indices]

        relation, pair_index = _match_relations_to_pairs(
            requested, pairs[is_encoded], ignore_order=False
        )
        evidence = logits[is_encoded][pair_index, requested.relation_predicate[relation]]
        evidence = evidence.clip(0, _MAX_EVIDENCE)
        refined = requested.relation_score.copy()
        refined[relation] = expit(logit(refined[relation]) + evidence).round(9)
        scores = layout_prior[:, None] * expit(logits[:, new_indices])
        scores = self._penalize_unlikely_pairs(chunk, pairs, are_people, scores)
        return replace(requested, relation_score=refined).with_relations_of(
            replace(
                requested,
                relation_subject=pairs[:, 0].repeat(len(new_indices)),
                relation_predicate=np.tile(new_indices, len(pairs)),
                relation_object=pairs[:, 1].repeat(len(new_indices)),
                relation_score=scores.ravel().round(9),
            )
        )

    def rescore_chunk(
        self, chunk: VideoSceneGraph, model_labels: np.ndarray, embed_pairs: EmbedPairs
    ) -> VideoSceneGraph:
        """Return a chunk with the requested predicates instead of the model's.

        Args:
            chunk: all of the model's scores.
            model_labels: (N,) the model's class for each object.
            embed_pairs: embeds the crops of this video.
        """
        predicate = find_name_indices(chunk.predicates, self._model_names)[chunk.relation_predicate]
        graph = replace(chunk, predicates=self.vocabulary.predicates, relation_predicate=predicate)
        graph = graph.select_relations(predicate >= 0)
        if not self.new_predicates:
            return graph
        return self._score_with_crops(chunk, graph, model_labels, embed_pairs)
