import math
import struct
import wave
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from td2_d2.errors import InputError
from td2_d2.io.video.arrays import ArrayFrames
from td2_d2.io.video.display import ACCURATE_COLOR_FLAGS
from td2_d2.io.video.images import read_image
from td2_d2.io.video.sources import open_video
from td2_d2.io.video.writer import open_video_writer


def make_gray_image(number, size=(48, 64)):
    return np.full((*size, 3), 20 + 4 * number, np.uint8)


def decode_frame_number(frame):
    return round((frame.image.mean() - 20) / 4)


def encode_video(path, images, codec="libx264", pix_fmt="yuv420p", options=None, **settings):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, 10)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = pix_fmt
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for image in images:
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame = frame.reformat(
                format=pix_fmt,
                interpolation=ACCURATE_COLOR_FLAGS,
                dst_colorspace=settings.get("colorspace"),
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "clip.mp4"
    return open_video(encode_video(path, [make_gray_image(n) for n in range(30)]))


@pytest.mark.parametrize(
    "suffix, codec, pix_fmt",
    [
        ("mp4", "libx264", "yuv420p"),
        ("mov", "libx264", "yuv420p10le"),
        ("mkv", "ffv1", "gray"),
        ("avi", "libx264", "yuv420p"),
        ("avi", "mjpeg", "yuvj420p"),
        ("ts", "libx264", "yuv420p"),
        ("webm", "libvpx", "yuv420p"),
    ],
)
def test_video_yields_correct_numbers_times_and_pixels(tmp_path, suffix, codec, pix_fmt):
    path = encode_video(
        tmp_path / f"видео 100%d.{suffix}", [make_gray_image(n) for n in range(30)], codec, pix_fmt
    )
    source = open_video(path)
    frames = list(source.iter_frames())
    assert (source.width, source.height, source.fps, source.frame_count) == (64, 48, 10, 30)
    assert [frame.number for frame in frames] == list(range(30))
    assert [frame.image.mean() for frame in frames] == pytest.approx(range(20, 140, 4), abs=3)
    assert source.read_times() == pytest.approx(np.arange(30) / 10)


@pytest.mark.parametrize(
    "selection, expected",
    [
        ({"numbers": np.array([29, 3, 3])}, [3, 29]),
        ({"numbers": []}, []),
        ({"step": 12}, [0, 12, 24]),
        ({"rate": 2}, [0, 5, 10, 15, 20, 25]),
        ({"rate": 100}, list(range(30))),
        ({"start": 1, "end": 1.3}, [10, 11, 12]),
        ({"numbers": [1, 12, 20], "start": 1, "end": 2}, [12]),
    ],
)
def test_frame_selection_applies_filters(clip, selection, expected):
    frames = list(clip.iter_frames(**selection))
    assert [frame.number for frame in frames] == list(map(decode_frame_number, frames)) == expected


@pytest.mark.parametrize(
    "selection, message",
    [
        ({"numbers": [30]}, "no frame 30, only 0 to 29"),
        ({"numbers": [-1]}, "no frame -1"),
        ({"start": 9}, "no frame lies"),
        ({"start": 2, "end": 1}, "expected 0 <= start < end"),
        ({"rate": 0}, "must be positive"),
        ({"rate": float("nan")}, "must be positive"),
    ],
)
def test_frame_selection_rejects_invalid_filters(clip, selection, message):
    with pytest.raises(InputError, match=message):
        list(clip.iter_frames(**selection))


@pytest.mark.parametrize(
    "matrix, transform",
    [
        ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),  # portrait phone video
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
        ((-1, 0, 0, 1), np.fliplr),
    ],
)
def test_display_matrix_is_applied(tmp_path, matrix, transform):
    image = make_gray_image(0)
    image[:16, :32] = 220
    data = bytearray(encode_video(tmp_path / "a.mp4", [image] * 2).read_bytes())
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    (tmp_path / "a.mp4").write_bytes(data)
    source = open_video(tmp_path / "a.mp4")
    assert (source.height, source.width) == transform(image).shape[:2]
    for frame in source.iter_frames():
        assert np.abs(frame.image.astype(int) - transform(image)).mean() < 3


