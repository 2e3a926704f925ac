"""Selection of class labels from class probabilities."""

import numpy as np
import torch
from torch import Tensor


def append_mean(rows: Tensor, axis: int = 0) -> Tensor:
    """Append the mean over classes, which represents an unknown class.

    Args:
        rows: a tensor with one entry per class.
        axis: its class axis.
    """
    return torch.cat([rows, rows.mean(axis, keepdim=True)], axis)


def find_best_subjects(subject_probs: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Return an (N,) mask of each frame's most probable object. Ties go to the lower row.

    Args:
        subject_probs: (N,) each object's probability of being the subject.
        frame: (N,) each object's frame index.
    """
    order = np.lexsort((-subject_probs, frame))
    mask = np.zeros(len(frame), bool)
    mask[order[np.unique(frame[order], return_index=True)[1]]] = True
    return mask


def select_labels(
    probs: np.ndarray, subject: int | None = None, is_subject: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return each object's most probable class and its probability.

    Args:
        probs: (N, classes) class probabilities.
        subject, is_subject: if the (N,) mask is set, exactly its objects get the class ``subject``.
    """
    masked_probs = probs
    if is_subject is not None:
        masked_probs = np.where(
            (np.arange(probs.shape[1]) == subject) == is_subject[:, None], probs, -1
        )
    label = masked_probs.argmax(1)
    return label, probs[np.arange(len(label)), label].astype(np.float64)


def demote_repeated_class(
    probs: np.ndarray, label: np.ndarray, frame: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return new labels and scores under STTran's rule for SGCLS.

    Of the objects with a frame's most frequent class, the one with the highest probability keeps
    it, and the others take their second most probable class.

    Args:
        probs: (N, classes) class probabilities.
        label, frame: (N,) each object's current class and its frame index.
    """
    counts = np.zeros((frame.max(initial=0) + 1, probs.shape[1]), np.int64)
    np.add.at(counts, (frame, label), 1)
    rows = np.arange(len(label))
    has_modal_class = label == counts.argmax(1)[frame]
    is_demoted = has_modal_class & ~find_best_subjects(
        np.where(has_modal_class, probs[rows, label], -1), frame
    )
    remaining_probs = probs.copy()
    remaining_probs[rows, label] = 0
    label = np.where(is_demoted, remaining_probs.argmax(1), label)
    return label, probs[rows, label].astype(np.float64)
