"""An inference-optimized copy of a frozen detector."""

import copy
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from detectron2.layers import Conv2d, FrozenBatchNorm2d
from detectron2.modeling import Backbone, GeneralizedRCNN, ResNet
from detectron2.modeling.backbone.resnet import BottleneckBlock
from torch import Tensor, nn

from ...utils.private_apis import FusedConvolution
from ..int8 import quantize_resnet
from ..precision import has_fast_bfloat16, has_onednn


def _fold_norm(conv: Conv2d) -> None:
    norm, conv.norm = conv.norm, None
    conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
        conv.weight,
        conv.bias,
        norm.running_mean,
        norm.running_var,
        norm.eps,
        norm.weight,
        norm.bias,
    )


def is_c4(backbone: Backbone) -> bool:
    """Return whether ``backbone`` is a ResNet with one output map. A subclass may use more."""
    return type(backbone) is ResNet and len(backbone.output_shape()) == 1


def _move_strides_earlier(resnet: ResNet) -> None:
    """Move each stage's stride into the previous block, which then computes a quarter as much.

    A stage that starts with strided 1×1 convolutions reads only that quarter of its input.
    """
    stages = (module for module in resnet.children() if isinstance(module, nn.Sequential))
    for previous_stage, next_stage in pairwise(stages):
        last, first = previous_stage[-1], next_stage[0]
        are_plain = type(last) is type(first) is BottleneckBlock and last.conv3.norm is None
        if are_plain and last.shortcut is None and first.conv1.stride == (2, 2):
            last.conv2.stride, last.shortcut = (2, 2), nn.MaxPool2d(1, stride=2)
            first.conv1.stride = first.shortcut.stride = (1, 1)


class _FusedBottleneck(nn.Module):
    """A bottleneck with folded norms, with the CPU kernels that ``torch.compile`` would select."""

    def __init__(self, block: BottleneckBlock) -> None:
        super().__init__()
        self.block = block
        self._convs = [FusedConvolution(conv) for conv in (block.conv1, block.conv2, block.conv3)]
        is_conv = isinstance(block.shortcut, Conv2d)
        self._shortcut = FusedConvolution(block.shortcut) if is_conv else block.shortcut

    def forward(self, maps: Tensor) -> Tensor:
        if not len(maps):
            return self.block(maps)
        first, second, third = self._convs
        shortcut = self._shortcut(maps) if self._shortcut else maps
        return third.add_to_shortcut(shortcut, second(first(maps, "relu"), "relu"))


def _fuse_blocks(detector: nn.Module) -> None:
    """Replace the bottlenecks that may overwrite their input with ``_FusedBottleneck``.

    Within a stage, only the next block reads a block's output.
    """
    for stage in [module for module in detector.modules() if isinstance(module, nn.Sequential)]:
        for index, block in enumerate(stage):
            is_folded = type(block) is BottleneckBlock and block.conv1.norm is None
            if is_folded and (index or block.shortcut is not None):
                stage[index] = _FusedBottleneck(block)


def _run_backbone(detector: GeneralizedRCNN, image: np.ndarray) -> None:
    batch = detector.preprocess_image([{"image": torch.from_numpy(image).permute(2, 0, 1)}])
    detector.backbone(batch.tensor)


@torch.no_grad()
def build_frozen_copy(
    detector: GeneralizedRCNN, dtype: torch.dtype, int8: bool = False
) -> GeneralizedRCNN:
    """Return a frozen, channels-last copy with BatchNorm folded into the convolutions.

    Args:
        detector: the source, which is not modified.
        dtype: the dtype of the layers. Anchors, boxes and the box predictor stay float32.
        int8: quantize the backbone's stages. Only for C4, in float32 on an x86 CPU.
    """
    detector = copy.deepcopy(detector).eval().requires_grad_(False)
    for module in detector.modules():
        if isinstance(module, Conv2d) and isinstance(
            module.norm, FrozenBatchNorm2d | nn.BatchNorm2d
        ):
            _fold_norm(module)
    heads = [
        component
        for name, component in detector.roi_heads.named_children()
        if name != "box_predictor"
    ]
    for component in (detector.backbone, detector.proposal_generator.rpn_head, *heads):
        component.to(dtype=dtype, memory_format=torch.channels_last)
    if is_c4(detector.backbone):
        _move_strides_earlier(detector.backbone)
    if int8:
        quantize_resnet(detector.backbone, partial(_run_backbone, detector))
    device = detector.device
    if has_onednn(device) and (dtype == torch.float32 or has_fast_bfloat16(device)):
        _fuse_blocks(detector)
    detector.proposal_generator.rpn_head.register_forward_hook(
        lambda _, inputs, outputs: tuple([level.float() for level in output] for output in outputs)
    )
    return detector
