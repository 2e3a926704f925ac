"""Streaming stages, and the pipeline that chains them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple


class Lookahead(NamedTuple):
    """The number of later frames that the stages may wait for before they emit a frame.

    It is the only difference between the pipelines of a file and of a live input.

    Attributes:
        tracking: for the tracker, which confirms new tracks with later frames.
        other: for batching, windows and span selection: ``math.inf`` or 0.
    """

    tracking: int
    other: float

    def limit_batch_size(self, batch_size: int) -> int:
        """Return the largest batch size up to ``batch_size`` that this look-ahead allows."""
        return int(min(batch_size, self.other + 1))


class Stage[Input, Output]:
    """One step of a pipeline. It holds the state of one video, and knows nothing of later stages.

    Both methods may be generators, so the caller must exhaust each result before the next call.
    """

    def update(self, item: Input, /) -> Iterable[Output]:
        """Process the next item, and return the outputs that are now complete."""
        raise NotImplementedError

    def flush(self) -> Iterable[Output]:
        """Return the remaining outputs at the end of the input."""
        return ()

    def process_all(self, items: Iterable[Input]) -> Iterator[Output]:
        """Yield the outputs for a whole input, each as soon as it is complete."""
        for item in items:
            yield from self.update(item)
        yield from self.flush()


class MapStage[Input, Output](Stage[Input, Output]):
    """Applies a function to each item."""

    def __init__(self, function: Callable[[Input], Output]) -> None:
        self._function = function

    def update(self, item: Input) -> Iterable[Output]:
        return (self._function(item),)


class FlatMapStage[Input, Output](Stage[Input, Output]):
    """Applies a function that returns any number of outputs to each item."""

    def __init__(self, function: Callable[[Input], Iterable[Output]]) -> None:
        self._function = function

    def update(self, item: Input) -> Iterable[Output]:
        return self._function(item)


class BatchStage[Item](Stage[Item, list[Item]]):
    """Groups items into lists of ``batch_size``. The last list may be shorter."""

    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._batch: list[Item] = []

    def update(self, item: Item) -> Iterable[list[Item]]:
        self._batch.append(item)
        return self.flush() if len(self._batch) >= self._batch_size else ()

    def flush(self) -> Iterable[list[Item]]:
        batch, self._batch = self._batch, []
        return (batch,) if batch else ()


class Pipeline(Stage[Any, Any]):
    """A list of stages, each of which receives the outputs of the previous one.

    Args:
        stages: in the order of processing.
        lock: held while the stages compute, if they share networks with other threads' pipelines.
    """

    def __init__(self, stages: Sequence[Stage], lock: AbstractContextManager | None = None) -> None:
        self._stages, self._lock = stages, lock or nullcontext()

    def _propagate(self, items: Iterable[Any], index: int) -> Iterator[Any]:
        """Pass ``items`` through the stages from ``index`` on, depth first to bound the memory."""
        if index == len(self._stages):
            yield from items
            return
        for item in items:
            yield from self._propagate(self._stages[index].update(item), index + 1)

    def _iter_locked(self, outputs: Iterator[Any]) -> Iterator[Any]:
        while True:
            with self._lock:
                output = next(outputs, None)
            if output is None:
                return
            yield output

    def update(self, item: Any) -> Iterator[Any]:
        return self._iter_locked(self._propagate((item,), 0))

    def flush(self) -> Iterator[Any]:
        return self._iter_locked(
            output
            for index, stage in enumerate(self._stages)
            for output in self._propagate(stage.flush(), index + 1)
        )
