"""Selecting objects from a frame's classified proposals, and matching them to the ground truth."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from ...structures.boxes import compute_box_iou
from .legacy import to_exclusive_boxes

MATCH_IOU = 0.5


@dataclass(frozen=True)
class ObjectSelector:
    """Selects detections like Detectron2's inference, but keeps their class distributions.

    Attributes:
        min_score, nms_iou: the score threshold, and the IoU threshold of the per-class NMS.
        duplicate_iou: the IoU threshold of the final NMS, among boxes with the same top class.
        max_detections: the maximum number of objects per frame.
        single_instance_class: the class of which a frame keeps only one detection, if any.
        second_choice: boxes of these classes are duplicated with their second most probable class.
        legacy: whether boxes include their last pixel.
    """

    min_score: float
    nms_iou: float
    duplicate_iou: float
    max_detections: int
    single_instance_class: int | None = None
    second_choice: tuple[int, ...] = ()
    legacy: bool = False

    def _apply_nms(self, boxes: Tensor, scores: Tensor, classes: Tensor, iou: float) -> Tensor:
        """Return the kept rows, best first. NMS runs on ranks, so the lower row wins a tie."""
        ranks = scores.argsort(descending=True, stable=True).argsort()
        return batched_nms(
            to_exclusive_boxes(boxes, self.legacy).double(), -ranks.double(), classes, iou
        )

    def __call__(self, boxes: Tensor, logits: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Select the objects of one frame.

        Args:
            boxes: (R, classes, 4) each proposal as refined for each class.
            logits: (R, classes + 1), background last.

        Returns:
            Each object's proposal row, its box, and its class probabilities without background.
        """
        scores = logits.softmax(1)[:, :-1]
        classes, rows = ((scores > self.min_score) & boxes.isfinite().all(2)).T.nonzero().T
        keep = self._apply_nms(boxes[rows, classes], scores[rows, classes], classes, self.nms_iou)
        if self.single_instance_class is not None:
            has_class = classes[keep] == self.single_instance_class
            keep = keep[~has_class | (has_class.cumsum(0) == 1)]
        keep = keep[classes[keep].argsort(stable=True)]
        rows, boxes = rows[keep], boxes[rows[keep], classes[keep]]
        probs = logits[rows, :-1].softmax(1)
        for label in self.second_choice:
            is_duplicated = probs.argmax(1) == label
            remaining_probs = probs[is_duplicated].index_fill(1, rows.new_tensor([label]), 0)
            rows, boxes = (
                torch.cat([rows, rows[is_duplicated]]),
                torch.cat([boxes, boxes[is_duplicated]]),
            )
            probs = torch.cat([probs, remaining_probs])
        keep = self._apply_nms(boxes, *probs.max(1), self.duplicate_iou)[: self.max_detections]
        return rows[keep], boxes[keep], probs[keep]


def match_detections(
    boxes: np.ndarray, frame: np.ndarray, true_boxes: np.ndarray, true_frame: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Match detections to the ground-truth boxes of their frames.

    Args:
        boxes, frame: (N, 4) detected boxes and their (N,) frame indices.
        true_boxes, true_frame: the same for the ground truth.

    Returns:
        For each detection, the ground-truth row with the highest IoU, or -1 if that is at most 0.5;
        and whether it has the highest IoU of the detections matched to that row.
    """
    overlap = compute_box_iou(boxes[:, None], true_boxes) * (frame[:, None] == true_frame)
    overlap = np.column_stack([np.full(len(boxes), MATCH_IOU), overlap])
    row, order = overlap.argmax(1) - 1, np.argsort(-overlap.max(1), kind="stable")
    is_best = np.zeros(len(boxes), bool)
    is_best[order[np.unique(row[order], return_index=True)[1]]] = True
    return row, is_best & (row >= 0)
