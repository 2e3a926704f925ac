"""The original Faster R-CNN's conventions, which ``faster_rcnn_ag.pth`` was trained with.

Its boxes include their last pixel, so 1 is added to x2 and y2 wherever a size is taken.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling import (
    ANCHOR_GENERATOR_REGISTRY,
    BACKBONE_REGISTRY,
    PROPOSAL_GENERATOR_REGISTRY,
    ResNet,
    build_resnet_backbone,
)
from detectron2.modeling.anchor_generator import DefaultAnchorGenerator
from detectron2.modeling.backbone.resnet import BasicStem
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances
from fvcore.common.config import CfgNode
from torch import Tensor
from torchvision.ops import clip_boxes_to_image, nms


def to_exclusive_boxes(boxes: Tensor, legacy: bool = True) -> Tensor:
    """Convert boxes to the exclusive x2 and y2 that Detectron2 and torchvision expect.

    Args:
        boxes: (..., 4) as x1, y1, x2, y2.
        legacy: whether ``boxes`` are inclusive. If False, their values are unchanged.
    """
    return torch.cat([boxes[..., :2], boxes[..., 2:] + int(legacy)], -1)


def clip_boxes(boxes: Tensor, size: Sequence[int], legacy: bool = True) -> Tensor:
    """Clip boxes to an image.

    Args:
        boxes: (..., 4) as x1, y1, x2, y2.
        size: the image's (height, width).
        legacy: whether ``boxes`` are inclusive.
    """
    return clip_boxes_to_image(boxes, (size[0] - legacy, size[1] - legacy))


class _LegacyStem(BasicStem):
    def forward(self, images: Tensor) -> Tensor:
        return F.max_pool2d(self.conv1(images).relu_(), 3, stride=2, ceil_mode=True)


@BACKBONE_REGISTRY.register()
def build_legacy_resnet_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> ResNet:
    """Build a ResNet whose stem pools without padding and with ``ceil_mode``.

    Args:
        cfg, input_shape: as for Detectron2's ``build_resnet_backbone``.
    """
    backbone, node = build_resnet_backbone(cfg, input_shape), cfg.MODEL.RESNETS
    backbone.stem = _LegacyStem(input_shape.channels, node.STEM_OUT_CHANNELS, node.NORM)
    return backbone.freeze(cfg.MODEL.BACKBONE.FREEZE_AT)


@ANCHOR_GENERATOR_REGISTRY.register()
class LegacyAnchorGenerator(DefaultAnchorGenerator):
    """Reshapes a 16-pixel cell to each aspect ratio, rounds it, and scales it to each size."""

    def generate_cell_anchors(self, sizes: Sequence[float], ratios: Sequence[float]) -> Tensor:
        """Return the (ratios * sizes, 4) anchors of one cell, ordered by ratio and then size.

        Args:
            sizes, ratios: the anchors' sizes in pixels, and their ratios of height to width.
        """
        widths = np.round(16 / np.sqrt(ratios))
        cells = np.stack([widths, np.round(widths * ratios)], 1)
        sides = (cells[:, None] * np.array(sizes)[:, None] / 16).reshape(-1, 2)
        return torch.tensor(np.hstack([8 - sides / 2, 8 + sides / 2]))


@PROPOSAL_GENERATOR_REGISTRY.register()
class LegacyRPN(RPN):
    """Keeps empty proposals, and clips and suppresses them as inclusive boxes."""

    @torch.no_grad()
    def predict_proposals(
        self,
        anchors: list[Boxes],
        logits: list[Tensor],
        deltas: list[Tensor],
        image_sizes: list[tuple[int, int]],
    ) -> list[Instances]:
        """Return each image's proposals from the first feature level.

        Args:
            anchors, logits, deltas, image_sizes: as for ``RPN.predict_proposals``.
        """
        results = []
        for boxes, scores, size in zip(
            self._decode_proposals(anchors, deltas)[0], logits[0].float(), image_sizes
        ):
            top_rows = scores.argsort(descending=True, stable=True)[
                : self.pre_nms_topk[self.training]
            ]
            boxes, scores = clip_boxes(boxes[top_rows], size), scores[top_rows]
            keep = nms(to_exclusive_boxes(boxes), scores, self.nms_thresh)
            keep = keep[: self.post_nms_topk[self.training]]
            results.append(
                Instances(size, proposal_boxes=Boxes(boxes[keep]), objectness_logits=scores[keep])
            )
        return results
