"""The child process of an artifact: it serves a page, a WSGI app or an ASGI app behind a token."""

from __future__ import annotations

import builtins
import contextlib
import errno
import http.client
import inspect
import io
import itertools
import json
import mimetypes
import os
import re
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable
from importlib import import_module
from pathlib import Path
from typing import IO, Any, TypeVar
from urllib.parse import unquote
from wsgiref.handlers import SimpleHandler
from wsgiref.headers import Headers
from wsgiref.util import is_hop_by_hop

from ..._core.errors import PeterError, UsageError
from ..._system import jsonrpc
from ..._system.loopback import RequestRefused, Server, ServerRequest, ServerResponse, same_secret
from ..._system.processes import end_with_children, take_standard_streams
from . import versions
from .versions import decode, plain

Listener = TypeVar("Listener", Server, socket.socket)

_COOKIE_PREFIX = "peterlite_"
_KNOWS_SUBDOMAINS = re.compile("Chrome/|Firefox/")  # of localhost, without asking a name server
_PROBE = """<!doctype html><title>Opening</title>
<p>If this page stays, your browser cannot reach host names that end in .localhost, which keep the
artifact's token from other local servers. Open the same address in Chrome, Edge or Firefox.</p>
<script>fetch("http://%s/", {mode: "no-cors"}).then(() => location.reload())</script>
"""


class TokenCheck:
    """Checks each request for the token, which comes in the address and then in a cookie.

    A client sends a cookie to every port of its host, so one is set only under a secret host name.
    """

    def __init__(self, token: str) -> None:
        self.port = 0  # set once the server listens, before anyone is given the token
        self._token, self._name = token, f"{os.urandom(16).hex()}.localhost"
        self._arrived: set[str] = set()  # the browsers that have reached us under that name

    @property
    def _host(self) -> str:
        return f"{self._name}:{self.port}"

    def admit(self, request: ServerRequest) -> bool:
        """Raise RequestRefused unless the request has the token. Hide our cookies from the app."""
        request.require_local()
        headers = request.headers
        if headers["host"] == self._host:
            self._arrived.add(headers.get("user-agent", ""))
        cookies = [part.strip() for part in headers.get("cookie", "").split(";") if part.strip()]
        headers["cookie"] = "; ".join(x for x in cookies if not x.startswith(_COOKIE_PREFIX))
        parameters = request.raw_query.split("&")
        given = [request.bearer]
        given += [x.partition("=")[2] for x in parameters if x.startswith("token=")]
        # A page on another port counts as the same site, and may only link here.
        is_own = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        if is_own or headers.get("sec-fetch-dest") == "document":
            given += [x.partition("=")[2] for x in cookies if x.startswith(_COOKIE_PREFIX)]
        if not any(same_secret(token, self._token) for token in given):
            raise RequestRefused(
                401,
                "unauthorized",
                "Use the whole address, as artifacts() gives it, or Authorization: Bearer TOKEN.",
            )
        return True

    def redirect(self, request: ServerRequest) -> ServerResponse | None:
        """Take the token out of the query. A browser is sent to trade it for the cookie."""
        whole, ours = request.raw_query, f"token={self._token}"
        request.raw_query = query = "&".join(x for x in whole.split("&") if x != ours)
        if query == whole:
            return None
        path, headers = "/" + request.path.lstrip("/\\"), request.headers
        if headers["host"] == self._host:
            response = _moved_to(f"{path}?{query}" if query else path)
            cookie = f"{_COOKIE_PREFIX}token={self._token}; Path=/; HttpOnly; SameSite=Lax"
            response.cookies.append(cookie)
            return response
        browser = headers.get("user-agent", "")
        if not (browser.startswith("Mozilla/") and "text/html" in headers.get("accept", "")):
            return None  # a program, which sends the token each time
        if _KNOWS_SUBDOMAINS.search(browser) or browser in self._arrived:
            return _moved_to(f"http://{self._host}{path}?{whole}")
        # It may ask a name server, which could name any machine. So it tries without the token.
        probe, private = (_PROBE % self._host).encode(), {"Referrer-Policy": "no-referrer"}
        return ServerResponse(probe, status=403, type="text/html", headers=private)


