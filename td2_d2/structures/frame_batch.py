"""The input of every model: frames of one video, with their objects."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from .graph import VideoSceneGraph
from .timeline import to_ticks


@dataclass(frozen=True, eq=False)
class FrameBatch:
    """Consecutive frames. The last three attributes describe a batch of one frame.

    Attributes:
        graph: the frames, with their input objects.
        images: one (H, W, 3) BGR uint8 array for each frame, or none if no pixels are read.
            For an end-to-end model they are converted to (3, H, W) tensors.
        fps: the ticks per second, or 0 if time is measured in frames.
        thumbnail: a downscaled copy of the image.
        starts_shot: whether there is a cut before the frame.
        is_key_frame: if False, the detector skips the frame and the tracker moves earlier boxes.
    """

    graph: VideoSceneGraph
    images: Sequence[Any] = ()
    fps: float = 0.0
    thumbnail: np.ndarray | None = None
    starts_shot: bool = False
    is_key_frame: bool = True

    @property
    def frame_number(self) -> np.ndarray:
        return self.graph.frames

    @property
    def frame_tick(self) -> np.ndarray | None:
        return to_ticks(self.graph.frames, self.graph.seconds, self.fps) if self.fps else None

    def select_frames(self, keep: np.ndarray) -> "FrameBatch":
        """Return the frames in the boolean mask ``keep``."""
        images = list(compress(self.images, keep))
        return FrameBatch(self.graph.select_frames(keep), images, self.fps)

    def split_frames(self) -> list["FrameBatch"]:
        """Return each frame as a batch of its own, without relations."""
        if (count := len(self.frame_number)) == 1:
            return [self]
        graphs = map(self.graph.objects_in, np.arange(count)[:, None])
        return [FrameBatch(g, self.images[i : i + 1], self.fps) for i, g in enumerate(graphs)]

    @staticmethod
    def cat(batches: Sequence["FrameBatch"]) -> "FrameBatch":
        """Concatenate consecutive batches."""
        graph = VideoSceneGraph.cat([batch.graph for batch in batches])
        images = [image for batch in batches for image in batch.images]
        return FrameBatch(graph, images, batches[0].fps)
