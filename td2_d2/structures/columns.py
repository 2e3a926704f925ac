"""Named arrays with a common row count, such as the additional features of objects."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..errors import InputError

Columns = dict[str, np.ndarray]


def check_rows(columns: Columns, row_count: int, unit: str) -> None:
    """Raise a ValueError if a column has an unexpected number of rows.

    Args:
        columns: the arrays to check.
        row_count: the expected length of each.
        unit: what the rows represent, such as "objects", for the error message.
    """
    for name, column in columns.items():
        if len(column) != row_count:
            raise ValueError(f"{name!r} has {len(column)} rows for {row_count} {unit}")


def take_rows(columns: Columns, rows: np.ndarray) -> Columns:
    """Return the selected rows of each column.

    Args:
        columns: the arrays to index.
        rows: a boolean mask, or row indices.
    """
    return {name: column[rows] for name, column in columns.items()}


def cat_columns(tables: Sequence[Columns], row_counts: Iterable[int]) -> Columns:
    """Concatenate tables by row. A column that a table lacks is filled with NaN.

    Args:
        tables: the columns of each table.
        row_counts: the number of rows in each table.
    """
    examples = {name: column for table in tables for name, column in table.items()}
    chunks: dict[str, list[np.ndarray]] = {name: [] for name in examples}
    for table, row_count in zip(tables, row_counts):
        for name, example in examples.items():
            shape, chunk = (row_count, *example.shape[1:]), table.get(name)
            if chunk is None:
                chunk = np.full(shape, np.nan, np.result_type(example, np.float32))
            elif chunk.shape != shape:
                raise InputError(
                    f"the feature {name!r} has length {np.prod(chunk.shape[1:])} in one video and "
                    f"{np.prod(shape[1:])} in another; use the same length in all videos"
                )
            chunks[name].append(chunk)
    return {name: np.concatenate(column) for name, column in chunks.items()}
