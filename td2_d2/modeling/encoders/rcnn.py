"""An encoder that maps frames to ``ClipFeatures`` with a frozen Faster R-CNN.

Only pixels, feature maps and features are on the model's device. Boxes are selected on the CPU,
since each selection on a GPU would need a synchronization.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from detectron2.modeling import GeneralizedRCNN
from detectron2.structures import ImageList
from fvcore.common.config import CfgNode
from torch import Tensor

from ...config.checks import TASKS, is_rgb
from ...layers.labels import find_best_subjects, select_labels
from ...structures import compute_union_box
from ...structures.clip import ClipFeatures, as_tensor
from ...structures.vocabulary import find_name_indices
from ...utils.private_apis import get_weights_version
from .. import precision
from ..detector import build_detector, legacy
from ..detector.freezing import build_frozen_copy, is_c4
from ..detector.roi_heads import Maps
from ..detector.selection import ObjectSelector, match_detections
from .base import ENCODER_REGISTRY, Encoder, FeatureShape

_LARGE_IMAGE_SIDE = 300  # from this short side, bfloat16 and int8 are faster than float32
_MAX_POOLED_VALUES = 2**27  # per GPU call that pools the proposals of several frames


def _copy_to_cpu(tensors: list[Tensor]) -> Sequence[Tensor]:
    """Copy ``tensors``, which differ only in length, to the CPU with one synchronization."""
    return torch.cat(tensors).cpu().split([len(tensor) for tensor in tensors])


@ENCODER_REGISTRY.register()
class RCNNEncoder(Encoder):
    """Detects objects or takes input boxes, and extracts ROI features for objects and pairs.

    A subclass can add custom features in ``describe``.
    """

    tasks = TASKS

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        node = cfg.MODEL.DETECTOR
        self.rcnn = build_detector(cfg)
        heads = self.rcnn.roi_heads
        self.shape = FeatureShape(
            heads.box_predictor.cls_score.in_features,
            self.rcnn.backbone.output_shape()[heads.parts()[0][0]].channels,
            node.UNION_SIDE,
        )
        self.short_side, self.long_side = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
        self._is_large = not 0 < self.short_side < _LARGE_IMAGE_SIDE
        self._precision, self._batch_size = cfg.MODEL.PRECISION, node.BATCH
        self._allows_int8 = cfg.MODEL.ENCODER.INT8 and self._is_large and is_c4(self.rcnn.backbone)
        self._versioned_copy: tuple[list, GeneralizedRCNN] | None = None
        self.legacy, self.rgb = node.LEGACY, is_rgb(cfg)
        self.only_subject = self.subject if cfg.MODEL.SINGLE_SUBJECT else None
        second_choice = find_name_indices(node.SECOND_CHOICE, cfg.MODEL.VOCABULARY.OBJECTS)
        self.select = ObjectSelector(
            min_score=cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST,
            nms_iou=cfg.MODEL.ROI_HEADS.NMS_THRESH_TEST,
            duplicate_iou=node.DUPLICATE_IOU,
            max_detections=cfg.TEST.DETECTIONS_PER_IMAGE,
            single_instance_class=self.only_subject,
            second_choice=tuple(second_choice[second_choice >= 0].tolist()),
            legacy=node.LEGACY,
        )

    @property
    def dtype(self) -> torch.dtype:
        return precision.select_dtype(self._precision, self.device, self._is_large)

    @property
    def in_int8(self) -> bool:
        return self._allows_int8 and precision.should_use_int8(self._precision, self.device)

    @property
    def batch(self) -> int:
        is_slow = self._is_large and not precision.is_accelerator(self.device)
        return self._batch_size or (1 if is_slow else 16)

    @property
    def net(self) -> GeneralizedRCNN:
        """Return the inference-optimized copy of ``rcnn``."""
        assert self._versioned_copy is not None
        return self._versioned_copy[1]

    def _preprocess_images(self, images: Sequence[np.ndarray]) -> tuple[ImageList, np.ndarray]:
        """Return the network's input, and the (4,) scale factors from video to input pixels."""
        size = np.array(images[0].shape[:2])
        scale = self.short_side / size.min() if self.short_side else 1.0
        scale = min(scale, self.long_side / size.max())
        if self.legacy:
            resized = [cv2.resize(i.astype(np.float32), None, fx=scale, fy=scale) for i in images]
            batch = torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2)
            scale_factors = np.full(4, scale)
        else:
            target = np.maximum(size * scale + 0.5, 1).astype(int)
            batch = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
            batch = F.interpolate(batch, target.tolist(), mode="bilinear", antialias=True)
            scale_factors = np.tile((target / size)[::-1], 2)
        batch = batch.to(self.device, non_blocking=True)
        batch = ((batch.flip(1) if self.rgb else batch) - self.net.pixel_mean) / self.net.pixel_std
        height, width = batch.shape[2:]
        multiple = self.net.backbone.size_divisibility or 1
        batch = F.pad(batch.to(self.dtype), (0, -width % multiple, 0, -height % multiple))
        batch = batch.contiguous(memory_format=torch.channels_last)
        return ImageList(batch, [(height, width)] * len(images)), scale_factors

    def _split_by_frame(
        self, boxes: np.ndarray, frame: np.ndarray, frame_count: int
    ) -> Sequence[Tensor]:
        counts = np.bincount(frame, minlength=frame_count).tolist()
        return torch.as_tensor(boxes, dtype=torch.float32).split(counts)

    def _add_roi_features(
        self, maps: Maps, clips: ClipFeatures, scale_factors: np.ndarray, classify: bool
    ) -> ClipFeatures:
        boxes = self._split_by_frame(
            clips.boxes * scale_factors, clips.object_frame, len(clips.frame_number)
        )
        appearance = self.net.roi_heads.compute_object_features(maps, boxes)
        if classify:
            logits = self.net.roi_heads.box_predictor(appearance.float())[0]
            clips = replace(clips, probs=logits[:, :-1].softmax(1).cpu().numpy())
        return replace(clips, appearance=appearance.cpu())

    def _compute_proposal_features(self, maps: Maps, proposals: Sequence[Tensor]) -> Tensor:
        """Return the (R, D) features of all proposals. A CPU is fastest one frame at a time."""
        heads, step = self.net.roi_heads, 1
        if precision.is_accelerator(self.device):
            values = self.shape.union_channels * heads.parts()[1].output_size[0] ** 2
            step = max(1, _MAX_POOLED_VALUES // (values * max(1, *map(len, proposals))))
        features = []
        for start in range(0, len(proposals), step):
            batch_maps = {name: value[start : start + step] for name, value in maps.items()}
            features.append(
                heads.compute_object_features(batch_maps, proposals[start : start + step])
            )
        return torch.cat(features)

    def _detect_objects(
        self, images: ImageList, maps: Maps, clips: ClipFeatures, scale_factors: np.ndarray
    ) -> ClipFeatures:
        predictor, class_count = self.net.roi_heads.box_predictor, clips.probs.shape[1]
        candidates = self.net.proposal_generator(images, maps)[0]
        proposals = _copy_to_cpu([instances.proposal_boxes.tensor for instances in candidates])
        features = self._compute_proposal_features(maps, proposals)
        by_frame = features.float().split([len(boxes) for boxes in proposals])
        outputs = _copy_to_cpu(
            [torch.cat(predictor(frame_features), 1) for frame_features in by_frame]
        )
        detections, first_row = [], 0
        for row, (boxes, output) in enumerate(zip(proposals, outputs)):
            logits, deltas = output.tensor_split([class_count + 1], 1)
            transform = predictor.box2box_transform
            boxes = transform.apply_deltas(deltas, legacy.to_exclusive_boxes(boxes, self.legacy))
            boxes = boxes.unflatten(1, (-1, 4)).expand(-1, class_count, 4)
            boxes = legacy.clip_boxes(boxes, images.image_sizes[row], self.legacy)
            rows, boxes, probs = self.select(boxes / boxes.new_tensor(scale_factors), logits)
            detections.append((torch.full_like(rows, row), boxes.double(), probs, first_row + rows))
            first_row += len(output)
        frame, boxes, probs, rows = map(torch.cat, zip(*detections))
        appearance = features[as_tensor(rows, features)].cpu()
        is_subject = None
        if self.only_subject is not None:
            is_subject = find_best_subjects(probs[:, self.only_subject].numpy(), frame.numpy())
        label, score = select_labels(probs.numpy(), self.only_subject, is_subject)
        return replace(
            clips,
            object_frame=frame.numpy(),
            boxes=boxes.numpy().round(3),
            probs=probs.numpy(),
            label=label,
            score=score,
            track=np.arange(len(label)),
            appearance=appearance,
            extras={},  # the input objects' extras do not apply to detections
        )

    def _merge_ground_truth(
        self, maps: Maps, detections: ClipFeatures, truth: ClipFeatures, scale_factors: np.ndarray
    ) -> ClipFeatures:
        """Assign true classes and ids to ``detections``, and add the undetected true objects."""
        row, is_best = match_detections(
            detections.boxes, detections.object_frame, truth.boxes, truth.object_frame
        )
        detections = replace(
            detections, label=np.r_[truth.label, -1][row], track=np.r_[truth.track, -1][row]
        )
        missed = truth.take_objects(np.setdiff1d(np.arange(len(truth.label)), row))
        missed = replace(missed, extras={})
        clips, source = detections.with_objects_of(
            self._add_roi_features(maps, missed, scale_factors, True)
        )
        return clips.paired(self.subject, np.r_[is_best, np.ones(len(missed.label), bool)][source])

    def _add_union_features(
        self, maps: Maps, clips: ClipFeatures, scale_factors: np.ndarray
    ) -> ClipFeatures:
        pair_indices, pair_union = clips.unordered_pairs()
        unions = compute_union_box(*clips.boxes[pair_indices.T]) * scale_factors
        boxes = self._split_by_frame(
            unions, clips.object_frame[pair_indices[:, 0]], len(clips.frame_number)
        )
        union = self.net.roi_heads.pool_union_features(maps, boxes, self.shape.union_side)
        return replace(clips, union=union.cpu(), pair_union=pair_union)

    @torch.no_grad()
    def forward(
        self, images: Sequence[np.ndarray], given: ClipFeatures, task: str, training: bool = False
    ) -> ClipFeatures:
        """Detect objects in sgdet, or else take the input boxes, and add their ROI features.

        Args:
            images, given, task, training: as for ``Encoder.forward``.
        """
        version = get_weights_version(self.rcnn)
        if self._versioned_copy is None or self._versioned_copy[0] != version:
            self._versioned_copy = version, build_frozen_copy(self.rcnn, self.dtype, self.in_int8)
        batch, scale_factors = self._preprocess_images(images)
        maps = self.net.backbone(batch.tensor)
        if task == "sgdet":
            clips = self._detect_objects(batch, maps, given, scale_factors)
            clips = (
                self._merge_ground_truth(maps, clips, given, scale_factors)
                if training
                else clips.paired(self.subject)
            )
        else:
            clips = self._add_roi_features(maps, given, scale_factors, classify=task == "sgcls")
            if task == "sgcls" and not training:  # any box may be classified as the subject
                clips = replace(clips, label=clips.probs.argmax(1)).paired(None)
            else:
                clips = clips.paired(self.subject)
        return self.describe(images, self._add_union_features(maps, clips, scale_factors))
