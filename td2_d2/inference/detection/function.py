"""A user's function as the detector."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import prefix_input_errors
from .validation import validate_detections

DetectorFunction = Callable[[np.ndarray], Any]
"""Maps one BGR ``uint8`` image to ``(boxes, scores, names)``: (N, 4) corners in its pixels, (N,)
scores from 0 to 1, and N class names, as lists, arrays or tensors; or to supervision's
``Detections``."""


class FunctionDetector:
    """Its ``classes`` are the names that the function has returned so far.

    Args:
        function: the user's detector.
        min_score: detections below it are dropped.
        names_by_number: the class names for a ``Detections`` that has only ``class_id``.
    """

    def __init__(
        self,
        function: DetectorFunction,
        min_score: float,
        names_by_number: Mapping[int, str] | None = None,
    ) -> None:
        self._function, self._min_score = function, min_score
        self._names_by_number = names_by_number or {}
        self.classes: tuple[str, ...] = ()

    def _detect_objects(self, image: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        result = self._function(image.copy())  # it may draw on its image
        with prefix_input_errors("the result of the detector function"):
            detections = validate_detections(result, image, self._names_by_number)
        self.classes = tuple(dict.fromkeys([*self.classes, *detections.class_names]))
        labels = torch.tensor(
            list(map(self.classes.index, detections.class_names)), dtype=torch.int64
        )
        boxes, scores = (torch.from_numpy(column).float() for column in detections[:2])
        keep = scores >= self._min_score
        return boxes[keep], scores[keep], labels[keep]

    def __call__(self, images: Sequence[np.ndarray]) -> list[tuple[Tensor, Tensor, Tensor]]:
        return list(map(self._detect_objects, images))