def _moved_to(place: str) -> ServerResponse:
    return ServerResponse(status=307, headers={"Location": place})


def _listen_on_free_port(listen: Callable[[], Listener]) -> tuple[Listener, int]:
    """Call `listen` until it gets a port that is free on ::1 too. Return it with that port."""
    while True:
        listener = listen()
        port = listener.getsockname()[1] if isinstance(listener, socket.socket) else listener.port
        if _reserve_on_ipv6(port):
            return listener, port
        listener.close()


def _reserve_on_ipv6(port: int) -> bool:
    """Hold a port on ::1, where browsers try the secret host name first. False if it is taken."""
    try:
        with socket.socket(socket.AF_INET6) as reserved:
            reserved.bind(("::1", port))
            reserved.detach()  # it stays open until the process ends
    except OSError as error:
        return error.errno != errno.EADDRINUSE  # any other error means that there is no IPv6
    return True


Handler = Callable[[ServerRequest], ServerResponse]
_MAX_UPLOAD_BYTES = 64 * 1024 * 1024
_TYPES = {".js": "text/javascript", ".mjs": "text/javascript", ".css": "text/css"}

errors: list[Exception] = []  # the latest that a request raised


def serve_handler(handle: Handler, check: TokenCheck) -> int:
    """Serve a page or a WSGI app, and return the port."""

    def answer(request: ServerRequest) -> ServerResponse:
        return check.redirect(request) or handle(request)

    _, port = _listen_on_free_port(
        lambda: Server(answer, authenticate=check.admit, max_bytes=_MAX_UPLOAD_BYTES)
    )
    return port


def page(root: Path, entry: str, data: dict[str, Any]) -> Handler:
    """Return a handler for a static page. It serves only the files that exist now, and the data."""
    files = versions.files_in(root)
    del files[versions.MANIFEST]
    texts = {name: json.dumps(plain(node)) for name, node in data.items()}
    made = {f"data/{name}.json": _exact(text, '"{}"') for name, text in texts.items()}
    members = ", ".join(f"[{json.dumps(n)}]: {_exact(text, '{}n')}" for n, text in texts.items())
    made["data.js"] = f"var data = {{{members}}};\n"

    def handle(request: ServerRequest) -> ServerResponse:
        name = unquote(request.path).lstrip("/") or entry
        if name.endswith("/"):
            name += "index.html"
        if name not in files and name not in made:
            raise RequestRefused(404, "not_found", "This version has no such file.")
        body = files[name].read_bytes() if name in files else made[name].encode()
        kind = _TYPES.get(Path(name).suffix) or mimetypes.guess_type(name)[0] or "text/plain"
        if kind.startswith("text/"):
            with contextlib.suppress(UnicodeDecodeError):  # a false label would overrule its own
                body.decode("utf-8")
                kind += "; charset=utf-8"
        return ServerResponse(body, type=kind)

    return handle


_STRING_OR_HUGE = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|Infinity|(?<![\d.])-?\d{16,}(?![\d.e])')
_LARGEST_EXACT = 2**53 - 1


def _exact(text: str, long_integer: str) -> str:
    """Respell the numbers in JSON that a browser would change. `long_integer` is a format."""

    def respelled(found: re.Match[str]) -> str:
        token = found[0]
        if token == "Infinity":
            return "1e999"  # valid JSON, which is read as infinity
        if token.startswith('"') or abs(int(token)) <= _LARGEST_EXACT:
            return token
        return long_integer.format(token)

    return _STRING_OR_HUGE.sub(respelled, text)


