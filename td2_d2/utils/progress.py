"""Progress bars, which appear only for work that takes over two seconds."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def create_progress_bar(
    items: Iterable[Any] | None,
    label: str,
    unit: str,
    total: int | None = None,
    hidden: bool = False,
) -> tqdm:
    """Return a progress bar that refreshes often on a terminal and rarely in a log file.

    Args:
        items: the iterable to wrap, or None to call ``update`` manually.
        label: the text before the bar.
        unit: the name of one item.
        total: the item count; by default ``len(items)``, if defined.
        hidden: disable all output.
    """
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(items, label, total, unit=unit, delay=2, mininterval=interval, disable=hidden)
