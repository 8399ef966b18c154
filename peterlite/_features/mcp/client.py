"""One connection to a server, in whichever generation of the protocol it speaks."""

from __future__ import annotations

import contextlib
import shutil
import threading
from collections.abc import Callable
from typing import Any

from ..._core.cancel import Cancel, Cancelled
from ..._system import jsonrpc, secrets
from ..._system.jsonrpc import Closed, Json, RpcError
from .address import Address
from .protocol import BAD_VERSION, HANDSHAKES, INFO, META, STATELESS, has_sound_headers, part

PROBE_SECONDS, START_SECONDS = 5.0, 60.0
_MAX_PAGES, _MAX_ROUNDS = 1000, 20
_STATELESS_META = {
    META + "protocolVersion": STATELESS,
    META + "clientInfo": INFO,
    META + "clientCapabilities": {},
}


class _StdioServer(jsonrpc.Child):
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
            "on_notification": self._hear,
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
                self._shake_hands(seconds)
        except TimeoutError as error:
            said = getattr(self.peer, "stderr", "")
            raise Closed(f"{error}, and it printed:\n{said}" if said else str(error)) from None
        except Closed:
            if self._address.url:
                raise
            self.peer.close()  # some older servers die on a method they do not know
            self.peer = self._start()
            self._shake_hands(seconds)
        if part(self._capabilities, "tools").get("listChanged"):
            threading.Thread(target=self._listen, daemon=True).start()

    def _discover(self, seconds: float) -> None:
        params = {"_meta": _STATELESS_META}
        with contextlib.suppress(RpcError):
            found = self.peer.request("server/discover", params, **self._limits(seconds))
            if STATELESS in (part(found).get("supportedVersions") or ()):
                self._agree(STATELESS, found)

    def _shake_hands(self, seconds: float) -> None:
        params = {"protocolVersion": HANDSHAKES[0], "capabilities": {}, "clientInfo": INFO}
        try:
            found = part(self.peer.request("initialize", params, **self._limits(seconds)))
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
        self._agree(version, found)

    def _agree(self, version: str, found: Json) -> None:
        self.version, self._capabilities = version, part(found, "capabilities")
        self.instructions = str(found.get("instructions") or "")

    def _limits(self, seconds: float | None) -> Json:
        return {"timeout": seconds, "cancel": self._closing}

    def _listen(self) -> None:
        if self.version != STATELESS:
            if self._address.url:
                self.peer.listen()
            return
        wanted = {"notifications": {"toolsListChanged": True}}
        with contextlib.suppress(Cancelled, Closed, RpcError):  # the heartbeat lists them anyway
            self._request("subscriptions/listen", wanted, None, self._closing)

    def _hear(self, method: str, params: Any) -> None:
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
