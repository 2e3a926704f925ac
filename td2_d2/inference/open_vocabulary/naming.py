"""Assigning the classes of ``--objects`` to tracks, whichever class the detector gave them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, softmax

from ...config.stage_settings import NamingSettings
from ...modeling.image_text import ImageTextModel, crop_with_margin
from ...structures import FrameBatch
from ...utils.stages import Stage
from .classes import build_class_prompt
from .pair_crops import EmbedFunction

# The usual content of a low-confidence box.
_BACKGROUND = ("wall", "floor", "shadow", "hand", "face", "shirt", "window", "door", "blur")


@dataclass(frozen=True)
class NamingClasses:
    """The classes that compete for a track.

    Attributes:
        names: the output classes. A frame's label one past the end marks a class that is not
            requested, and such a track is dropped unless it is renamed.
        is_open_vocabulary: (names,) the classes that the detector cannot assign.
        is_person: (names,) the types of person. A person is only renamed to another of these.
        distractors: other classes that a box may contain. They compete, but are never assigned.
    """

    names: Sequence[str]
    is_open_vocabulary: np.ndarray
    is_person: np.ndarray
    distractors: Sequence[str]


@dataclass
class _TrackCrops:
    logit_sum: np.ndarray | float = 0.0
    crop_count: int = 0
    age: int = 0  # the frames that have had the track
    next_crop_age: int = 0
    last_frame_index: int = 0


class TrackNamer(Stage[FrameBatch, FrameBatch]):
    """Renames a track if an open-vocabulary class fits its crops so far better than all others.

    A name may change while a track has few crops.

    Args:
        settings: the crop schedule and the thresholds.
        classes: the competing classes.
        model: embeds their names.
        embed: the model's image encoder, which may be wrapped in a cache.
        min_score: the minimum score of a renamed track.
    """

    def __init__(
        self,
        settings: NamingSettings,
        classes: NamingClasses,
        model: ImageTextModel,
        embed: EmbedFunction,
        min_score: float,
    ) -> None:
        self._settings, self._classes, self._model = settings, classes, model
        self._embed, self._min_score = embed, min_score
        is_person, is_open = classes.is_person, classes.is_open_vocabulary
        has_candidate = np.isin(np.r_[is_person, False], is_person[is_open])
        self._can_rename = has_candidate & ~np.r_[is_open, False]  # by label
        self._tracks: dict[int, _TrackCrops] = {}
        self._frame_index = 0

    def _compute_logits(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        names = *self._classes.names, *self._classes.distractors, *_BACKGROUND
        prompts = self._model.embed_sentences(list(map(build_class_prompt, names)))
        crops = self._embed(
            [crop_with_margin(image, box, self._settings.crop_margin) for box in boxes]
        )
        return self._model.scale * crops @ prompts.T

    def _classify_track(self, track: _TrackCrops, label: int, score: float) -> tuple[int, float]:
        classes, min_probability = self._classes, self._settings.min_probability
        logits, class_count = np.array(track.logit_sum / track.crop_count), len(classes.names)
        is_person = label < class_count and classes.is_person[label]
        if label < class_count:
            logits[label] += self._settings.detector_weight * max(logit(min(score, 0.999)), 0)
        logits[:class_count][classes.is_person != is_person] = -np.inf
        probabilities = softmax(logits)[:class_count] * classes.is_open_vocabulary
        if (probability := min(probabilities.max(), 0.999)) < min_probability:
            return label, score
        margin = logit(probability) - logit(min_probability)
        new_score = round(float(expit(margin + logit(np.clip(self._min_score, 1e-3, 0.999)))), 5)
        return int(probabilities.argmax()), max(score, self._min_score, new_score)

    def update(self, frame: FrameBatch) -> Iterable[FrameBatch]:
        graph, settings, names = frame.graph, self._settings, tuple(self._classes.names)
        rows = np.flatnonzero(self._can_rename[graph.object_label])
        tracks = {row: self._tracks.setdefault(graph.object_id[row], _TrackCrops()) for row in rows}
        if due_rows := [row for row, track in tracks.items() if track.age >= track.next_crop_age]:
            all_logits = self._compute_logits(frame.images[0], graph.boxes[due_rows])
            for row, logits in zip(due_rows, all_logits):
                track = tracks[row]
                track.logit_sum, track.crop_count = track.logit_sum + logits, track.crop_count + 1
                grown_age = settings.interval_growth * (track.age + 1) - 1
                track.next_crop_age = min(grown_age, track.age + settings.max_interval)
        labels, scores = graph.object_label.copy(), graph.object_score.copy()
        for row, track in tracks.items():
            track.age, track.last_frame_index = track.age + 1, self._frame_index
            labels[row], scores[row] = self._classify_track(track, labels[row], scores[row])
        self._tracks = {
            track_id: track
            for track_id, track in self._tracks.items()
            if self._frame_index - track.last_frame_index < settings.max_age
        }
        self._frame_index += 1
        graph = replace(graph, labels=names, object_label=labels, object_score=scores)
        return (replace(frame, graph=graph.select_objects(labels < len(names))),)
