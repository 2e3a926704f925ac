"""Label and correct a directory of videos in the browser. Every change is saved immediately."""

import argparse
import webbrowser
from pathlib import Path

from ..errors import InputError
from .main import add_import_option
from .track_options import add_track_options, build_track_format


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="a directory of videos, or one with videos/")
    add(
        "--model",
        metavar="DIR",
        help="the model that proposes spans (default: starter, for new videos)",
    )
    add("--detector", metavar="NAME", help="the object detector for videos that have no tracks")
    add("--objects", metavar="A,B", help="additional object classes to detect, as text prompts")
    add("--relations", metavar="A,B", help="the predicates to propose, as text prompts")
    add(
        "--port",
        type=int,
        default=0,
        metavar="N",
        help="port on 127.0.0.1 (default: any free port)",
    )
    add("--no-browser", action="store_true", help="print the URL without opening a browser")
    add_import_option(parser)
    add_track_options(parser)


def run(args: argparse.Namespace) -> None:
    from ..labeling.proposals import Proposer
    from ..labeling.server import start_server
    from ..labeling.session import Session
    from ..labeling.store import Store
    from ..utils.lock import lock_directory

    if not args.directory.is_dir():
        raise InputError(f"{args.directory}: not a directory; pass the directory of your videos")
    if not 0 <= args.port < 2**16:
        raise InputError(f"--port must be from 0 to {2**16 - 1}, got {args.port}")
    options = {name: getattr(args, name) for name in ("detector", "objects", "relations")}
    proposer = Proposer(args.model, options)
    if args.model or any(options.values()):
        _ = proposer.predictor  # load it here, so that invalid options fail early
    with lock_directory(args.directory, "use its page"):
        session = Session(Store(args.directory, build_track_format(args)), proposer)
        server, url = start_server(session, args.port)
        print(f"Label at {url}\nEvery change is saved at once. Ctrl-C ends this.", flush=True)
        if not args.no_browser:
            webbrowser.open(url)
        try:
            server.serve_forever()
        finally:
            session.close()
    print(f"\nNext: td2 prepare labels {args.directory} --output prepared")
