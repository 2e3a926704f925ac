"""Detectron2's ROI heads with the same weights, extended to pool features for arbitrary boxes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.modeling.roi_heads import ROI_HEADS_REGISTRY, Res5ROIHeads, StandardROIHeads
from detectron2.structures import Boxes
from torch import Tensor
from torchvision.ops import roi_align

from ...layers.pooling import apply_separable_roi_align
from ...structures.clip import as_tensor
from .. import precision

Maps = dict[str, Tensor]


def _assign_levels(pooler: ROIPooler, boxes: Tensor) -> Tensor:
    """Return the (B,) index of the feature level that each box is pooled from."""
    if len(pooler.level_poolers) == 1:
        return torch.zeros(len(boxes), dtype=torch.long)
    canonical = pooler.canonical_box_size, pooler.canonical_level
    return assign_boxes_to_levels([Boxes(boxes)], pooler.min_level, pooler.max_level, *canonical)


def _pool_frame(pooler: ROIPooler, maps: Sequence[Tensor], boxes: Tensor, side: int) -> Tensor:
    """Return ``pooler``'s output for one frame's (C, H, W) maps, at any output size and dtype."""
    levels = _assign_levels(pooler, boxes)
    pooled = maps[0].new_empty(len(boxes), side, side, len(maps[0])).permute(0, 3, 1, 2)
    for level, (feature, align) in enumerate(zip(maps, pooler.level_poolers)):
        for rows in (levels == level).nonzero()[:, 0].split(32):
            pooled[rows] = apply_separable_roi_align(
                feature, boxes[rows], side, align.spatial_scale, align.sampling_ratio, align.aligned
            )
    return pooled


def _pool_batch(
    pooler: ROIPooler, maps: Sequence[Tensor], boxes: Sequence[Tensor], side: int
) -> Tensor:
    """Pool (frames, C, H, W) maps on a GPU, with one kernel per level and no synchronization."""
    boxes = [frame_boxes.cpu() for frame_boxes in boxes]
    rois = torch.cat(
        [F.pad(frame_boxes, (1, 0), value=frame) for frame, frame_boxes in enumerate(boxes)]
    )
    levels = _assign_levels(pooler, rois[:, 1:])
    pooled = maps[0].new_empty(len(rois), side, side, maps[0].shape[1]).permute(0, 3, 1, 2)
    for level in levels.unique().tolist():
        rows, align = (levels == level).nonzero()[:, 0], pooler.level_poolers[level]
        # The kernel needs maps and boxes of one dtype, and bfloat16 is too imprecise for boxes.
        feature = maps[level].to(torch.float32, memory_format=torch.contiguous_format)
        settings = align.spatial_scale, align.sampling_ratio, align.aligned
        features = roi_align(feature, as_tensor(rois[rows], feature), side, *settings)
        pooled.index_copy_(0, as_tensor(rows, feature), features.to(pooled.dtype))
    return pooled


class RelationROIHeads:
    """A mixin that extracts features for arbitrary boxes.

    A subclass implements ``parts`` and ``describe``. Pass boxes on the CPU, whichever device the
    maps are on, to avoid a synchronization.
    """

    def parts(self) -> tuple[list[str], ROIPooler]:
        """Return the names of the pooled feature maps, and the pooler."""
        raise NotImplementedError

    def describe(self, pooled: Tensor) -> Tensor:
        """Map ``pooled`` boxes to the (B, D) input of the box predictor."""
        raise NotImplementedError

    def pool_union_features(self, maps: Maps, boxes: Sequence[Tensor], side: int) -> Tensor:
        """Return the (B, C, side, side) pooled features, without the box head.

        Args:
            maps: the backbone's output for a batch of frames.
            boxes: one (boxes, 4) tensor per frame.
            side: the output height and width.
        """
        names, pooler = self.parts()
        levels = [maps[name] for name in names]
        if precision.is_accelerator(levels[0].device):
            return _pool_batch(pooler, levels, boxes, side)
        frames = zip(zip(*levels), boxes)
        return torch.cat(
            [_pool_frame(pooler, frame, frame_boxes, side) for frame, frame_boxes in frames]
        )

    def compute_object_features(self, maps: Maps, boxes: Sequence[Tensor]) -> Tensor:
        """Return the (B, D) output of the box head.

        Args:
            maps: the backbone's output for a batch of frames.
            boxes: one (boxes, 4) tensor per frame.
        """
        return self.describe(self.pool_union_features(maps, boxes, self.parts()[1].output_size[0]))


@ROI_HEADS_REGISTRY.register()
class RelationRes5ROIHeads(RelationROIHeads, Res5ROIHeads):
    """For C4 backbones."""

    def parts(self) -> tuple[list[str], ROIPooler]:
        return self.in_features, self.pooler

    def describe(self, pooled: Tensor) -> Tensor:
        return self.res5(pooled).mean((2, 3))


@ROI_HEADS_REGISTRY.register()
class RelationStandardROIHeads(RelationROIHeads, StandardROIHeads):
    """For FPN and every other backbone."""

    def parts(self) -> tuple[list[str], ROIPooler]:
        return self.box_in_features, self.box_pooler

    def describe(self, pooled: Tensor) -> Tensor:
        return self.box_head(pooled)
