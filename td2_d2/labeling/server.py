"""The HTTP server of ``td2 label``. It listens on loopback and accepts only same-origin edits."""

import io
import secrets
from collections.abc import Callable
from concurrent.futures import wait
from html import escape
from typing import Any

import msgspec
from werkzeug import Request, Response
from werkzeug.exceptions import Forbidden, HTTPException, NotFound
from werkzeug.routing import Map, Rule
from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server
from werkzeug.utils import redirect, send_file

from ..errors import InputError
from ..utils.file_io import decode_json
from ..visualize.page import write_html
from .session import AnyEdit, Session, StaleRevisionError

HOST = "127.0.0.1"
_PREPARE_TIMEOUT = 2  # seconds to wait for a clip before serving a self-reloading notice
_MAX_REQUEST_BYTES = 2**24
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NOTICE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>td2 label</title>{reload}
<link rel="icon" href="data:,"><body style="font: 16px system-ui, sans-serif; margin: 3rem">
<h1>{name}</h1><p>{text}</p><p><a href="../{next}/">The next video</a></html>"""


class _EditRequest(msgspec.Struct):
    revision: str
    change: AnyEdit


class _QuietRequestHandler(WSGIRequestHandler):
    def log_request(self, *_: object) -> None:
        pass


def _build_json_response(value: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, mimetype="application/json")


class LabelApp:
    """The WSGI application.

    Every URL path starts with a secret token that other sites and other users cannot know. Videos
    are addressed by index, so no request contains a file path.
    """

    def __init__(self, session: Session) -> None:
        self._session, self.secret = session, secrets.token_urlsafe(24)
        self._routes = Map(
            [
                Rule("/<secret>/", endpoint=self._redirect_to_unlabeled),
                Rule("/<secret>/<int:index>/", endpoint=self._serve_page),
                Rule("/<secret>/<int:index>/media", endpoint=self._serve_media),
                Rule("/<secret>/<int:index>/edit", endpoint=self._handle_edit, methods=["POST"]),
            ]
        )

    def _redirect_to_unlabeled(self, request: Request) -> Response:
        """Redirect to the first video that has no labels."""
        store = self._session.store
        unlabeled = (i for i, video in enumerate(store.videos) if not store.rows.get(video.path))
        return redirect(f"{next(unlabeled, 0)}/")

    def _render_notice(self, index: int, text: str, reloads: bool) -> Response:
        videos = self._session.store.videos
        page = _NOTICE.format(
            reload='<meta http-equiv="refresh" content="0">' if reloads else "",
            name=escape(videos[index].name),
            text=escape(text),
            next=(index + 1) % len(videos),
        )
        return Response(page.encode(errors="replace"), mimetype="text/html")

    def _serve_page(self, request: Request, index: int) -> Response:
        session = self._session
        try:
            if not wait([future := session.request_clip(index)], _PREPARE_TIMEOUT).done:
                return self._render_notice(
                    index, "Preparing the video. The terminal shows the progress.", True
                )
            if future.exception():
                session.evict_clip(index)  # so that a reload retries
            data = session.get_page_data(index, future.result())
        except (InputError, OSError) as error:
            return self._render_notice(index, f"The video cannot be opened: {error}.", False)
        if index + 1 < len(session.store.videos):
            session.request_clip(index + 1)  # prefetch the next clip
        write_html(page := io.BytesIO(), data, edits=True)
        return Response(page.getvalue(), mimetype="text/html")

    def _serve_media(self, request: Request, index: int) -> Response:
        path = self._session.request_clip(index).result().media_path
        return send_file(path.absolute(), request.environ, "application/octet-stream")

    def _handle_edit(self, request: Request, index: int) -> Response:
        if request.origin != request.host_url.rstrip("/") or not request.is_json:
            raise Forbidden
        request.max_content_length = _MAX_REQUEST_BYTES
        try:
            body = decode_json(request.get_data(), _EditRequest)
            return _build_json_response(self._session.apply_edit(index, body.revision, body.change))
        except (InputError, OSError) as error:
            return _build_json_response(
                {"error": str(error)}, 409 if isinstance(error, StaleRevisionError) else 400
            )

    def _dispatch_request(self, request: Request) -> Response:
        # Checking the Host header prevents DNS rebinding.
        if request.host.partition(":")[0] not in (HOST, "localhost"):
            raise Forbidden
        endpoint, arguments = self._routes.bind_to_environ(request).match()
        secret, *index = (arguments[name] for name in ("secret", "index") if name in arguments)
        if not secrets.compare_digest(secret.encode(), self.secret.encode()):
            raise Forbidden("Open the URL that `td2 label` printed.")
        if index and index[0] >= len(self._session.store.videos):
            raise NotFound
        return endpoint(request, *index)

    def __call__(self, environ: Any, start_response: Callable[..., Any]) -> Any:
        try:
            response: Any = self._dispatch_request(Request(environ))
        except HTTPException as error:
            response = error.get_response(environ)
        response.headers.update(_HEADERS)
        return response(environ, start_response)


def start_server(session: Session, port: int) -> tuple[BaseWSGIServer, str]:
    """Return a listening server and its page's URL. The caller runs ``serve_forever``.

    Args:
        session: the labeling session to serve.
        port: the TCP port, or 0 for any free port.
    """
    app = LabelApp(session)
    server = make_server(HOST, port, app, threaded=True, request_handler=_QuietRequestHandler)
    return server, f"http://{HOST}:{server.port}/{app.secret}/"
