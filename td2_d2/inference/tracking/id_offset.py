"""Keeping track ids unique across the restarts of a pipeline."""

from collections.abc import Iterable
from dataclasses import replace

from ...structures import VideoSceneGraph
from ...utils.stages import Stage


class TrackIdOffset(Stage[VideoSceneGraph, VideoSceneGraph]):
    """Shifts the ids that follow a ``flush`` above all earlier ones."""

    def __init__(self) -> None:
        self._offset = self._next_offset = 0

    def update(self, chunk: VideoSceneGraph) -> Iterable[VideoSceneGraph]:
        ids = chunk.object_id + self._offset
        self._next_offset = max(self._next_offset, ids.max(initial=-1) + 1)
        return (replace(chunk, object_id=ids),)

    def flush(self) -> Iterable[VideoSceneGraph]:
        self._offset = self._next_offset
        return ()
