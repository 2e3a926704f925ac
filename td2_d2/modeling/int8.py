"""Int8 quantization of a frozen ResNet's stages, which halves their time on CPUs without bfloat16.

Activation ranges are calibrated on a generated image. No dataset is needed and nothing is stored,
so a frame's features depend only on that frame and the weights.
"""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ..utils.private_apis import INT8_LEVELS, Int8Convolution, Int8Range

logger = logging.getLogger(__name__)

# Real images activate the deep layers up to twice as strongly as the calibration image. The ranges
# are therefore widened by a factor that grows from 1 in the first block to this in the last.
_HEADROOM = 2.0
# The maximum relative error of the calibration image's last feature map. On real images, weights
# with 0.09 lost no accuracy, and weights with 0.16 did.
_MAX_RELATIVE_ERROR = 0.12
_MAX_CLIPPED_FRACTION = 1e-3  # of a stage's values that saturate at the top of their range
_MIN_LEVELS = 32  # quantization levels that a stage's values must span


def generate_calibration_image() -> np.ndarray:
    """Return a "dead leaves" image: overlapping ellipses of all sizes.

    Its edge and texture statistics resemble those of a photograph.
    """
    rng, size, count = np.random.default_rng(0), (533, 400), 6000
    image = np.zeros((*size[::-1], 3), np.uint8)
    radii = np.sort(2 * rng.random(count) ** -0.6)[::-1].clip(max=500)
    axes = (radii * [rng.uniform(0.5, 3, count), np.ones(count)]).T.astype(int)
    centers, angles = rng.integers(size, size=(count, 2)), rng.uniform(0, 180, count)
    colors = (rng.integers(256, size=(count, 3)) + rng.integers(256, size=(count, 1))) / 2
    columns = (column.tolist() for column in (centers, axes, angles, colors))
    for center, ellipse_axes, angle, color in zip(*columns):
        cv2.ellipse(image, center, ellipse_axes, angle, 0, 360, color, cv2.FILLED, cv2.LINE_AA)
    return image


def _is_plain_bottleneck(block: nn.Module) -> bool:
    """Return whether ``block`` is three convolutions and a shortcut, with folded norms.

    This matches Detectron2's and timm's bottlenecks.
    """
    layers = [module for module in block.modules() if not any(module.children())]
    return hasattr(block, "conv3") and all(
        isinstance(layer, nn.Identity | nn.ReLU | nn.MaxPool2d)
        or (isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer.in_channels % 2 == 0)
        for layer in layers
    )


def _subsample_maps(stride: int, maps: Tensor) -> Tensor:
    return maps[..., ::stride, ::stride].contiguous(memory_format=torch.channels_last)


class _Bottleneck(NamedTuple):
    first: Int8Convolution
    second: Int8Convolution
    third: Int8Convolution
    shortcut: Int8Convolution | None
    stride: int

    def __call__(self, maps: Tensor) -> Tensor:
        """Return the block's output. ``maps`` may be overwritten."""
        hidden = self.second(self.first(maps, "relu"), "relu")
        if self.shortcut is None:
            residual = _subsample_maps(self.stride, maps)
            return self.third.add_to_shortcut(residual, self.first.input_range, hidden)
        return self.third.add_to_shortcut(self.shortcut(maps), self.shortcut.output_range, hidden)


def _compute_range(values: Tensor, headroom: float) -> Int8Range:
    low, high = min(values.amin().item(), 0.0), max(values.amax().item(), 1e-20)
    scale = (high - low) / INT8_LEVELS
    return Int8Range(scale * headroom, round(-low / scale))


