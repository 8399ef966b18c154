"""A threaded HTTP server on loopback, which refuses other hosts and other web pages."""

from __future__ import annotations

import contextlib
import hmac
import json
import os
import re
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

from .._core.concurrency import Cancel
from .._core.errors import ConfigError, expect
from .._core.schema import read_json
from . import secrets

MAX_REQUEST_BYTES = 4 * 1024 * 1024
_IDLE_SECONDS = 120
_LOCAL_HOST = re.compile(r"(?:127\.0\.0\.1|(?:[0-9a-f]{32}\.)?localhost|\[::1\])(?::\d+)?")


class RequestRefused(Exception):
    """Raise it in a handler to answer `{"error": {"code", "message"}}` with this status."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class ServerRequest:
    """An incoming request. `headers` has lower-case names, and `path` is percent-encoded."""

    def __init__(self, method: str, target: str, headers: dict[str, str]) -> None:
        self.method, self.headers = method, headers
        self.path, _, self.raw_query = target.partition("?")
        self.query = dict(parse_qsl(self.raw_query, keep_blank_values=True))
        self.body = b""
        self.caller: Any = None  # what `authenticate` returned

    @property
    def bearer(self) -> str:
        """The bearer token, or "" if there is none."""
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    def require_local(self) -> None:
        """Refuse a request whose Host is not loopback, or whose Origin is another page."""
        host = self.headers.get("host", "").lower()
        if not _LOCAL_HOST.fullmatch(host):
            raise RequestRefused(403, "forbidden", "Address this server as 127.0.0.1 or localhost.")
        if self.headers.get("origin", f"http://{host}").lower() != f"http://{host}":
            raise RequestRefused(403, "forbidden", "Requests from other web pages are refused.")

    def json(self) -> Any:
        """Return the body as JSON, or refuse the request."""
        try:
            return read_json(self.body)
        except ValueError:
            raise RequestRefused(400, "invalid", "The body is not JSON.") from None


class ServerResponse:
    """A reply. A body that is not bytes is streamed, and closed when either end disconnects."""

    def __init__(
        self,
        body: bytes | Iterable[bytes] = b"",
        *,
        status: int = 200,
        type: str = "text/plain; charset=utf-8",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.body, self.status = body, status
        self.headers = {"Content-Type": type, "Cache-Control": "no-store", **(headers or {})}
        self.cookies: list[str] = []  # Set-Cookie is the one header that cannot be joined


def json_response(value: Any, **options: Any) -> ServerResponse:
    """Return a response that holds `value` as JSON."""
    return ServerResponse(json.dumps(value).encode(), type="application/json", **options)


def event(data: Any, *, name: str | None = None, id: object = None) -> bytes:
    """Return one server-sent event that holds `data` as JSON."""
    fields = {"event": name, "id": id, "data": json.dumps(data)}
    return "".join(f"{k}: {v}\n" for k, v in fields.items() if v is not None).encode() + b"\n"


KEEP_ALIVE = b":\n\n"  # yield it while idle: only a write shows that the client has gone


def event_stream(events: Iterable[bytes], **options: Any) -> ServerResponse:
    """Return a response that streams server-sent events."""
    return ServerResponse(events, type="text/event-stream", **options)


def same_secret(given: str, expected: str) -> bool:
    """Compare two secrets in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode(errors="replace"))


