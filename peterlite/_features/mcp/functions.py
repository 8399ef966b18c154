"""`peter.mcp.server.tool(...)`. Only a call connects, and the gate and the cassette see each."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

from ..._core.errors import PeterError, RefusedError, UsageError, unknown
from ..._core.tools import Tool, ToolSource
from ..._tools import gated
from . import calls, names
from .names import signature
from .source import McpServer


class _AnyAttribute:
    """Has an attribute of any name, since a replay cannot know which servers and tools exist."""

    def __getitem__(self, name: str) -> Any:
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Any:
        return iter(dir(self))


class Servers(_AnyAttribute):
    """MCP servers. dir() lists them, and each is an attribute."""

    def __init__(self, sources: Iterable[ToolSource]) -> None:
        self._sources = {source.name: source for source in sources}

    def __getitem__(self, name: str) -> Functions:
        name = name if name in self._sources else names.of_server(name)
        return Functions(self._sources.get(name) or _Absent(name, list(self._sources)))

    def __dir__(self) -> list[str]:
        return list(self._sources)

    def __repr__(self) -> str:
        return f"<MCP servers: {', '.join(self._sources) or 'none'}>"


class Functions(_AnyAttribute):
    """An MCP server's tools. dir() lists them, and NAME.help() describes one."""

    def __init__(self, source: ToolSource) -> None:
        self._source = source

    def __getitem__(self, name: str) -> Function:
        return Function(self._source, names.of_tool(self._source.name, name))

    def __dir__(self) -> list[str]:
        return list(_look_up(self._source))

    def __repr__(self) -> str:
        return f"<MCP server {self._source.name}: dir() lists its functions>"


class Function:
    """One tool of an MCP server, called with keyword arguments."""

    def __init__(self, source: ToolSource, name: str) -> None:
        self._source, self._name = source, name

    def __call__(self, /, *positional: Any, **arguments: Any) -> Any:
        if positional:
            raise TypeError(f"{self._name}() takes only keyword arguments. See its .help().")
        tool = self._source.find(names.prefix(self._source.name) + self._name)
        if tool is None:
            raise UsageError(f"{self._source.name} has no tool {self._name}.")
        return gated.gated(tool, calls.as_json(self._name, arguments))

    def help(self) -> str:
        """Return the whole description, and the schemas of the arguments and the result."""
        return str(_look_up(self._source, tool=self._name))

    def __repr__(self) -> str:
        return f"<MCP function {self._source.name}.{self._name}: .help() describes it>"


def namespace(sources: Iterable[ToolSource]) -> Servers:
    """Return the object behind `peter.mcp`."""
    return Servers(sources)


def _look_up(source: ToolSource, **arguments: str) -> Any:
    """Return a server's tool names, or one tool's details. A cassette records the answer."""

    def look_up(tool: str | None = None) -> Any:
        if not isinstance(source, McpServer):
            return "" if tool else []
        if tool is None:
            return list(source._listed())
        entry = source._entry(tool)
        schemas = {key: entry[key] for key in ("inputSchema", "outputSchema") if key in entry}
        return f"{entry.get('description') or tool}\n{json.dumps(schemas, ensure_ascii=False)}"

    listing = Tool(f"mcp__{source.name}", "", {"type": "object"}, look_up, recorded=True)
    return gated.gated(listing, arguments)


class _Absent(McpServer):
    """Stands for a server that is not configured or trusted. A cassette may hold its results."""

    def __init__(self, name: str, known: list[str]) -> None:
        self.name, self._prefix, self._risk, self._known = name, names.prefix(name), None, known

    def _listed(self, *_: Any, **__: Any) -> dict[str, Any]:
        hint = " A project's servers count only once it is trusted."
        raise RefusedError(unknown("MCP server", self.name, self._known) + hint, "unknown")


def signatures(namespace: Any) -> Iterator[str]:
    """Yield the signature of each tool of the servers that are connected."""
    for server, source in namespace._sources.items():
        if not isinstance(source, McpServer):
            continue
        with contextlib.suppress(PeterError):
            for name, entry in source._listed().items():
                yield f"peter.mcp.{server}.{signature(name, entry)}"
