"""Features for arbitrary tracks from a frozen Hugging Face or timm model run on whole frames."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from fvcore.common.config import CfgNode
from torch import Tensor, nn
from torchvision.ops import roi_align

from ...errors import InputError
from ...structures import compute_union_box
from ...structures.clip import ClipFeatures
from ...utils.fingerprint import hash_values
from ..hub import load_from_hub, read_network
from ..precision import select_dtype
from .base import ENCODER_REGISTRY, Encoder, FeatureShape


class HubEncoder(Encoder):
    """An encoder that wraps a published network.

    Model directories and checkpoints store the network's name and a fingerprint of its weights, and
    not the weights, which are much larger than the head's.
    """

    fingerprint: Tensor

    def pin_weights(self, net: nn.Module, name: str) -> None:
        """Register a fingerprint of the weights, which ``load_state_dict`` then verifies.

        Call this in ``__init__``.

        Args:
            net: the network, which must not be a submodule of the encoder.
            name: its name, for the error message.
        """
        samples = (weight.flatten()[:256] for _, weight in sorted(net.named_parameters()))
        expected = torch.tensor(list(bytes.fromhex(hash_values(samples))), dtype=torch.uint8)
        self.register_buffer("fingerprint", expected.clone())

        def check_fingerprint(*_: Any) -> None:
            if not torch.equal(self.fingerprint.cpu(), expected):
                raise InputError(
                    f"the weights of {name} differ from those that this model was trained with; "
                    "name a copy of the original weights in the config"
                )

        self.register_load_state_dict_post_hook(check_fingerprint)


def _read_model(source: str) -> tuple[Any, Any]:
    from transformers import AutoImageProcessor, AutoModel

    net = read_network(AutoModel, source, unused_prefixes="pooler.")
    processor = AutoImageProcessor.from_pretrained(source, trust_remote_code=False)
    return processor, getattr(net, "vision_model", net)


class _Backbone:
    """Maps BGR frames of one size to the network's last feature map, (F, C, h, w)."""

    def __init__(self, name: str, longer_side: int) -> None:
        if not name:
            raise InputError("MODEL.ENCODER.SOURCE is empty; set it to a model name or directory")
        hints = "MODEL.ENCODER.SOURCE", "use a boxes-only config"
        processor, self.net = load_from_hub(name, _read_model, "image model", *hints)
        self._longer_side, self._timm = longer_side, getattr(self.net, "timm_model", None)
        self._patch, self._fixed_size = getattr(self.net.config, "patch_size", None) or 32, None
        if self._timm is None:
            self._mean, self._std = processor.image_mean, processor.image_std
        else:
            settings = processor.data_config
            self._mean, self._std = settings["mean"], settings["std"]
            if self._timm.pretrained_cfg.get("fixed_input_size"):
                self._fixed_size = tuple(settings["input_size"][:0:-1])
        parameters = inspect.signature(self.net.forward).parameters
        self._options = {key: True for key in ["interpolate_pos_encoding"] if key in parameters}

    def _preprocess_images(self, images: Sequence[np.ndarray], device: torch.device) -> Tensor:
        sides = np.array(images[0].shape[1::-1])
        cells = np.maximum(np.round(sides * self._longer_side / sides.max() / self._patch), 1)
        size = self._fixed_size or tuple((cells * self._patch).astype(int).tolist())
        interpolation = cv2.INTER_AREA if size[0] < sides[0] else cv2.INTER_LINEAR
        batch = np.stack([cv2.resize(image, size, interpolation=interpolation) for image in images])
        rgb = torch.from_numpy(batch).to(device).flip(3) / 255
        return ((rgb - rgb.new_tensor(self._mean)) / rgb.new_tensor(self._std)).permute(0, 3, 1, 2)

    def __call__(self, images: Sequence[np.ndarray], device: torch.device) -> Tensor:
        pixels, net = self._preprocess_images(images, device), self.net.to(device)
        if self._timm is not None:
            return self._timm.forward_intermediates(pixels, indices=1, intermediates_only=True)[0]
        hidden_state = net(pixel_values=pixels, **self._options).last_hidden_state
        if hidden_state.ndim == 4:
            return hidden_state
        rows, columns = (side // self._patch for side in pixels.shape[2:])
        if hidden_state.shape[1] < rows * columns:
            raise InputError(
                f"MODEL.ENCODER.SOURCE merges its patches ({hidden_state.shape[1]} tokens for "
                f"{rows * columns} patches); use its timm version"
            )
        return hidden_state[:, -rows * columns :].transpose(1, 2).unflatten(2, (rows, columns))


@ENCODER_REGISTRY.register()
class FrameEncoder(HubEncoder):
    """Runs ``MODEL.ENCODER.SOURCE`` once per frame, and pools boxes from its last feature map.

    Both object and union boxes are pooled. In sgcls, the head classifies the objects from their
    features.
    """

    tasks = ("predcls", "sgcls")

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        node, self._precision = cfg.MODEL.ENCODER, cfg.MODEL.PRECISION
        self._backbone = _Backbone(node.SOURCE, node.SIZE)
        self.pin_weights(self._backbone.net, node.SOURCE)
        with torch.no_grad():
            width = self._backbone([np.zeros((1, 8, 3), np.uint8)], self.device).shape[1]
        self.shape = FeatureShape(width, width, cfg.MODEL.DETECTOR.UNION_SIDE)

    @property
    def dtype(self) -> torch.dtype:
        return select_dtype(self._precision, self.device, is_large=True)

    @property
    def batch(self) -> int:
        return 4 if self.device.type == "cpu" else 16

    def describe(self, images: Sequence[np.ndarray], clips: ClipFeatures) -> ClipFeatures:
        """Add ``appearance`` and ``union``, pooled from the layer-normalized last feature map.

        Args:
            images, clips: as for ``Encoder.describe``.
        """
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            maps = self._backbone(images, self.device)
        maps = nn.functional.layer_norm(maps.float().movedim(1, 3), maps.shape[1:2]).movedim(3, 1)
        scale_factors = np.tile(np.divide(maps.shape[:1:-1], images[0].shape[1::-1]), 2)

        def pool_boxes(boxes: np.ndarray, frame: np.ndarray, side: int) -> Tensor:
            regions = maps.new_tensor(np.c_[frame, boxes * scale_factors])
            return roi_align(maps, regions, side, aligned=True).to("cpu", self.dtype)

        pair_indices, pair_union = clips.unordered_pairs()
        unions = compute_union_box(*clips.boxes[pair_indices.T])
        return replace(
            clips,
            appearance=pool_boxes(clips.boxes, clips.object_frame, 1).flatten(1),
            union=pool_boxes(unions, clips.object_frame[pair_indices[:, 0]], self.shape.union_side),
            pair_union=pair_union,
        )

    def forward(
        self, images: Sequence[np.ndarray], given: ClipFeatures, task: str, training: bool = False
    ) -> ClipFeatures:
        """Encode the input objects. In sgcls their class probabilities are uniform.

        Args:
            images, given, task, training: as for ``Encoder.forward``.
        """
        if task == "predcls":
            return super().forward(images, given, task, training)
        unclassified = replace(given, probs=np.full_like(given.probs, 1 / given.probs.shape[1]))
        # At inference, any box may be classified as the subject.
        return self.describe(images, unclassified.paired(self.subject if training else None))
