"""The stage that runs a named detector on key frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from fvcore.common.config import CfgNode
from torch import Tensor
from torchvision.ops import batched_nms, box_iou, clip_boxes_to_image

from ...config import get_detector_profile, get_vocabulary
from ...config.stage_settings import PipelineSettings
from ...structures import FrameBatch, VideoSceneGraph
from ...text.verbs import find_verb_indices
from ...utils.stages import Stage
from ..class_map import ClassMap
from .build import Detector

type DetectFunction = Callable[[Sequence[FrameBatch], bool], list[VideoSceneGraph]]
"""Returns the objects of single frames. Its flag says that the only frame is a photograph."""


class FrameDetector:
    """The ``DetectFunction`` of a named detector: it also clips boxes and removes duplicates.

    The graphs have the detector's classes, and negative ids.
    """

    def __init__(self, cfg: CfgNode, detector: Detector) -> None:
        self._cfg, self._detector = cfg, detector
        self._settings = PipelineSettings.from_config(cfg).detection
        self._confirmation_score = get_detector_profile(cfg).sure_score
        # Only with new predicates, such as "hug", is a second box on a person more often another
        # person than a duplicate that repeats the first one's relations.
        predicate_indices = find_verb_indices(
            cfg.MODEL.WORDS.RELATIONS, get_vocabulary(cfg).predicates
        )
        self._keeps_overlapping_people = bool((predicate_indices < 0).any())

    def _remove_duplicates(
        self, boxes: Tensor, scores: Tensor, labels: Tensor, may_overlap: Tensor
    ) -> Tensor:
        """Return the rows to keep, by descending score. ``may_overlap`` masks the people."""
        settings, max_iou = self._settings, self._cfg.MODEL.DETECTOR.DUPLICATE_IOU
        keep = scores.argsort(descending=True, stable=True)
        if max_iou >= 1:
            return keep
        is_kept = torch.zeros_like(may_overlap)
        for mask, iou in (
            (~may_overlap, max_iou),
            (may_overlap, max(max_iou, settings.person_iou)),
        ):
            rows = mask.nonzero()[:, 0]
            is_kept[rows[batched_nms(boxes[rows], scores[rows], labels[rows], iou)]] = True
        keep = keep[is_kept[keep]]
        overlap = box_iou(boxes[keep], boxes[keep]).triu(1)  # with each higher-scoring box
        is_same_class = (labels[keep, None] == labels[keep]) & ~may_overlap[keep]
        limit = torch.where(is_same_class, settings.same_class_iou, settings.other_class_iou)
        keep = keep[~((scores[keep] < self._confirmation_score) & (overlap > limit).any(0))]
        is_low = scores[keep] < self._confirmation_score
        return keep[~is_low | (is_low.cumsum(0) <= settings.max_low_confidence)]

    def _to_graph(self, detections: Sequence[Tensor], frame: FrameBatch) -> VideoSceneGraph:
        graph, classes = frame.graph, self._detector.classes
        boxes, scores, labels = (column.cpu() for column in detections)
        boxes = clip_boxes_to_image(boxes, (graph.height, graph.width))
        people = np.flatnonzero(ClassMap(("person",), {}).get_labels(classes) >= 0)
        may_overlap = torch.isin(labels, labels.new_tensor(people)) & self._keeps_overlapping_people
        keep = self._remove_duplicates(boxes, scores, labels, may_overlap)
        keep = keep[: self._cfg.TEST.DETECTIONS_PER_IMAGE]
        return replace(
            graph,
            labels=classes,
            object_frame=np.zeros(len(keep), np.int64),
            object_id=-1 - np.arange(len(keep)),
            object_label=labels[keep].numpy(),
            boxes=boxes[keep].double().numpy().round(2),
            object_score=scores[keep].double().numpy().round(5),
        )

    def __call__(self, frames: Sequence[FrameBatch], is_photograph: bool) -> list[VideoSceneGraph]:
        detector = self._detector
        detect = detector if is_photograph else getattr(detector, "detect_in_video", detector)
        return list(map(self._to_graph, detect([frame.images[0] for frame in frames]), frames))


class DetectionStage(Stage[FrameBatch, FrameBatch]):
    """Adds the detector's objects, in the output classes, to the key frames among single frames.

    Args:
        detect: a ``FrameDetector``, which may be wrapped in a cache.
        class_map: from the detector's classes to the output classes.
        batch_size: the key frames among this many frames are detected in one call.
        lookahead: if not 0, the first frame waits for a second; without one it is a photograph.
        reports_unmapped: whether to log the classes that were dropped, at the end.
    """

    def __init__(
        self,
        detect: DetectFunction,
        class_map: ClassMap,
        batch_size: int,
        lookahead: float,
        reports_unmapped: bool,
    ) -> None:
        self._detect, self._class_map, self._batch_size = detect, class_map, batch_size
        self._may_be_photograph, self._reports_unmapped = bool(lookahead), reports_unmapped
        self._buffer: list[FrameBatch] = []

    def detect_frame(self, frame: FrameBatch) -> VideoSceneGraph:
        """Return the objects of a frame that is not a key frame."""
        return self._class_map.map_graph(self._detect([frame], False)[0])

    def _process_batch(self) -> Iterator[FrameBatch]:
        batch, self._buffer = self._buffer[: self._batch_size], self._buffer[self._batch_size :]
        key_frames = [frame for frame in batch if frame.is_key_frame]
        graphs = iter(self._detect(key_frames, self._may_be_photograph) if key_frames else ())
        for frame in batch:
            graph = self._class_map.map_graph(next(graphs)) if frame.is_key_frame else frame.graph
            yield replace(frame, graph=graph)

    def update(self, frame: FrameBatch) -> Iterator[FrameBatch]:
        self._buffer.append(frame)
        self._may_be_photograph &= len(self._buffer) == 1
        while len(self._buffer) >= self._batch_size and not self._may_be_photograph:
            yield from self._process_batch()

    def flush(self) -> Iterator[FrameBatch]:
        yield from self._process_batch()
        if self._reports_unmapped:
            self._class_map.log_unmapped()
