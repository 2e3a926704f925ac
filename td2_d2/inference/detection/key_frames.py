"""Selecting the frames that a slow detector processes."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ...config.stage_settings import KeyFrameSettings
from ...structures import FrameBatch
from ...utils.stages import Stage
from ..tracking.appearance import has_changed


class KeyFrameSelector(Stage[FrameBatch, FrameBatch]):
    """Sets ``is_key_frame`` of single frames that have a ``thumbnail``.

    Every ``interval``-th frame and the first of each shot is a key frame. While the image does not
    change, the interval is nearly doubled. Frames without times may be unrelated, so all of them
    are key frames.
    """

    def __init__(self, settings: KeyFrameSettings, interval: int) -> None:
        self._settings, self._interval = settings, interval
        self._last_key_frame: tuple[float, np.ndarray] | None = None  # its time and thumbnail
        self._age = 0  # the frames since it

    def _is_due(self, time: float, thumbnail: np.ndarray) -> bool:
        if self._last_key_frame is None:
            return True
        last_time, last_thumbnail = self._last_key_frame
        age = max(self._age, round((time - last_time) / self._settings.max_frame_seconds - 0.25))
        return age >= 2 * self._interval - 1 or (
            age >= self._interval and has_changed(last_thumbnail, thumbnail, self._settings)
        )

    def update(self, frame: FrameBatch) -> Iterable[FrameBatch]:
        if self._interval <= 1 or frame.graph.seconds is None or frame.thumbnail is None:
            return (frame,)
        time = float(frame.graph.seconds[0])
        self._age += 1
        if frame.starts_shot or self._is_due(time, frame.thumbnail):
            self._last_key_frame, self._age = (time, frame.thumbnail), 0
        return (replace(frame, is_key_frame=not self._age),)
