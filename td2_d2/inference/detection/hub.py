"""Hugging Face object detectors."""

import copy
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...modeling.hub import build_hub_inputs, load_from_hub, read_network
from ...modeling.int8 import quantize_resnet
from ...modeling.precision import select_dtype, should_use_int8
from ...utils.private_apis import map_leaves
from .open_vocabulary import GROUNDING_DINO, OWL

_Detections = tuple[Tensor, Tensor, Tensor]  # an image's boxes, scores and classes
# The minimum score of a detection at the second scale, and the factor applied to its odds.
_SECOND_SCALE_MIN_SCORE, _SECOND_SCALE_ODDS = 0.4, 0.25


def _read_detector(source: str) -> tuple[Any, Any]:
    import transformers as hub

    options = {"trust_remote_code": False}
    if hub.AutoConfig.from_pretrained(source, **options).model_type in OWL + GROUNDING_DINO:
        net = read_network(hub.AutoModelForZeroShotObjectDetection, source)
        return hub.AutoProcessor.from_pretrained(source, **options), net
    net = read_network(hub.AutoModelForObjectDetection, source)
    return hub.AutoImageProcessor.from_pretrained(source, **options), net


def load_hub_detector(name: str) -> tuple[Any, Any]:
    """Return the processor and the network of a closed-set or open-vocabulary detector."""
    alternative = "give the objects yourself with --boxes"
    return load_from_hub(name, _read_detector, "detector", "--detector", alternative)


def _fold_norms(net: nn.Module) -> None:
    """Fold the frozen BatchNorm of ResNet backbones into the convolution before it."""
    for parent in list(net.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and type(norm).__name__.endswith("FrozenBatchNorm2d"):
                state = norm.state_dict()
                mean, variance = state["running_mean"], state["running_var"]
                conv.weight, conv.bias = nn.utils.fuse_conv_bn_weights(
                    conv.weight, conv.bias, mean, variance, 1e-5, state["weight"], state["bias"]
                )
                setattr(parent, name, nn.Identity())


def _autocast_backbone(net: nn.Module, device: torch.device) -> bool:
    """Run the backbone in bfloat16, and return whether ``net`` has one.

    The backbone does most of the computation. In later layers, bfloat16 would shift boxes by
    whole pixels.
    """

    def to_float32(value: Tensor) -> Tensor:
        return value.float() if value.is_floating_point() else value

    for name, module in net.named_modules():
        if name.endswith("backbone"):
            module.forward = torch.autocast(device.type, torch.bfloat16)(module.forward)
            module.register_forward_hook(lambda _, inputs, out: map_leaves(Tensor, to_float32, out))
            return True
    return False


def _find_detr_resnet(net: Any) -> nn.Module | None:
    """Return the original DETR's timm backbone. Later detectors use more than its last map."""
    modules = net.modules() if net.config.model_type == "detr" else ()
    return next((module for module in modules if hasattr(module, "layer4")), None)


def _add_missing_classes(first: _Detections, second: _Detections, min_score: float) -> _Detections:
    """Return ``first`` plus the confident detections of ``second`` whose class ``first`` lacks."""
    boxes, scores, classes = second
    is_new = ~torch.isin(classes, first[2]) & (scores > _SECOND_SCALE_MIN_SCORE)
    discounted = _SECOND_SCALE_ODDS * scores / (_SECOND_SCALE_ODDS * scores + 1 - scores)
    is_new &= discounted > min_score
    boxes, scores, classes = (
        torch.cat([old, new[is_new]]) for old, new in zip(first, (boxes, discounted, classes))
    )
    return boxes, scores, classes


class HubDetector:
    """Any model of ``AutoModelForObjectDetection``.

    Args:
        processor, net: see ``load_hub_detector``.
        min_score: detections below it are dropped.
        device, precision: where the network runs, and ``MODEL.PRECISION``.
        video_size, photo_size: for a model that accepts any size, the shorter side of video
            frames, and the size that a small photograph is upscaled to. 0 is the model's default.

    Attributes:
        in_int8: whether the backbone computes in int8 for a video's frames.
    """

    def __init__(
        self,
        processor: Any,
        net: Any,
        min_score: float,
        device: torch.device,
        precision: str,
        video_size: int = 0,
        photo_size: int = 0,
    ) -> None:
        self._processor, self._net = processor, net
        self._default_size = (getattr(processor, "size", None) or {}).get("shortest_edge")
        self._video_size, self._photo_size = video_size, photo_size
        _fold_norms(self._net.eval())
        self._net.to(device, memory_format=torch.channels_last)
        self.backbone_dtype = select_dtype(precision, device, True)
        if self.backbone_dtype == torch.bfloat16 and not _autocast_backbone(self._net, device):
            self.backbone_dtype = torch.float32
        self.in_int8 = should_use_int8(precision, device) and _find_detr_resnet(net) is not None
        self.device, self._min_score = device, min_score
        names = self._net.config.id2label
        self.classes = tuple(names.get(index, "N/A") for index in range(max(names) + 1))

    @cached_property
    def _video_net(self) -> Any:
        if not self.in_int8:
            return self._net
        shared = {id(weight): weight for weight in self._net.parameters()}
        net = copy.deepcopy(self._net, shared)
        resnet = _find_detr_resnet(net)
        assert resnet is not None
        quantize_resnet(
            resnet, lambda image: resnet(self._build_inputs([image], len(image)).pixel_values)
        )
        return net

    def detect_in_video(self, images: Sequence[np.ndarray]) -> list[_Detections]:
        """Detect at ``video_size``, which is faster; a track has many frames to be detected in."""
        return self._detect(images, self._video_size, is_video=True)

    def __call__(self, images: Sequence[np.ndarray]) -> list[_Detections]:
        """Return the boxes, scores and classes of each BGR image."""
        side = min(images[0].shape[:2])
        size = max(self._photo_size, side)
        if not self._photo_size or size >= (self._default_size or 0):
            return self._detect(images, 0)
        detections = self._detect(images, size)
        if side == size:
            return detections
        # Upscaling blurs a phone or a laptop in a close-up, so the detector often misses it.
        return [
            _add_missing_classes(*scales, self._min_score)
            for scales in zip(detections, self._detect(images, size // 2))
        ]

    def _build_inputs(self, images: Sequence[np.ndarray], size: int) -> Any:
        options = {}
        if size and self._default_size:
            options["size"] = {"shortest_edge": size, "longest_edge": size * 5 // 3}
        return build_hub_inputs(self._processor, images, **options).to(self.device)

    @torch.no_grad()
    def _detect(
        self, images: Sequence[np.ndarray], size: int, is_video: bool = False
    ) -> list[_Detections]:
        net = self._video_net if is_video else self._net
        outputs = net(**self._build_inputs(images, size))
        outputs.logits, outputs.pred_boxes = (
            outputs.logits.cpu(),
            outputs.pred_boxes.cpu(),
        )
        sizes = [image.shape[:2] for image in images]
        results = self._processor.post_process_object_detection(outputs, self._min_score, sizes)
        return [(result["boxes"], result["scores"], result["labels"]) for result in results]
