"""Wrappers for all private torch and Detectron2 APIs in use, which may change without notice.

``tests/test_private_apis.py`` checks each against a public equivalent, and that no other module
uses a private API. The minimum torch version is 2.6.
"""

import ast
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils import _pytree


def has_cpu_bfloat16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


def lerp_all_(tensors: list[Tensor], targets: list[Tensor], weight: float) -> None:
    """Interpolate each tensor toward its target in place, in one kernel on a GPU.

    Args:
        tensors, targets: lists of tensors with matching shapes.
        weight: the interpolation weight, where 0 keeps the tensor and 1 gives the target.
    """
    torch._foreach_lerp_(tensors, targets, weight)


def map_leaves(leaf_type: type, function: Callable[[Any], Any], nested: Any) -> Any:
    """Return ``nested`` with a function applied to each leaf of one type.

    Args:
        leaf_type, function: the type of the leaves to replace, and the function to apply.
        nested: any nesting of lists, tuples, dicts and model outputs.
    """
    return _pytree.tree_map_only(leaf_type, function, nested)


def get_weights_version(module: nn.Module) -> list[tuple[int, int]]:
    """Return a value that changes whenever a weight of ``module`` is loaded, edited or moved."""
    tensors = chain(module.parameters(), module.buffers())
    return [(t.data_ptr(), 0 if t.is_inference() else t._version) for t in tensors]


class FusedConvolution:
    """A frozen oneDNN convolution for CPUs, fused with the ReLU and the shortcut addition.

    The weights are prepacked in oneDNN's layout. Inputs are channels last.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        self._conv, self._packed = conv, None

    def __reduce__(self) -> tuple:
        """Omit the packed weights, which cannot be copied or pickled. A copy packs them again."""
        return FusedConvolution, (self._conv,)

    def _get_operands(self, maps: Tensor) -> tuple:
        conv = self._conv
        layout = conv.padding, conv.stride, conv.dilation, conv.groups
        if self._packed is None:
            pack = torch.ops.mkldnn._reorder_convolution_weight
            self._packed = pack(conv.weight, *layout, maps.shape)
        return self._packed, conv.bias, *layout

    def __call__(self, maps: Tensor, activation: str = "none") -> Tensor:
        convolve = torch.ops.mkldnn._convolution_pointwise
        return convolve(maps, *self._get_operands(maps), activation, [], "")

    def add_to_shortcut(self, shortcut: Tensor, maps: Tensor) -> Tensor:
        """Return ``relu(shortcut + conv(maps))``.

        Args:
            shortcut: the residual input, which is overwritten with the result.
            maps: the convolution's input.
        """
        convolve = torch.ops.mkldnn._convolution_pointwise_.binary
        return convolve(shortcut, maps, *self._get_operands(maps), "add", 1.0, "relu", [], "")


INT8_LEVELS = 255


class Int8Range(NamedTuple):
    """Quantization parameters: a uint8 ``q`` represents ``(q - zero_point) * scale``."""

    scale: float
    zero_point: int


class Int8Convolution:
    """A ``FusedConvolution`` with uint8 input and output, and int8 weights.

    The number of input channels must be even.
    """

    def __init__(self, conv: nn.Conv2d, input_range: Int8Range, output_range: Int8Range) -> None:
        self._conv, self.input_range, self.output_range = conv, input_range, output_range
        # AVX2 adds the products of two adjacent channels in 16 bits. That sum cannot overflow if
        # the sum of each such pair of weights also fits into int8.
        weight = conv.weight.detach()
        pairs = weight.permute(0, 2, 3, 1).reshape(len(weight), -1, 2)
        max_magnitude = torch.maximum(pairs.abs().amax((1, 2)), pairs.sum(2).abs().amax(1))
        scales = max_magnitude.clamp_min(1e-20) / 127
        weight = (weight / scales[:, None, None, None]).round().to(torch.int8).contiguous()
        layout = conv.stride, conv.padding, conv.dilation, conv.groups
        packed = torch.ops.onednn.qconv_prepack(weight, scales, *input_range, *layout, None)
        self._input_operands = (
            *input_range,
            packed,
            scales,
            torch.zeros(len(scales), dtype=torch.long),
        )
        self._output_operands = conv.bias, *layout, *output_range, None

    def __reduce__(self) -> tuple:
        return Int8Convolution, (self._conv, self.input_range, self.output_range)

    def __call__(self, maps: Tensor, activation: str = "none") -> Tensor:
        convolve = torch.ops.onednn.qconv2d_pointwise
        return convolve(maps, *self._input_operands, *self._output_operands, activation, [], "")

    def add_to_shortcut(self, shortcut: Tensor, shortcut_range: Int8Range, maps: Tensor) -> Tensor:
        """Return ``relu(shortcut + conv(maps))``.

        Args:
            shortcut: the residual input, which is overwritten with the result.
            shortcut_range: the quantization parameters of ``shortcut``.
            maps: the convolution's input.
        """
        convolve = torch.ops.onednn.qconv2d_pointwise.binary
        post_op = *shortcut_range, "sum", 1.0, "relu"
        return convolve(
            maps, *self._input_operands, shortcut, *self._output_operands, *post_op, [], ""
        )


def set_local_process_group(group: Any) -> None:
    """Set the group that ``comm.get_local_rank`` reads, as Detectron2's launcher does."""
    from detectron2.utils import comm

    comm._LOCAL_PROCESS_GROUP = group


