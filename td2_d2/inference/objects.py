"""The stages from a video's frames to the tracks of a named detector."""

from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
import torch
from fvcore.common.config import CfgNode

from ..config import get_detector_profile, get_output_classes, get_vocabulary
from ..config.stage_settings import PipelineSettings
from ..io.tracks.class_lists import COCO_CLASSES
from ..modeling.precision import is_accelerator
from ..structures import FrameBatch, find_name_indices
from ..utils.stages import Lookahead, MapStage, Stage
from .class_map import ClassMap, ClassRules
from .detection.build import Detector
from .detection.key_frames import KeyFrameSelector
from .detection.stage import DetectionStage, FrameDetector
from .open_vocabulary.classes import OpenVocabulary
from .open_vocabulary.naming import NamingClasses, TrackNamer
from .resume.result_cache import ResultCache
from .tracking.shots import ShotDetector
from .tracking.tracker import Tracker

_GPU_BATCH_SIZE = 12  # frames, of which the key frames are detected in one call


class ObjectFinder:
    """Builds the stages that detect, track and name objects, in the config's output classes.

    Args:
        cfg: the model's config.
        detector: the named detector.
        class_rules: from the detector's class names to the output classes.
        words: the image-text model, for the classes that the detector lacks.
    """

    def __init__(
        self, cfg: CfgNode, detector: Detector, class_rules: ClassRules, words: OpenVocabulary
    ) -> None:
        self._cfg, self._detector, self._class_rules, self._words = (
            cfg,
            detector,
            class_rules,
            words,
        )
        self._profile = get_detector_profile(cfg)

    @cached_property
    def naming_classes(self) -> NamingClasses | None:
        """None if the detector itself has every requested class."""
        node, classes = self._cfg.MODEL.WORDS, get_output_classes(self._cfg)
        class_map = ClassMap(classes, self._class_rules)
        requested = find_name_indices(classes if node.OWN_CLASSES else node.OBJECTS, classes)
        missing = np.setdiff1d(requested, class_map.get_labels(self._detector.classes))
        if not len(missing):
            return None
        (person,) = ClassMap(get_vocabulary(self._cfg).objects, {}).get_labels(["person"])
        is_person = self._words.find_proxy_labels(classes) == person
        # Without "person", so that a model whose people have another name still finds them.
        common = [name for name in COCO_CLASSES if name != "person"]
        distractors = list(compress(common, class_map.get_labels(common) < 0))
        is_missing = np.isin(np.arange(len(classes)), missing)
        return NamingClasses(classes, is_missing, is_person, distractors)

    def _drop_unconfirmed(self, frame: FrameBatch) -> FrameBatch:
        is_confirmed = frame.graph.object_score >= self._profile.sure_score
        return replace(frame, graph=frame.graph.select_objects(is_confirmed))

    def build_stages(
        self, lookahead: Lookahead, cache: ResultCache, reports_unmapped: bool = True
    ) -> list[Stage]:
        """Return the stages for one video, from single frames to the same frames with objects.

        Args:
            lookahead: the frames that the stages may wait for.
            cache: wraps the networks.
            reports_unmapped: whether to log the detector's classes that were dropped.
        """
        cfg, naming_classes = self._cfg, self.naming_classes
        settings = PipelineSettings.from_config(cfg)
        is_gpu = is_accelerator(torch.device(cfg.MODEL.DEVICE))
        batch_size = cfg.MODEL.DETECTOR.BATCH or (_GPU_BATCH_SIZE if is_gpu else 1)
        detection = DetectionStage(
            cache.wrap_detector(FrameDetector(cfg, self._detector)),
            ClassMap(get_output_classes(cfg), self._class_rules, naming_classes is not None),
            lookahead.limit_batch_size(batch_size),
            lookahead.other,
            reports_unmapped,
        )
        stages: list[Stage] = [
            ShotDetector(settings.shots),
            KeyFrameSelector(settings.key_frames, self._profile.key_frames),
            detection,
            Tracker(cfg, lookahead.tracking, detection.detect_frame),
        ]
        if naming_classes:
            model, min_score = self._words.model, self._profile.sure_score
            embed = cache.wrap_embedder(model.embed_images)
            stages.append(TrackNamer(settings.naming, naming_classes, model, embed, min_score))
        if not cfg.MODEL.DETECTOR.WEAK_TRACKS:
            stages.append(MapStage(self._drop_unconfirmed))
        return stages
