"""Reading single images and frame directories."""

import logging
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...errors import MAX_FRAME_SIDE, InputError
from ...utils.file_io import StrPath, open_input

logger = logging.getLogger(__name__)

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM")  # none of these runs a subprocess


def is_image_file(path: StrPath) -> bool:
    return Path(path).suffix.lower() in _SUFFIXES


def check_frame_size(width: int, height: int) -> None:
    """Raise an InputError if a side exceeds ``MAX_FRAME_SIDE``.

    Args:
        width, height: the frame size in pixels.
    """
    if max(width, height) > MAX_FRAME_SIDE:
        raise InputError(
            f"size {width}x{height} is over the limit of {MAX_FRAME_SIDE} pixels; downscale it"
        )


def read_image(path: StrPath) -> np.ndarray:
    """Read an image as (H, W, 3) BGR uint8, with its EXIF orientation applied."""
    with open_input(path) as file:
        try:
            image: Image.Image = Image.open(file, formats=_FORMATS)
            check_frame_size(*image.size)
            if image.format != "MPO" and getattr(image, "is_animated", False):  # MPO: a preview
                raise InputError(
                    "the image has multiple frames; save them as a video, or one per file"
                )
            image = ImageOps.exif_transpose(image)
            if image.mode.startswith("I"):  # 16-bit gray, which `convert` would clip to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return np.ascontiguousarray(np.asarray(image.convert("RGB"))[..., ::-1])
        except InputError:
            raise
        except Image.DecompressionBombError:
            raise InputError("the image has too many pixels; downscale it") from None
        except (OSError, ValueError, SyntaxError):
            raise InputError(
                "invalid or truncated image; copy it again or save it as PNG"
            ) from None


def list_images(directory: StrPath) -> list[Path]:
    """Return the non-hidden images in natural order: ``2.png`` before ``10.png``."""

    def get_natural_sort_key(path: Path) -> tuple[list[int | str], str]:
        tokens = re.split(r"(\d+)", path.stem.casefold())
        return [int(token) if i % 2 else token for i, token in enumerate(tokens)], path.name

    visible = (path for path in Path(directory).iterdir() if not path.name.startswith("."))
    return sorted(filter(is_image_file, visible), key=get_natural_sort_key)


def warn_if_frame_missing(files: list[Path]) -> None:
    """Warn of a gap in consecutively numbered ``files``, which shifts later frame numbers."""
    digits = [re.findall(r"\d+", file.stem) for file in files]
    steps = [int(b[-1]) - int(a[-1]) for a, b in pairwise(digits)] if all(digits) else []
    gap_indices = [index for index, step in enumerate(steps) if step > 1]
    if gap_indices and steps.count(1) >= 0.8 * len(steps):  # excludes a strided sample of frames
        before, after = files[gap_indices[0]], files[gap_indices[0] + 1]
        logger.warning(
            f"{before.parent}: frames are missing between {before.name} and {after.name}, which "
            f"is read as frame {gap_indices[0] + 1}; restore them if boxes or labels count them"
        )


def list_frame_files(path: StrPath) -> list[Path]:
    """Return a video's files: ``path`` itself, or the images of a frame directory."""
    return list_images(path) if Path(path).is_dir() else [Path(path)]
