"""A simulated accelerator that runs GPU code paths with CPU arithmetic."""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from td2_d2.modeling import precision
from td2_d2.utils.private_apis import map_leaves

DEVICE = torch.device("cpu", 1)
_SYNCHRONIZING = {"item", "tolist", "nonzero", "unique", "nms", "__bool__", "__int__", "__float__"}
_INDEXING = {"__getitem__", "__setitem__"}


def _is_on_device(tensor):
    return getattr(tensor, "is_on_device", False)


def _mark_on_device(tensor):
    tensor.is_on_device = True
    return tensor


class FakeDeviceMode(TorchFunctionMode):
    """Inside this mode, a model's tensors and all tensors derived from them are on ``DEVICE``.

    It rejects mixing them with CPU tensors, and records each call that would synchronize with a
    GPU. It does not track gradients.
    """

    def __init__(self, model, monkeypatch):
        super().__init__()
        self.synchronizations = []
        monkeypatch.setattr(precision, "is_accelerator", lambda device: device == DEVICE)
        for module in (model, getattr(model.encoder, "net", model)):
            for tensor in (*module.parameters(), *module.buffers()):
                _mark_on_device(tensor)

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name, tensors = options or {}, getattr(function, "__name__", ""), []
        map_leaves(torch.Tensor, tensors.append, (arguments, options))
        targets_device = DEVICE in [
            a for a in (*arguments, *options.values()) if type(a) is torch.device
        ]
        has_device_input = any(map(_is_on_device, tensors))
        result = function(*arguments, **options)
        if not has_device_input and not targets_device:
            return result
        if isinstance(result, torch.device):
            return DEVICE
        assert not isinstance(result, np.ndarray), "NumPy was given a tensor on the device"
        if name == "cpu":
            self.synchronizations.append(name)
            return result.clone()
        has_mask = name in _INDEXING and any(t.dtype == torch.bool for t in tensors[1:])
        is_upload = name in ("new_tensor", "tensor") or (
            name in ("to", "as_tensor") and not has_device_input
        )
        if name in _SYNCHRONIZING or has_mask or (is_upload and not options.get("non_blocking")):
            self.synchronizations.append(name)
        if name == "to":
            return _mark_on_device(result.clone())
        device_operands = tensors[:1] if name in _INDEXING else tensors
        assert targets_device or all(_is_on_device(t) or not t.dim() for t in device_operands), name
        map_leaves(torch.Tensor, _mark_on_device, result)
        return result
