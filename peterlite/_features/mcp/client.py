"""Reach a server by its address, speak whichever MCP it knows, and keep it connected."""

from __future__ import annotations

import atexit
import contextlib
import os
import queue
import re
import shutil
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from ..._core.concurrency import Cancel, Cancelled
from ..._core.errors import ConfigError, RefusedError, UsageError, choose, expect, warn
from ..._models.endpoints import is_url
from ..._system import audit, jsonrpc, secrets
from ..._system.jsonrpc import Closed, Json, RpcError
from .protocol import (
    BAD_VERSION,
    HANDSHAKES,
    HEADER_NAME,
    INFO,
    INITIALIZE,
    META,
    STATELESS,
    Streamable,
    bare_url,
    has_sound_headers,
    is_private,
    part,
)

# Enough to find programs, a home, a locale and the certificates; nothing that holds a key.
_INHERITED = re.compile(
    "PATH|HOME|USER|LOGNAME|SHELL|TERM|TZ|LANG|LC_.*|TMPDIR|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS"
    "|(LOCAL)?APPDATA|COMSPEC|HOME(DRIVE|PATH)|PATHEXT|PROGRAMFILES|SYSTEM(DRIVE|ROOT)|TE?MP"
    "|USER(NAME|PROFILE)"
)
_CREDENTIAL = re.compile("auth|key|token|secret|password|cookie", re.IGNORECASE)
_SHORTEST_HIDDEN = 4


@dataclass(frozen=True, repr=False)
class Address:
    """How a server is started or reached, and the secrets that it is given.

    A secret whose value is None is looked up each time the server is connected.
    """

    command: Sequence[str] = ()
    url: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str | None] = field(default_factory=dict)
    cwd: str | None = None
    oauth: Mapping[str, str] = field(default_factory=dict)

    def check(self) -> None:
        """Raise UsageError if the fields are wrong or do not go together."""
        if bool(self.command) == bool(self.url):
            raise UsageError("An MCP server needs either command=[...] or url=..., and not both.")
        for what in ("env", "headers", "secrets", "oauth"):
            given = getattr(self, what)
            texts = isinstance(given, Mapping) and all(
                isinstance(name, str) and (isinstance(v, str) or (what, v) == ("secrets", None))
                for name, v in given.items()
            )
            expect(what, given, texts, "a dict of strings")
        for key in self.oauth:
            choose("oauth option", key, ("client_id", "client_secret", "scope", "port"))
        if self.command and (self.headers or self.oauth):
            raise UsageError("headers= and oauth= go with url=. A command takes env= and secrets=.")
        if self.url:
            self._check_url()

    def _check_url(self) -> None:
        if self.env or self.cwd:
            raise UsageError("env= and cwd= go with command=. A url takes headers= and secrets=.")
        if not is_url(self.url):
            raise UsageError(
                "url must look like https://host/mcp, with any password in secrets= or headers=."
            )
        if len(self.secrets) > 1:
            raise UsageError("A url takes one secret, its bearer token. Put others in headers=.")
        for name, value in [*self.headers.items(), *self.secrets.items()]:
            if not (HEADER_NAME.fullmatch(name) and re.fullmatch("[ -~]*", (value or "").strip())):
                raise UsageError(f"{name!r} cannot be sent as a header: use one line of ASCII.")
        names = [*self.headers, *dict(parse_qsl(urlsplit(self.url).query))]
        if (self.secrets or any(map(_CREDENTIAL.search, names))) and not is_private(self.url):
            raise UsageError(
                f"A token goes only over https or to loopback, and {self} is neither. Use https."
            )

    def resolved(self) -> Address:
        """Return a copy with every secret's value, which is redacted from now on."""
        found = {n: self._secret(n) if v is None else v for n, v in self.secrets.items()}
        address = replace(self, secrets=found)
        address.check()
        address.remember()
        return address

    def allows(self, tool: str) -> bool:
        """Tell whether a tool of the server may be offered."""
        return True

    def _secret(self, name: str) -> str:
        if not os.environ.get(name):
            raise ConfigError(f"its secret {name} is not set. Set that environment variable")
        return os.environ[name]

    def remember(self) -> None:
        """Have its secrets, and whatever else in it looks like one, redacted from now on."""
        for name, value in self.secrets.items():
            for piece in (value or "", *(value or "").splitlines()):  # stderr is read by line
                secrets.remember(name, piece, is_certain=True)
        for name, value in _literal({**self.env, "argument": " ".join(self.command)}).items():
            secrets.remember_within(name, value)
            if secrets.holds_secret(name, value):
                secrets.remember(name, value)
        query = dict(parse_qsl(urlsplit(self.url).query))
        secrets.remember_fields(_literal({**query, **self.headers, **self.oauth}))

    def hide(self, text: str) -> str:
        """Redact an error's text, including secrets too short to hide in ordinary text."""
        text = secrets.redact(text)
        for name, value in self.secrets.items():
            if value and _SHORTEST_HIDDEN <= len(value) < secrets.MIN_LENGTH:
                text = text.replace(value, secrets.mark_for(name))
        return text

    def environment(self) -> dict[str, str]:
        """Return the environment for the server's process."""
        inherited = {k: v for k, v in os.environ.items() if _INHERITED.fullmatch(k)}
        return {**inherited, **self.env, **{k: v or "" for k, v in self.secrets.items()}}

    def request_headers(self) -> dict[str, str]:
        """Return the headers for each request, with the bearer token if there is one."""
        headers = {name.lower(): value.strip() for name, value in self.headers.items()}
        if token := next(iter(self.secrets.values()), None):
            headers["authorization"] = f"Bearer {token.strip()}"
        return headers

    def __str__(self) -> str:
        return self.hide(bare_url(self.url) or " ".join(self.command))


