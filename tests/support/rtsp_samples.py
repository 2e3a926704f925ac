"""A minimal RTSP camera on loopback: H.264 over TCP with Basic auth (RFC 2326, RFC 6184)."""

import base64
import socket
import struct
import threading
import time
from contextlib import suppress
from fractions import Fraction

import av

USER, PASSWORD = "admin", "s3cret-word"
_SDP = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
)


def _encode_images(images, fps):
    """Yield each image's NAL units."""
    codec = av.CodecContext.create("libx264", "w")
    codec.height, codec.width = images[0].shape[:2]
    codec.pix_fmt, codec.time_base, codec.framerate = "yuv420p", Fraction(1, fps), fps
    codec.options = {"tune": "zerolatency", "crf": "10", "threads": "1"}
    for number, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(image, "bgr24").reformat(format="yuv420p")
        frame.pts = number
        (packet,) = codec.encode(frame)
        yield [unit.rstrip(b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]]


class MockRtspCamera:
    """Streams the next image list of ``scenes`` to each connection in real time, then closes it."""

    def __init__(self, scenes, fps=10):
        self._scenes, self._fps = [list(_encode_images(images, fps)) for images in scenes], fps
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.host = f"127.0.0.1:{self._socket.getsockname()[1]}"
        self.address = f"rtsp://{USER}:{PASSWORD}@{self.host}/live?token={PASSWORD}"
        self.connection_count = 0
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept_connections(self):
        with suppress(OSError):  # the server socket was closed
            while True:
                with self._socket.accept()[0] as client, suppress(OSError):
                    self.connection_count += 1
                    if self._scenes and self._handle_requests(client):
                        self._stream_frames(client, self._scenes.pop(0))

    def _handle_requests(self, client):
        """Answer the client's requests, and return whether it reached PLAY."""
        credentials = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        with client.makefile() as lines:
            while request := list(iter(lambda: lines.readline().strip(), "")):
                method, fields = request[0].split()[0], dict(f.split(": ", 1) for f in request[1:])
                status, body, headers = "200 OK", "", ["Session: 1"]
                if fields.get("Authorization") != f"Basic {credentials}":
                    status, headers = "401 Unauthorized", ['WWW-Authenticate: Basic realm="camera"']
                elif method == "DESCRIBE":
                    body, headers = _SDP, [f"Content-Length: {len(_SDP)}"]
                elif method == "SETUP":
                    headers.append("Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
                reply = [f"RTSP/1.0 {status}", f"CSeq: {fields['CSeq']}", *headers, "", body]
                client.sendall("\r\n".join(reply).encode())
                if method == "PLAY" and status == "200 OK":
                    return True
        return False

    def _stream_frames(self, client, frames):
        sequence_number, start_time = 0, time.monotonic()
        for number, units in enumerate(frames):
            time.sleep(max(0, start_time + number / self._fps - time.monotonic()))
            for unit in units:
                sequence_number, payload_type = sequence_number + 1, 96 | 128 * (unit is units[-1])
                packet = struct.pack(
                    "!BBHII", 128, payload_type, sequence_number, number * 90_000 // self._fps, 1
                )
                client.sendall(struct.pack("!cBH", b"$", 0, len(packet + unit)) + packet + unit)
