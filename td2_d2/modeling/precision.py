"""Resolving ``MODEL.PRECISION auto`` for a device, and reporting the selected dtypes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..utils.private_apis import has_cpu_bfloat16

_LARGE_HEAD_WEIGHT_COUNT = 20_000_000  # above this, bfloat16 is faster than float32


def is_accelerator(device: torch.device) -> bool:
    """Return whether ``device`` runs asynchronously, so that reading a result blocks the CPU."""
    return device.type != "cpu"


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether ``device`` has native bfloat16. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and has_cpu_bfloat16()


def has_onednn(device: torch.device) -> bool:
    """Return whether ``device`` is an x86 CPU that supports oneDNN's fused convolutions."""
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return device.type == "cpu" and is_x86 and torch.backends.mkldnn.is_available()


def should_use_int8(precision: str, device: torch.device) -> bool:
    """Return whether a backbone that supports int8 should use it.

    Args:
        precision: ``MODEL.PRECISION``. Only "auto" selects int8.
        device: the backbone's device. Native bfloat16 is more accurate, and takes precedence.
    """
    return precision == "auto" and has_onednn(device) and not has_fast_bfloat16(device)


def is_large_head(head: torch.nn.Module) -> bool:
    return sum(weight.numel() for weight in head.parameters()) > _LARGE_HEAD_WEIGHT_COUNT


def select_dtype(precision: str, device: torch.device, is_large: bool) -> torch.dtype:
    """Return the dtype that a network computes in.

    Args:
        precision: ``MODEL.PRECISION``: "auto" or the name of a dtype.
        device: the network's device.
        is_large: whether bfloat16 saves the network more time than the conversions cost.
    """
    if precision == "auto":
        return torch.bfloat16 if is_large and has_fast_bfloat16(device) else torch.float32
    return getattr(torch, precision)


@contextmanager
def use_bfloat16_autocast(device: torch.device) -> Iterator[None]:
    """Autocast to bfloat16, without cuDNN attention, which recompiles for each input shape."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        with torch.autocast(device.type, torch.bfloat16):
            yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)


def _get_device_and_dtypes(model: Any) -> tuple[torch.device, dict[str, torch.dtype]]:
    """Return the device of ``model``, and the dtype of each of its components."""
    if hasattr(model, "run_head"):  # a VideoRelationNet
        dtypes = _get_device_and_dtypes(model.encoder)[1] if model.encoder.reads_pixels else {}
        head = select_dtype(model.cfg.MODEL.PRECISION, model.device, is_large_head(model.head))
        return model.device, dtypes | {"head": head}
    if hasattr(model, "backbone_dtype"):  # a HubDetector
        backbone = {"backbone": model.backbone_dtype}
        if model.in_int8:
            backbone = {"backbone for video": torch.int8}
        return model.device, backbone | {"the rest": torch.float32}
    if hasattr(model, "reads_pixels"):  # an Encoder
        dtypes = {"backbone": torch.int8} if model.in_int8 else {}
        return model.device, dtypes | {"encoder": model.dtype}
    if not isinstance(model, torch.nn.Module):  # a wrapper of a module, such as another detector
        nets = (value for value in vars(model).values() if isinstance(value, torch.nn.Module))
        model = next(nets, torch.nn.Identity())
    tensors = (*model.parameters(), *model.buffers(), torch.zeros(0))
    weight = next(tensor for tensor in tensors if tensor.is_floating_point())
    return weight.device, {"model": weight.dtype}


def describe_device(model: Any) -> str:
    """Return a summary such as ``cuda:0 (NVIDIA A100), encoder in bfloat16, head in float32``.

    Args:
        model: any ``nn.Module``, or a named detector.
    """
    device, dtypes = _get_device_and_dtypes(model)
    device_name = str(device)
    if device.type == "cuda":
        device_name += f" ({torch.cuda.get_device_name(device)})"
    descriptions = [
        f"{component} in {str(dtype).removeprefix('torch.')}" for component, dtype in dtypes.items()
    ]
    return ", ".join([device_name, *descriptions])
