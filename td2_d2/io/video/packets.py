"""Demuxing a video's packets, and recording evidence that some are lost.

A gap in the timestamps may be a pause. This module therefore only records the evidence of damage,
and ``decoding`` rejects a gap that is close to it.
"""

import math
from collections.abc import Iterator

import av

from ...errors import InputError
from .byte_checks import build_byte_check
from .container import DamageError, OpenVideo

_CONCATENABLE_FORMATS = ("mpegts", "mpeg", "ogg", "flv")  # formats whose timestamps may be reset
_MAX_PAUSE_SECONDS = 3600  # in those formats, a longer jump is a timestamp reset


class PacketReader:
    """Yields the video stream's packets, then raises an InputError if the file is truncated.

    In concatenated recordings, each recording's timestamps continue from those of the previous one.
    """

    def __init__(self, video: OpenVideo) -> None:
        self._video, self._adjuster = video, _TimestampAdjuster(video)
        self._count = 0
        self._damaged_at = self._flagged_at = -math.inf  # packet counts

    @property
    def count_since_damage(self) -> float:
        """The number of packets read since the last evidence of damage; infinite if none."""
        return self._count - max(self._damaged_at, self._flagged_at)

    def record_damage(self) -> None:
        self._damaged_at = self._count

    def __iter__(self) -> Iterator[av.Packet]:
        check = build_byte_check(self._video)
        end_time, is_truncated = 0.0, False
        for packet in self._video.container.demux():
            pts = packet.dts if packet.pts is None else packet.pts
            if pts is not None and packet.time_base:  # of any stream: audio may last longer
                end_time = max(end_time, float((pts + (packet.duration or 0)) * packet.time_base))
            if not packet.size:
                continue
            if packet.pos is not None and check.is_damaged_before(packet, packet.pos):
                self.record_damage()
            if packet.stream.index != self._video.stream.index:
                continue
            self._count += 1
            if is_truncated := packet.is_corrupt:
                self._flagged_at = self._count
            if self._adjuster.adjust_packet(packet):
                self._flagged_at = -math.inf  # FFmpeg also flags an undamaged boundary as corrupt
            yield packet
        duration = self._video.duration
        tolerance = max(0.5, 2 * self._adjuster.step * self._video.tick_seconds)
        is_short = 0 < end_time < duration - tolerance  # also true if the last frame is extended
        if is_truncated or (is_short and not check.is_complete(self._count)):
            raise InputError(
                f"the video is truncated after {end_time:.1f} of {duration:.1f} seconds; "
                "copy it again"
            )


class _TimestampAdjuster:
    """Keeps timestamps increasing across the boundaries of concatenated recordings."""

    def __init__(self, video: OpenVideo) -> None:
        self._tick_seconds, self._is_concatenable = (
            video.tick_seconds,
            video.container_format in _CONCATENABLE_FORMATS,
        )
        self.step = 1  # ticks between the last two packets
        self._offset = self._first_dts = 0
        self._latest_pts = -(2**63)
        self._last_dts: int | None = None

    def adjust_packet(self, packet: av.Packet) -> bool:
        """Offset the timestamps of ``packet``, and return whether it starts a new recording."""
        is_boundary = False
        if packet.dts is not None and not packet.is_discard:
            if self._last_dts is None:
                self._first_dts = packet.dts
            else:
                is_boundary = self._detect_boundary(
                    packet, packet.dts, packet.dts + self._offset - self._last_dts
                )
            self._last_dts = packet.dts + self._offset
        if packet.dts is not None:
            packet.dts += self._offset
        if packet.pts is not None:
            packet.pts += self._offset
            self._latest_pts = max(self._latest_pts, packet.pts)
        return is_boundary

    def _detect_boundary(self, packet: av.Packet, dts: int, step: int) -> bool:
        seconds = step * self._tick_seconds
        if self._is_concatenable:
            is_reset = not 0 <= seconds <= _MAX_PAUSE_SECONDS
        else:
            is_reset = step < 0 and dts <= self._first_dts
        if is_reset and packet.is_keyframe:
            pts = dts if packet.pts is None else packet.pts
            self._offset = max(self._latest_pts - pts, self._offset - step) + self.step
            return True
        if seconds < -1:
            raise DamageError("the timestamps decrease")
        if step > 0:
            self.step = step
        return packet.is_keyframe and seconds > 1
