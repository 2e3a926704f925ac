"""Tuning glibc malloc to reuse freed memory."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters


def keep_freed_memory() -> None:
    """Stop glibc from returning large freed blocks to the OS, which causes page faults on reuse.

    The setting is process-wide, so only the commands call this.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)  # the maximum that glibc allows
        mallopt(_TRIM_THRESHOLD, 2**31 - 1)
