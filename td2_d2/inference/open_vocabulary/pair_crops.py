"""Embedding the crops of a video's pairs, for the predicates that the model lacks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ...config.stage_settings import KeyFrameSettings
from ...modeling.pair_prompts import crop_pair
from ...structures import FrameBatch, VideoSceneGraph, compute_box_iou, compute_union_box
from ...utils.stages import Stage
from ..tracking.appearance import downscale_image, has_changed

type EmbedFunction = Callable[[Sequence[np.ndarray]], np.ndarray]
"""Returns the (N, D) embeddings of N BGR images."""

_REFRESH_SECONDS = 0.55  # after this long, a pair's crop is embedded again if it has changed
_SAME_CROP_IOU = 0.8  # pairs whose union boxes overlap this much share a crop


@dataclass
class _CachedCrop:
    embedding: np.ndarray
    boxes: np.ndarray  # (2, 4)
    thumbnail: np.ndarray
    checked_time: float  # when it was last known to be valid, in seconds


def _find_shared_crops(boxes: np.ndarray) -> np.ndarray:
    """Return, for each box, the row of the box whose crop it uses: its own or an earlier one."""
    is_similar, rows = (
        compute_box_iou(boxes[:, None], boxes) >= _SAME_CROP_IOU,
        np.arange(len(boxes)),
    )
    for row in range(len(boxes)):
        earlier = np.flatnonzero(is_similar[row, :row] & (rows[:row] == np.arange(row)))
        rows[row] = earlier[0] if len(earlier) else row
    return rows


class PairCropEmbedder(Stage[FrameBatch, FrameBatch]):
    """Buffers the image of each single frame until a later stage calls ``embed_pairs`` for it.

    Args:
        embed: the image-text model's image encoder, which may be wrapped in a cache.
        settings: decide whether a crop has changed.
    """

    def __init__(self, embed: EmbedFunction, settings: KeyFrameSettings) -> None:
        self._embed, self._settings = embed, settings
        self._images: dict[int, np.ndarray] = {}  # by frame number
        self._crops: dict[tuple[int, int], _CachedCrop] = {}  # by the two track ids

    def update(self, frame: FrameBatch) -> Iterable[FrameBatch]:
        self._images[int(frame.frame_number[0])] = frame.images[0]
        return (frame,)

    def _is_unchanged(self, crop: _CachedCrop, image: np.ndarray, boxes: np.ndarray) -> bool:
        if (
            compute_box_iou(compute_union_box(*crop.boxes), compute_union_box(*boxes))
            < _SAME_CROP_IOU
        ):
            return False
        thumbnail = downscale_image(crop_pair(image, crop.boxes))
        return not has_changed(crop.thumbnail, thumbnail, self._settings)

    def embed_pairs(self, chunk: VideoSceneGraph, row: int, pairs: np.ndarray) -> list[np.ndarray]:
        """Return the embedding of each pair's latest crop, and release the frame's image.

        Args:
            chunk: the scored frames.
            row: the index of the frame in ``chunk.frames``.
            pairs: (P, 2) object rows in that frame.
        """
        image, crops = self._images.pop(int(chunk.frames[row])), self._crops
        time = np.nan if chunk.seconds is None else float(chunk.seconds[row])
        keys = [(min(ids), max(ids)) for ids in chunk.object_id[pairs].tolist()]
        requested = dict(zip(keys, chunk.boxes[pairs]))
        for key, crop in list(crops.items()):
            if time - crop.checked_time < _REFRESH_SECONDS:
                continue
            is_requested = key in requested and not np.isnan(time)
            if is_requested and self._is_unchanged(crop, image, requested[key]):
                crop.checked_time = time
            else:
                del crops[key]
        if missing := {key: boxes for key, boxes in requested.items() if key not in crops}:
            pair_boxes = np.array(list(missing.values()))
            shared_rows = _find_shared_crops(compute_union_box(pair_boxes[:, 0], pair_boxes[:, 1]))
            cropped_rows, crop_indices = np.unique(shared_rows, return_inverse=True)
            images = [crop_pair(image, boxes) for boxes in pair_boxes[cropped_rows]]
            embeddings = self._embed(images)
            for key, index in zip(missing, crop_indices):
                boxes, thumbnail = pair_boxes[cropped_rows[index]], downscale_image(images[index])
                crops[key] = _CachedCrop(embeddings[index], boxes, thumbnail, time)
        return [crops[key].embedding for key in keys]
