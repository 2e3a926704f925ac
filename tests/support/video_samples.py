"""Small video files with specified timestamps, whose frames encode their index."""

from fractions import Fraction

import av
import numpy as np

MILLISECOND = Fraction(1, 1000)


def _draw_indexed_frame(index, rng):
    """Draw the 8 bits of ``index`` as bars, above noise that keeps packets from being tiny."""
    image = rng.integers(0, 255, (48, 64), np.uint8)
    image[:16] = np.repeat([20 + 210 * (index >> bit & 1) for bit in range(8)], 8)
    return av.VideoFrame.from_ndarray(image, "gray")


def decode_frame_index(image):
    """Return the index encoded in a gray or BGR image."""
    return sum(int(np.mean(image[8, 8 * bit + 4]) > 128) << bit for bit in range(8))


def write_video(
    path, times, codec="libx264", *, rate=25, tick=MILLISECOND, sound_from=None, **options
):
    """Write a 64x48 video, and return ``path``.

    Args:
        path: the output file; its suffix selects the container.
        times: each frame's timestamp in seconds.
        codec: the encoder's name.
        rate: the frame rate that the header declares.
        tick: the time base in seconds.
        sound_from: the start time of one second of silent audio; by default no audio stream.
        options: encoder options.
    """
    rng = np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, {"g": "10", **options})
        context = stream.codec_context
        context.width, context.height, context.time_base = 64, 48, tick
        context.pix_fmt = {"gif": "rgb8", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
        audio = None if sound_from is None else container.add_stream("aac", 44_100, layout="mono")
        for index, time in enumerate(times):
            frame = _draw_indexed_frame(index, rng)
            frame.pts, frame.time_base = round(time / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 44_100), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 44_100, round(sound_from * 44_100)
            container.mux([*audio.encode(silence), *audio.encode()])
    return path


def read_packet_ranges(path):
    """Return the byte offset and the size of each video packet."""
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
