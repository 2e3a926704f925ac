"""Detecting and tracking objects in videos that have labels but no boxes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..checkpoint.model_directory import get_portable_settings, list_model_files
from ..config import apply_overrides, check_device, load_config, set_vocabulary
from ..config.stage_settings import PipelineSettings
from ..data.frames import attach_objects, prefetch_frames
from ..errors import InputError
from ..io.graphs import read_graphs, write_graphs
from ..io.video.images import list_frame_files
from ..io.video.sources import FrameSource
from ..structures import VideoSceneGraph, Vocabulary, apply_last_classes
from ..utils.file_io import get_cache_directory
from ..utils.fingerprint import get_file_fingerprint, hash_package_source, hash_values
from ..utils.stages import Pipeline
from .detection.build import load_detector, set_detector
from .objects import ObjectFinder
from .open_vocabulary.classes import OpenVocabulary
from .resume.result_cache import NO_CACHE

CONFIG_NAME = "custom/td2_pixels.yaml"  # so that training and inference tracks match


class TrackSource:
    """Computes the tracks of videos. They are cached per video, so a rerun skips finished videos.

    Args:
        classes: the object classes to detect.
        detector: the detector's name; by default that of ``CONFIG_NAME``.
        rate: the frames per second to sample.
        class_rules: from the detector's class names to ``classes``, or to None to drop a class.
    """

    def __init__(
        self,
        classes: Sequence[str],
        detector: str | None,
        rate: float,
        class_rules: Mapping[str, str | None],
    ) -> None:
        self._class_rules = class_rules
        self._cfg = cfg = load_config(CONFIG_NAME)
        set_detector(cfg, detector)
        apply_overrides(cfg, ["TEST.RATE", rate, "INPUT.FPS", 30.0])
        set_vocabulary(cfg, Vocabulary.ungrouped(classes, ["none"]))
        check_device(cfg)
        model_files = [path for path in list_model_files(cfg.MODEL.DETECTOR.NAME) if path.is_file()]
        self._cache_key = (
            hash_package_source(),
            get_portable_settings(cfg),
            detector,
            classes,
            class_rules,
            *map(get_file_fingerprint, model_files),
        )

    @cached_property
    def _object_finder(self) -> ObjectFinder:
        return ObjectFinder(
            self._cfg, load_detector(self._cfg), self._class_rules, OpenVocabulary(self._cfg)
        )

    def _compute_tracks(self, source: FrameSource) -> VideoSceneGraph:
        video = VideoSceneGraph(source.name, source.width, source.height, source.fps)
        frames = attach_objects(
            video, prefetch_frames(source.iter_frames(rate=self._cfg.TEST.RATE))
        )
        lookahead = PipelineSettings.from_config(self._cfg).tracker.get_lookahead(is_live=False)
        stages = self._object_finder.build_stages(lookahead, NO_CACHE, reports_unmapped=False)
        chunks = [frame.graph for frame in Pipeline(stages).process_all(frames)]
        return VideoSceneGraph.cat(list(apply_last_classes(lambda: chunks)))

    def __call__(self, source: FrameSource, name: str) -> VideoSceneGraph:
        """Return the tracks of a video, from the cache if possible.

        Args:
            source: the video's frames.
            name: the ``video_id`` of the result.
        """
        fingerprints = map(
            get_file_fingerprint, (path.absolute() for path in list_frame_files(source.path))
        )
        path = Path(
            get_cache_directory(),
            "tracks",
            f"{hash_values([self._cache_key, *fingerprints])}.json.gz",
        )
        with suppress(InputError):  # the cache entry is missing or corrupt
            return replace(read_graphs(path)[0], video_id=name)
        write_graphs(path, [self._compute_tracks(source)])
        return replace(read_graphs(path)[0], video_id=name)
