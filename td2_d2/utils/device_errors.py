"""Classifying device errors, without importing torch."""

import re

_OUT_OF_MEMORY = re.compile(
    r"out of memory|can(no|')t allocate memory|bad_alloc|_ALLOC(ATION)?_FAILED", re.IGNORECASE
)


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message, omitting CUDA's debugging advice."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an allocation failed; torch does not always raise ``OutOfMemoryError``."""
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


def format_out_of_memory_error(error: BaseException) -> str | None:
    """Return a message with the cause and a hint, or None for any other error."""
    if not is_out_of_memory(error):
        return None
    return (
        f"out of memory ({get_first_line(error)}); stop other programs that use the device, or "
        "lower MODEL.DETECTOR.BATCH, INPUT.MIN_SIZE_TEST or, in training, SOLVER.IMS_PER_BATCH or "
        "INPUT.WINDOW"
    )
