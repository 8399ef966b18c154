"""Keeps a server connected: a thread that starts it, watches it and brings it back."""

from __future__ import annotations

import atexit
import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable

from ..._core.cancel import Cancel, Cancelled
from ..._core.errors import RefusedError, warn
from ..._system import audit, secrets
from ..._system.jsonrpc import Closed, Json, RpcError
from .address import Address
from .client import START_SECONDS, Client
from .protocol import STATELESS

FIRST_DELAY, LONGEST_DELAY, STEADY_SECONDS = 1.0, 60.0, 600.0
PING_EVERY, PING_SECONDS = 30.0, 10.0
_QUOTED = 4000

_running: set[Connection] = set()


def next_delay(last: float, seconds_up: float) -> float:
    """Return the seconds to wait before connecting again. `last` is 0 the first time."""
    return FIRST_DELAY if not last or seconds_up >= STEADY_SECONDS else min(2 * last, LONGEST_DELAY)


class Connection:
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
        self._calls: set[object] = set()
        self._closing = Cancel()
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._changed, self._listing = threading.Condition(), threading.Lock()
        self._thread = threading.Thread(
            target=self._keep, name=f"peterlite-mcp-{name}", daemon=True
        )

    def start(self) -> None:
        """Start connecting in the background."""
        _running.add(self)
        with audit.watching(None):  # it outlives any step that may have started it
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
            self._tell()

    def call(self, tool: str, arguments: Json, seconds: float, cancel: Cancel) -> Json:
        """Call a tool, and return its redacted result. Raise RefusedError if that fails."""
        client, ticket = self._client, object()
        if client is None:
            raise self.refusal()
        self._calls.add(ticket)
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
            self._calls.discard(ticket)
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

    def _keep(self) -> None:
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
        self._tell()

    def _tell(self) -> None:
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
