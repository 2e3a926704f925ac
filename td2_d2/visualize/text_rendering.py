"""Rendering of text on rounded rectangles (chips), in any script that an installed font covers."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib import font_manager, ft2font
from PIL import Image, ImageDraw, ImageFont

_MAX_TEXT_LENGTH = 48  # characters


def _iter_font_paths() -> Iterator[str]:
    yield str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
    yield from sorted(font_manager.findSystemFonts())


@lru_cache(maxsize=1024)
def _find_font(characters: frozenset[str]) -> str:
    """Return the first font that covers ``characters``, or else DejaVu, which lacks Chinese."""
    for path in _iter_font_paths():
        try:
            face = ft2font.FT2Font(path)
        except (OSError, RuntimeError):  # bitmap and damaged fonts
            continue
        if all(face.get_char_index(ord(character)) for character in characters):
            return path
    return next(_iter_font_paths())


@lru_cache(maxsize=512)
def render_chip(text: str, size: int, text_color: str, background_color: str) -> np.ndarray:
    """Return ``text`` on a rounded rectangle, as an (H, W, 4) BGRA image.

    Args:
        text: truncated if it is too long.
        size: the font size in pixels.
        text_color, background_color: ``#rrggbb`` or ``#rrggbbaa``.
    """
    text = text if len(text) <= _MAX_TEXT_LENGTH else text[: _MAX_TEXT_LENGTH - 1] + "…"
    font = ImageFont.truetype(_find_font(frozenset(text)), 2 * size)  # 2x supersampling
    image = Image.new("RGBA", (2 * round(font.getlength(text) / 2 + 0.8 * size), 3 * size))
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((0, 0, image.width - 1, image.height - 1), size // 2, background_color)
    draw.text((image.width / 2, image.height / 2), text, text_color, font, "mm")
    return np.asarray(image.reduce(2))[..., [2, 1, 0, 3]]


class LabelPlacer:
    """Draws chips on an image, shifting each vertically to avoid the earlier ones."""

    def __init__(self, image: np.ndarray) -> None:
        self._image = image
        self._occupied: list[tuple[int, int, int, int]] = []

    def draw_chip(self, sprite: np.ndarray, left: float, top: float) -> None:
        """Blend a chip into the image, at the nearest free position.

        Args:
            sprite: from ``render_chip``.
            left, top: the preferred position, in pixels.
        """
        image_height, image_width = self._image.shape[:2]
        sprite = sprite[:image_height, :image_width]
        height, width = sprite.shape[:2]
        x = int(min(max(left, 0), image_width - width))
        shifts = (top + (height + 2) * shift for shift in (0, 1, -1, 2, -2, 3, -3, 4, -4))
        candidates = [int(min(max(y, 0), image_height - height)) for y in shifts]
        y = next(
            (y for y in candidates if self._is_free(x, y, x + width, y + height)), candidates[0]
        )
        self._occupied.append((x, y, x + width, y + height))
        patch, alpha = self._image[y : y + height, x : x + width], sprite[..., 3:] / 255
        patch[:] = patch * (1 - alpha) + sprite[..., :3] * alpha

    def _is_free(self, left: int, top: int, right: int, bottom: int) -> bool:
        return not any(
            left < x2 and x1 < right and top < y2 and y1 < bottom
            for x1, y1, x2, y2 in self._occupied
        )
