"""Prediction in the caller's own loop, one frame at a time."""

import math
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, Protocol

import numpy as np

from ..errors import MAX_OBJECTS_PER_FRAME, InputError, prefix_input_errors
from ..io.tracks.class_lists import extract_numbered_classes
from ..io.video.images import check_frame_size
from ..io.video.sources import get_sampling_slot
from ..structures import FrameBatch, VideoSceneGraph
from ..structures.spans.events import EventDetector, RelationEvent
from ..utils.stages import Lookahead, Pipeline, Stage
from .detection.validation import ImageDetections, validate_detections
from .inputs import InputValidator
from .job import VideoJob
from .pipeline import VideoPipeline
from .tracking.id_offset import TrackIdOffset
from .tracking.input_boxes import MissingIdFiller

type _ObjectSource = Literal["detector", "boxes", "tracks"]


class _Predictor(Protocol):
    """The members of ``VideoPredictor`` that a stream uses."""

    @property
    def lock(self) -> AbstractContextManager: ...

    pipeline: VideoPipeline
    validator: InputValidator

    def load_networks(self, detects: bool) -> None: ...

    def get_frame_step(self, fps: float) -> int: ...

    def build_pipeline(self, job: VideoJob, lookahead: Lookahead) -> Pipeline: ...


class VideoStream:
    """The state of one camera or video, from ``VideoPredictor.create_stream``.

    It runs the stages of live prediction. Streams are independent of each other, and may be updated
    from different threads.

    Attributes:
        stream_id: copied to each event.

    Example:
        stream = VideoPredictor().create_stream("dock-1")
        events = stream.update(image, timestamp, detections=(boxes, scores, names, track_ids))
        events += stream.flush()
    """

    def __init__(self, predictor: _Predictor, stream_id: str | None) -> None:
        self.stream_id, self._predictor, self._cfg = stream_id, predictor, predictor.pipeline.cfg
        self._proxies = predictor.pipeline.get_proxies(())
        self._labels_by_name: dict[str, int] = {}  # -1 for a class that is dropped
        self._id_offset = TrackIdOffset()
        self._frame_count = 0
        # The others describe the frames since the last flush.
        self._pipeline: Pipeline | None = None
        self._object_source: _ObjectSource | None = None
        self._image_shape: tuple[int, ...] | None = None
        self._last_timestamp = -math.inf
        self._last_sampled: tuple[int, float] | None = None  # a frame's number and timestamp

    def _validate_frame(self, image: Any, timestamp: Any) -> None:
        is_image = isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size
        if not is_image or image.ndim != 3 or image.shape[2] != 3:
            actual = (
                f"{image.dtype} {image.shape}" if isinstance(image, np.ndarray) else type(image)
            )
            raise InputError(f"image must be a (height, width, 3) BGR uint8 array, got {actual}")
        check_frame_size(image.shape[1], image.shape[0])
        if self._image_shape not in (None, image.shape):
            raise InputError(
                f"image has shape {image.shape}, and the earlier ones {self._image_shape}; resize "
                "it, or call flush() first"
            )
        if not isinstance(timestamp, Real) or not 0 <= float(timestamp) < math.inf:
            raise InputError(f"timestamp must be 0 or more seconds, got {timestamp!r:.100}")
        if float(timestamp) <= self._last_timestamp:
            raise InputError(
                f"timestamp must increase, got {timestamp} after {self._last_timestamp}; if the "
                "clock has restarted, call flush() first"
            )

    def _select_object_source(self, detections: ImageDetections | None) -> _ObjectSource:
        current = self._object_source
        if current and (current == "detector") != (detections is None):
            earlier = "had none" if current == "detector" else "had them"
            raise InputError(
                f"detections must be passed for all frames or for none, and earlier frames "
                f"{earlier}; pass empty ones for a frame with no object, or call flush() first"
            )
        if detections is None:
            return "detector"
        return "boxes" if detections.track_ids is None and current != "tracks" else "tracks"

    def _get_label(self, name: str) -> int:
        if name not in self._labels_by_name:
            proxy = self._predictor.validator.find_proxy_label(name)
            label = -1 if proxy is None else self._proxies.add_class(name, proxy)
            self._labels_by_name[name] = label
        return self._labels_by_name[name]

    def _add_objects(
        self, frame: VideoSceneGraph, detections: ImageDetections, source: _ObjectSource
    ) -> VideoSceneGraph:
        count, ids = len(detections.boxes), detections.track_ids
        labels = np.array(list(map(self._get_label, detections.class_names)), np.int64)
        min_score = self._cfg.MODEL.DETECTOR.MIN_BOX_SCORE if source == "boxes" else 0
        frame = replace(
            frame,
            labels=self._proxies.names,
            object_frame=np.zeros(count, np.int64),
            object_id=-1 - np.arange(count) if ids is None else ids,
            object_label=labels,
            boxes=detections.boxes,
            object_score=detections.scores,
        ).select_objects((labels >= 0) & (detections.scores >= min_score))
        if len(frame.boxes) > MAX_OBJECTS_PER_FRAME:
            raise InputError(
                f"detections has {len(frame.boxes)} objects, over the limit of "
                f"{MAX_OBJECTS_PER_FRAME}; pass only the objects that matter"
            )
        self._predictor.pipeline.adapter.check_pairs(self._proxies.to_model_classes(frame))
        return frame

    def _build_pipeline(self, frame: VideoSceneGraph, source: _ObjectSource) -> Pipeline:
        predictor, detects = self._predictor, source == "detector"
        predictor.load_networks(detects)
        predictor.validator.warn_if_frame_rate_unknown()
        job = VideoJob(
            frame.select_frames(np.zeros(1, bool)),
            "sgdet" if detects else "predcls",
            needs_tracking=source == "boxes",
            keeps_ids=source == "tracks",
            proxy_classes=None if detects else self._proxies,
        )
        lookahead = predictor.pipeline.settings.tracker.get_lookahead(is_live=True)
        prediction = predictor.build_pipeline(job, lookahead)
        stages: list[Stage] = [prediction, self._id_offset]
        if source == "tracks":
            stages = [MissingIdFiller(self._cfg), prediction]
        return Pipeline([*stages, EventDetector(self.stream_id)])

    def _is_sampled(self, timestamp: float) -> bool:
        """Return whether a live source would pass this frame to the detector."""
        if self._last_sampled is None:
            return True
        last_number, last_timestamp = self._last_sampled
        if rate := self._cfg.TEST.RATE:
            return get_sampling_slot(timestamp, rate) > get_sampling_slot(last_timestamp, rate)
        distance = self._frame_count - last_number
        fps = round(distance / (timestamp - last_timestamp), 2)
        return distance >= self._predictor.get_frame_step(fps)

    def update(
        self, image: np.ndarray, timestamp: float, detections: Any = None
    ) -> list[RelationEvent]:
        """Process the next frame, and return the relations that have started or ended.

        Invalid arguments raise an InputError and leave the stream unchanged.

        Args:
            image: a (height, width, 3) BGR ``uint8`` array. The caller may reuse its buffer.
            timestamp: the frame's time in seconds, which must increase.
            detections: ``(boxes, scores, class_names)`` with optional ``track_ids``, or
                supervision's ``Detections``; the events keep their ids and names. With ids there is
                no delay. Without them the tracker links the boxes, and events are delayed by
                ``PIPELINE.TRACKER.LIVE_LOOKAHEAD`` frames. With None, the model's detector runs on
                the frames that ``td2 predict --live`` would sample.
        """
        name = "stream" if self.stream_id is None else f"stream {self.stream_id!r}"
        with self._predictor.lock:
            with prefix_input_errors(f"{name}, frame {self._frame_count}"):
                self._validate_frame(image, timestamp)
                if detections is not None:
                    class_names = extract_numbered_classes(self._predictor.pipeline.class_rules)
                    with prefix_input_errors("detections"):
                        detections = validate_detections(detections, image, class_names)
                source, timestamp = self._select_object_source(detections), float(timestamp)
            frame = VideoSceneGraph(
                str(self.stream_id or "stream"),
                width=image.shape[1],
                height=image.shape[0],
                labels=self._predictor.pipeline.vocabulary.objects,
                frames=np.array([self._frame_count]),
                times=np.array([round(timestamp, 6)]),
            )
            if detections is not None:
                frame = self._add_objects(frame, detections, source)
            events = []
            if self._pipeline is None or source != self._object_source:
                pipeline = self._build_pipeline(frame, source)
                events = self.flush()  # of boxes without ids, before the first ones with ids
                self._pipeline, self._object_source = pipeline, source
            is_skipped = source == "detector" and not self._is_sampled(timestamp)
            self._image_shape, self._last_timestamp = image.shape, timestamp
            self._frame_count += 1
            if is_skipped:
                return events
            self._last_sampled = self._frame_count - 1, timestamp
            needs_image = source != "tracks" or self._predictor.pipeline.needs_pixels
            images = [image.copy()] if needs_image else []
            return events + list(self._pipeline.update(FrameBatch(frame, images)))

    def flush(self) -> list[RelationEvent]:
        """Process the delayed frames, end all relations, and return the resulting events.

        The stream can then be updated again, with any image size, timestamp and type of detections.
        """
        with self._predictor.lock:
            pipeline, self._pipeline = self._pipeline, None
            self._object_source = self._image_shape = self._last_sampled = None
            self._last_timestamp = -math.inf
            return list(pipeline.flush()) if pipeline else []
