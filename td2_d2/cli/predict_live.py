"""``td2 predict`` on a live input, or with ``--live``."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from ..inference.predictor import VideoPredictor
from ..io.streaming.address import LiveAddress
from ..io.streaming.recording import GraphRecording
from ..io.streaming.source import LiveVideo
from ..structures import VideoSceneGraph
from ..structures.spans.events import EventDetector, RelationEvent
from .signals import handle_signals


@contextmanager
def _stop_on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """Call ``stop`` on the first SIGINT or SIGTERM. A second signal interrupts the run."""
    with ExitStack() as stack:

        def handle_signal(*_: object) -> None:
            stack.close()
            stop()

        stack.enter_context(handle_signals(handle_signal, signal.SIGINT, signal.SIGTERM))
        yield


def _print_events(events: Iterable[RelationEvent], source: LiveVideo | Path) -> bool:
    """Print the events as JSON lines, and return False if the reader has closed the pipe."""
    for event in events:
        line = asdict(event)
        del line["stream_id"]  # a run has only one input
        if isinstance(source, LiveVideo):
            wall_time = datetime.fromtimestamp(source.start_time + line["time"], UTC)
            line["clock"] = wall_time.isoformat(timespec="milliseconds")
        try:
            print(json.dumps(line), flush=True)
        except BrokenPipeError:  # flushing the remaining buffer would fail again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return False
    return True


def _report_chunks(
    chunks: Iterable[VideoSceneGraph], source: LiveVideo | Path, args: argparse.Namespace
) -> None:
    """Record the chunks and print their events. Open relations are ended even after an error."""
    event_detector, recording = EventDetector(), args.output and GraphRecording(args.output)
    try:
        for chunk in chunks:
            if recording:
                recording.write(chunk)
            if args.live and not _print_events(event_detector.update(chunk), source):
                break
    finally:
        _print_events(event_detector.flush(), source)
        if recording and recording.has_started:
            recording.close()
            print(f"Wrote {args.output}", file=sys.stderr)


def run_live(
    args: argparse.Namespace, predictor: VideoPredictor, video: LiveAddress | Path
) -> None:
    """Predict a live input. Only the events' JSON lines go to the standard output.

    Args:
        args: the arguments of ``td2 predict``.
        predictor: predicts the video.
        video: a live address, or a file that is processed with the live look-ahead.
    """
    predictor.load_networks(detects=True)  # first, so that no frames pile up meanwhile
    print(predictor.describe_device(detects=True), file=sys.stderr)
    with ExitStack() as stack:
        source = LiveVideo(video) if isinstance(video, LiveAddress) else video
        if isinstance(source, LiveVideo):
            stack.enter_context(closing(source))
            stack.enter_context(_stop_on_signal(source.stop))
            print(f"Reading {source.name}, {source.width}x{source.height}.", file=sys.stderr)
        options = {name: getattr(args, name) for name in ("task", "rate", "start", "end")}
        _report_chunks(predictor.stream(source, live=True, **options), source, args)