def _literal(values: Mapping[str, str]) -> dict[str, str]:
    """Leave out the values that refer to a variable, since a reference is no secret."""
    return {name: value for name, value in values.items() if "${" not in value}


PROBE_SECONDS, START_SECONDS = 5.0, 60.0
_MAX_PAGES, _MAX_ROUNDS = 1000, 20
_STATELESS_META = {
    META + "protocolVersion": STATELESS,
    META + "clientInfo": INFO,
    META + "clientCapabilities": {},
}


class _StdioServer(jsonrpc.ChildPeer):
    """A server that runs as a child process."""

    def abandon(self, id: int, method: str) -> None:
        """Tell the server to stop a call whose answer is no longer wanted."""
        if method == "tools/call":
            self.notify("notifications/cancelled", {"requestId": id})


class Client:
    """Speaks MCP to one server. It calls `wake` when the tools change or the server goes."""

    def __init__(
        self, address: Address, name: str, wake: Callable[[], object], closing: Cancel
    ) -> None:
        self.version = ""
        self.instructions = ""
        self.is_stale = True  # whether the tools must be listed again
        self._address, self._name, self._wake, self._closing = address, name, wake, closing
        self._capabilities: Json = {}
        self.peer: Any = self._start()

    def _start(self) -> jsonrpc.Peer:
        address = self._address
        handlers: Json = {
            "on_request": _answer,
            "on_notification": self._on_notification,
            "on_close": lambda reason: self._wake(),
        }
        if address.url:
            return Streamable(address.url, address.request_headers(), self._name, **handlers)
        env, (program, *arguments) = address.environment(), address.command
        # On Windows, only `which` finds npx.cmd for npx.
        argv = [shutil.which(program, path=env.get("PATH")) or program, *arguments]
        try:
            return _StdioServer(argv, env=env, cwd=address.cwd, **handlers)
        except OSError as error:
            raise Closed(f"it cannot be started: {error}") from None

    def open(self, seconds: float) -> None:
        """Agree on a version: stateless if the server answers the probe, else by handshake."""
        probe_seconds = seconds if self._address.url else min(PROBE_SECONDS, seconds)
        try:
            with contextlib.suppress(TimeoutError):
                self._discover(probe_seconds)
            if not self.version:
                self._initialize(seconds)
        except TimeoutError as error:
            said = getattr(self.peer, "stderr", "")
            raise Closed(f"{error}, and it printed:\n{said}" if said else str(error)) from None
        except Closed:
            if self._address.url:
                raise
            self.peer.close()  # some older servers die on a method they do not know
            self.peer = self._start()
            self._initialize(seconds)
        if part(self._capabilities, "tools").get("listChanged"):
            threading.Thread(target=self._listen, daemon=True).start()

    def _discover(self, seconds: float) -> None:
        params = {"_meta": _STATELESS_META}
        with contextlib.suppress(RpcError):
            found = self._request("server/discover", params, seconds, self._closing)
            if STATELESS in (found.get("supportedVersions") or ()):
                self._use_version(STATELESS, found)

    def _initialize(self, seconds: float) -> None:
        try:
            found = self._request("initialize", INITIALIZE, seconds, self._closing)
        except RpcError as error:
            self._discover(seconds)  # it may have been too slow in starting to answer the probe
            if self.version:
                return
            if error.code != BAD_VERSION:
                raise
            found = {"protocolVersion": part(error.data).get("supported")}
        version = found.get("protocolVersion")
        if version not in HANDSHAKES:
            ours = ", ".join((STATELESS, *HANDSHAKES))
            raise RpcError(BAD_VERSION, f"it speaks MCP {version}, and peterlite speaks {ours}")
        self.peer.version = version
        self.peer.notify("notifications/initialized")
        self._use_version(version, found)

    def _use_version(self, version: str, found: Json) -> None:
        self.version, self._capabilities = version, part(found, "capabilities")
        self.instructions = str(found.get("instructions") or "")

    def _listen(self) -> None:
        """Subscribe to changes of the tools. An older stdio server sends them unasked."""
        if self.version != STATELESS:
            if self._address.url:
                self.peer.listen()
            return
        wanted = {"notifications": {"toolsListChanged": True}}
        with contextlib.suppress(Cancelled, Closed, RpcError):  # the heartbeat lists them anyway
            self._request("subscriptions/listen", wanted, None, self._closing)

    def _on_notification(self, method: str, params: Any) -> None:
        if method == "notifications/tools/list_changed":
            self.is_stale = True
            self._wake()

    def _request(self, method: str, params: Json, seconds: float | None, cancel: Cancel) -> Json:
        if self.version == STATELESS:
            params = {**params, "_meta": _STATELESS_META}
        return part(self.peer.request(method, params, timeout=seconds, cancel=cancel))

    def ping(self, seconds: float) -> None:
        """Raise unless the server is alive. An error reply counts, unless a gateway gave it."""
        method = "server/discover" if self.version == STATELESS else "ping"
        try:
            self._request(method, {}, seconds, self._closing)
        except RpcError as error:
            if error.code in (502, 503, 504):
                raise

    def list_tools(self, seconds: float, cancel: Cancel) -> list[Json]:
        """Fetch the entry of every allowed tool, page by page."""
        self.is_stale = False
        params: Json = {}
        tools: dict[str, Json] = {}
        was_empty = False
        for _ in range(_MAX_PAGES):
            try:
                page = self._request("tools/list", params, seconds, cancel)
            except RpcError as error:
                if params.get("cursor") == "" and error.code == jsonrpc.INVALID_PARAMS:
                    break
                if "tools" in self._capabilities:
                    raise
                return []
            listed = page.get("tools")
            if isinstance(listed, list):
                for entry in listed:
                    if isinstance(part(entry).get("name"), str):
                        shown = secrets.redact_json(entry)
                        shown |= {"name": entry["name"], "inputSchema": part(shown, "inputSchema")}
                        tools[entry["name"]] = shown
            cursor = page.get("nextCursor")
            # An empty cursor is a cursor. Servers that mean "no more" by it repeat it or refuse it.
            if cursor is None or (cursor == "" and was_empty):
                break
            params = {"cursor": cursor}
            if cursor == "":
                was_empty = True
        else:
            raise RpcError(jsonrpc.INTERNAL, "its list of tools never ends")
        if self._address.url and self.version == STATELESS:
            tools = {k: v for k, v in tools.items() if has_sound_headers(v["inputSchema"])}
            self.peer.schemas = {name: entry["inputSchema"] for name, entry in tools.items()}
        return [entry for name, entry in tools.items() if self._address.allows(name)]

    def call(self, name: str, arguments: Json, seconds: float, cancel: Cancel) -> Json:
        """Call a tool, and return its complete result."""
        params = {"name": name, "arguments": arguments}
        for _ in range(_MAX_ROUNDS):
            result = self._request("tools/call", params, seconds, cancel)
            if result.get("resultType", "complete") == "complete":
                return result
            if result.get("inputRequests") or "requestState" not in result:
                break
            params["requestState"] = result["requestState"]
        raise RpcError(jsonrpc.INTERNAL, "it wants further input, which peterlite does not give")


