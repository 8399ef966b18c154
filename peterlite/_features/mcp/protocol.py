"""MCP on the wire: versions, headers, a call's arguments and result, and Streamable HTTP.

Over HTTP each message is a POST, which is answered by JSON or by an event stream.
"""

from __future__ import annotations

import base64
import contextlib
import json
import math
import re
import threading
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from ... import __version__
from ..._core.concurrency import Cancel, Cancelled
from ..._core.errors import PeterError, RefusedError, UsageError
from ..._core.messages import Image
from ..._models.decoding import EventParser
from ..._models.endpoints import is_url
from ..._models.faults import Fault
from ..._system import audit, credentials, http, jsonrpc, oauth
from ..._system.jsonrpc import Closed, Json, RpcError
from ..._tools import gated
from ..._workspace.introspection import is_a, is_array

STATELESS = "2026-07-28"
HANDSHAKES = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
HEADER_MISMATCH, BAD_VERSION = -32020, -32022
META = "io.modelcontextprotocol/"
INFO = {"name": "peterlite", "version": __version__}
INITIALIZE = {"protocolVersion": HANDSHAKES[0], "capabilities": {}, "clientInfo": INFO}
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # what models accept
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


def part(value: Any, *keys: str) -> dict[str, Any]:
    """Return the object at this path in a message, or an empty one if it is anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def stated_version(message: Any) -> Any:
    """Return the version that a stateless request names, or None after a handshake."""
    return part(message, "params", "_meta").get(META + "protocolVersion")


def to_header(value: Any) -> str:
    """Write a value as a header, in base64 unless it is plain ASCII."""
    text = value if isinstance(value, str) else json.dumps(value)
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    if is_plain and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def from_header(text: str) -> str:
    """Read a header that `to_header` wrote."""
    found = _ENCODED.fullmatch(text)
    try:
        return base64.b64decode(found[1]).decode() if found else text
    except ValueError:
        return text


def mirrored(message: dict[str, Any], schema: Any = None) -> dict[str, Any]:
    """Return the headers that a stateless request must carry, with their plain values."""
    values = {"mcp-protocol-version": stated_version(message), "mcp-method": message["method"]}
    if message["method"] == "tools/call":
        values["mcp-name"] = part(message, "params").get("name")
        for name, (*parents, key), _ in _marked(schema):
            values[f"mcp-param-{name}"] = part(message, "params", "arguments", *parents).get(key)
    return {name: value for name, value in values.items() if value is not None}


def has_sound_headers(schema: Any) -> bool:
    """Tell whether a tool's `x-mcp-header` marks are valid, as they must be over HTTP."""
    marked = list(_marked(schema))
    names = {str(name).lower() for name, _, _ in marked}
    return len(names) == json.dumps(schema).count('"x-mcp-header":') and all(
        isinstance(name, str)
        and HEADER_NAME.fullmatch(name)
        and inner.get("type") not in ("number", "object", "array")
        for name, _, inner in marked
    )


def _marked(schema: Any, *path: str) -> Iterator[tuple[Any, tuple[str, ...], dict[str, Any]]]:
    for key, inner in part(schema, "properties").items():
        if "x-mcp-header" in part(inner):
            yield inner["x-mcp-header"], (*path, key), inner
        yield from _marked(inner, *path, key)


def as_json(tool: str, arguments: Json) -> Json:
    """Convert arguments to plain JSON values, or raise UsageError."""
    try:
        plain: Json = json.loads(json.dumps(_plain(arguments), allow_nan=False))
        for name, value in arguments.items():
            # As null it would count as left out, and the tool would use its default.
            if value is not None and plain.get(name, value) is None:
                raise ValueError(f"{name} is {value}, which stands for a missing value")
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"The arguments of {tool} must be JSON values: {error}.") from None
    return plain


def _plain(value: Any) -> Any:
    """Convert arrays to lists, paths and times to text, and NaN, NaT and NA to None."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    # Not by `tolist`, which gives a time in nanoseconds as a bare integer.
    if is_a(value, "numpy", "datetime64", "timedelta64"):
        return _numpy_time(value)
    if is_a(value, "numpy", "ndarray", "void") and value.dtype.kind in "mMV":
        return _plain(list(value) if value.ndim or not is_array(value) else value[()])
    is_nan = isinstance(value, float) and math.isnan(value)
    if is_nan or type(value).__name__ in ("NaTType", "NAType"):
        return None
    for method in ("tolist", "isoformat", "__fspath__"):
        if hasattr(type(value), method):
            return _plain(getattr(value, method)())
    return _duration(value, timedelta(seconds=1)) if isinstance(value, timedelta) else value


def _numpy_time(value: Any) -> Any:
    """Return a datetime64 or a timedelta64 in ISO 8601, or None for NaT."""
    if value.item() is None:
        return None
    if value.dtype.kind == "m":
        return _duration(value, type(value)(1, "s"))
    if isinstance(value.item(), int):  # Python's own types cannot hold it
        return re.sub(r"\.0+$|(?<=\.\d{6})0+$", "", str(value))
    return value.item().isoformat()


def _duration(value: Any, second: Any) -> str:
    """Write a duration in ISO 8601, as a number of seconds."""
    whole, rest = divmod(abs(value), second)
    fraction = f"{rest / second:.9f}"[1:].rstrip(".0")
    sign = "-" if value / second < 0 else ""
    return f"{sign}PT{whole}{fraction}S"


def result_value(result: Json) -> Any:
    """Return a result's structured content, or else its text. Raise if it reports an error."""
    content, structured = result.get("content"), result.get("structuredContent")
    blocks = [part(block) for block in content] if isinstance(content, list) else []
    text = "\n".join(map(_text, blocks))
    if (context := gated.current()) and context.takes_images:
        context.images += _images(blocks)
    if result.get("isError"):
        if not text and structured is not None:
            text = json.dumps(structured, ensure_ascii=False)
        raise RefusedError(text or "The tool failed, and did not say why.", "failed")
    if structured is None:
        return text
    for said in map(_text, blocks):
        if context and said not in context.remarks and not _repeats(said, structured):
            context.remarks.append(said)
    return structured