def get_simple_trainer(trainer: Any) -> Any:
    """Return the ``SimpleTrainer`` that a ``DefaultTrainer`` delegates to, or else ``trainer``."""
    return getattr(trainer, "_trainer", trainer)


def set_batches(simple_trainer: Any, batches: Iterator[Any]) -> None:
    """Replace a trainer's data loader and its iterator.

    Args:
        simple_trainer: a Detectron2 ``SimpleTrainer``.
        batches: the iterator that its next steps read.
    """
    simple_trainer.data_loader = batches
    if hasattr(simple_trainer, "_data_loader_iter_obj"):
        simple_trainer._data_loader_iter_obj = batches
    else:  # Detectron2 0.6
        simple_trainer._data_loader_iter = batches


def add_coco_info(evaluator: Any) -> None:
    """Add the "info" entry that newer pycocotools require and a ``COCOEvaluator`` may lack."""
    evaluator._coco_api.dataset.setdefault("info", {})


def read_zoo_urls(zoo_directory: Path) -> dict[str, str]:
    """Return the checkpoint URL of each model-zoo config, keyed by its name without the suffix.

    The URLs are parsed from the source, since importing ``detectron2.model_zoo`` needs
    pkg_resources.
    """
    values = {
        ast.unparse(node.targets[0]): node.value
        for node in ast.walk(ast.parse((zoo_directory / "model_zoo.py").read_bytes()))
        if isinstance(node, ast.Assign)
    }
    prefix = ast.literal_eval(values["S3_PREFIX"])
    suffixes = ast.literal_eval(values["CONFIG_PATH_TO_URL_SUFFIX"])
    return {name: f"{prefix}{name}/{suffix}" for name, suffix in suffixes.items()}


# The globals that pickle.dump references for a tensor: one builds it from a storage, and the other
# loads the storage with an unrestricted unpickler.
PICKLED_TENSOR_GLOBALS = "torch._utils._rebuild_tensor_v2", "torch.storage._load_from_bytes"


def rebuild_tensor(storage: Any, offset: int, size: Any, stride: Any, *_: Any) -> Tensor:
    """Call ``torch._utils._rebuild_tensor_v2`` without the pickled backward hooks.

    Args:
        storage, offset, size, stride: the tensor's storage and its view of it.
    """
    return torch._utils._rebuild_tensor_v2(storage, offset, size, stride, False, {})
