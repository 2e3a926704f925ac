"""Detectron2's proposal network, with fewer GPU synchronizations and the same weights."""

import torch
from detectron2.modeling import PROPOSAL_GENERATOR_REGISTRY
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances
from torch import Tensor
from torchvision.ops import clip_boxes_to_image, nms

from .. import precision


@PROPOSAL_GENERATOR_REGISTRY.register()
class RelationRPN(RPN):
    """An RPN whose GPU inference synchronizes only for NMS, once per frame.

    Detectron2 synchronizes several times per frame to filter invalid boxes. This class masks them
    so that they do not affect NMS, and trims them from all frames' results with one
    synchronization.
    """

    def predict_proposals(
        self,
        anchors: list[Boxes],
        logits: list[Tensor],
        deltas: list[Tensor],
        image_sizes: list[tuple[int, int]],
    ) -> list[Instances]:
        """Return each image's proposals, sorted by objectness.

        Args:
            anchors, logits, deltas, image_sizes: as for ``RPN.predict_proposals``.
        """
        is_same_size = len(set(image_sizes)) == 1
        if self.training or not is_same_size or not precision.is_accelerator(logits[0].device):
            return super().predict_proposals(anchors, logits, deltas, image_sizes)
        size = image_sizes[0]
        boxes, scores, level = self._select_top_per_level(
            self._decode_proposals(anchors, deltas), logits
        )
        is_valid = boxes.isfinite().all(2) & scores.isfinite()
        boxes = clip_boxes_to_image(boxes, size)
        is_valid &= (boxes[..., 2:] - boxes[..., :2] > self.min_box_size).all(2)
        # A zero-area box suppresses no other, and a score of -inf sorts it last.
        boxes = boxes.masked_fill(~is_valid[..., None], 0)
        scores = scores.masked_fill(~is_valid, -torch.inf)
        # As in torchvision's batched_nms, each level is offset so that levels cannot overlap.
        offset_boxes = boxes + level[:, None] * (boxes.amax((1, 2), keepdim=True) + 1)
        scored_boxes = torch.cat([boxes, scores[..., None]], 2)
        kept = [
            rows[nms(frame_boxes, frame_scores, self.nms_thresh)[: self.post_nms_topk[False]]]
            for rows, frame_boxes, frame_scores in zip(scored_boxes, offset_boxes, scores)
        ]
        counts = torch.stack([rows[:, 4].isfinite().sum() for rows in kept]).tolist()
        return [
            Instances(size, proposal_boxes=Boxes(rows[:end, :4]), objectness_logits=rows[:end, 4])
            for rows, end in zip(kept, counts)
        ]

    def _select_top_per_level(
        self, boxes: list[Tensor], logits: list[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return each level's top boxes (frames, B, 4), scores (frames, B) and levels (B,)."""
        top_boxes, top_scores, levels = [], [], []
        for level, (level_boxes, scores) in enumerate(zip(boxes, logits)):
            top_rows = scores.argsort(dim=1, descending=True, stable=True)
            top_rows = top_rows[:, : self.pre_nms_topk[False]]
            top_boxes.append(level_boxes.gather(1, top_rows[..., None].expand(-1, -1, 4)))
            top_scores.append(scores.gather(1, top_rows))
            levels.append(torch.full_like(top_rows[0], level))
        return torch.cat(top_boxes, 1), torch.cat(top_scores, 1), torch.cat(levels)
