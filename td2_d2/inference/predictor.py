"""From a video to its scene graph, in the manner of Detectron2's ``DefaultPredictor``."""

import math
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

import numpy as np

from ..checkpoint import model_directory
from ..config import (
    apply_overrides,
    check_device,
    get_output_classes,
    get_span_settings,
    get_thresholds,
)
from ..data.frames import attach_objects, prefetch_frames
from ..errors import InputError
from ..io.streaming.address import parse_live_address
from ..io.streaming.source import LiveVideo
from ..io.video.sources import Frame, FrameSource
from ..modeling.loading import load_model
from ..modeling.precision import describe_device
from ..structures import (
    ClassVotes,
    FrameBatch,
    SpanSelector,
    SpanSettings,
    VideoSceneGraph,
    split_into_chunks,
)
from ..utils.file_io import StrPath
from ..utils.progress import create_progress_bar
from ..utils.stages import Lookahead, MapStage, Pipeline, Stage
from .detection.build import Detector, set_detector
from .detection.function import DetectorFunction, FunctionDetector
from .inputs import Boxes, InputValidator, Video
from .job import VideoJob
from .open_vocabulary.classes import parse_names
from .pipeline import VideoPipeline
from .resume.result_cache import NO_CACHE, ResultCache
from .stream import VideoStream
from .tracking.id_offset import TrackIdOffset

_GRAPH_BATCH_SIZE = 8  # frames in each batch, if there are no images
_IGNORED_KEYS = {"MODEL.WEIGHTS", "SOLVER.AMP.ENABLED", "TEST.AUG.ENABLED"}


