"""ROIAlign as two matrix products."""

import torch
from torch import Tensor


def _compute_axis_weights(
    start: Tensor, length: Tensor, bins: int, size: int, samples: int
) -> Tensor:
    """Return (B, bins, size) weights that average each bin's bilinear samples along one axis."""
    count = torch.full_like(length, samples) if samples > 0 else (length / bins).ceil()
    sample = torch.arange(max(int(count.max()), 1), device=start.device)
    count = count[:, None, None]
    bin_offset = torch.arange(bins, device=start.device)[:, None] + (
        sample + 0.5
    ) / count.clamp_min(1)
    point = start[:, None, None] + bin_offset * (length / bins)[:, None, None]
    sample_weight = ((sample < count) & (point >= -1) & (point <= size)) / count.clamp_min(1)
    point = point.clamp(0, size - 1)
    low = point.floor()
    weights = point.new_zeros(len(start), bins, size + 1)
    weights.scatter_add_(2, low.long(), sample_weight * (1 - (point - low)))
    weights.scatter_add_(2, low.long() + 1, sample_weight * (point - low))
    return weights[..., :size]


def apply_separable_roi_align(
    feature: Tensor, boxes: Tensor, side: int, scale: float, samples: int, aligned: bool
) -> Tensor:
    """Compute ``torchvision.ops.roi_align`` for one image, as (B, C, side, side).

    Bilinear sampling is separable, so pooling is ``rows @ feature @ columns``. On a CPU that is
    many times faster for large boxes, and it supports bfloat16 features with float32 boxes.

    Args:
        feature: (C, H, W) the feature map.
        boxes: (B, 4) in image pixels.
        side, scale, samples, aligned: torchvision's ``output_size``, ``spatial_scale``,
            ``sampling_ratio`` and ``aligned``.
    """
    channels, height, width = feature.shape
    if not len(boxes):
        return feature.new_zeros(0, channels, side, side)
    corners = boxes.float() * scale - 0.5 * aligned
    lengths = (corners[:, 2:] - corners[:, :2]).clamp_min(0 if aligned else 1)
    columns, rows = (
        _compute_axis_weights(corners[:, axis], lengths[:, axis], side, size, samples).to(
            feature.dtype
        )
        for axis, size in enumerate((width, height))
    )
    strips = rows.flatten(0, 1) @ feature.permute(1, 2, 0).reshape(height, -1)
    pooled = columns[:, None] @ strips.view(len(boxes), side, width, channels)
    return pooled.permute(0, 3, 1, 2)
