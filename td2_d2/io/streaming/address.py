"""Parsing the addresses of live inputs. This module has no slow imports."""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ...errors import InputError

STDIN = "-"
_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
# Camera URLs may have a password in the user info, path or query, so only the host is reported.
# An @ after a / or a = makes the end of the password ambiguous, so the pattern does not match.
_HOST = re.compile(r"(?:[^/=]*@)?([\w.-]+|\[[\w:.]+\])(:\d+)?(?:/[^@]*)?")


@dataclass(frozen=True)
class LiveAddress:
    """The address of a live input.

    Attributes:
        kind: the input type.
        name: the name for messages and outputs. It never contains a password.
        target: the path or URL to open.
    """

    input_type: Literal["pipe", "camera", "rtsp"]
    name: str
    target: str = field(repr=False)


def _parse_network_address(scheme: str, remainder: str) -> LiveAddress:
    host = _HOST.fullmatch(remainder)
    name = f"{scheme}://{''.join(host.groups('')) if host else '...'}"
    if scheme not in ("rtsp", "rtsps"):
        raise InputError(
            f"{name}: unsupported scheme {scheme!r}, expected rtsp:// or rtsps://; save the video "
            "to a file, or pipe it in through FFmpeg"
        )
    return LiveAddress("rtsp", name, f"{scheme}://{remainder}")


def parse_live_address(argument: str) -> LiveAddress | None:
    """Parse a user-supplied input argument. Return None for a file or a directory.

    Never pass a string read from a file: the file could then open a camera or a connection.
    """
    if scheme := _SCHEME.match(argument):
        return _parse_network_address(scheme[1].lower(), argument[scheme.end() :])
    if argument == STDIN:
        return LiveAddress("pipe", "stdin", argument)
    path = Path(argument)
    if path.is_fifo():
        return LiveAddress("pipe", path.name, argument)
    if path.is_char_device():
        return LiveAddress("camera", path.name, argument)
    if argument.isdecimal() and not path.exists():
        device = argument if sys.platform == "darwin" else f"/dev/video{argument}"
        return LiveAddress("camera", f"camera {argument}", device)
    return None
