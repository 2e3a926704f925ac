"""Index arithmetic for flat tables with grouped rows."""

import numpy as np


def find_first_true(mask: np.ndarray) -> int | None:
    """Return the index of the first true element of ``mask``, or None."""
    return int(mask.argmax()) if mask.any() else None


def concatenate_ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the concatenation of ``arange(start, start + count)`` for each range.

    Args:
        starts, counts: (N,) the first value and the length of each range.
    """
    return np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)


def split_into_chunks(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """Split an array into consecutive chunks.

    Args:
        rows: the array to split along its first axis.
        size: the rows per chunk. The last chunk may be shorter.
    """
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def renumber_rows(keep: np.ndarray) -> np.ndarray:
    """Return each row's index among the rows in the mask ``keep``, or -1 if it is dropped."""
    return np.where(keep, np.cumsum(keep) - 1, -1)


def join_on_keys(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices (i, j) of all ``left[i] == right[j]``, ordered by i and then j.

    Args:
        left, right: one-dimensional arrays of keys, which need not be sorted or unique.
    """
    order = np.argsort(right, kind="stable")
    ordered = right[order]
    starts = np.searchsorted(ordered, left, "left")
    counts = np.searchsorted(ordered, left, "right") - starts
    return np.repeat(np.arange(len(left)), counts), order[concatenate_ranges(starts, counts)]


def find_rows_by_value(column: np.ndarray, values: np.ndarray) -> list[np.ndarray]:
    """Return, for each value, the ascending rows at which a column equals it.

    Args:
        column: (N,) the array to search.
        values: the values to find.
    """
    order = np.argsort(column, kind="stable")
    ordered = column[order]
    starts, stops = np.searchsorted(ordered, values), np.searchsorted(ordered, values, "right")
    return [order[start:stop] for start, stop in zip(starts.tolist(), stops.tolist())]


def find_run_starts(*columns: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that differ from the previous row in any column."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def compute_index_in_run(starts: np.ndarray) -> np.ndarray:
    """Return each row's zero-based index in its run. ``starts`` masks each run's first row."""
    rows = np.arange(len(starts))
    return rows - np.maximum.accumulate(rows * starts)
