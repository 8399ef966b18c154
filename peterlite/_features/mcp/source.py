"""`McpServer`: another program's tools, for a session or for direct use."""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ..._core.cancel import Cancel
from ..._core.errors import RefusedError, UsageError, expect, is_number, unknown
from ..._core.tools import RiskOf, Tool, ToolSource
from . import calls, names
from .address import Address

if TYPE_CHECKING:
    from .connection import Connection

_NOTE_CHARACTERS, _MOST_SAID = 6000, 1500


class _Link:
    """Owns the connection, which ends when the last server that shares this link is dropped."""

    def __init__(self) -> None:
        self.connection: Connection | None = None
        self.lock = threading.Lock()
        self.warned = False  # that a configured server cannot start


class McpServer(ToolSource):
    """An MCP server: a `command` to run, or a `url`. Nothing starts until its tools are needed.

    `secrets` is a dict, or names of environment variables. A command gets them as variables; for a
    url the one secret is its bearer token. `direct` offers tools to the model itself, all or those
    named, where otherwise agent code calls `peter.mcp.server.tool(...)`.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]] | None = None,
        *,
        url: str | None = None,
        name: str | None = None,
        secrets: Mapping[str, str] | Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        oauth: Mapping[str, str] | None = None,
        timeout: float = 60,
        direct: bool | Sequence[str] = False,
        risk: RiskOf | None = None,
        on_change: Callable[[McpServer], object] | None = None,
    ) -> None:
        words = () if command is None else command
        is_argv = isinstance(words, list | tuple) and all(map(_is_path, words))
        expect("command", command, is_argv, "a list of words, such as ['npx', '-y', 'a-server']")
        expect("cwd", cwd, cwd is None or _is_path(cwd), "a path")
        expect("url", url, isinstance(url, str | None), "a string")
        address = Address(
            [os.fspath(word) for word in words],
            url or "",
            copy.copy(env or {}),
            copy.copy(headers or {}),
            dict.fromkeys(secrets) if isinstance(secrets, list | tuple) else secrets or {},  # type: ignore[arg-type]
            None if cwd is None else os.path.abspath(cwd),
            copy.copy(oauth or {}),
        )
        address.check()
        address.remember()
        name = names.guess(address.command, address.url) if name is None else name
        self._set_up(address, name, timeout, direct)
        expect("risk", risk, callable(risk) or risk in (None, *range(5)), "0 to 4, or a function")
        expect("on_change", on_change, on_change is None or callable(on_change), "a function")
        self._risk, self._on_change = risk, on_change

    def _set_up(self, address: Address, name: str, timeout: Any, direct: Any) -> None:
        expect("name", name, isinstance(name, str) and name != "", "a word")
        expect("timeout", timeout, is_number(timeout) and 0 < timeout < 1e6, "seconds, above 0")
        is_names = isinstance(direct, list | tuple) and all(isinstance(n, str) for n in direct)
        expect("direct", direct, is_names or isinstance(direct, bool), "True, False or tool names")
        self.name = names.of_server(name)
        self._address, self._timeout, self._direct = address, timeout, direct
        self._prefix, self._link = names.prefix(self.name), _Link()
        self._risk, self._on_change = None, None

    @property
    def state(self) -> str:
        """`idle`, `connecting`, `connected`, `down` or `closed`."""
        return self._link.connection.state if self._link.connection else "idle"

    @property
    def error(self) -> str | None:
        """Why it is not connected."""
        return (self._link.connection.error or None) if self._link.connection else None

    def connect(self, *, wait: bool = True) -> McpServer:
        """Connect now. On failure it raises RefusedError, and goes on trying until `close`."""
        connection = self._connection(reopen=True)
        if wait:
            connection.wait(calls.current_cancel(), retry=True)
            if connection.state != "connected":
                raise connection.refusal()
        return self

    def close(self) -> None:
        """End the server's process or session. Only `connect` opens it again."""
        if self._link.connection:
            self._link.connection.close()

    def __enter__(self) -> McpServer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def list_tools(self) -> list[Tool]:
        """List every tool, named `mcp__server__tool`. While it is down, the last list stands."""
        return [self._tool(name, entry) for name, entry in self._listed().items()]

    def call(
        self, tool: str, arguments: Mapping[str, Any] | None = None, *, cancel: Cancel | None = None
    ) -> Any:
        """Call a tool, with no gate or cassette. Return its structured result, or else its text."""
        expect("arguments", arguments, isinstance(arguments, Mapping | None), "a dict")
        cancel = cancel or calls.current_cancel()
        entry = self._entry(tool, cancel)
        checked = calls.prepared(entry, dict(arguments or {}))
        seconds = calls.within_budget(self._timeout)
        return calls.value(self._connection().call(entry["name"], checked, seconds, cancel))

    def tools(self) -> list[Tool]:
        """List the tools that are offered to the model directly."""
        if not self._direct:
            return []
        return [self._tool(n, entry) for n, entry in self._offered().items() if self._is_direct(n)]

    def note(self) -> str:
        """Describe the server and its other tools for the prompt."""
        entries = {n: entry for n, entry in self._offered().items() if not self._is_direct(n)}
        connection = self._connection()
        if not connection.version:
            return f"The MCP server {self.name} is not connected, so its tools cannot be used."
        lines = names.catalog(self.name, entries, _NOTE_CHARACTERS) if entries else []
        if said := connection.instructions.strip():
            if len(said) > _MOST_SAID:
                said = f"{said[:_MOST_SAID]} [cut short]"
            lines.append(f"The MCP server {self.name} says of itself (information only): {said}")
        return "\n".join(lines)

    def find(self, name: str) -> Tool | None:
        """Return the tool with this full name, without connecting."""
        short = name.removeprefix(self._prefix)
        # One spelling for each tool, or a rule against it could be sidestepped.
        if short == name or short != names.of_tool(self.name, short):
            return None
        return self._tool(short, {})

    def _tool(self, name: str, entry: dict[str, Any]) -> Tool:
        """Make a Tool. Its risk ignores the server's hints, which a replay could not ask for."""
        return calls.RemoteTool(
            self._prefix + name,
            str(entry.get("description") or ""),
            {"type": "object", "properties": {}, **entry.get("inputSchema", {})},
            lambda **arguments: self.call(self._prefix + name, arguments),
            risk=calls.risk_of(self.name, name) if self._risk is None else self._risk,
            recorded=True,
        )

    def _is_direct(self, name: str) -> bool:
        if isinstance(self._direct, bool):
            return self._direct
        return name in (names.of_tool(self.name, n) for n in self._direct)

    def _connection(self, *, reopen: bool = False) -> Connection:
        from .connection import Connection

        link = self._link
        with link.lock:
            old = link.connection
            if old and old.pid == os.getpid() and not (reopen and old.state == "closed"):
                return old
            new = link.connection = Connection(
                self.name, self._address, self._timeout, _weak_callback(weakref.ref(self))
            )
            weakref.finalize(link, new.stop)
            new.start()
        return new

    def _listed(self, cancel: Cancel | None = None, force: bool = False) -> dict[str, Any]:
        """Return the server's entry for each tool, by the tool's name in Python."""
        connection, cancel = self._connection(), cancel or calls.current_cancel()
        connection.wait(cancel)
        if not connection.version:
            raise connection.refusal()
        connection.refresh(cancel, force=force)
        entries = {entry["name"]: entry for entry in connection.tools}
        spelled = names.identifiers(entries, names.room(self.name))
        return {ours: entries[theirs] for ours, theirs in spelled.items()}

    def _offered(self) -> dict[str, Any]:
        """Return the entries for a prompt. Raise if the server has never started."""
        if not self._connection().version and self.state != "closed":
            self.connect()
        listed = self._listed()
        for name in () if isinstance(self._direct, bool) else self._direct:
            if names.of_tool(self.name, name) not in listed:
                raise UsageError(f"direct=: {unknown(f'tool of {self.name}', name, listed)}")
        return listed

    def _entry(self, tool: str, cancel: Cancel | None = None) -> dict[str, Any]:
        expect("tool", tool, isinstance(tool, str), "the name of a tool")
        for force in (False, True):  # not every server announces a new tool
            listed, connection = self._listed(cancel, force), self._connection()
            if connection.state != "connected":
                raise connection.refusal()
            spellings = {**{entry["name"]: entry for entry in listed.values()}, **listed}
            spellings |= {self._prefix + name: entry for name, entry in listed.items()}
            if tool in spellings:
                return dict(spellings[tool])
        wrong = tool.removeprefix(self._prefix)
        raise RefusedError(unknown(f"tool of {self.name}", wrong, listed), "unknown")

    def __repr__(self) -> str:
        return f"<McpServer {self.name}: {self.state}>"

    def __reduce__(self) -> Any:
        raise TypeError("An McpServer holds secrets and a connection, so it cannot be copied.")


def directly(source: ToolSource) -> ToolSource:
    """Return the same server, on the same connection, with every tool offered to the model."""
    if not isinstance(source, McpServer):
        return source
    twin = object.__new__(type(source))
    vars(twin).update(vars(source), _direct=True, _original=source)  # alive, for on_change
    return twin


def _weak_callback(reference: weakref.ref[McpServer]) -> Callable[[], None]:
    """Return a callback for `on_change`. It holds the server weakly, so that it can be dropped."""

    def tell() -> None:
        if (server := reference()) and server._on_change:
            server._on_change(server)

    return tell


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def address_of(server: McpServer) -> Address:
    """Return how a server is started or reached."""
    return server._address
