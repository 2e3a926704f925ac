"""Temporary signal handlers."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def handle_signals(handler: Callable[..., None], *signals: signal.Signals) -> Iterator[None]:
    """Install a signal handler, and restore the previous handlers on exit.

    Args:
        handler: called with the signal number and the stack frame.
        signals: the signals to handle.
    """
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # no other receives signals
            for signal_number in signals:
                stack.callback(signal.signal, signal_number, signal.signal(signal_number, handler))
        yield