def wsgi(app: Callable[..., Iterable[bytes]]) -> Handler:
    """Return a handler that calls a WSGI app."""

    def handle(request: ServerRequest) -> ServerResponse:
        try:
            return _WsgiCall(request).respond(app)
        except Exception as error:
            errors[:] = [error]
            traceback.print_exc()
            raise

    return handle


class _WsgiCall(SimpleHandler):
    """One request to a WSGI app. The server does the framing, and pulls the body from this."""

    os_environ: dict[str, str] = {}  # noqa: RUF012
    environ: dict[str, Any]
    status: str | None
    headers: Headers

    def __init__(self, request: ServerRequest) -> None:
        self._written = io.BytesIO()
        super().__init__(
            io.BytesIO(request.body), self._written, sys.stderr, _cgi_variables(request)
        )

    def respond(self, app: Callable[..., Iterable[bytes]]) -> ServerResponse:
        """Call the app, and return its response as soon as it has begun."""
        self.setup_environ()
        body = self._body(app(self.environ, self._start))
        next(body)
        assert self.status
        response = ServerResponse(status=int(self.status[:3]))
        given = {name.title(): self.headers.get_all(name) for name, _ in self.headers.items()}
        response.cookies = given.pop("Set-Cookie", [])
        response.headers |= {name: ", ".join(values) for name, values in given.items()}
        if response.status in (204, 304):  # these have no body, not even an empty chunk
            body.close()
        else:
            response.body = body
        return response

    def send_headers(self) -> None:
        self.headers_sent = True

    def _start(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        kept = [pair for pair in headers if not is_hop_by_hop(pair[0])]
        write = self.start_response(status, kept, exc_info)
        del self.headers["Content-Length"]
        return write

    def _body(self, result: Iterable[bytes]) -> Generator[bytes, None, None]:
        """Yield nothing once the headers are known, and then the pieces of the body."""
        try:
            # A generator calls start_response only when its first piece is taken.
            for number, piece in enumerate(itertools.chain(result, [b""])):
                if not self.status:
                    raise TypeError("The app did not call start_response(status, headers).")
                if not isinstance(piece, bytes):
                    raise TypeError("A WSGI app returns a list of bytes, such as [text.encode()].")
                self.write(piece)
                if number == 0:
                    yield b""
                yield self._written.getvalue()
                self._written.seek(0)
                self._written.truncate()
        finally:
            getattr(result, "close", lambda: None)()


def _cgi_variables(request: ServerRequest) -> dict[str, str]:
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
    }


def serve_asgi(app: Any, check: TokenCheck) -> int:
    """Serve an ASGI app, and return the port. WebSockets need uvicorn, which comes with Shiny."""
    uvicorn = import_module("uvicorn")
    server = uvicorn.Server(uvicorn.Config(guarded(app, check), log_level="warning"))
    listener, port = _listen_on_free_port(lambda: socket.create_server(("127.0.0.1", 0)))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    return port


def guarded(app: Any, check: TokenCheck) -> Any:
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


def _check_token(scope: dict[str, Any], check: TokenCheck) -> ServerResponse | None:
    headers = {name.decode("latin-1"): text.decode("latin-1") for name, text in scope["headers"]}
    target = (scope["raw_path"] + b"?" + scope["query_string"]).decode("latin-1")
    request = ServerRequest(scope.get("method", "GET"), target, headers)
    try:
        check.admit(request)
    except RequestRefused as refusal:
        return ServerResponse(str(refusal).encode(), status=refusal.status)
    scope["headers"] = [(k.encode("latin-1"), v.encode("latin-1")) for k, v in headers.items()]
    response = check.redirect(request)
    scope["query_string"] = request.raw_query.encode("latin-1")
    return response


_SHOWN_FRAMES = 6
_LOOK_SECONDS = 0.25


