"""A contact sheet of a dataset's frames with their labels."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ..io.video.images import read_image
from ..structures import VideoRecord
from ..utils.file_io import StrPath, open_output
from .overlay import draw_frame

_COLUMNS, _MAX_TILES, _TILE_SIDE, _MARGIN = 3, 9, 640, 8


def write_sample_sheet(path: StrPath, records: Sequence[VideoRecord]) -> None:
    """Write a JPEG of some videos' last labeled frames, where a numbering error is most visible.

    Args:
        path: the output file.
        records: the videos to sample evenly. Each must have ``frame_files``.
    """
    tiles = []
    for record in records[:: max(len(records) // _MAX_TILES, 1)][:_MAX_TILES]:
        files = record["frame_files"]
        image = read_image(Path(record["file_name"], files[-1]))
        tile = draw_frame(image, record["graph"], len(files) - 1)
        scale = _TILE_SIDE / max(tile.shape)
        tiles.append(cv2.resize(tile, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    height, width, _ = np.max([tile.shape for tile in tiles], 0) + _MARGIN
    rows = -(-len(tiles) // _COLUMNS)
    sheet = np.zeros((rows * height, min(len(tiles), _COLUMNS) * width, 3), np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // _COLUMNS * height, index % _COLUMNS * width
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    with open_output(path) as file:
        file.write(cv2.imencode(".jpg", sheet)[1].tobytes())