def test_pixel_aspect_ratio_and_bt709_matrix_are_applied(tmp_path):
    image = np.full((48, 64, 3), (30, 200, 60), np.uint8)
    path = encode_video(
        tmp_path / "a.mp4", [image], sample_aspect_ratio=Fraction(3, 2), colorspace=1
    )
    (frame,) = open_video(path).iter_frames()
    assert frame.image.shape == (48, 96, 3)
    assert frame.image[5, 5].tolist() == pytest.approx([30, 200, 60], abs=4)


def test_edit_list_is_applied_unless_ignored(tmp_path, clip):
    data = bytearray(clip.path.read_bytes())
    struct.pack_into(">I", data, data.index(b"elst") + 12, 1000)  # keep one second of three
    (tmp_path / "a.mp4").write_bytes(data)
    assert len(open_video(tmp_path / "a.mp4").read_times()) == 10
    assert len(open_video(tmp_path / "a.mp4", ignore_edit_list=True).read_times()) == 30


def test_writer_preserves_variable_times_and_pads_odd_sizes(tmp_path):
    times = np.array([0, 0.03, 0.1, 0.9, 0.95, 2.5])
    with open_video_writer(tmp_path / "a:b.mp4", 30) as writer:
        for time in times:
            writer.write(np.full((33, 47, 3), (200, 90, 30), np.uint8), 7 + time)
    source = open_video(tmp_path / "a:b.mp4")
    assert source.read_times() == pytest.approx(times)
    assert [frame.number for frame in source.iter_frames(rate=2)] == [0, 3, 5]
    assert next(source.iter_frames()).image.astype(int) == pytest.approx(
        np.full((34, 48, 3), (200, 90, 30)), abs=4
    )
    data = source.path.read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")


def test_failed_writer_leaves_no_file(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_video_writer(tmp_path / "a.mp4", 10) as writer:
        writer.write(make_gray_image(0))
        raise KeyboardInterrupt
    with pytest.raises(InputError, match="no frame"), open_video_writer(tmp_path / "a.mp4", 10):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["mp4", "faststart.mp4", "mkv", "avi"])
def test_truncated_video_is_rejected(tmp_path, suffix):
    noise = list(np.random.default_rng(0).integers(0, 255, (40, 48, 64, 3), np.uint8))
    options = {"movflags": "+faststart"} if "fast" in suffix else {}
    path = encode_video(tmp_path / f"a.{suffix}", noise, options=options)
    data = path.read_bytes()
    for fraction in (0, 0.01, 0.3, 0.5, 0.7):
        path.write_bytes(data[: int(len(data) * fraction)])
        with pytest.raises(InputError, match=path.name):
            list(open_video(path).iter_frames())


@pytest.mark.parametrize("name", ["a.mp4", "a.m3u8", "a.ffconcat"])
@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile real.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.ts\n#EXT-X-ENDLIST\n",
        "not a video\n" * 100,
    ],
)
def test_playlists_and_text_files_are_rejected(tmp_path, name, text):
    encode_video(tmp_path / "real.ts", [make_gray_image(0)] * 10)
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="invalid or truncated video"):
        open_video(tmp_path / name)


def test_audio_missing_oversized_and_empty_inputs_are_rejected(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "w") as audio:
        audio.setparams((1, 2, 8000, 0, "NONE", ""))
        audio.writeframes(bytes(800))
    Image.new("L", (16_385, 1)).save(tmp_path / "wide.png")
    encode_video(tmp_path / "wide.mkv", [make_gray_image(0, (2, 16_386))], "ffv1")
    (tmp_path / "empty").mkdir()
    for name, message in {
        "a.wav": "invalid or truncated video",
        "absent.mp4": "check the path",
        "wide.png": "over the limit",
        "wide.mkv": "over the limit",
        "empty": "no image",
    }.items():
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            open_video(tmp_path / name)