def main() -> None:
    """Serve the version that the parent names, until the parent ends or the version is undone."""
    orders, reports = take_standard_streams()
    sys.stdout = sys.stderr
    sys.dont_write_bytecode = True
    request = jsonrpc.decode(orders.readline())
    threading.Thread(target=_end_with, args=(orders,), daemon=True).start()
    order = request["params"]
    folder, number = Path(order["folder"]), order["number"]
    report = start(folder, number, order["token"])
    reports.write(jsonrpc.encode({"id": request["id"], "result": report}))
    reports.flush()
    while (versions.frozen(folder, number) / versions.MANIFEST).exists():  # undo removes it
        time.sleep(_LOOK_SECONDS)
    end_with_children()


def _end_with(parent: IO[bytes]) -> None:
    parent.read()
    end_with_children()


def start(folder: Path, number: int, token: str) -> dict[str, Any]:
    """Serve a version, and report the port or the error."""
    try:
        entry, data = versions.manifest(folder, number)["entry"], versions.read_data(folder, number)
        app = None
        if entry == "app.py":
            os.chdir(versions.working(folder, number))
            app = _load(data)
        is_asgi = any(map(inspect.iscoroutinefunction, (app, type(app).__call__)))
        check = TokenCheck(token)
        if is_asgi:
            check.port = serve_asgi(app, check)
        else:
            root = versions.frozen(folder, number)
            check.port = serve_handler(page(root, entry, data) if app is None else wsgi(app), check)
        _try_front_page(check.port, token)
        if is_asgi and type(app).__module__.startswith("shiny."):
            _try_shiny_session(check.port, token)
    except (Exception, SystemExit) as error:
        return _explained(error, os.path.realpath(versions.working(folder, number)) + os.sep)
    return {"port": check.port}


def _load(data: dict[str, Any]) -> Any:
    # As builtins, the names reach every module of the app, and Shiny Express's own namespaces.
    vars(builtins).update({name: decode(node) for name, node in data.items()})
    sys.path.insert(0, os.getcwd())
    if b"express" in (source := Path("app.py").read_bytes()) and b"shiny" in source:
        express = import_module("shiny.express")
        if express.is_express_app("app.py", os.getcwd()):
            return express.wrap_express_app(Path("app.py").resolve())
    sys.modules.pop("app", None)  # a package of that name may have vendored us
    names = vars(import_module("app"))
    app = names.get("app", names.get("application"))
    if not callable(app):
        raise UsageError("app.py must define `app`, a WSGI or Shiny app, and not run it itself.")
    return app


def _try_front_page(port: int, token: str) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/", headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        if response.status >= 400:
            if errors:
                raise errors[0]
            raise PeterError(f"Its front page, /, answers with status {response.status}.")


def _try_shiny_session(port: int, token: str) -> None:
    """Connect as a browser does, since only then does Shiny call the server function."""
    sockets, failures = import_module("websockets.sync.client"), import_module("websockets")
    headers, address = {"Authorization": f"Bearer {token}"}, f"ws://127.0.0.1:{port}/websocket/"
    own = socket.create_connection(("127.0.0.1", port))  # never through a proxy
    try:
        with sockets.connect(address, sock=own, additional_headers=headers) as session:
            session.send(json.dumps({"method": "init", "data": {}}))
            while "values" not in json.loads(session.recv()):
                pass
    except failures.ConnectionClosed:
        raise PeterError("Its server function fails when a browser connects.") from None


def _explained(error: BaseException, copy: str) -> dict[str, Any]:
    """Report an error with the app's own frames only, and no path that varies between runs."""
    if isinstance(error, PeterError):
        return {"error": str(error)}
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(copy)][-_SHOWN_FRAMES:]
    lines = ["Traceback:", *(f"  {f.filename}, line {f.lineno}: {f.line}" for f in own)]
    text = "\n".join([*lines, "".join(traceback.format_exception_only(error)).rstrip()])
    kind = next(k for k in type(error).__mro__ if k.__module__ == "builtins")
    argument = error.args[0] if isinstance(error, KeyError) and error.args else error
    found = {"error": text[-3000:], "kind": kind.__name__, "argument": str(argument)[:300]}
    return {name: said.replace(copy, "") for name, said in found.items()}
