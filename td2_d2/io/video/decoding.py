"""Decoding a video into timestamped frames, and rejecting damage that would misnumber them."""

from collections.abc import Iterator
from itertools import chain

import av

from ...errors import InputError
from .container import DamageError, OpenVideo
from .packets import PacketReader

_MAX_REORDER_DEPTH = 16  # frames; the maximum distance between decoding and presentation order
_DAMAGE_WINDOW_PACKETS = 48  # frame threading and reordering each delay a frame by up to 16
# Codecs in which each packet produces a frame.
_CHECKED_CODECS = ("h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4", "vp8", "vp9", "av1")


def iter_timed_frames(video: OpenVideo, fps: float) -> Iterator[tuple[float, av.VideoFrame]]:
    """Yield (seconds since the start of the file, frame), with strictly increasing times.

    Args:
        video: the video to decode.
        fps: the frame rate, used to fill in missing timestamps and to detect gaps.
    """
    origin = None if video.container_format == "avi" else video.container.start_time
    start = None if origin is None else origin / av.time_base
    packets, interval = PacketReader(video), 1 / fps
    frame_count, previous_time, first_pts = 0, -interval, None
    try:
        for pts, frame in iter_timestamped_frames(video, packets, interval):
            time = previous_time + interval
            if pts is not None and pts != first_pts:  # it is constant in some files
                first_pts = pts if first_pts is None else first_pts
                start = pts * video.tick_seconds - time if start is None else start
                time = pts * video.tick_seconds - start
                if time <= previous_time:  # advance half an interval, so later timestamps catch up
                    time = previous_time + interval / 2
            is_gap = time - previous_time > 1.5 * interval
            if is_gap and packets.count_since_damage < _DAMAGE_WINDOW_PACKETS:
                raise DamageError(f"frames are missing until {time:.1f} seconds")
            frame_count, previous_time = frame_count + 1, time
            yield max(0.0, round(time, 6)), frame
    except DamageError as error:
        location = "at its start"
        if frame_count:
            location = f"after frame {frame_count - 1}, at {previous_time:.1f} seconds"
        raise InputError(
            f"the video is damaged {location} ({error}), so later frames cannot be numbered; copy "
            "it again, or convert it with FFmpeg and regenerate any boxes from the new file"
        ) from None


def iter_timestamped_frames(
    video: OpenVideo, packets: PacketReader, interval: float
) -> Iterator[tuple[int | None, av.VideoFrame]]:
    """Yield (timestamp in ticks, frame). Raise DamageError if a packet produces no frame.

    Some files have out-of-order timestamps. Frames are therefore buffered while an earlier
    timestamp is pending, and are then assigned their timestamps in increasing order.

    Args:
        video: the video to decode.
        packets: its packet reader.
        interval: the seconds between frames, used to recognize the second field of a frame.
    """
    pending: set[int] = set()
    buffered: list[av.VideoFrame] = []
    timestamps: list[int] = []
    is_first = True
    for frame in _decode_packets(video, packets, pending):
        pts = video.get_timestamp(frame)
        buffered.append(frame)
        if pts is None:
            pending.clear()  # the frame's packet is unknown
        else:
            timestamps.append(pts)
            pending.discard(pts)
            if is_first:  # with intra refresh, the first packets produce no frame
                pending -= {other for other in pending if other < pts}
            if frame.interlaced_frame:  # its second field may be a separate packet
                field_pts = min((other for other in pending if other > pts), default=pts)
                if (field_pts - pts) * video.tick_seconds < 0.75 * interval:
                    pending.discard(field_pts)
        is_first = False
        if not pending or min(pending) > max(timestamps):
            yield from zip(chain(sorted(timestamps), [None]), buffered)
            buffered, timestamps = [], []
        elif len(buffered) > _MAX_REORDER_DEPTH:
            break
    if buffered:
        raise DamageError("a frame cannot be decoded")


def _decode_packets(
    video: OpenVideo, packets: PacketReader, pending: set[int]
) -> Iterator[av.VideoFrame]:
    """Yield decoded frames. Add to ``pending`` the timestamp of each packet that must give one."""
    first_keyframe_pts: int | None = None  # earlier frames reference missing data
    has_started = False  # until then, errors mean that the stream starts between key frames
    for packet_index, packet in enumerate(chain(packets, [None])):  # None flushes the decoder
        if packet is not None:
            has_started = has_started or (packet_index == 0 and packet.is_keyframe)
            if (pts := video.get_timestamp(packet)) is not None:
                if first_keyframe_pts is None and packet.is_keyframe:
                    first_keyframe_pts = pts
                is_decodable = first_keyframe_pts is not None and pts >= first_keyframe_pts
                if is_decodable and _must_produce_frame(video, packet):
                    pending.add(pts)
        try:
            frames = video.stream.decode(packet)
        except av.FFmpegError:
            if has_started:
                raise DamageError("a frame cannot be decoded") from None
            continue
        for frame in frames:
            if frame.is_corrupt and has_started:
                packets.record_damage()
            has_started = has_started or frame.key_frame
            yield frame


def _must_produce_frame(video: OpenVideo, packet: av.Packet) -> bool:
    """Return whether ``packet`` must produce a frame. Many codecs skip an unchanged picture."""
    if video.codec == "mpeg4" and packet.size < 20:  # possibly a not-coded VOP, a repeat
        return False
    return video.codec in _CHECKED_CODECS and not video.is_hidden(packet)
