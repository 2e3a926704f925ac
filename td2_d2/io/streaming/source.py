"""A frame source for live inputs, which drops frames if the consumer is too slow."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from queue import Empty, Full, Queue
from typing import Any

import numpy as np

from ...errors import InputError, prefix_input_errors
from ..video.display import DisplayConverter
from ..video.sources import Frame, FrameSource
from .address import LiveAddress
from .decoding import LiveClock, iter_decoded_frames, open_live_stream

logger = logging.getLogger(__name__)

_BACKLOG_SECONDS = 1.5  # the queue's capacity; when it is full, the oldest frame is dropped
_MIN_RETRY_DELAY, _MAX_RETRY_DELAY = 0.5, 4.0  # seconds between reconnection attempts
_WARNING_INTERVAL_SECONDS = 30.0  # between warnings about dropped frames
_POLL_INTERVAL_SECONDS = 0.05
_DEFAULT_FPS = 30.0  # if the stream declares no plausible rate


def _run_in_background[T](function: Callable[[], T]) -> Future[T]:
    """Run ``function`` in a daemon thread.

    A blocking FFmpeg call ignores Ctrl-C, and a thread pool would delay the exit.
    """
    future = Future[T]()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future


class LiveVideo(FrameSource):
    """Connects on construction and is readable once. A thread decodes ahead of the consumer.

    Attributes:
        began: the Unix time at which the first frame arrived.
        dropped: the number of selected frames that were dropped to keep up.
    """

    is_video = True
    fps: float

    def __init__(self, address: LiveAddress) -> None:
        self._address, self.path = address, Path(address.name)
        self._display: DisplayConverter | None = None
        self._is_stopped, self._is_connected = False, False
        self._producer: Future[None] | None = None
        self.dropped_frame_count, self._next_warning_time = 0, -math.inf
        self._decoded_frames = self._decode_with_retries()
        self._first_frame = _run_in_background(partial(next, self._decoded_frames)).result()
        self.start_time, self._origin = time.time(), time.monotonic()

    @property
    def name(self) -> str:
        return self._address.name

    @property
    def has_ended(self) -> bool:
        """Whether no more frames will be yielded."""
        if self._is_stopped or self._producer is None or not self._producer.done():
            return self._is_stopped
        return self._queue.empty() and self._producer.exception() is None

    def stop(self) -> None:
        """End the iteration as if the input had ended. Safe to call from a signal handler."""
        self._is_stopped = True

    def close(self) -> None:
        self.stop()
        if self._producer is None:
            self._decoded_frames.close()
        else:
            wait([self._producer], 1)  # the thread may be blocked on an idle input
        if self.dropped_frame_count:
            logger.warning(
                f"{self.name}: {self.dropped_frame_count} frames were dropped in all, to keep up."
            )

    def _read_connection(
        self, clock: LiveClock
    ) -> Iterator[tuple[float, Callable[[], np.ndarray]]]:
        with open_live_stream(self._address) as stream:
            clock.reset_offset()
            for frame in iter_decoded_frames(stream):
                if self._display is None:  # later frames are resized to this one's size
                    self._display = DisplayConverter(frame, stream.sample_aspect_ratio)
                    self.width, self.height = self._display.size
                    rate = float(stream.guessed_rate or 0)
                    self.fps = rate if 0 < rate <= 240 else _DEFAULT_FPS
                elif not self._is_connected:
                    logger.warning(f"{self.name}: connected again.")
                self._is_connected = True
                yield clock.assign_time(frame.time), partial(self._display, frame)
                if self._is_stopped:
                    return
        if self._display is None:
            raise InputError("the input ended before its first frame; check that it sends video")

    def _decode_with_retries(self) -> Generator[tuple[float, Callable[[], np.ndarray]]]:
        """Yield lazy frames. After the first frame, reconnect to any input but a pipe."""
        clock, retry_delay = LiveClock(), _MIN_RETRY_DELAY
        while not self._is_stopped:
            try:
                with prefix_input_errors(self.name):
                    yield from self._read_connection(clock)
            except InputError:
                if self._display is None or self._address.input_type == "pipe":
                    raise
            if self._address.input_type == "pipe" or self._is_stopped:
                return
            if self._is_connected:
                logger.warning(f"{self.name}: the connection is lost; reconnecting.")
                self._is_connected, retry_delay = False, _MIN_RETRY_DELAY
            time.sleep(retry_delay)
            retry_delay = min(2 * retry_delay, _MAX_RETRY_DELAY)

    def _iter_lazy_frames(self) -> Generator[tuple[float | None, Callable[[], np.ndarray]]]:
        with closing(self._decoded_frames):
            yield from chain([self._first_frame], self._decoded_frames)

    def _enqueue_frame(self, frame: Frame) -> None:
        """Enqueue ``frame``. A pipe that is faster than real time blocks instead of dropping."""
        due_time = self._origin + (frame.time or 0) if self._address.input_type == "pipe" else 0
        while self._queue.full() and time.monotonic() < due_time and not self._is_stopped:
            time.sleep(_POLL_INTERVAL_SECONDS)
        if self._queue.full() and not self._is_stopped:
            with suppress(Empty):
                self._queue.get_nowait()
                self.dropped_frame_count += 1
        with suppress(Full):
            self._queue.put_nowait(frame)
        if (
            self.dropped_frame_count
            and self._queue.full()
            and time.monotonic() > self._next_warning_time
        ):
            self._next_warning_time = time.monotonic() + _WARNING_INTERVAL_SECONDS
            logger.warning(
                f"{self.name}: falling behind; {self.dropped_frame_count} frames dropped so far."
            )

    def _fill_queue(self, frames: Iterator[Frame]) -> None:
        for frame in frames:
            self._enqueue_frame(frame)

    def iter_frames(self, *args: Any, **selection: Any) -> Iterator[Frame]:
        """Yield frames until the input ends or its connection is lost.

        Unless ``has_ended``, call this again for the frames after the reconnection. The first
        call's selection applies; see ``FrameSource.frames``.
        """
        if self._producer is None:
            rate = min(selection.get("rate") or math.inf, self.fps / selection.get("step", 1))
            self._queue = Queue[Frame](math.ceil(_BACKLOG_SECONDS * rate))
            self._producer = _run_in_background(
                partial(self._fill_queue, super().iter_frames(*args, **selection))
            )
        has_yielded = False
        while not self.has_ended:
            try:
                frame = self._queue.get(timeout=_POLL_INTERVAL_SECONDS)
            except Empty:
                if has_yielded and (self._producer.done() or not self._is_connected):
                    return  # defer any error to the next call, so these frames are processed
                if self._producer.done() and self._queue.empty():
                    self._producer.result()
            else:
                has_yielded = True
                yield frame
