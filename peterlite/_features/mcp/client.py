"""Speak MCP to a server in whichever version it knows, and keep that server connected."""

from __future__ import annotations

import atexit
import contextlib
import os
import queue
import shutil
import threading
import time
from collections.abc import Callable
from typing import Any

from ..._core.concurrency import Cancel, Cancelled
from ..._core.errors import RefusedError, warn
from ..._system import audit, jsonrpc, secrets
from ..._system.jsonrpc import Closed, Json, RpcError
from .protocol import (
    BAD_VERSION,
    HANDSHAKES,
    INFO,
    INITIALIZE,
    META,
    STATELESS,
    Address,
    has_sound_headers,
    part,
)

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
            from .streamable import Streamable

            return Streamable(address, self._name, **handlers)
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
            for entry in listed if isinstance(listed, list) else ():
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
