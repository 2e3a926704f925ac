"""Structural checks of the bytes between packets, where FFmpeg silently skips damaged data.

FFmpeg's error flags and log miss losses in AVI and FLV; see tools/measure_damage_detection.py.
"""

import re
import struct
from collections.abc import Iterator

import av

from .container import DamageError, OpenVideo

_MAX_READ_BYTES = 2**24


class ByteCheck:
    """Receives the packets of every stream, in order. The base class suits indexed containers."""

    def __init__(self, video: OpenVideo) -> None:
        self._video = video

    def is_damaged_before(self, packet: av.Packet, position: int) -> bool:
        """Return whether the bytes between the previous packet and ``packet`` are damaged.

        Raises DamageError if frames are certainly lost and the timestamps would show no gap.

        Args:
            packet: the next demuxed packet.
            position: its byte offset in the file.
        """
        return False

    def is_complete(self, packet_count: int) -> bool:
        """Return whether the file certainly has at most ``packet_count`` video packets."""
        return 0 < self._video.stream.frames <= packet_count

    def _read_range(self, start: int, end: int) -> bytes:
        return self._video.read_bytes(start, min(end - start, _MAX_READ_BYTES))


def build_byte_check(video: OpenVideo) -> ByteCheck:
    """Return the check for the container format of ``video``."""
    check_types = {
        "matroska": _ContiguousPacketCheck,
        "flv": _ContiguousPacketCheck,
        "mpegts": _SyncByteCheck,
        "avi": _AviChunkCheck,
    }
    return check_types.get(video.container_format, ByteCheck)(video)


class _ContiguousPacketCheck(ByteCheck):
    """Matroska and FLV packets are contiguous, apart from short headers."""

    _HEADER_BYTES = 64
    # IDs of Matroska's other elements: Void, Cues, Tags and a concatenated file's EBML header.
    _NON_PACKET_IDS = tuple(map(bytes.fromhex, ["ec", "1c53bb6b", "1254c367", "1a45dfa3"]))
    _CLUSTER_ID = re.compile(rb"(?<!\x53\xab\x84)\x1f\x43\xb6\x75")  # excludes SeekID references
    _start = _end = 0  # byte offsets of the previous packet

    def is_damaged_before(self, packet: av.Packet, position: int) -> bool:
        end = self._end
        if not end and (self._video.container.start_time or 0) > 0:
            cluster = self._CLUSTER_ID.search(self._read_range(0, position))
            if cluster and position - cluster.start() > self._HEADER_BYTES:
                raise DamageError("the first frames are unreadable")
        size = packet.size + sum(side_data.data_size for side_data in packet.iter_sidedata())
        # Laced audio packets share one position.
        self._start, self._end = position, (end if position == self._start else position) + size
        if not end or position - end <= self._HEADER_BYTES:
            return False
        # A Matroska packet's payload begins 4 bytes after its position.
        return not self._video.read_bytes(end + 4, 4).startswith(self._NON_PACKET_IDS)


class _SyncByteCheck(ByteCheck):
    """MPEG-TS consists of fixed-size blocks, each with the sync byte 0x47 at one offset."""

    _LAYOUTS = ((0, 188), (0, 192), (4, 192), (0, 204))  # (sync byte offset, block size)
    _last_position: int | None = None

    def is_damaged_before(self, packet: av.Packet, position: int) -> bool:
        if packet.stream.index != self._video.stream.index:
            return False
        start, self._last_position = self._last_position, position
        if start is None or position <= start:
            return False
        data = self._read_range(start, position)
        return all(data[offset::size].strip(b"\x47") for offset, size in self._LAYOUTS)


class _AviChunkCheck(ByteCheck):
    """AVI is a sequence of chunks. FFmpeg's timestamps count the readable ones, hiding a loss."""

    _CHUNK_ID = re.compile(rb"\d\d[a-z_]{2}|ix\d\d|idx1|JUN[KQ]|LIST|RIFF")
    _last_position = 0

    def is_damaged_before(self, packet: av.Packet, position: int) -> bool:
        if packet.stream.index != self._video.stream.index:
            return False
        start = self._last_position or self._read_range(0, position).find(b"movi")
        self._last_position = position
        if 8 <= start < position:
            prefix = self._video.read_bytes(position - 8, 3)  # "00d" matches 00dc and 00db
            chunks = self._iter_chunks(start)
            offsets = (offset for name, offset, size in chunks if size and name.startswith(prefix))
            next_offset = next((offset for offset in offsets if offset > start), None)
            if next_offset != position and not self._matches_index(packet, position):
                raise DamageError(f"unreadable data before byte {position}")
        return False

    def is_complete(self, packet_count: int) -> bool:
        """Also accept a file whose trailing empty chunks (repeated frames) reach the index."""
        names = (name for name, _, _ in self._iter_chunks(self._last_position))
        return super().is_complete(packet_count) or (packet_count > 0 and b"idx1" in names)

    def _matches_index(self, packet: av.Packet, position: int) -> bool:
        """Return whether the file has a complete index that gives ``packet`` the same DTS."""
        index = self._video.stream.index_entries
        if not (len(index) and 0 < self._video.stream.frames <= index[-1].timestamp + 1):
            return False
        row = index.search_timestamp(packet.dts, any_frame=True)
        return row >= 0 and (index[row].timestamp, index[row].pos + 8) == (packet.dts, position)

    def _iter_chunks(self, position: int) -> Iterator[tuple[bytes, int, int]]:
        """Yield each chunk's ID, payload offset and size, up to the first invalid header."""
        while len(header := self._video.read_bytes(position - 8, 9)) == 9:
            if not self._CHUNK_ID.match(header):
                header, position = header[1:], position + 1  # most muxers pad a chunk of odd size
            if not self._CHUNK_ID.match(header):
                return
            name, size = struct.unpack_from("<4sI", header)
            yield name, position, size
            position += 8 + (4 if name in (b"LIST", b"RIFF") else size)  # these nest chunks