def test_frame_directory_is_sorted_and_validated(tmp_path):
    for number, name in enumerate(["f1.png", "F2.PNG", "f10.bmp"]):
        Image.fromarray(make_gray_image(number)).save(tmp_path / name)
    (tmp_path / "._f1.png").write_text("resource fork")
    (tmp_path / "notes.txt").write_text("notes")
    source = open_video(tmp_path)
    actual = [
        (frame.number, frame.time, decode_frame_number(frame))
        for frame in source.iter_frames(rate=1)
    ]
    assert actual == [(0, None, 0), (1, None, 1), (2, None, 2)]
    with pytest.raises(InputError, match="no timestamps"):
        list(source.iter_frames(start=1))
    Image.new("L", (5, 5)).save(tmp_path / "f11.png")
    with pytest.raises(InputError, match=r"f11.png: the size is 5x5"):
        list(open_video(tmp_path).iter_frames())


def test_read_image_handles_exif_16_bits_and_truncation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20), (255, 0, 0)).save(tmp_path / "a.jpg", exif=exif)
    (frame,) = open_video(tmp_path / "a.jpg").iter_frames()
    assert frame.image.astype(int) == pytest.approx(np.full((40, 20, 3), (0, 0, 255)), abs=2)
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "16bit.png")
    assert (read_image(tmp_path / "16bit.png") == 128).all()
    (tmp_path / "truncated.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-30])
    with pytest.raises(InputError, match=r"truncated.jpg: invalid or truncated image"):
        read_image(tmp_path / "truncated.jpg")


def test_animated_image_is_rejected(tmp_path):
    first, second = (Image.fromarray(make_gray_image(number)) for number in (0, 9))
    first.save(tmp_path / "a.png", save_all=True, append_images=[second])
    with pytest.raises(InputError, match=r"a.png: the image has multiple frames"):
        open_video(tmp_path / "a.png")


@pytest.mark.parametrize("numbers, has_gap", [({*range(20)} - {7}, True), (range(0, 99, 5), False)])
def test_gap_in_frame_file_numbers_logs_warning(tmp_path, monkeypatch, numbers, has_gap):
    for number in numbers:
        Image.fromarray(make_gray_image(0)).save(tmp_path / f"cam2_{number}.png")
    warnings = []
    monkeypatch.setattr("td2_d2.io.video.images.logger.warning", warnings.append)
    open_video(tmp_path)
    assert ["between cam2_6.png and cam2_8.png" in text for text in warnings] == [True] * has_gap


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "directory"])
def test_frames_are_checked_without_decoding(tmp_path, monkeypatch, name):
    if name == "directory":
        for number in range(12):
            Image.fromarray(make_gray_image(number)).save(tmp_path / f"{number}.png")
    source = open_video(
        tmp_path
        if name == "directory"
        else encode_video(tmp_path / name, [make_gray_image(0)] * 12)
    )
    monkeypatch.setattr(source, "_iter_lazy_frames", None)
    source.check_frames([])
    source.check_frames(np.array([11, 0]))
    with pytest.raises(InputError, match="no frame 12, only 0 to 11"):
        source.check_frames([12, 3])


def test_frame_check_accepts_source_of_unknown_length():
    source = ArrayFrames([make_gray_image(0)])
    source.check_frames([99])
    assert len(list(source.iter_frames())) == 1


@pytest.mark.parametrize("images_from, empty_count", [(0, 0), (11, 2), (math.inf, 3)])
def test_frames_before_images_from_have_empty_images(clip, images_from, empty_count):
    frames = list(clip.iter_frames(step=10, images_from=images_from))
    assert [frame.time for frame in frames] == [0, 1, 2]
    assert [f.image.shape for f in frames] == [(0, 0, 3)] * empty_count + [(48, 64, 3)] * (
        3 - empty_count
    )