def _answer(method: str, params: Any) -> Json:
    if method != "ping":
        raise RpcError(jsonrpc.NO_METHOD, f"peterlite does not offer {method}.")
    return {}


FIRST_DELAY, LONGEST_DELAY, STEADY_SECONDS = 1.0, 60.0, 600.0
PING_EVERY, PING_SECONDS = 30.0, 10.0
_QUOTED = 4000

_running: set[McpConnection] = set()


def next_delay(last: float, seconds_up: float) -> float:
    """Return the seconds to wait before connecting again. `last` is 0 the first time."""
    return FIRST_DELAY if not last or seconds_up >= STEADY_SECONDS else min(2 * last, LONGEST_DELAY)


class McpConnection:
    """Keeps a server connected, with a thread that starts it, pings it and restarts it."""

    def __init__(
        self, name: str, address: Address, timeout: float, on_change: Callable[[], object]
    ) -> None:
        self.state = "connecting"
        self.error = ""
        self.instructions = ""
        self.version = ""  # empty until it has connected once
        self.tools: list[Json] = []  # kept while the server is away
        self.pid = os.getpid()
        self._name, self._given, self._address = name, address, address
        self._timeout, self._on_change = timeout, on_change
        self._client: Client | None = None
        self._attempts = 0
        self._is_wanted = False  # whether a caller waits for the next attempt
        self._calls: set[object] = set()  # one object for each call under way
        self._closing = Cancel()
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._changed, self._listing = threading.Condition(), threading.Lock()
        self._thread = threading.Thread(
            target=self._stay_connected, name=f"peterlite-mcp-{name}", daemon=True
        )

    def start(self) -> None:
        """Start connecting in the background."""
        _running.add(self)
        with audit.unobserved():  # it outlives any step that may have started it
            self._thread.start()

    def wait(self, cancel: Cancel, *, retry: bool = False) -> None:
        """Wait for the first attempt to end. With `retry`, try again if the server is down."""
        if self._thread is threading.current_thread():  # in `on_change`
            return
        with self._changed:
            while retry and self._is_lost() and not cancel.is_set():
                self._changed.wait(0.25)
            wanted = self._attempts + 1 if retry and self.state != "connected" else 1
            if retry and self.state == "down":
                self._is_wanted = True
                self._wake()
            while not (self._attempts >= wanted or self._closing.is_set() or cancel.is_set()):
                self._changed.wait(0.25)  # a step's timeout can land only between waits
        cancel.check()

    def _is_lost(self) -> bool:
        """Tell whether the server has gone, although the thread has not yet noted it."""
        client = self._client
        return self.state == "connected" and (client is None or client.peer.closed is not None)

    def refusal(self, reason: str = "") -> RefusedError:
        """Return the error that says that the server is not connected, and why."""
        text = f"The MCP server {self._name} is not connected: {reason or self.error}"
        return RefusedError(self._address.hide(text)[:_QUOTED], "not_connected")

    def refresh(self, cancel: Cancel, *, force: bool = False) -> None:
        """List the tools again if they have changed. If that fails, the last list stands."""
        before = self.tools
        with self._listing, contextlib.suppress(Closed, RpcError, TimeoutError):
            if (client := self._client) and (force or client.is_stale):
                self.tools = client.list_tools(self._timeout, cancel)
        if self.tools != before:
            self._notify()

    def call(self, tool: str, arguments: Json, seconds: float, cancel: Cancel) -> Json:
        """Call a tool, and return its redacted result. Raise RefusedError if that fails."""
        client, call = self._client, object()
        if client is None:
            raise self.refusal()
        self._calls.add(call)
        try:
            result: Json = secrets.redact_json(client.call(tool, arguments, seconds, cancel))
        except Closed as error:
            raise self.refusal(str(error)) from None
        except TimeoutError:
            raise RefusedError(
                f"The MCP server {self._name} did not finish {tool} in {seconds:.3g} s, and "
                "was told to stop. Its timeout= and the run's budget set that limit.",
                "timeout",
            ) from None
        except RpcError as error:
            text = f"The MCP server {self._name} refused {tool}: {self._address.hide(str(error))}"
            raise RefusedError(text[:_QUOTED], "failed") from None
        finally:
            self._calls.discard(call)
        return result

    def stop(self) -> None:
        """Ask the thread to end. It takes no lock, since the garbage collector may call it."""
        if self.pid == os.getpid():
            self._closing.set()

    def close(self) -> None:
        """End the connection, and wait for its thread."""
        self.stop()
        if self._thread is not threading.current_thread():
            self._thread.join(10)

    def _stay_connected(self) -> None:
        delay = 0.0
        try:
            with contextlib.suppress(Cancelled), self._closing.calling(self._wake):
                while True:
                    delay = next_delay(delay, self._attempt())
                    self._sleep_until(delay, lambda: self._is_wanted)
                    self._is_wanted = False
                    self._set_state("connecting", self.error)
        finally:
            self._set_state("closed", "it was closed")
            _running.discard(self)

    def _attempt(self) -> float:
        """Connect, stay until the server is lost, and return the seconds that it was up."""
        client, since = None, None
        try:
            self._address = self._given.resolved()
            client = Client(self._address, self._name, self._wake, self._closing)
            seconds = max(self._timeout, START_SECONDS)
            client.open(seconds)
            self.tools = client.list_tools(seconds, self._closing)
            self.instructions, self.version = secrets.redact(client.instructions), client.version
            self._client, since = client, time.monotonic()
            self._set_state("connected", "")
            self._watch(client)
        except Exception as error:
            self._client = None
            self._set_state("down", self._address.hide(str(error) or repr(error))[:_QUOTED])
        finally:
            self._client = None
            if client:
                client.peer.close()
        return 0 if since is None else time.monotonic() - since

    def _watch(self, client: Client) -> None:
        """Ping an idle server, and keep its list of tools fresh. Raise once it is lost."""
        while True:
            is_quiet = self._sleep_until(PING_EVERY, lambda: client.is_stale or client.peer.closed)
            if is_quiet and not self._calls:
                try:
                    client.ping(PING_SECONDS)
                except TimeoutError:
                    if not self._calls:  # many servers answer nothing while a tool runs
                        raise
                client.is_stale |= client.version == STATELESS
            if client.peer.closed is not None:
                raise Closed(client.peer.closed)
            self.refresh(self._closing)

    def _sleep_until(self, seconds: float, until: Callable[[], object]) -> bool:
        """Sleep until the condition holds, and tell whether the time ran out first."""
        deadline = time.monotonic() + seconds
        while True:
            self._closing.check()
            if until():
                return False
            try:
                self._wakeups.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                return True

    def _wake(self) -> None:
        self._wakeups.put(None)

    def _set_state(self, state: str, error: str) -> None:
        with self._changed:
            self.state, self.error = state, error
            if state != "connecting":
                self._attempts += 1
            self._changed.notify_all()
        self._notify()

    def _notify(self) -> None:
        try:
            self._on_change()
        except Exception as error:
            warn(f"on_change of the MCP server {self._name} raised {error!r}.")


@atexit.register
def _close_all() -> None:
    ours = [connection for connection in list(_running) if connection.pid == os.getpid()]
    for connection in ours:
        connection.stop()
    for connection in ours:
        connection.close()