class VideoPredictor:
    """Predicts scene graphs with one model. Several threads may share it.

    Args:
        model: a model directory; by default the starter model.
        overrides: config keys and values, as on the command line.
        detector: finds the objects: a Hugging Face model, a model-zoo config, a model directory, or
            a function from one BGR image to its ``(boxes, scores, names)``.
        class_map: from the detector's or the boxes' class names to the model's, or to None.
        relations: the predicates to report, in words. One that the model has keeps its meaning.
        objects: additional classes to find, in words.

    Example:
        graph = VideoPredictor(relations=["hug", "hold"], objects=["box"])("clip.mp4")
    """

    def __init__(
        self,
        model: StrPath | None = None,
        overrides: Sequence[Any] = (),
        detector: StrPath | DetectorFunction | None = None,
        class_map: Mapping[str, str | None] | None = None,
        relations: str | Sequence[str] | None = None,
        objects: str | Sequence[str] | None = None,
    ) -> None:
        directory = model_directory.resolve_starter(model or "starter")
        self.info = model_directory.read_info(directory)
        self.cfg = cfg = model_directory.read_config(directory)
        function = detector if callable(detector) else None
        set_detector(cfg, "function" if function else str(detector or ""))
        if ignored := _IGNORED_KEYS.intersection(overrides[::2]):
            raise InputError(f"{min(ignored)} has no effect here; see --model and MODEL.PRECISION")
        lacks_frame_rate = not cfg.INPUT.FPS
        apply_overrides(cfg, overrides)
        for key, argument in (("RELATIONS", relations), ("OBJECTS", objects)):
            names = cfg.MODEL.WORDS[key] if argument is None else argument
            if names or isinstance(names, str):
                cfg.MODEL.WORDS[key] = parse_names(names, f"--{key.lower()}")
        if lacks_frame_rate and cfg.INPUT.FPS > 0:  # as training would have set it
            cfg.INPUT.FRAME_STEP = max(cfg.INPUT.FRAME_STEP, self.info.frame_gap)
        check_device(cfg)
        cfg.freeze()
        self.model = load_model(directory, cfg)
        self.pipeline = VideoPipeline(cfg, self.model, class_map, function)
        is_starter = directory == model_directory.STARTER_DIRECTORY
        self.validator = InputValidator(self.pipeline, self.info, accepts_new_classes=is_starter)
        self.lock = threading.RLock()  # held while any network is loaded or runs
        self.vocabulary = self.pipeline.vocabulary
        self._output_vocabulary, thresholds = self.vocabulary, self.info.thresholds
        if requested := self.pipeline.relations:
            self._output_vocabulary, thresholds = (
                requested.vocabulary,
                requested.get_thresholds(thresholds),
            )
        self.thresholds = get_thresholds(cfg, thresholds)
        self.span_settings = get_span_settings(cfg, self._output_vocabulary, self.thresholds)

    @property
    def detector(self) -> Detector | None:
        """The named detector, or None if the model finds objects itself."""
        if self.pipeline.detector is not None:
            return self.pipeline.detector
        if "sgdet" not in self.pipeline.tasks:
            raise InputError(
                "this model has no detector; give the objects with --boxes, or name a detector, "
                "such as --detector facebook/detr-resnet-50"
            )
        if self.cfg.MODEL.WORDS.OBJECTS:
            raise InputError(
                "this model's own detector has fixed classes; for --objects, name another, such as "
                "--detector facebook/detr-resnet-50"
            )
        if self.info.unknown_classes:
            raise InputError(
                f"this model's detector never learned {', '.join(self.info.unknown_classes)}; give "
                "the objects with --boxes, or name another with --detector"
            )
        return None

    def describe_device(self, detects: bool) -> str:
        """Return the device and precision of the model and, with ``detects``, of its detector."""
        description = f"Predicting on {describe_device(self.model)}"
        detector = self.pipeline.detector if detects else None
        if detector is not None and not isinstance(detector, FunctionDetector):
            description += f"; detecting on {describe_device(detector)}"
        return description + "."

    def load_networks(self, detects: bool) -> None:
        """Load the networks now, with the detector if ``detects``, so that none fails later."""
        pipeline = self.pipeline
        with self.lock:
            if detects and self.detector and pipeline.object_finder:
                _ = pipeline.object_finder.naming_classes
                pipeline.get_proxies(get_output_classes(self.cfg))
            if pipeline.has_new_predicates:
                _ = pipeline.words.model

    def create_job(self, video: Video, boxes: Boxes = None, **options: Any) -> VideoJob:
        """Validate a video and its boxes, and load the networks that they need.

        Args:
            video, boxes, options: see ``InputValidator.create_job``.
        """
        job = self.validator.create_job(video, boxes, **options)
        self.load_networks(job.task == "sgdet")
        return job

    def get_span_settings(self, job: VideoJob) -> SpanSettings:
        """Return ``span_settings``, with the weighting of a detector's scores in sgdet."""
        if job.task != "sgdet":
            return self.span_settings
        settings = get_span_settings(self.cfg, self._output_vocabulary, self.thresholds, True)
        return replace(self.span_settings, weighing=settings.weighing)

    def get_frame_step(self, fps: float) -> int:
        """Return the step that spaces the frames of a video with this rate as in training."""
        model_fps = self.cfg.INPUT.FPS
        return max(1, round(self.info.frame_gap * (fps / model_fps if model_fps > 0 else 1)))

    def build_pipeline(
        self,
        job: VideoJob,
        lookahead: Lookahead,
        *,
        cache: ResultCache = NO_CACHE,
        score_stages: Sequence[Stage] = (),
        all_scores: bool = False,
    ) -> Pipeline:
        """Return the pipeline from one video's frames to consecutive chunks of its graph.

        Args:
            job: the video.
            lookahead: the frames that the stages may wait for.
            cache: wraps the networks, so that the video can be resumed.
            score_stages: inserted where the chunks still have all scores.
            all_scores: ends the pipeline there, before spans are selected and classes voted on.
        """
        with self.lock:
            stages = [*self.pipeline.build_stages(job, lookahead, cache), *score_stages]
        if not all_scores:
            stages.append(SpanSelector(self.get_span_settings(job), lookahead.other))
            if job.task == "sgcls" or (job.task == "sgdet" and self.pipeline.detector is None):
                stages.append(MapStage(ClassVotes().relabel_graph))  # otherwise the tracker votes
        return Pipeline(stages, self.lock)

    def _read_frames(self, job: VideoJob, source: FrameSource) -> Iterator[Frame]:
        rate, step = job.selection.rate, 1
        if not job.has_boxes and rate is None and source.fps:
            rate = self.cfg.TEST.RATE or None
            step = 1 if rate else self.get_frame_step(source.fps)
        needs_images = self.pipeline.needs_pixels or job.task == "sgdet" or job.needs_tracking
        return source.iter_frames(
            job.objects.frames if job.has_boxes else None,
            step=step,
            rate=rate,
            start=job.selection.start,
            end=job.selection.end,
            images_from=0 if needs_images else math.inf,
        )

    def run_job(
        self, job: VideoJob, live: bool = False, **options: Any
    ) -> Iterator[VideoSceneGraph]:
        """Yield a job's graph in consecutive chunks. All prediction from a source runs this.

        Args:
            job: the video. Of a ``LiveVideo``, the frames up to its next disconnection are read.
            live: limits the look-ahead, and reads no frame before it is needed.
            options: see ``build_pipeline``.
        """
        objects, source = job.objects, job.source
        lookahead = self.pipeline.settings.tracker.get_lookahead(live)
        if job.has_boxes and not len(objects.frames):
            empty = replace(objects, predicates=self._output_vocabulary.predicates)
            return Pipeline(options.get("score_stages", ())).process_all([empty])
        if source is None:
            batch_size = lookahead.limit_batch_size(_GRAPH_BATCH_SIZE)
            graphs = map(
                objects.objects_in, split_into_chunks(np.arange(len(objects.frames)), batch_size)
            )
            batches: Iterable[FrameBatch] = map(FrameBatch, graphs)
        else:
            frames = self._read_frames(job, source)
            frames = frames if live else prefetch_frames(_report_progress(frames, source))
            batches = attach_objects(objects, frames)
        return self.build_pipeline(job, lookahead, **options).process_all(batches)

    def stream(
        self,
        video: Video,
        boxes: Boxes = None,
        *,
        task: str | None = None,
        all_scores: bool = False,
        rate: float | None = None,
        start: float | None = None,
        end: float | None = None,
        fps: float | None = None,
        live: bool = False,
    ) -> Iterator[VideoSceneGraph]:
        """Yield a video's graph in consecutive chunks, in constant memory.

        A track whose class is predicted has the class that leads so far.

        Args:
            video: a video, a directory of frames, an image, or BGR arrays. For a boxes-only model,
                also a scene graph or its file. With ``live``, also a string that names a camera,
                a pipe or an RTSP address.
            boxes: the objects, as a scene graph, MOT text or a CSV. Only their frames are used.
            task: predcls, sgcls or sgdet. The default follows from ``boxes`` and the model.
            all_scores: yield every predicate of every pair, not only those that make up spans.
            rate: the frames per second to sample.
            start, end: the seconds to cover.
            fps: the frame rate of the arrays, which gives them times.
            live: each chunk is one frame, and is yielded as early as possible. A chunk with no
                frame marks a lost connection; after it, all tracks are new.
        """
        with ExitStack() as stack:
            if live and isinstance(video, str) and (address := parse_live_address(video)):
                self.load_networks(boxes is None)  # first, so that no frames queue up meanwhile
                video = stack.enter_context(closing(LiveVideo(address)))
            options: dict[str, Any] = {"rate": rate, "start": start, "end": end, "fps": fps}
            job = self.create_job(video, boxes, task=task, all_scores=all_scores, **options)
            if not isinstance(video, LiveVideo):
                yield from self.run_job(job, live, all_scores=all_scores)
                return
            id_offset = TrackIdOffset()
            while not video.has_ended:
                chunk = None
                for chunk in id_offset.process_all(self.run_job(job, live, all_scores=all_scores)):
                    yield chunk
                if chunk is not None:
                    yield chunk.select_frames(np.zeros(len(chunk.frames), bool))

    def create_stream(self, stream_id: str | None = None) -> VideoStream:
        """Return an independent ``VideoStream``, to which the caller passes one frame at a time.

        ``stream_id`` is copied to its events, to tell several cameras apart.
        """
        return VideoStream(self, stream_id)

    def __call__(self, video: Video, boxes: Boxes = None, **options: Any) -> VideoSceneGraph:
        """Return a video's whole graph. The arguments are those of ``stream``."""
        if options.get("live") or options.get("all_scores"):
            return VideoSceneGraph.cat(list(self.stream(video, boxes, **options)))
        options.pop("live", None)
        job = self.create_job(video, boxes, **options)
        chunks = list(self.run_job(job))
        return VideoSceneGraph.cat(list(job.finalize_classes(lambda: chunks)))


def _report_progress(frames: Iterable[Frame], source: FrameSource) -> Iterator[Frame]:
    with create_progress_bar(None, source.name, "frame", source.frame_count) as bar:
        for frame in frames:
            yield frame
            bar.update(frame.number + 1 - bar.n)
