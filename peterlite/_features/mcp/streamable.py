"""The Streamable HTTP transport, and the OAuth token that goes with its requests.

Each message is a POST, which is answered by JSON or by an event stream.
"""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Iterator
from typing import Any

from ..._core.concurrency import Cancel, Cancelled
from ..._core.errors import PeterError
from ..._models.decoding import EventParser
from ..._models.faults import Fault
from ..._system import audit, credentials, http, jsonrpc, oauth
from ..._system.jsonrpc import Closed, Json, RpcError
from . import protocol
from .protocol import Address, bare_url, is_private, proxy_for


def token_key(url: str) -> str:
    """Return the key of a URL's token. It is not the name, which could move to another server."""
    return f"mcp:{bare_url(url)}"


def parse_challenge(header: str) -> dict[str, str]:
    """Parse the parameters of a WWW-Authenticate header."""
    pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', header)
    return {name.lower(): quoted or bare for name, quoted, bare in pairs}


class Tokens:
    """Supplies and renews the OAuth token of one server."""

    def __init__(self, url: str, name: str) -> None:
        self._key, self._name, self._is_private = token_key(url), name, is_private(url)

    def current(self) -> str:
        """Return the token, or "" if there is none or it cannot be sent safely."""
        return (oauth.access_token(self._key) or "") if self._is_private else ""

    def renew(self, rejected: str) -> bool:
        """Replace a rejected token, and tell whether that worked."""
        return bool(rejected and oauth.access_token(self._key, rejected=rejected))

    def advice(self, status: int, header: str) -> str:
        """Return advice for a refusal, and note any missing scope for the next sign-in."""
        asked = parse_challenge(header)
        if status != 401 and asked.get("error") != "insufficient_scope":
            return ""
        if asked.get("scope") and credentials.read(self._key):
            with credentials.editing(self._key) as entry:
                wanted = f"{entry.get('wanted_scope', '')} {asked['scope']}".split()
                entry["wanted_scope"] = " ".join(dict.fromkeys(wanted))
        return (
            f". Give it a token, or sign in: `peterlite login {self._name}` for a configured "
            "server, login(server) for one made in code"
        )


_IDLE_SECONDS = 24 * 3600.0  # requests are ended by their own timeouts
_SHORTEST_PAUSE, _QUOTED = 0.05, 300


class _Events(EventParser):
    """An event parser that also notes the latest `id` and `retry`, for resuming a stream."""

    def __init__(self, resume: dict[str, str]) -> None:
        super().__init__()
        self.resume, self._lines = resume, jsonrpc.LineSplitter(limit=1024)

    def feed(self, chunk: bytes) -> list[str]:
        """Take a chunk, and return the events that it completes."""
        for line in self._lines.feed(chunk):
            if line and line.startswith((b"id:", b"retry:")):
                name, _, value = line.decode("latin-1").partition(":")
                self.resume[name] = value.strip()
        return super().feed(chunk)


