from contextlib import nullcontext

import av
import numpy as np
import pytest

from td2_d2.errors import InputError
from td2_d2.io.video.display import ACCURATE_COLOR_FLAGS, DisplayConverter
from td2_d2.io.video.sources import open_video

HLG, PQ = 18, 16
BT709_TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
LUMINANCE = np.array([0.2627, 0.6780, 0.0593])


def encode_hdr_signal(light, transfer):
    """Return the BT.2100 signal for linear BT.709 RGB, where 1 is BT.2408's 203 cd/m² white."""
    nits = 203 * light @ np.transpose(BT709_TO_BT2020)
    if transfer == PQ:
        power = (nits / 10_000) ** (2610 / 16384)
        return ((3424 + 77_216 * power) / (4096 + 76_544 * power)) ** (2523 / 32)
    luminance = np.maximum(nits @ LUMINANCE / 1000, 1e-9)[..., None]
    scene = nits / 1000 * luminance ** (1 / 1.2 - 1)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def write_tagged_video(path, frame, **tags):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", 10)
        context = stream.codec_context
        context.width, context.height = frame.width, frame.height
        context.pix_fmt = frame.format.name
        for name, value in tags.items():
            setattr(context, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return path


def round_trip_hdr(path, light, transfer):
    """Write ``light`` as 10-bit BT.2020 video, and return the decoded RGB image."""
    rgb = encode_hdr_signal(light, transfer)
    luma = rgb @ LUMINANCE
    blue, red = (rgb[..., 2] - luma) / 1.8814, (rgb[..., 0] - luma) / 1.4746
    frame = av.VideoFrame(*luma.shape[::-1], "yuv444p10le")
    for plane, values in zip(frame.planes, [64 + 876 * luma, 512 + 896 * blue, 512 + 896 * red]):
        plane.update(values.round().astype("<u2").tobytes())
    write_tagged_video(
        path, frame, color_trc=transfer, color_primaries=9, colorspace=9, color_range=1
    )
    return next(open_video(path).iter_frames()).image[..., ::-1].astype(int)


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_tone_mapping_recovers_sdr_image(tmp_path, transfer):
    image = np.random.default_rng(0).integers(0, 226, (40, 64, 3))
    error = np.abs(round_trip_hdr(tmp_path / "a.mkv", (image / 255) ** 2.4, transfer) - image)
    assert error.mean() < 1.5 and error[image > 80].max() <= 3


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_tone_mapping_compresses_highlights_without_clipping(tmp_path, transfer):
    light = np.tile(np.array([0, 0.18, 1, 1.5, 4.9])[:, None, None], (1, 64, 3))
    black, gray, white, brighter, peak = round_trip_hdr(tmp_path / "a.mkv", light, transfer)[
        :, 0, 1
    ]
    assert (black, gray) == (0, pytest.approx(125, abs=1))
    assert 235 < white < brighter < peak


def make_sdr_frame():
    values = np.random.default_rng(0).integers(16, 235, (72, 64), np.uint8)
    return av.VideoFrame.from_ndarray(values, "yuv420p")


@pytest.mark.parametrize("matrix", [1, 2, 5, 6, 7, 9])
@pytest.mark.parametrize("color_range", [0, 1, 2])
def test_sdr_conversion_matches_ffmpeg(matrix, color_range):
    frame = make_sdr_frame()
    frame.colorspace = frame.color_primaries = matrix
    frame.color_range, frame.color_trc = color_range, 1
    expected = frame.reformat(format="bgr24", interpolation=ACCURATE_COLOR_FLAGS).to_ndarray()
    assert np.array_equal(DisplayConverter(frame)(frame), expected)


@pytest.mark.parametrize("tag", ["colorspace", "color_primaries", "color_trc"])
def test_every_color_tag_is_converted_or_rejected(tag):
    untagged = DisplayConverter(make_sdr_frame())(make_sdr_frame()).astype(int)
    for value in range(257):
        frame = make_sdr_frame()
        setattr(frame, tag, value)
        is_invalid = tag == "colorspace" and value in (8, 11, 14, 15, 16, 17)
        with pytest.raises(InputError, match="unsupported color") if is_invalid else nullcontext():
            error = np.abs(DisplayConverter(frame)(frame) - untagged).mean()
            assert error < 10 or (tag == "color_trc" and value in (HLG, PQ))


def test_uncommon_color_tags_in_file_are_converted_or_rejected(tmp_path):
    path = write_tagged_video(tmp_path / "log.mkv", make_sdr_frame(), color_trc=9, colorspace=10)
    assert next(open_video(path).iter_frames()).image.shape == (48, 64, 3)
    with pytest.raises(InputError, match=r"a.mkv: unsupported color encoding YCgCo"):
        open_video(write_tagged_video(tmp_path / "a.mkv", make_sdr_frame(), colorspace=8))
