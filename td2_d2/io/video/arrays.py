"""A frame source for in-memory arrays, from a sequence or an iterator."""

import math
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from ...errors import InputError
from .sources import FrameSource


class ArrayFrames(FrameSource):
    """BGR uint8 arrays of one size, readable once. They have timestamps only with ``fps``."""

    def __init__(self, images: Iterable[np.ndarray], fps: float | None = None) -> None:
        if fps is not None and not 0 < fps < math.inf:
            raise InputError(f"fps must be a finite number above 0, got {fps}")
        self.fps, self.is_video = fps, fps is not None
        images = iter([images] if isinstance(images, np.ndarray) and images.ndim == 3 else images)
        first_image = next(images, None)
        if first_image is None or np.ndim(first_image) != 3:
            actual = "no frames" if first_image is None else f"shape {np.shape(first_image)}"
            raise InputError(f"frames must be (height, width, 3) arrays, got {actual}")
        self.path, self._images = Path("frames"), chain([first_image], images)
        self.height, self.width = first_image.shape[:2]

    def _iter_lazy_frames(self) -> Generator[tuple[float | None, Callable[[], np.ndarray]]]:
        for number, image in enumerate(self._images):
            if image.shape != (self.height, self.width, 3) or image.dtype != np.uint8:
                raise InputError(
                    f"frame {number} has dtype {image.dtype} and shape {image.shape}; expected a "
                    f"BGR uint8 array of shape {(self.height, self.width, 3)}"
                )
            time = None if self.fps is None else round(number / self.fps, 6)
            yield time, partial(np.copy, image)  # the producer may reuse its buffer
