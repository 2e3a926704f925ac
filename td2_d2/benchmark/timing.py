"""Wall time and peak memory, and the table that reports them."""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from ..data.datasets.summary import format_text_table


class Row(msgspec.Struct):
    """One benchmark result. Times are seconds per ``unit``."""

    work: str
    unit: str
    seconds: float
    baseline: str = ""
    baseline_seconds: float | None = None
    ratio: float | None = None
    peak_mb: tuple[int, ...] = ()  # on the small input and on the large one

    def __post_init__(self) -> None:
        if self.baseline_seconds:
            self.ratio = self.baseline_seconds / self.seconds


class Cost(NamedTuple):
    seconds: float
    peak_mb: int


def time_function(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the minimum wall time of several calls, in seconds.

    Args:
        function: the code to time.
        repeats: the number of calls.
    """
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


class Baseline:
    """A baseline that is timed before and after each measurement.

    The smaller time is used, so a transient slowdown of the machine cannot inflate a ratio.
    """

    def __init__(self, measure: Callable[[], float]) -> None:
        self._measure, self._last_seconds = measure, measure()

    def measure_seconds(self) -> float:
        """Time the baseline again, and return the smaller of this time and the previous one."""
        before, self._last_seconds = self._last_seconds, self._measure()
        return min(before, self._last_seconds)


# A process's peak memory starts at its parent's, so a small intermediate process measures it.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call([sys.executable, "-m", "td2_d2", *sys.argv[1:]], stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def measure_command(*arguments: object) -> Cost:
    """Run ``td2`` in a subprocess, and return its wall time and peak memory."""
    command = [sys.executable, "-c", _MEASURE_SCRIPT, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise ChildProcessError(f"td2 {arguments[0]} failed: {process.stderr[-500:]}")
    seconds, peak = process.stdout.split()
    return Cost(float(seconds), int(peak) >> (20 if sys.platform == "darwin" else 10))


def build_marginal_row(
    work: str,
    costs: Sequence[Cost],
    sizes: Sequence[int],
    passes: int,
    stock: Baseline,
    unit: str = "frame",
) -> Row:
    """Return the marginal cost per unit between two input sizes, which excludes startup time.

    Args:
        work: the row's title.
        costs, sizes: the cost and the unit count of the small input and of the large one.
        passes, stock: the baseline for a unit is ``passes`` runs of the ``stock`` network.
        unit: the name of a unit.
    """
    seconds = (costs[1].seconds - costs[0].seconds) / (sizes[1] - sizes[0])
    peaks = tuple(cost.peak_mb for cost in costs)
    unit = f"a {unit}, {sizes[0]} to {sizes[1]}"
    return Row(
        work, unit, seconds, f"{passes} stock", passes * stock.measure_seconds(), peak_mb=peaks
    )


def format_rows(rows: Sequence[Row]) -> str:
    cells = [
        [
            row.work,
            f"{row.seconds:.3g} s",
            row.unit,
            f"{row.baseline}: {row.baseline_seconds:.3g} s" if row.ratio else "",
            f"{row.ratio:.1f}x" if row.ratio else "",
            " / ".join(map(str, row.peak_mb)),
        ]
        for row in rows
    ]
    return format_text_table([["Work", "Time", "For", "Baseline", "Ratio", "Peak MB"], *cells])