class Server:
    """Listens at once, on 127.0.0.1. `handle(request)` runs on a thread for each connection.

    A request needs `token` as its bearer token, unless `authenticate(request)` is given: that
    sees the request before its body is read, and returns the caller, or something false for 401.
    """

    def __init__(
        self,
        handle: Callable[[ServerRequest], ServerResponse],
        *,
        port: int = 0,
        token: str | None = None,
        authenticate: Callable[[ServerRequest], Any] | None = None,
        max_bytes: int = MAX_REQUEST_BYTES,
    ) -> None:
        expect("port", port, type(port) is int and 0 <= port < 65536, "from 0 to 65535")
        self.token = token or os.urandom(24).hex()
        self.closing = Cancel()  # for handlers that wait
        self._handle, self._max_bytes = handle, max_bytes
        self._authenticate = authenticate or (lambda given: same_secret(given.bearer, self.token))
        self._connections: set[socket.socket] = set()
        try:
            self._listener = _Listener(("127.0.0.1", port), _RequestHandler)
        except OSError as error:
            raise ConfigError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another, or 0 for any."
            ) from None
        self._listener.owner = self
        self.port: int = self._listener.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._accept, name="peterlite-http", daemon=True)
        self._thread.start()

    def _accept(self) -> None:
        with self._listener:
            while not self.closing.is_set():
                self._listener.handle_request()

    def close(self) -> None:
        """Free the port and end every connection. A reply being written is let through."""
        if self.closing.is_set():
            return
        self.closing.set()
        with contextlib.suppress(OSError):  # wake the accepting thread, which does not poll
            socket.create_connection(("127.0.0.1", self.port), 1).close()
        self._thread.join(5)
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RD)

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _admit(self, request: ServerRequest) -> int:
        """Return the length of the body, or refuse the request."""
        if self.closing.is_set():
            raise RequestRefused(503, "closed", "The server has been closed.")
        request.require_local()
        request.caller = self._authenticate(request)
        if not request.caller:
            raise RequestRefused(
                401, "unauthorized", "Send the token: Authorization: Bearer TOKEN."
            )
        length = request.headers.get("content-length", "0")
        if "transfer-encoding" in request.headers or not re.fullmatch("[0-9]{1,18}", length):
            raise RequestRefused(411, "invalid", "Send the body with a Content-Length.")
        if int(length) > self._max_bytes:
            raise RequestRefused(413, "too_large", f"The body is over {self._max_bytes:,} bytes.")
        return int(length)


class _Listener(socketserver.ThreadingTCPServer):
    """The listening socket, which tracks its connections so that they can be closed."""

    owner: Server
    daemon_threads, request_queue_size = True, 128
    allow_reuse_address = sys.platform != "win32"  # there it would let a port be taken over

    def process_request(self, request: Any, client_address: Any) -> None:
        # Noted before its thread starts, or `close` could miss a connection that was just made.
        self.owner._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self.owner._connections.discard(request)
        super().close_request(request)


class _RequestHandler(BaseHTTPRequestHandler):
    """Passes the requests of one connection to the server's handler."""

    server: _Listener
    protocol_version, timeout, disable_nagle_algorithm = "HTTP/1.1", _IDLE_SECONDS, True

    def handle(self) -> None:
        """Serve requests until the client disconnects."""
        with contextlib.suppress(OSError):  # the client went away
            super().handle()

    def do_GET(self) -> None:
        """Answer a request of any method."""
        owner, admitted = self.server.owner, False
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            request = ServerRequest(self.command, self.path, headers)
            length = owner._admit(request)
            request.body = self.rfile.read(length)
            if len(request.body) < length:
                raise RequestRefused(400, "invalid", "The body was cut short.")
            admitted = True
            response = owner._handle(request)
        except Exception as error:
            if not isinstance(error, RequestRefused):
                error = RequestRefused(500, "internal", secrets.redact(repr(error)))
            body = {"error": {"code": error.code, "message": str(error)}}
            response = json_response(body, status=error.status)
        self._send(response, keep=admitted)
        if not admitted:
            self._discard_input()

    do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = do_GET

    def _send(self, response: ServerResponse, keep: bool) -> None:
        body = response.body
        framing = {"Transfer-Encoding": "chunked"}
        if isinstance(body, bytes):
            framing = {"Content-Length": str(len(body))}
        if not keep:
            framing["Connection"] = "close"
        try:
            self.send_response_only(response.status)
            cookies = (("Set-Cookie", cookie) for cookie in response.cookies)
            for name, value in (*{**response.headers, **framing}.items(), *cookies):
                self.send_header(name, re.sub(r"[\r\n]", " ", value))
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            if self.command != "HEAD":
                for piece in [body] if isinstance(body, bytes) else self._chunks(body):
                    self.wfile.write(piece)
        finally:
            if hasattr(body, "close"):
                body.close()

    def _chunks(self, body: Iterable[bytes]) -> Iterator[bytes]:
        for piece in filter(None, body):
            yield b"%x\r\n%b\r\n" % (len(piece), piece)
            if self.server.owner.closing.is_set():
                break
        yield b"0\r\n\r\n"

    def _discard_input(self) -> None:
        """Read and drop the rest of the input: closing on it would lose the client our answer."""
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(1)
        for _ in range(1024):
            if not self.connection.recv(65536):
                break

    def log_message(self, *_: Any, **__: Any) -> None:
        """Log nothing."""
