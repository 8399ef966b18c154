"""Serve a page, a WSGI app or an ASGI app, such as Shiny's, behind an Entrance."""

from __future__ import annotations

import contextlib
import io
import json
import mimetypes
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..._system.loopback import Refusal, Request, Response, Server
from .data import plain
from .entrance import Entrance

Handler = Callable[[Request], Response]
_MAX_UPLOAD_BYTES = 64 * 1024 * 1024
_FRAMING = ("Content-Length", "Transfer-Encoding", "Connection")
_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".css": "text/css"}

errors: list[Exception] = []  # the latest that a request raised


def serve(handle: Handler, check: Entrance) -> int:
    """Serve a handler on loopback behind the token check, and return the port."""
    server = Server(
        lambda request: check.redirect(request) or handle(request),
        authenticate=check.admit,
        max_bytes=_MAX_UPLOAD_BYTES,
    )
    check.listens_on(server.port)
    return server.port


def page(entry: str, data: dict[str, Any]) -> Handler:
    """Return a handler for a static page. It serves only the files that exist now, and the data."""
    files = {path.as_posix(): path for path in Path().rglob("*") if path.is_file()}
    texts = {name: json.dumps(plain(node)) for name, node in data.items()}
    made = {f"data/{name}.json": text for name, text in texts.items()}
    members = ", ".join(f"[{json.dumps(name)}]: {text}" for name, text in texts.items())
    made["data.js"] = f"var data = {{{members}}};\n"

    def handle(request: Request) -> Response:
        name = unquote(request.path).lstrip("/") or entry
        if name.endswith("/"):
            name += "index.html"
        if name not in files and name not in made:
            raise Refusal(404, "not_found", "This version has no such file.")
        body = files[name].read_bytes() if name in files else made[name].encode()
        kind = _TYPES.get(Path(name).suffix) or mimetypes.guess_type(name)[0] or "text/plain"
        if kind.startswith("text/"):
            with contextlib.suppress(UnicodeDecodeError):  # a false label would overrule its own
                body.decode("utf-8")
                kind += "; charset=utf-8"
        return Response(body, type=kind)

    return handle


def wsgi(app: Callable[..., Iterable[bytes]]) -> Handler:
    """Return a handler that calls a WSGI app."""

    def handle(request: Request) -> Response:
        try:
            return _call(app, request)
        except Exception as error:
            errors[:] = [error]
            traceback.print_exc()
            raise

    return handle


def _call(app: Callable[..., Iterable[bytes]], request: Request) -> Response:
    response = Response(status=0)
    written: list[bytes] = []

    def start_response(status: str, headers: list[tuple[str, str]], info: Any = None) -> Any:
        response.status = int(status.split()[0])
        given: dict[str, list[str]] = {}
        for name, value in headers:
            given.setdefault(name.title(), []).append(value)
        response.cookies = given.pop("Set-Cookie", [])
        response.headers |= {k: ", ".join(v) for k, v in given.items() if k not in _FRAMING}
        return written.append

    result = app(_environ(request), start_response)

    def pieces() -> Generator[bytes, None, None]:
        try:
            for piece in result:
                if not isinstance(piece, bytes):
                    raise TypeError("A WSGI app returns a list of bytes, such as [text.encode()].")
                yield piece
        finally:
            getattr(result, "close", lambda: None)()

    def body() -> Iterator[bytes]:
        yield b"".join([*written, first])
        yield from rest

    rest = pieces()
    first = next(rest, b"")  # a generator calls start_response only now
    if not response.status:
        raise TypeError("The app did not call start_response(status, headers).")
    if response.status in (204, 304):  # these have no body, not even an empty chunk
        rest.close()
    else:
        response.body = body()
    return response


def _environ(request: Request) -> dict[str, Any]:
    headers = {name.upper().replace("-", "_"): text for name, text in request.headers.items()}
    host, _, port = request.headers["host"].rpartition(":")
    return {
        **{k if k.startswith("CONTENT_") else f"HTTP_{k}": text for k, text in headers.items()},
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote(request.path, "latin-1"),
        "QUERY_STRING": request.raw_query,
        "SERVER_NAME": host,
        "SERVER_PORT": port,
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": "127.0.0.1",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(request.body),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
    }


def serve_asgi(app: Any, check: Entrance) -> int:
    """Serve an ASGI app and return the port. WebSockets need uvicorn, which comes with Shiny."""
    uvicorn = import_module("uvicorn")
    listener = socket.create_server(("127.0.0.1", 0))
    port: int = listener.getsockname()[1]
    check.listens_on(port)
    server = uvicorn.Server(uvicorn.Config(guarded(app, check), log_level="warning"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    return port


def guarded(app: Any, check: Entrance) -> Any:
    """Wrap an ASGI app in the token check."""

    async def answer(scope: dict[str, Any], receive: Any, send: Any) -> None:
        response = None if scope["type"] == "lifespan" else _check_token(scope, check)
        if response is None:
            try:
                await app(scope, receive, send)
            except Exception as error:
                # An app that does not support lifespan events says so by raising.
                errors[:] = [] if scope["type"] == "lifespan" else [error]
                raise
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close", "code": 1008})
        else:
            pairs = [*response.headers.items(), *(("set-cookie", x) for x in response.cookies)]
            headers = [(name.lower().encode(), text.encode("latin-1")) for name, text in pairs]
            start = {"type": "http.response.start", "status": response.status, "headers": headers}
            await send(start)
            await send({"type": "http.response.body", "body": response.body})

    return answer


def _check_token(scope: dict[str, Any], check: Entrance) -> Response | None:
    headers = {name.decode("latin-1"): text.decode("latin-1") for name, text in scope["headers"]}
    target = (scope["raw_path"] + b"?" + scope["query_string"]).decode("latin-1")
    request = Request(scope.get("method", "GET"), target, headers)
    try:
        check.admit(request)
    except Refusal as refusal:
        return Response(str(refusal).encode(), status=refusal.status)
    scope["headers"] = [(k.encode("latin-1"), v.encode("latin-1")) for k, v in headers.items()]
    return check.redirect(request)
