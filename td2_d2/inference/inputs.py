"""Validation of a video and its boxes against a model, before the video is decoded."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from os import PathLike

import numpy as np

from ..checkpoint.model_directory import ModelInfo
from ..config import TASKS, get_output_classes
from ..errors import InputError, prefix_input_errors
from ..io.graphs import is_graph_file
from ..io.tracks.class_lists import extract_numbered_classes
from ..io.tracks.reader import (
    TrackFile,
    TrackFormat,
    check_graph_size,
    has_track_ids,
    read_video_graph,
)
from ..io.video.arrays import ArrayFrames
from ..io.video.sources import FrameSource, open_video
from ..structures import SpanJoining, VideoSceneGraph, attach_track_steps, build_task_input
from ..utils.file_io import StrPath
from .class_map import UNKNOWN, ClassMap
from .job import FrameSelection, VideoJob
from .pipeline import VideoPipeline
from .tracking.input_boxes import prepare_tracks

logger = logging.getLogger(__name__)

Video = StrPath | FrameSource | VideoSceneGraph | Iterable[np.ndarray]
Boxes = StrPath | TrackFile | VideoSceneGraph | None


class InputValidator:
    """Creates the jobs of one model, and rejects the inputs that it cannot process.

    Args:
        pipeline: the model's pipeline.
        info: its ``model.json``.
        accepts_new_classes: input classes that the model lacks get the nearest class as a proxy,
            instead of being dropped. This suits the starter, which has only COCO's classes.
    """

    def __init__(self, pipeline: VideoPipeline, info: ModelInfo, accepts_new_classes: bool) -> None:
        self._pipeline, self._info, self._accepts_new_classes = pipeline, info, accepts_new_classes
        self._cfg, self._vocabulary = pipeline.cfg, pipeline.vocabulary
        self._lacks_frame_rate = self._cfg.INPUT.FPS <= 0 and self._cfg.MODEL.RELATION_HEAD.MOTION

    def _select_task(self, task: str | None, has_boxes: bool) -> str:
        if task is None and not has_boxes:
            return "sgdet"
        if task is None:
            return "sgcls" if self._cfg.MODEL.TASK == "sgcls" else "predcls"
        if task not in TASKS:
            raise InputError(f"there is no task {task!r}; choose among {', '.join(TASKS)}")
        if task != "sgdet" and not has_boxes:
            raise InputError(f"{task} starts from given boxes; add --boxes, or use --task sgdet")
        if task == "sgcls" and (task not in self._pipeline.tasks or self._info.unknown_classes):
            raise InputError("this model cannot classify boxes, as sgcls needs; use --task predcls")
        return task

    @cached_property
    def _has_image_text_model(self) -> bool:
        try:
            _ = self._pipeline.words.model
        except InputError as error:
            logger.warning(f"Classes that the model lacks cannot be understood: {error}.")
            return False
        return True

    def _is_accepted_class(self, name: str) -> bool:
        """Return whether a class that the model lacks is kept, with a proxy."""
        has_letters = any(map(str.isalpha, name))
        return self._accepts_new_classes and has_letters and self._has_image_text_model

    def find_proxy_label(self, name: str) -> int | None:
        """Return the model's class for an input class, or None if its objects are dropped."""
        classes = get_output_classes(self._cfg)
        (label,) = ClassMap(classes, self._pipeline.class_rules).get_labels([name])
        if label >= 0 or (label == UNKNOWN and self._is_accepted_class(name)):
            return int(
                self._pipeline.words.find_proxy_labels([classes[label] if label >= 0 else name])[0]
            )
        if label == UNKNOWN:
            logger.warning(
                f"Left out, as the model has no such class: {name}. Add it with objects=, or send "
                "it to a known class with class_map=."
            )
        return None

    def _map_classes(self, boxes: VideoSceneGraph, task: str) -> VideoSceneGraph:
        """Return the task's input from the user's boxes, in the output classes."""
        if task != "predcls":  # their classes are not used, and so need not be known
            labels = np.zeros_like(boxes.object_label)
            boxes = replace(boxes, labels=self._vocabulary.objects, object_label=labels)
            return build_task_input(boxes, task, self._vocabulary)
        classes, rules = get_output_classes(self._cfg), self._pipeline.class_rules
        unknown_names = ClassMap(classes, rules).find_unknown_names(boxes)
        class_map = ClassMap((*classes, *filter(self._is_accepted_class, unknown_names)), rules)
        boxes = class_map.map_graph(boxes)
        if class_map.unmapped and not len(boxes.boxes):
            raise InputError(
                f"video {boxes.video_id!r}: the model has no class "
                f"{class_map.describe_unmapped()}; correct the name, add it with --objects, use "
                "--class-map to send it to a known class or to null, or name class numbers with "
                "--classes"
            )
        class_map.log_unmapped()
        return boxes

    def _open_video(
        self, video: Video, task: str | None, selection: FrameSelection, fps: float | None
    ) -> tuple[FrameSource | None, VideoSceneGraph]:
        """Return the video's frames and an empty graph; or None and the graph, if it is one."""
        if fps is not None and isinstance(video, str | PathLike | FrameSource | VideoSceneGraph):
            raise InputError(
                f"fps is for arrays, which have no times, got fps={fps} with a video; use rate to "
                "sample it"
            )
        if isinstance(video, str | PathLike):
            video = read_video_graph(video, None) if is_graph_file(video) else open_video(video)
        if not isinstance(video, VideoSceneGraph):
            source = video if isinstance(video, FrameSource) else ArrayFrames(video, fps)
            return source, VideoSceneGraph(source.name, source.width, source.height, source.fps)
        if self._pipeline.needs_pixels or task == "sgdet":
            raise InputError(
                f"video {video.video_id!r}: this needs pixels; give the video, and its scene graph "
                "as --boxes"
            )
        if selection != FrameSelection():
            raise InputError("--rate, --start and --end select frames of a video; give the video")
        return None, video

    def warn_if_frame_rate_unknown(self) -> None:
        """Warn, once, if the model measures motion but does not record its frame rate."""
        if self._lacks_frame_rate:
            self._lacks_frame_rate = False
            logger.warning(
                "This model does not record the frame rate that it was trained at, so it takes "
                "each video to have that rate. If they differ, add INPUT.FPS and the training rate."
            )

    def create_job(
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
        is_only_video: bool = True,
    ) -> VideoJob:
        """Validate a video and its boxes.

        Args:
            video, boxes, task, all_scores, rate, start, end, fps: see ``VideoPredictor.stream``.
            is_only_video: a file of boxes for one video is then used whatever name it has.
        """
        selection = FrameSelection(rate, start, end)
        source, header = self._open_video(video, task, selection, fps)
        if source is None and boxes is None:
            boxes = header
        task = self._select_task(task, boxes is not None)
        if header.seconds is not None:
            self.warn_if_frame_rate_unknown()
        # Only segments can reach past the video's end.
        length = source.frame_count if source and self._cfg.TEST.SPANS.REACH else None
        joining = SpanJoining(length=length or 0)
        if boxes is None:
            objects = replace(header, labels=self._vocabulary.objects, joining=joining)
            return VideoJob(objects, task, source, selection)

        if isinstance(boxes, str | PathLike):
            class_names = extract_numbered_classes(self._pipeline.class_rules)
            boxes = TrackFile(boxes, TrackFormat(class_names=class_names))
        location, is_table = "the boxes", False
        if isinstance(boxes, TrackFile):
            location, is_table = str(boxes.path), boxes.is_table
            size, path = (header.width, header.height), source.path if source else None
            boxes = boxes.boxes_of(header.video_id, *size, is_only_video, path)
        with prefix_input_errors(location):
            check_graph_size(boxes, header.width, header.height)
            if source is not None:
                source.check_frames(boxes.frames)
            fps = header.fps or boxes.fps
            boxes = replace(boxes.without_relations(), video_id=header.video_id, fps=fps, tags=())
            keeps_ids = False
            if task != "sgdet":
                boxes, keeps_ids = prepare_tracks(boxes, self._cfg, is_table, all_scores)
            objects = replace(self._map_classes(boxes, task), joining=joining)
            objects = attach_track_steps(objects) if keeps_ids else objects
        if task == "predcls" and keeps_ids and selection == FrameSelection():
            self._pipeline.adapter.check_pairs(objects)
        return VideoJob(
            objects,
            task,
            source,
            selection,
            has_boxes=True,
            needs_tracking=task != "sgdet" and not has_track_ids(objects),
            keeps_ids=keeps_ids,
            proxy_classes=self._pipeline.get_proxies(objects.labels) if task == "predcls" else None,
        )
