"""The labeled frames of a video dataset as single images, to train and test a detector."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from detectron2.config import CfgNode
from detectron2.data import DatasetMapper
from detectron2.data.detection_utils import SizeMismatchError
from detectron2.structures import BoxMode

from ..errors import InputError
from ..structures import VideoRecord
from ..utils.file_io import open_output
from ..utils.fingerprint import get_file_fingerprint, hash_package_source, hash_values
from ..utils.progress import create_progress_bar
from .frames import list_source_files, read_frames


def _get_image_files(record: VideoRecord, rows: np.ndarray, cache_directory: Path) -> list[Path]:
    """Return each row's image file. Videos are extracted once, as training needs random access."""
    sources = list_source_files(record, rows)
    if "frame_files" in record:
        return sources
    directory = (
        cache_directory
        / f"td2-frames-{hash_package_source('io/video'):.8}"
        / hash_values(map(get_file_fingerprint, sources))
    )
    files = [directory / f"{number}.png" for number in record["graph"].frames[rows]]
    if not all(file.exists() for file in files):
        for file, image in zip(files, read_frames(record, rows)):
            with open_output(file) as output:
                output.write(cv2.imencode(".png", image)[1].data)
    return files


def build_frame_dicts(cfg: CfgNode, records: Sequence[VideoRecord]) -> list[dict[str, Any]]:
    """Return the labeled frames in Detectron2's standard dataset format.

    Args:
        cfg: provides ``INPUT.DETECTOR_FRAME_STEP``, and ``CACHE.DIR`` for extracted frames.
        records: the videos.
    """
    frames: list[dict[str, Any]] = []
    for record in create_progress_bar(records, "Unpacking frames", "video"):
        graph = record["graph"]
        rows = np.arange(0, len(graph.frames), cfg.INPUT.DETECTOR_FRAME_STEP)
        for row, file in zip(
            rows, _get_image_files(record, rows, Path(cfg.CACHE.DIR).expanduser())
        ):
            in_frame = graph.object_frame == row
            annotations = [
                {"bbox": box, "bbox_mode": BoxMode.XYXY_ABS, "category_id": label}
                for box, label in zip(
                    graph.boxes[in_frame].tolist(), graph.object_label[in_frame].tolist()
                )
            ]
            size = {"width": graph.width, "height": graph.height}
            frames.append(
                {
                    "file_name": str(file),
                    "image_id": len(frames),
                    "annotations": annotations,
                    **size,
                }
            )
    return frames


class ImageMapper(DatasetMapper):
    """A ``DatasetMapper`` that raises an ``InputError`` with the path of an unreadable frame."""

    def __call__(self, frame: dict[str, Any]) -> dict[str, Any]:
        try:
            return super().__call__(frame)
        except (OSError, SyntaxError, SizeMismatchError) as error:  # Pillow raises the first two
            raise InputError(
                f"{frame['file_name']}: not a valid image of {frame['width']}x{frame['height']} "
                f"pixels ({type(error).__name__}); extract the frames again with `td2 prepare`"
            ) from None


class TrainingImages:
    """Frames as the ``Examples`` of a loader. ``sizes`` holds their aspect ratios."""

    def __init__(self, frames: list[dict[str, Any]], mapper: Callable[[Any], Any]) -> None:
        self._frames, self._mapper = frames, mapper
        self.sizes = np.array([frame["width"] / frame["height"] for frame in frames])

    def get_name(self, index: int) -> str:
        return self._frames[index]["file_name"]

    def build_batch(
        self, indices: np.ndarray, rng: np.random.Generator, weights: np.ndarray | None = None
    ) -> list[dict[str, Any]]:
        """Return the mapped frames at ``indices``.

        Args:
            indices: (N,) frame indices.
            rng: seeds the augmentations.
            weights: ignored. Detectron2's losses are unweighted, so padding images count too.
        """
        np.random.seed(rng.integers(2**32))  # Detectron2's augmentations use the global generator
        return [self._mapper(self._frames[index]) for index in indices]
