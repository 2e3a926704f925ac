"""The ``RelationHead`` base class, with one forward pass for the three tasks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from fvcore.common.config import CfgNode
from fvcore.common.registry import Registry
from torch import Tensor, nn

from ...config import get_vocabulary
from ...config.construction import build_from_config, make_configurable
from ...layers.crowds import find_crowded_clips, partition_pairs, sample_crowd_subjects
from ...layers.labels import demote_repeated_class, find_best_subjects, select_labels
from ...structures import LabelStatistics, Vocabulary, find_name_indices
from ...structures.blocks import count_blocks
from ...structures.clip import ClipFeatures, as_tensor
from ..encoders import FeatureShape
from ..loss import RelationLoss

RELATION_HEAD_REGISTRY = Registry("RELATION_HEAD")
"""Subclasses of ``RelationHead``, named by ``MODEL.RELATION_HEAD.NAME``. Takes (cfg, shape)."""


class RelationHead(nn.Module):
    """The trainable part of a model, which maps ``ClipFeatures`` to predicate scores.

    A subclass overrides ``score_pairs``, and ``encode_objects`` if it refines objects. It reads its
    config keys in ``from_config``, and forwards the other arguments of ``__init__`` to this class,
    which implements the three tasks, the loss and the scores. MVSGG needs a twice differentiable
    head.

    Attributes:
        vocabulary: the classes and predicates.
        predicate_counts: (predicates,) how often each occurs in the training labels.
        VOCABULARY_ROWS: the weights that have a row for each of the "objects" or "predicates".
            Fine-tuning to another vocabulary remaps those rows by name.
    """

    VOCABULARY_ROWS: ClassVar[dict[str, str]] = {"predicate_counts": "predicates"}
    predicate_counts: Tensor

    @make_configurable
    def __init__(
        self,
        *,
        vocabulary: Vocabulary,
        loss: RelationLoss,
        single_subject: bool = False,
        demote_repeats: bool = False,
        second_choice: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.vocabulary, self.loss, self.single_subject = vocabulary, loss, single_subject
        self.demote_repeats = demote_repeats and single_subject and vocabulary.subject is not None
        self._is_second_choice = find_name_indices(vocabulary.objects, second_choice) >= 0
        self.register_buffer("predicate_counts", torch.ones(len(vocabulary.predicates)))

    @classmethod
    def from_config(cls, cfg: CfgNode, shape: FeatureShape) -> dict[str, Any]:
        """Return the keyword arguments of ``__init__``.

        Args:
            cfg: the full config.
            shape: the sizes of the encoder's features.
        """
        return {
            "vocabulary": get_vocabulary(cfg),
            "loss": build_from_config(RelationLoss, cfg),
            "single_subject": cfg.MODEL.SINGLE_SUBJECT,
            "demote_repeats": cfg.MODEL.DEMOTE_REPEATS,
            "second_choice": cfg.MODEL.DETECTOR.SECOND_CHOICE,
        }

    def tensor(self, array: np.ndarray | Tensor | None) -> Tensor:
        """Convert ``array`` to a tensor on this head's device. Floats take the head's dtype."""
        assert array is not None
        return as_tensor(array, self.predicate_counts)

    def set_statistics(self, statistics: LabelStatistics) -> None:
        """Store the label counts of the training set. This is called before training."""
        self.predicate_counts.copy_(torch.as_tensor(statistics.predicate_counts))
        self.loss.has_tags = statistics.has_tags

    def encode_objects(self, clips: ClipFeatures) -> tuple[Tensor | None, Tensor | None]:
        """Return object features (N, D) and class logits (N, classes + 1), background last.

        If the logits are None, the input or detected classes are kept. In training ``clips.label``
        is the ground truth, so this method must not read it.
        """
        return None, None

    def score_pairs(
        self, clips: ClipFeatures, objects: Tensor | None
    ) -> Tensor | tuple[Tensor, dict[str, Tensor]]:
        """Score each row of ``clips.pairs``, which may be empty.

        For a crowd this is called several times, with all objects and the pairs of one subject.

        Args:
            clips: ``label`` has each object's final class, or -1 for an unknown class. In training,
                ``targets`` and ``pair_labelled`` have the ground truth.
            objects: the features from ``encode_objects``.

        Returns:
            Logits (P, predicates), or a tuple of the logits and a dict of auxiliary scalar losses.
            In training each loss is logged by name and added to the total; otherwise it is ignored.
        """
        raise NotImplementedError

    def _score_partition(self, clips: ClipFeatures, objects: Tensor | None) -> tuple[Tensor, dict]:
        result = self.score_pairs(clips, objects)
        logits, losses = result if isinstance(result, tuple) else (result, {})
        if logits.shape != (shape := (len(clips.pairs), len(self.vocabulary.predicates))):
            raise TypeError(f"score_pairs must return logits of shape {shape}, not {logits.shape}")
        return logits, losses

    def _score_all_pairs(
        self, clips: ClipFeatures, objects: Tensor | None, is_crowd: np.ndarray
    ) -> tuple[Tensor, dict]:
        """Return the logits and the auxiliary losses, which for crowds are means over subjects."""
        if not is_crowd.any() or not len(clips.pairs):
            return self._score_partition(clips, objects)
        logits = self.predicate_counts.new_empty(len(clips.pairs), len(self.predicate_counts))
        losses: dict[str, Any] = {}
        for rows in partition_pairs(clips, is_crowd):
            partition_logits, auxiliary_losses = self._score_partition(
                clips.take_pairs(rows), objects
            )
            logits.index_copy_(0, self.tensor(rows), partition_logits.to(logits.dtype))
            for name, loss in auxiliary_losses.items():
                losses[name] = losses.get(name, 0) + loss * len(rows) / len(logits)
        return logits, losses

    def _to_scores(self, logits: Tensor) -> Tensor:
        """Convert ``logits`` to float64 scores on the CPU, in blocks to bound a crowd's memory."""
        logits = logits.cpu()
        scores = torch.empty(logits.shape, dtype=torch.float64)
        for rows in torch.arange(len(logits)).tensor_split(count_blocks(logits.numel())):
            scores[rows] = self.loss.compute_scores(logits[rows].double())
        return scores

    def classify(self, clips: ClipFeatures, logits: Tensor | None, task: str) -> ClipFeatures:
        """Return the clips with each object's final class and score.

        Args:
            clips: the batch, with the encoder's class probabilities.
            logits: the class logits from ``encode_objects``, or None to use ``clips.probs``.
            task: "sgcls" or "sgdet".
        """
        probs = clips.probs
        if logits is not None and task == "sgdet":
            probs = logits.float().softmax(1)[:, :-1].cpu().numpy()
            # A box that the detector duplicated as a second choice must not revert to its first.
            probs = np.where(self._is_second_choice & (clips.probs == 0), 0, probs)
        elif logits is not None:
            probs = logits.float()[:, :-1].softmax(1).cpu().numpy()
        subject, is_subject = self.vocabulary.subject_index, None
        if subject is not None and task == "sgdet":  # the encoder has already formed the pairs
            is_subject = clips.label == subject
        elif subject is not None and self.single_subject:
            is_subject = find_best_subjects(probs[:, subject], clips.object_frame)
        label, score = select_labels(probs, subject, is_subject)
        if self.demote_repeats and task == "sgcls":
            label, score = demote_repeated_class(probs, label, clips.object_frame)
            # A box whose second choice is the subject's class is neither the subject nor an object.
            subject_rows, object_rows = clips.pairs.T
            assert is_subject is not None
            clips = clips.select_pairs(is_subject[subject_rows] & (label[object_rows] != subject))
        return replace(clips, probs=probs, label=label, score=score)

    def forward(self, clips: ClipFeatures, task: str) -> Any:
        """Return the losses in training, or else the classified clips and their pair scores.

        The scores have shape (P, predicates).

        Args:
            clips: the batch. At inference, an input class outside the vocabulary is treated as the
                mean of the vocabulary's classes.
            task: "predcls", "sgcls" or "sgdet".
        """
        if clips.probs.shape[1] > (class_count := len(self.vocabulary.objects)):
            probs = (
                clips.probs[:, :class_count]
                + clips.probs[:, class_count:].sum(1, keepdims=True) / class_count
            )
            label = np.where(clips.label < class_count, clips.label, -1)
            return clips, self.forward(replace(clips, probs=probs, label=label), "predcls")[1]
        objects, class_logits = self.encode_objects(clips)
        if self.training:
            is_crowd = find_crowded_clips(clips)
            if not self.loss.has_tags:  # a tag may apply to any subject, so keep all of them
                clips = sample_crowd_subjects(clips, is_crowd)
            logits, auxiliary_losses = self._score_all_pairs(clips, objects, is_crowd)
            losses = self.loss(clips, logits, class_logits, self.predicate_counts)
            return losses | {
                name: losses.get(name, 0) + loss for name, loss in auxiliary_losses.items()
            }
        if task != "predcls":
            clips = self.classify(clips, class_logits, task)
            if (subject := self.vocabulary.subject_index) is not None:
                clips = clips.select_pairs(clips.label[clips.pairs[:, 0]] == subject)
        return clips, self._to_scores(
            self._score_all_pairs(clips, objects, find_crowded_clips(clips))[0]
        )
