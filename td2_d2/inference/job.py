"""The description of one video, from which the pipeline builds its stages."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..io.video.sources import FrameSource
from ..structures import VideoRecord, VideoSceneGraph, apply_last_classes
from ..structures.proxy_classes import ProxyClasses


class FrameSelection(NamedTuple):
    """The frames per second to sample, and the seconds ``[start, end)`` to cover."""

    rate: float | None = None
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class VideoJob:
    """One validated video.

    Attributes:
        objects: the video's id, size and frame rate, with the input frames and objects, if any.
        task: predcls, sgcls or sgdet.
        source: None if the frames do not come from a file or an iterable.
        selection: the frames of ``source`` to use.
        has_boxes: only the frames of ``objects`` are used.
        needs_tracking: the input boxes have no ids.
        keeps_ids: the results show the input ids, even if the model links objects itself.
        proxy_classes: the model's class for each input class, in predcls.
        record: in testing, the dataset's record, with any keys that a mapper added.
    """

    objects: VideoSceneGraph
    task: str
    source: FrameSource | None = None
    selection: FrameSelection = FrameSelection()
    has_boxes: bool = False
    needs_tracking: bool = False
    keeps_ids: bool = False
    proxy_classes: ProxyClasses | None = None
    record: VideoRecord | None = None

    def finalize_classes(
        self, read_chunks: Callable[[], Iterable[VideoSceneGraph]]
    ) -> Iterable[VideoSceneGraph]:
        """Return the predicted chunks with one class for each track, unless it is an input."""
        if self.task == "predcls" and not self.needs_tracking:
            return read_chunks()
        return apply_last_classes(read_chunks)