def _repeats(text: str, structured: Any) -> bool:
    """Tell whether a block of text only spells out the structured result, or a part of it."""
    spellings = [json.dumps(text)]
    with contextlib.suppress(ValueError, RecursionError):
        spellings.append(json.dumps(json.loads(text), sort_keys=True))
    whole = json.dumps(structured, sort_keys=True)
    return any(spelling in whole for spelling in spellings)


def _images(blocks: list[Json]) -> Iterator[Image]:
    for block in blocks:
        if block.get("type") == "image" and block.get("mimeType") in _PICTURES:
            with contextlib.suppress(ValueError):
                yield Image(base64.b64decode(str(block.get("data", ""))), block["mimeType"])


def _text(block: Json) -> str:
    inner = part(block, "resource") or block
    if isinstance(inner.get("text"), str):
        return str(inner["text"])
    facts = (block.get("type"), inner.get("mimeType"), inner.get("uri"))
    return f"[{' '.join(str(fact) for fact in facts if fact)}]"


def bare_url(url: str) -> str:
    """Return a URL without its query and fragment."""
    return re.sub(r"[?#].*", "", url)


def is_private(url: Any) -> bool:
    """Tell whether a URL uses https or loopback, so that nobody else can read the traffic."""
    return is_url(url) and (urlsplit(url).scheme == "https" or http.is_loopback(url))


def proxy_for(url: str) -> str | None:
    """Return None for the usual proxy, or "" for loopback, whose token a proxy could read."""
    return "" if http.is_loopback(url) else None


def token_key(url: str) -> str:
    """Return the key of a URL's token. It is not the name, which could move to another server."""
    return f"mcp:{bare_url(url)}"


def parse_challenge(header: str) -> dict[str, str]:
    """Parse the parameters of a WWW-Authenticate header."""
    pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', header)
    return {name.lower(): quoted or bare for name, quoted, bare in pairs}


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

    def __init__(self, url: str, headers: dict[str, str], name: str, **handlers: Any) -> None:
        super().__init__(**handlers)
        self.version = ""  # that of the handshake, once there has been one
        self.schemas: dict[str, Any] = {}  # by tool; they say which arguments go in headers too
        self._url, self._headers, self._name = url, headers, name
        self._signs_in = "authorization" not in headers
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
        if stated_version(message):
            schema = self.schemas.get(message["params"].get("name"))
            values = mirrored(message, schema)
            headers = {name: to_header(value) for name, value in values.items()}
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
        key, sends_token = token_key(self._url), self._signs_in and is_private(self._url)
        for is_last in (False, True):
            token = oauth.access_token(key) if sends_token else None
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
                if may_renew and token and oauth.access_token(key, rejected=token):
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
            error = part(jsonrpc.decode(body), "error")
        said = error.get("message") or " ".join(body.decode("utf-8", "replace").split())
        text = f"it answered HTTP {status}: {said}" if said else f"it answered HTTP {status}"
        if self._signs_in and status in (401, 403):
            text += self._advice(status, response.headers.get("www-authenticate", ""))
        # Many servers answer an unknown session with 400, and not with the 404 of the standard.
        blames_request = error.get("code") in (jsonrpc.NO_METHOD, jsonrpc.INVALID_PARAMS)
        lost = self._session and (status == 404 or (status == 400 and not blames_request))
        if is_post and (lost or status == 401):
            self.end(text)
            return Closed(text)
        return RpcError(error.get("code", status), text, error.get("data"))

    def _advice(self, status: int, header: str) -> str:
        """Return advice for a refusal, and note any missing scope for the next sign-in."""
        asked, key = parse_challenge(header), token_key(self._url)
        if status != 401 and asked.get("error") != "insufficient_scope":
            return ""
        if asked.get("scope") and credentials.read(key):
            with credentials.editing(key) as entry:
                wanted = f"{entry.get('wanted_scope', '')} {asked['scope']}".split()
                entry["wanted_scope"] = " ".join(dict.fromkeys(wanted))
        return (
            f". Give it a token, or sign in: `peterlite login {self._name}` for a configured "
            "server, login(server) for one made in code"
        )


def _is_stream(response: http.HttpResponse) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


def _pause(parser: _Events) -> float:
    asked = parser.resume.get("retry", "")
    return max(int(asked[:9]) / 1000, _SHORTEST_PAUSE) if asked.isdecimal() else 1.0
