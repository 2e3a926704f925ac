"""Exception types for user errors, and the limits on input size."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

MAX_FRAME_SIDE = 16_384
MAX_OBJECTS_PER_FRAME = 500
MAX_PAIRS_PER_FRAME = 20_000
MAX_FEATURE_VALUES = 2**28  # per video: the object count times the total feature length
MAX_INTERPOLATED_BOXES = 20_000_000  # per video, interpolated between key frames
MAX_WEIGHTS = 2_000_000_000  # parameters per model
MAX_UNPACKED_BYTES = 2 * 2**30  # uncompressed size of one JSON document, such as a video's labels
MAX_GZIP_RATIO = 300  # labels compress about 10:1, or 100:1 for a static scene
MAX_BLANK_LINES = 100_000  # in a .jsonl file
MAX_YAML_BYTES = 2**20
MAX_YAML_VALUES = 100_000  # per file, with aliases expanded


class InputError(ValueError):
    """Invalid input. The message has the file, the location and a hint; ``td2`` exits with 2."""


class NotRegisteredError(InputError):
    """A config names a component whose code has not been imported."""


@contextmanager
def prefix_input_errors(location: object) -> Iterator[None]:
    """Prefix ``location`` to the message of any InputError raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{location}: {error}") from None


def redact_passwords(message: str) -> str:
    """Redact each RTSP URL in ``message`` that has more than a host."""
    return re.sub(r"(?i)(rtsps?):/++[^\s@/?]*[@/?]\S*", r"\1://...", message)


class MissingDependencyError(ImportError):
    """An optional dependency is missing or unusable. The message says how to install it."""


def format_names(names: Sequence[str], max_count: int = 8) -> str:
    """Join names with commas for a message.

    Args:
        names: the names to list.
        max_count: the number to include; the remainder is reported as a count.
    """
    suffix = f" and {len(names) - max_count:,} more" if names[max_count:] else ""
    return ", ".join(names[:max_count]) + suffix


class NotFiniteError(FloatingPointError):
    """A loss or a score is NaN or infinite. The message has the location; ``td2`` exits with 1."""
