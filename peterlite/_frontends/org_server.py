"""`peterlite serve DIR`: an Org on loopback, as JSON over HTTP and as one page."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import queue
import signal
import sys
import threading
from collections.abc import Iterator
from importlib import resources
from typing import Any
from urllib.parse import unquote

from .._core.concurrency import Cancelled
from .._core.errors import RefusedError
from .._core.hints import convert
from .._core.schema import Mismatch
from .._features.org import Org
from .._features.org.hub import Actor, SlotEvent
from .._system import loopback
from .._system.loopback import RequestRefused, ServerRequest, ServerResponse
from .._workspace.changes import Changes, TableDiff
from .markdown import changes_html, markdown_html
from .output import say

MAX_BEHIND = 10_000  # events that a slow listener may lag by before its stream is ended
KEEP_ALIVE_SECONDS = 15.0
_CLOSING_SECONDS = 5.0  # for which `serve` waits for a call that cannot be interrupted
_SCRIPTS = ("page.js", "chat.js", "dialogs.js", "elements.js", "server.js")
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}": (name, "text/javascript") for name in _SCRIPTS},
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types renderer",
    "Referrer-Policy": "no-referrer",
}
_STATUSES = {
    "invalid": 400,
    "forbidden": 403,
    "unknown": 404,
    "unimplemented": 404,
    "state": 409,
    "too_large": 413,
    "busy": 429,
    "not_connected": 503,
    "unavailable": 503,
}


class OrgServer(loopback.Server):
    """Serves an Org's API and web page on loopback.

    `token` is the user's credential, which is new each time. `page` is the address to open.

    POST /v1/call/SLOT/METHOD  takes the arguments as JSON; gives `result`, or `error` and its code
    POST /v1/render            gives the page's HTML for `markdown` or `changes`
    GET /v1/slots              the caller's id and slots
    GET /v1/events             server-sent events. None is kept, so reread the history at `ready`
    """

    def __init__(self, org: Org, port: int) -> None:
        self._hub = org.hub
        super().__init__(self._answer, port=port, authenticate=self._identify)
        self.token = org.hub.reissue("person")  # only now: the port may have been taken
        self.page = f"{self.url}/#{self.token}"

    def _identify(self, request: ServerRequest) -> object:
        if request.path in _FILES and request.method in ("GET", "HEAD"):
            return True  # the same for everyone; the page gets its token from the address
        try:
            return self._hub.join(request.bearer)
        except RefusedError:
            return None

    def _answer(self, request: ServerRequest) -> ServerResponse:
        parts = [unquote(part) for part in request.path.split("/")[1:]]
        actor = request.caller
        try:
            match request.method, parts:
                case "GET" | "HEAD", _ if request.path in _FILES:
                    name, kind = _FILES[request.path]
                    body = (resources.files(__package__) / "page" / name).read_bytes()
                    return ServerResponse(
                        body, type=f"{kind}; charset=utf-8", headers=_PAGE_HEADERS
                    )
                case "GET", ["v1", "slots"]:
                    return loopback.json_response({"actor": actor.id, "slots": actor.slots()})
                case "GET", ["v1", "events"]:
                    return loopback.event_stream(self._events(actor))
                case "POST", ["v1", "call", slot, method]:
                    result = actor.call(slot, method, **_arguments(request))
                    return loopback.json_response({"result": result})
                case "POST", ["v1", "render"]:
                    return loopback.json_response({"result": _rendered(_arguments(request))})
        except RefusedError as error:
            raise RequestRefused(_STATUSES.get(error.code, 502), error.code, str(error)) from None
        routes = "POST /v1/call/SLOT/METHOD, GET /v1/slots or GET /v1/events"
        raise RequestRefused(404, "unknown", f"There is no such address. Use {routes}.")

    def _events(self, actor: Actor) -> Iterator[bytes]:
        waiting: queue.SimpleQueue[SlotEvent | None] = queue.SimpleQueue()

        def hear(event: SlotEvent) -> None:
            if waiting.qsize() < MAX_BEHIND:
                waiting.put(event)
            else:
                stop()
                waiting.put(None)

        stop = actor.listen(hear)
        try:
            with self.closing.calling(lambda: waiting.put(None)):
                yield loopback.event({"type": "ready"})
                while True:
                    try:
                        event = waiting.get(timeout=KEEP_ALIVE_SECONDS)
                    except queue.Empty:
                        actor.slots()  # refused if its credential has been revoked
                        yield loopback.KEEP_ALIVE
                        continue
                    if event is None:
                        return
                    fields = {name: getattr(event, name) for name in ("type", "slot", "data")}
                    yield loopback.event(fields)
        except (RefusedError, Cancelled):
            return
        finally:
            stop()


def _arguments(request: ServerRequest) -> dict[str, Any]:
    given = request.json() if request.body else {}
    if not isinstance(given, dict):
        raise RequestRefused(400, "invalid", "The body must be a JSON object of arguments.")
    return given


class _StoredChanges(Changes):
    """A receipt as a chat stores it. Making one raises Mismatch if it has another shape."""

    def __init__(self, rows: object, tables: object) -> None:
        super().__init__()
        self._stored: list[tuple[str, str, str]] = convert(rows, list[tuple[str, str, str]], "rows")
        self.tables = convert(tables, dict[str, TableDiff], "tables")

    def rows(self) -> list[tuple[str, str, str]]:
        return self._stored


def _rendered(source: dict[str, Any]) -> str:
    """Return a reply or a receipt as HTML for the page."""
    match source:
        case {"markdown": str(text)}:
            return markdown_html(text)
        case {"changes": {"rows": rows, "tables": tables}}:
            with contextlib.suppress(Mismatch):
                return changes_html(_StoredChanges(rows, tables))
    raise RequestRefused(400, "invalid", "Send a reply's `markdown`, or a call's `changes`.")


def add_serve(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `peterlite serve`."""
    parser.add_argument("directory", metavar="DIR", help="the Org's folder; made if it is missing")
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1; by default any free one")
    parser.add_argument("--json", action="store_true", help="print url, token and page as JSON")
    parser.set_defaults(handler=_run)


def _run(arguments: argparse.Namespace) -> int:
    ended = threading.Event()

    def end(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one need not wait for a started call
        ended.set()

    with contextlib.ExitStack() as opened:
        org = Org(arguments.directory)
        opened.callback(_close, org)
        server = org.serve(port=arguments.port)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, end)
        found = {"url": server.url, "token": server.token, "page": server.page}
        print(json.dumps(found) if arguments.json else server.page, flush=True)
        for agent in org.agents.list():
            if agent.error:
                say(agent.error)
        say(f"serving {org.directory}. Whoever has that address can act as you. Ctrl-C stops it.")
        while not ended.wait(1 if sys.platform == "win32" else None):  # there, waits ignore Ctrl-C
            pass
        # Python would wait without end for a thread or a pool that an agent's code has left busy.
        deadline = threading.Timer(2 * _CLOSING_SECONDS, os._exit, [0])
        deadline.daemon = True
        deadline.start()
    return 0


def _close(org: Org) -> None:
    """Close the Org, but do not wait for long. Its records are whole at any moment."""
    closing = threading.Thread(target=org.close, name="peterlite-closing", daemon=True)
    closing.start()
    closing.join(_CLOSING_SECONDS)
    if closing.is_alive():
        say("a call could not be interrupted. Its chat will show that its outcome is unknown.")