def _quantize_block(
    block: nn.Module, maps: Tensor, input_range: Int8Range, headroom: float
) -> tuple[_Bottleneck, Tensor]:
    """Return ``block`` in int8, calibrated on ``maps``, and its float32 output for them."""
    convs = {
        name: module for name, module in block.named_modules() if isinstance(module, nn.Conv2d)
    }

    def quantize_conv(
        conv: nn.Conv2d, conv_input_range: Int8Range, output: Tensor
    ) -> Int8Convolution:
        return Int8Convolution(conv, conv_input_range, _compute_range(output, headroom))

    conv1, conv2, conv3 = (convs.pop(name) for name in ("conv1", "conv2", "conv3"))
    shortcut, residual = None, _subsample_maps(conv2.stride[0], maps)
    for conv in convs.values():  # the shortcut, if the block changes the channel count
        shortcut = quantize_conv(conv, input_range, residual := conv(maps))
    first = quantize_conv(conv1, input_range, maps := conv1(maps).relu_())
    second = quantize_conv(conv2, first.output_range, maps := conv2(maps).relu_())
    third = quantize_conv(conv3, second.output_range, maps := conv3(maps).add_(residual).relu_())
    return _Bottleneck(first, second, third, shortcut, conv2.stride[0]), maps


def _is_within_range(maps: Tensor) -> bool:
    levels = maps.numpy()
    clipped = np.count_nonzero(levels == INT8_LEVELS)
    return bool(levels.max() >= _MIN_LEVELS and clipped <= _MAX_CLIPPED_FRACTION * levels.size)


class Int8Stages(nn.Module):
    """Maps the stem's float32 output to the last stage's, in int8.

    A frame whose activations are too large or too small for the ranges falls back to float32.

    Attributes:
        error: the relative error of the output for the calibration input ``example``.
    """

    def __init__(self, stages: Sequence[nn.Sequential], example: Tensor) -> None:
        super().__init__()
        self.exact = nn.Sequential(*(block for stage in stages for block in stage))
        depths = iter(np.linspace(0, 1, len(self.exact)).tolist())
        self._stages: list[list[_Bottleneck]] = []
        maps, input_range = example, _compute_range(example, 1.0)
        for stage in stages:
            self._stages.append([])
            for block in stage:
                headroom = 1 + (_HEADROOM - 1) * next(depths) ** 2
                quantized, maps = _quantize_block(block, maps, input_range, headroom)
                self._stages[-1].append(quantized)
                input_range = quantized.third.output_range
        result = self._run_int8(example)
        self.error = np.inf if result is None else ((result - maps).norm() / maps.norm()).item()

    def _run_int8(self, frame: Tensor) -> Tensor | None:
        """Return the stages' output, or None if the activations do not fit the ranges."""
        scale = self._stages[0][0].first.input_range.scale
        maps = (frame / scale).round_().clamp_(max=INT8_LEVELS).to(torch.uint8)
        for stage in self._stages:
            if not _is_within_range(maps):
                return None
            for block in stage:
                maps = block(maps)
        return maps.float().mul_(block.third.output_range.scale) if _is_within_range(maps) else None

    def forward(self, maps: Tensor) -> Tensor:
        results = []
        for frame in maps.split(1):
            result = self._run_int8(frame)
            results.append(self.exact(frame) if result is None else result)
        return torch.cat(results) if len(results) > 1 else results[0]


@torch.no_grad()
def quantize_resnet(resnet: nn.Module, run_backbone: Callable[[np.ndarray], object]) -> None:
    """Quantize a ResNet's stages in place. Afterwards only its last feature map is valid.

    An unsupported ResNet, or one with too large a quantization error, is left unchanged.

    Args:
        resnet: in float32 on a CPU, with its BatchNorm folded.
        run_backbone: passes a BGR image through ``resnet``, with the preprocessing of real frames.
    """
    stages = [module for module in resnet.children() if isinstance(module, nn.Sequential)]
    if not stages or not all(_is_plain_bottleneck(block) for stage in stages for block in stage):
        logger.warning("The backbone stays in float32: int8 needs a ResNet of plain bottlenecks.")
        return
    examples: list[Tensor] = []

    def capture_input(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        examples.append(inputs[0])
        return inputs[0][..., :1, :1]  # the output is unused, so a 1×1 input saves time

    with stages[0].register_forward_pre_hook(capture_input):
        run_backbone(generate_calibration_image())
    quantized = Int8Stages(stages, examples[0])
    if not quantized.error <= _MAX_RELATIVE_ERROR:
        logger.warning(
            "The backbone stays in float32: its int8 error of %.3g exceeds %g.",
            quantized.error,
            _MAX_RELATIVE_ERROR,
        )
        return
    for stage in stages:  # an empty stage is the identity
        del stage[:]
    stages[-1].append(quantized)