class Streamable(jsonrpc.Peer):
    """A JSON-RPC peer that is reached over Streamable HTTP."""

    def __init__(self, address: Address, name: str, **handlers: Any) -> None:
        super().__init__(**handlers)
        self.version = ""  # that of the handshake, once there has been one
        self.schemas: dict[str, Any] = {}  # by tool; they say which arguments go in headers too
        self._url, self._headers = address.url, address.request_headers()
        self._tokens = None if "authorization" in self._headers else Tokens(address.url, name)
        self._session = ""
        self._closing = Cancel()
        self._open: dict[Any, Cancel] = {}

    def send(self, message: Json) -> None:
        """Post a message. The answer is read on a thread of its own."""
        body, cancel = jsonrpc.encode(message), Cancel(self._closing)
        if message.get("method") == "notifications/initialized":  # nothing may overtake it
            with self._request("POST", body, {}, cancel, idle_timeout=30.0) as response:
                response.read(_QUOTED)
            return
        id = message.get("id") if "method" in message else None
        if id is not None:
            self._open[id] = cancel
        sender = threading.Thread(target=self._post, args=(id, message, body, cancel), daemon=True)
        with audit.unobserved():  # or undo would put back a token that has been renewed
            sender.start()

    def abandon(self, id: int, method: str) -> None:
        """Hang up on a request, and tell a server with sessions to stop it."""
        if (cancel := self._open.get(id)) is not None:
            cancel.set()  # for a stateless server, hanging up is the signal
        self._open.pop(id, None)  # only now, so that an interrupted attempt can be repeated
        if self.version and method == "tools/call":
            self.notify("notifications/cancelled", {"requestId": id})

    def listen(self) -> None:
        """Hold open the stream on which a server with sessions announces changes."""
        with contextlib.suppress(Cancelled, Closed, RpcError, Fault, PeterError):
            parser = _Events({})
            while self._reopen(parser, None, self._closing):
                self._closing.sleep(_pause(parser))

    def close(self) -> None:
        """End every request, and the server's session."""
        session_is_open = self._session and self.closed is None
        super().close()
        self._closing.set()
        if session_is_open:
            with contextlib.suppress(Closed, RpcError, PeterError):
                limits = {"connect_timeout": 2.0, "idle_timeout": 2.0}
                with self._request("DELETE", None, {}, Cancel(), **limits):
                    pass

    def _post(self, id: Any, message: Json, body: bytes, cancel: Cancel) -> None:
        headers = {}
        if protocol.stated_version(message):
            schema = self.schemas.get(message["params"].get("name"))
            mirrored = protocol.mirrored(message, schema)
            headers = {name: protocol.to_header(value) for name, value in mirrored.items()}
        try:
            parser = _Events({})
            with self._request("POST", body, headers, cancel) as response:
                self._read(response, parser, id)
            while id in self._open and self.version and parser.resume.get("id"):
                cancel.sleep(_pause(parser))
                if not self._reopen(parser, id, cancel):
                    break
            if id in self._open:
                raise RpcError(jsonrpc.INTERNAL, "its answer held no MCP reply")
        except Cancelled:
            pass
        except Exception as error:
            known = isinstance(error, Closed | RpcError)
            self.deliver_reply(id, error if known else RpcError(jsonrpc.INTERNAL, str(error)))
        finally:
            self._open.pop(id, None)

    def _reopen(self, parser: _Events, id: Any, cancel: Cancel) -> bool:
        """Resume from the last event seen. Return False if the server offers no stream."""
        last = {"last-event-id": parser.resume["id"]} if parser.resume.get("id") else {}
        with self._request("GET", None, last, cancel) as response:
            if not _is_stream(response):
                return False
            self._read(response, _Events(parser.resume), id)  # the old one may hold half an event
        return True

    def _read(self, response: http.HttpResponse, parser: _Events, id: Any) -> None:
        if not _is_stream(response):
            body = response.read(jsonrpc.MAX_MESSAGE_BYTES + 1)
            if len(body) > jsonrpc.MAX_MESSAGE_BYTES:
                raise RpcError(jsonrpc.INTERNAL, "its answer is over 32 MB")
            return self._take(body, id)
        with contextlib.suppress(http.NetworkError):  # a broken stream may yet be resumed
            for chunk in response.chunks():
                for payload in parser.feed(chunk):
                    self._take(payload, id)
                if id is not None and id not in self._open:
                    return response.drain()
            for payload in parser.close():
                self._take(payload, id)
        return None

    def _take(self, payload: bytes | str, id: Any) -> None:
        with contextlib.suppress(RpcError):  # such as the empty event that opens a stream
            message = jsonrpc.decode(payload)
            if isinstance(message, dict) and "method" not in message:
                message["id"] = message.get("id") or id
                self._open.pop(message["id"], None)
            self.receive(message)

    @contextlib.contextmanager
    def _request(
        self, method: str, body: bytes | None, extra: Json, cancel: Cancel, **limits: Any
    ) -> Iterator[http.HttpResponse]:
        """Send a request. Raise RpcError if the server refuses it, and Closed if it is gone."""
        wanted = "text/event-stream" if method == "GET" else "application/json, text/event-stream"
        headers = {**self._headers, "accept": wanted, "content-type": "application/json"}
        state = {"mcp-protocol-version": self.version, "mcp-session-id": self._session}
        headers |= {name: value for name, value in state.items() if value} | extra
        options = {"proxy": proxy_for(self._url), "idle_timeout": _IDLE_SECONDS, **limits}
        for is_last in (False, True):
            token = self._tokens.current() if self._tokens else ""
            if token:
                headers["authorization"] = f"Bearer {token}"
            try:
                response = http.request(method, self._url, body, headers, cancel=cancel, **options)
            except http.NetworkError as error:
                if method != "GET":  # some servers hold back even the headers of an idle stream
                    self.end(str(error))
                raise Closed(str(error)) from None
            with response:
                may_renew = response.status == 401 and not is_last
                if may_renew and self._tokens and self._tokens.renew(token):
                    continue
                if response.status >= 300:
                    raise self._refusal(response, is_post=method == "POST")
                if not (self.version or extra):  # only `initialize` opens a session
                    self._session = response.headers.get("mcp-session-id", "")
                yield response
                return

    def _refusal(self, response: http.HttpResponse, *, is_post: bool) -> Exception:
        status, body = response.status, response.read(1 << 20)
        error: Json = {}
        with contextlib.suppress(RpcError):
            error = protocol.part(jsonrpc.decode(body), "error")
        said = error.get("message") or " ".join(body.decode("utf-8", "replace").split())
        text = f"it answered HTTP {status}: {said}" if said else f"it answered HTTP {status}"
        if self._tokens and status in (401, 403):
            text += self._tokens.advice(status, response.headers.get("www-authenticate", ""))
        # Many servers answer an unknown session with 400, and not with the 404 of the standard.
        blames_request = error.get("code") in (jsonrpc.NO_METHOD, jsonrpc.INVALID_PARAMS)
        lost = self._session and (status == 404 or (status == 400 and not blames_request))
        if is_post and (lost or status == 401):
            self.end(text)
            return Closed(text)
        return RpcError(error.get("code", status), text, error.get("data"))


def _is_stream(response: http.HttpResponse) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


def _pause(parser: _Events) -> float:
    asked = parser.resume.get("retry", "")
    return max(int(asked[:9]) / 1000, _SHORTEST_PAUSE) if asked.isdecimal() else 1.0
