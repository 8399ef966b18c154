"""`org.connections`: MCP servers, each an actor that exports its tools."""

from __future__ import annotations

import builtins
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..._core.errors import PeterError, RefusedError, UsageError
from ..._system.files import write_atomically
from ..looper.events import problem_of
from ..looper.stores import storing
from ..mcp.source import address_of
from .actor import Actor
from .office import Manager

if TYPE_CHECKING:
    from ..mcp.source import McpServer

TOOLS = "tools@1"  # the interface that an assistant takes its tools from
_CONNECTION_NAME = r"(?=.{1,32}$)(?!settings$)[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z0-9]+)*"
_CONNECTION_FORMAT = "peterlite-connection/1"


@dataclass(frozen=True)
class Connection:
    """A connection's description, with the names of its secrets but not their values.

    `state` is connecting, connected or down.
    """

    id: str
    name: str
    kind: str
    target: str
    secrets: list[str]
    state: str
    error: str | None
    exposed_to: list[str]


class Connections:
    """The MCP servers of an Org. Each is an actor that exports its tools."""

    def __init__(self, manager: Manager) -> None:
        self._manager, self._hub = manager, manager.hub
        self._records = manager.connections
        self._folder = manager.folder("connections")
        self._servers: dict[str, McpServer] = {}
        self._errors: dict[str, str] = {}

    def create(
        self,
        name: str,
        *,
        url: str | None = None,
        command: Sequence[str] | None = None,
        secrets: Mapping[str, str] | None = None,
        wait: bool = True,
    ) -> Connection:
        """Connect to an MCP server. With `wait`, one that cannot be reached is refused."""
        id = self._make(name, None, url=url, command=command, secrets=secrets, wait=wait)
        return self.get(id)

    def list(self) -> builtins.list[Connection]:
        """Return every connection, ordered by name."""
        return [self._describe(record) for record in self._records.all()]

    def get(self, connection: str) -> Connection:
        """Return the connection with this name or id."""
        return self._describe(self._records.find(connection))

    def remove(self, connection: str) -> None:
        """Close a connection, delete its secrets, and take its tools from every agent."""
        with self._manager.lock:
            self._dismantle(self._records.find(connection)["id"])
        self._manager.changed("connections")

    def _make(self, name: str, owner: str | None, *, wait: bool = True, **given: Any) -> str:
        """Create a connection and return its id. It is removed with the agent `owner`, if any."""
        if not (isinstance(name, str) and re.fullmatch(_CONNECTION_NAME, name)):
            raise UsageError(
                f"{name!r} cannot name a connection: use up to 32 letters, digits and single _, "
                "beginning with a letter, and not 'settings'."
            )
        given = {key: value for key, value in given.items() if value is not None}
        if "command" in given:
            given["cwd"] = os.getcwd()
        with self._manager.lock:
            self._records.require_free(name)
            id = self._hub._add(name, "connection")
            try:
                server = self._join(id, name, given, wait)
                content = json.dumps(
                    {"format": _CONNECTION_FORMAT, "server": given}, default=_plain
                )
                (self._folder / id).touch(0o600)
                with storing(self._folder):
                    write_atomically(self._folder / id, content.encode())
                record = {"id": id, "name": name, "owner": owner, "target": str(address_of(server))}
                record["kind"] = "url" if "url" in given else "command"
                self._records.put({**record, "secrets": sorted(given.get("secrets", ()))})
            except BaseException:
                self._dismantle(id)
                raise
        self._manager.changed("connections")
        return id

    def _join(self, id: str, name: str, given: dict[str, Any], wait: bool) -> McpServer:
        """Export the server's tools on the hub, and connect to it."""
        from ..mcp.source import McpServer

        actor = Actor(self._hub, id)

        def changed(server: McpServer) -> None:
            if id in self._servers:
                actor.emit("tools", "changed", {"state": server.state})
                self._manager.changed("connections")

        server = self._servers[id] = McpServer(name=name, on_change=changed, **given)
        prefix = f"mcp__{server.name}__"

        def list() -> builtins.list[dict[str, Any]]:
            tools = server.list_tools()
            if server.state != "connected":
                raise RefusedError(f"{name} is not connected: {server.error}", "not_connected")
            return [{**made.schema, "name": made.name.removeprefix(prefix)} for made in tools]

        def call(name: str, arguments: dict[str, Any] | None = None) -> dict[str, Any]:
            try:
                result = server.call(name, arguments)
            except RefusedError as refusal:
                if refusal.code == "failed":
                    return {"output": str(refusal), "failed": True}
                if refusal.code == "timeout":
                    raise RefusedError(str(refusal), "outcome_unknown") from None
                raise
            is_text = isinstance(result, str)
            return {"output": result if is_text else json.dumps(result, ensure_ascii=False)}

        actor.export("tools", TOOLS, [list, call])
        server.connect(wait=wait)
        return server

    def _open(self) -> None:
        for id in self._manager.actors("connection") - self._records.ids():
            self._dismantle(id)  # a crash cut off its making or its removal
        for record in self._records.all():
            id = record["id"]
            try:
                given = json.loads((self._folder / id).read_bytes())["server"]
                self._join(id, record["name"], given, wait=False)
            except (OSError, ValueError, KeyError, PeterError) as error:
                self._errors[id] = f"Remove it and create it again. {problem_of(error).message}"

    def _dismantle(self, id: str) -> None:
        self._records.delete(id)
        if server := self._servers.pop(id, None):
            server.close()
        for path in self._folder.glob(f"*{id}*"):  # with any draft that a crash left
            path.unlink()
        self._hub._drop(id)

    def _close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _describe(self, record: dict[str, Any]) -> Connection:
        id, server = record["id"], self._servers.get(record["id"])
        return Connection(
            **{key: record[key] for key in ("id", "name", "kind", "target", "secrets")},
            state=server.state if server else "down",
            error=server.error if server else self._errors.get(id),
            exposed_to=[row["consumer"] for row in self._hub._database.bindings(provider=id)],
        )


def _plain(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)
