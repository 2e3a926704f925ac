"""Reading an encoder's features for records, through the feature cache."""

from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from fvcore.common.config import CfgNode

from ...config import get_vocabulary
from ...data.feature_cache import FeatureCache
from ...data.features import VideoFeatures
from ...data.targets import BoxAugmentation, attach_targets
from ...errors import InputError
from ...layers.linking import Linker
from ...plugins import get_source_key
from ...structures import VideoRecord, VideoSceneGraph, build_task_input
from ...structures.clip import ClipFeatures
from ...utils.fingerprint import hash_values
from ...utils.private_apis import get_weights_version
from .. import precision
from .base import Encoder

# These packages are stable, or covered by the cache's format key.
_UNHASHED_PACKAGES = ("td2_d2", "detectron2", "torch", "builtins")


def _compute_encoder_key(encoder: Encoder) -> str:
    """Return a hash of everything that determines the output of ``encoder``."""
    classes = {cls for module in encoder.modules() for cls in type(module).__mro__}
    sources = {
        get_source_key(c) for c in classes if c.__module__.split(".")[0] not in _UNHASHED_PACKAGES
    }
    weights = (field for item in sorted(encoder.state_dict().items()) for field in item)
    settings = type(encoder).__name__, sorted(encoder.settings.items()), sorted(sources)
    return hash_values([settings, encoder.dtype, encoder.in_int8, encoder.device.type, *weights])


class FeatureReader:
    """Provides the features of whole videos, and those of training clips with their targets."""

    def __init__(self, cfg: CfgNode, encoder: Encoder) -> None:
        self._cfg, self._encoder, self._vocabulary = cfg, encoder, get_vocabulary(cfg)
        node = cfg.INPUT
        self._augment = BoxAugmentation(node.BOX_JITTER, node.TRACK_JITTER, node.MIRROR)
        self._version: list | None = None
        self.cache: FeatureCache | None = None
        # For each video's graph, the values that are reused across epochs: cache keys and links.
        self._result_caches: WeakKeyDictionary[VideoSceneGraph, dict] = WeakKeyDictionary()

    @property
    def should_prefetch(self) -> bool:
        """Return whether to prefetch from the cache. A model on the CPU leaves no idle core."""
        return self.cache is not None and precision.is_accelerator(self._encoder.device)

    def refresh_cache(self) -> None:
        """Switch to the cache of the encoder's current weights, if they have changed."""
        if (version := get_weights_version(self._encoder)) == self._version:
            return
        node, self._version = self._cfg.CACHE, version
        self._result_caches.clear()
        if node.ENABLED and self._encoder.reads_pixels:
            self.cache = FeatureCache(node.DIR, _compute_encoder_key(self._encoder), node.COMPACT)

    def get_video_features(
        self, record: VideoRecord, task: str, training: bool = False
    ) -> VideoFeatures:
        """Return the lazily computed features of a video. Call ``refresh_cache`` first.

        Args:
            record: the video's record, without "images".
            task: "predcls", "sgcls" or "sgdet".
            training: give the encoder the ground truth, and not only the input of ``task``.
        """
        if "images" in record:
            raise InputError(
                'the record has "images", but an encoder reads frames from their files; use a '
                'mapper that does not add "images"'
            )
        if not training:
            record = {**record, "graph": build_task_input(record["graph"], task, self._vocabulary)}
        training = training and task != "predcls"  # predcls always gets the ground truth
        encoder = self._encoder
        encode = partial(encoder.encode, task=task, training=training)
        options = self.cache, f"{task} {training}", self.should_prefetch
        return VideoFeatures(record, encode, encoder.batch, encoder.reads_pixels, *options)

    def get_training_video_features(self, record: VideoRecord, task: str) -> VideoFeatures:
        """Return a video's training features, reusing its cache keys across epochs.

        Args:
            record: the record of the whole video.
            task: "predcls", "sgcls" or "sgdet".
        """
        features = self.get_video_features(record, task, training=True)
        result_cache, source = (
            self._result_caches.setdefault(record["graph"], {}),
            (task, record.get("file_name")),
        )
        features.keys = result_cache[source] = result_cache.get(source) or features.keys
        return features

    def _build_training_clip(self, record: VideoRecord, task: str) -> ClipFeatures:
        record = {**record, "graph": record["graph"].in_vocabulary(self._vocabulary)}
        graph, video = record["graph"], record.get("video", record)
        linker = Linker.from_config(self._cfg, has_ids=task != "sgdet")
        result_cache = self._result_caches.setdefault(video["graph"], {}) if video else {}
        source = task, record.get("file_name")
        if video and self.cache:
            features = self.get_training_video_features(video, task)
            clip = features.load_clip(np.searchsorted(video["graph"].frames, graph.frames))
        else:
            features = replace(self.get_video_features(record, task, training=True), cache=None)
            clip = features.load_clip(np.arange(len(graph.frames)))
        clip = attach_targets(clip, record, self._vocabulary)
        clip = clip.with_ticks(graph.fps, self._cfg.INPUT.FPS)
        if linker is None:
            return clip
        if (key := (source, graph.frames.tobytes())) not in result_cache:
            result_cache[key] = linker.link_objects(clip)
        return replace(clip, track=result_cache[key])

    def build_training_batch(self, records: list[VideoRecord], task: str) -> ClipFeatures:
        """Return one batch with linked tracks, targets and augmented boxes.

        Args:
            records: one record per training clip.
            task: "predcls", "sgcls" or "sgdet".
        """
        if self._augment.mirror and self._encoder.reads_pixels:
            raise InputError(
                "INPUT.MIRROR mirrors boxes but not their pixel features; set it to False"
            )
        self.refresh_cache()
        clips = ClipFeatures.cat([self._build_training_clip(record, task) for record in records])
        weights = np.array([record.get("weight", 1.0) for record in records])
        rng = records[0].get("rng") or np.random.default_rng(np.random.randint(2**31))
        return self._augment(replace(clips, clip_weight=weights), rng)
