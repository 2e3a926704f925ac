"""Converting a decoded frame to its display image: aspect ratio, rotation and color."""

from fractions import Fraction
from typing import Any

import av
import numpy as np

from ...errors import InputError
from .hdr import HLG, PQ, tone_map
from .images import check_frame_size

# SWS_BILINEAR | SWS_FULL_CHR_H_INT | SWS_ACCURATE_RND. The default flags are 1-3 levels too dark.
ACCURATE_COLOR_FLAGS = 0x42002

# Color tags are ITU-T H.273 code points. The matrix converts the stored values to RGB.
_BT709, _UNSPECIFIED, _BT2020 = 1, 2, 9
_SUPPORTED_MATRICES = {0, _BT709, 4, 5, 6, 7, _BT2020}  # supported by FFmpeg
_CONSTANT_LUMINANCE = 10  # approximated by BT.2020's non-constant luminance matrix
_DERIVED_MATRICES = (12, 13)  # the primaries tag determines the matrix
_UNSUPPORTED_MATRICES = {
    8: "YCgCo",
    11: "YDzDx",
    14: "ICtCp",
    15: "IPT-C2",
    16: "YCgCo-R",
    17: "YCgCo-R",
}


class DisplayConverter:
    """Converts frames to BGR uint8 SDR, with the first frame's size and display matrix."""

    def __init__(self, first_frame: av.VideoFrame, pixel_aspect: Fraction | None = None) -> None:
        self._width = max(1, round(first_frame.width * (pixel_aspect or 1)))
        self._height = first_frame.height
        check_frame_size(self._width, self._height)
        _select_color_matrix(first_frame)  # fail early on an unsupported matrix
        matrix: Any = first_frame.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        self._is_transposed = abs(int(b)) > abs(int(a))
        self._x_step, self._y_step = (
            -1 if value < 0 else 1 for value in ((c, b) if self._is_transposed else (a, d))
        )
        self.size = (
            (self._height, self._width) if self._is_transposed else (self._width, self._height)
        )
        self._reformatter = av.video.reformatter.VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        transfer, primaries = frame.color_trc, frame.color_primaries
        frame.colorspace = _select_color_matrix(frame)
        # The conversion ignores these tags, but fails on uncommon values.
        frame.color_trc = frame.color_primaries = _UNSPECIFIED
        if transfer in (HLG, PQ):
            image = tone_map(self._convert_format(frame, "gbrp16le"), transfer, primaries)
        else:
            image = self._convert_format(frame, "bgr24").to_ndarray()
        frame.color_trc, frame.color_primaries = transfer, primaries
        image = image.swapaxes(0, 1) if self._is_transposed else image
        return np.ascontiguousarray(image[:: self._y_step, :: self._x_step])

    def _convert_format(self, frame: av.VideoFrame, pixel_format: str) -> av.VideoFrame:
        try:
            return self._reformatter.reformat(
                frame, self._width, self._height, pixel_format, interpolation=ACCURATE_COLOR_FLAGS
            )
        except av.FFmpegError:
            encoding = f"{frame.format.name} with range tag {frame.color_range}"
            raise _build_color_error(encoding) from None


def _select_color_matrix(frame: av.VideoFrame) -> int:
    """Return the color matrix to convert with. A reserved value counts as unspecified."""
    matrix = frame.colorspace
    if matrix in _SUPPORTED_MATRICES:
        return matrix
    if matrix in _UNSUPPORTED_MATRICES and not frame.format.is_rgb:
        raise _build_color_error(_UNSUPPORTED_MATRICES[matrix])
    if matrix in _DERIVED_MATRICES:
        return {_BT2020: _BT2020, 4: 4, 5: 5, 6: 6, 7: 7}.get(frame.color_primaries, _BT709)
    is_hdr = frame.color_trc in (HLG, PQ)
    return _BT2020 if is_hdr or matrix == _CONSTANT_LUMINANCE else _UNSPECIFIED


def _build_color_error(encoding: str) -> InputError:
    return InputError(f"unsupported color encoding {encoding}; export the video in BT.709")
