"""Tone mapping from HDR (BT.2100 HLG and PQ) to the SDR images that models are trained on.

Linear light is relative to BT.2408's reference white of 203 cd/m², which corresponds to SDR white.
"""

from functools import cache

import av
import cv2
import numpy as np

PQ, HLG = 16, 18  # transfer tags
_REFERENCE_WHITE, _HLG_PEAK = 203, 1000  # cd/m²
_KNEE = 0.75  # light up to this value is unchanged; brighter light is compressed below 1
_CHUNK_ROWS = 16  # sized to fit in the CPU cache
_BT2020_LUMINANCE = np.array([[0.0593, 0.6780, 0.2627]])  # of blue, green and red
_BT709, _P3_D65 = 1, 12  # primaries tags
# Linear RGB to BT.709's. HDR with any other tag has BT.2020's primaries.
_TO_BT709 = {
    _BT709: np.eye(3),
    _P3_D65: np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0982]]),
}
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


def tone_map(frame: av.VideoFrame, transfer: int, primaries: int) -> np.ndarray:
    """Return the frame as (H, W, 3) BGR uint8 in BT.709.

    Args:
        frame: an HDR frame in the pixel format ``gbrp16le``.
        transfer: its transfer tag, ``PQ`` or ``HLG``.
        primaries: its H.273 color primaries tag.
    """
    green, blue, red = (
        np.frombuffer(plane, "<u2").reshape(frame.height, -1)[:, : frame.width]
        for plane in frame.planes
    )
    to_bt709 = _TO_BT709.get(primaries, _BT2020_TO_BT709)[::-1, ::-1].copy()  # for BGR
    image = np.empty((frame.height, frame.width, 3), np.uint8)
    for top in range(0, frame.height, _CHUNK_ROWS):
        rows = slice(top, top + _CHUNK_ROWS)
        signal: np.ndarray = cv2.merge([blue[rows], green[rows], red[rows]])
        light = _build_light_table(transfer).take(signal, mode="wrap")  # the fastest mode
        if transfer == HLG:  # HLG's OOTF, with system gamma 1.2
            gain = _build_gain_table().take(_get_top_bits(cv2.transform(light, _BT2020_LUMINANCE)))
            light *= cv2.merge([gain] * 3)
        indices = _get_top_bits(cv2.transform(light, to_bt709))
        _build_level_table().take(indices, out=image[rows], mode="wrap")
    return image


@cache
def _build_light_table(transfer: int) -> np.ndarray:
    """Return linear light for each 16-bit signal: display light for PQ, scene light for HLG."""
    signal = np.minimum(np.arange(2**16) / 0xFF00, 1)  # FFmpeg's white is 255 times 256
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        return (10_000 / _REFERENCE_WHITE * ratio ** (1 / 0.1593017578125)).astype(np.float32)
    bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)


@cache
def _build_gain_table() -> np.ndarray:
    """Return HLG's scene-to-display gain, indexed by the top 16 bits of the luminance."""
    return (_HLG_PEAK / _REFERENCE_WHITE * _decode_top_bits() ** 0.2).astype(np.float32)


@cache
def _build_level_table() -> np.ndarray:
    """Return the SDR level (gamma 2.4), indexed by the top 16 bits of the linear light."""
    light = _decode_top_bits()
    excess = np.maximum(light - _KNEE, 0)
    light = np.minimum(light, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return np.rint(255 * light ** (1 / 2.4)).astype(np.uint8)


def _get_top_bits(values: np.ndarray) -> np.ndarray:
    """Return the top 16 bits of each float32: a table index with 0.4% relative precision."""
    return values.view(np.uint32) >> 16


def _decode_top_bits() -> np.ndarray:
    """Return the value that each top-16-bits index represents, with negatives clipped to 0."""
    values = (np.arange(2**16, dtype=np.uint32) << 16 | 0x8000).view(np.float32)
    return np.where(np.isfinite(values), values, 0).astype(np.float64).clip(0)
