"""Helpers that create a labeling session and run ``td2 label``'s server in a thread."""

import threading
from contextlib import contextmanager

from td2_d2.io.tracks.reader import TrackFormat
from td2_d2.labeling.proposals import Proposer
from td2_d2.labeling.server import start_server
from td2_d2.labeling.session import Session
from td2_d2.labeling.store import Store


def create_session(directory, model=None) -> Session:
    return Session(Store(directory, TrackFormat()), Proposer(model, {}))


@contextmanager
def serve_directory(directory, model=None):
    """Serve ``directory`` on a free loopback port, and yield the URL of the page."""
    server, url = start_server(session := create_session(directory, model), 0)
    thread = threading.Thread(target=server.serve_forever, args=[0.02])
    thread.start()
    try:
        yield url
    finally:
        server.shutdown()
        thread.join()
        session.close()
