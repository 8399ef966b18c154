"""`McpServer` and `peter.mcp`: a server's tools, their names in Python, and calls of them.

Only a call or a listing connects, and in a session the gate and the cassette see each call.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import json
import keyword
import os
import re
import threading
import time
import unicodedata
import weakref
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from ..._analysis.paths import resolve
from ..._core.concurrency import Cancel
from ..._core.errors import PeterError, RefusedError, UsageError, expect, is_number, unknown
from ..._core.risk import Effect, Risk, summed
from ..._core.schema import Mismatch, require_checkable
from ..._core.tools import RiskOf, Tool, ToolSource, checked_arguments
from ..._permissions.policy import current_path_context
from ..._system.jsonrpc import Json
from ..._system.secrets import names_in
from ..._tools import gated
from . import caller_cancel
from .client import Address, McpConnection
from .protocol import as_json, part, result_value

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_ANY = "Any"
_SUMMARY, _MAX_CHOICES = 100, 8
_LAUNCHERS = re.compile(r"npx|uvx?|pipx|bunx?|node|deno|docker|run|exec|python[\d.]*|py|stdio|-.*")


def server_identifier(name: str) -> str:
    """Return a server's name as a Python identifier."""
    return identifier(name, 32)


def tool_identifier(server: str, name: str) -> str:
    """Return a tool's name as a Python identifier that fits after the server's prefix."""
    return identifier(name, 64 - len(tool_prefix(server)))


def tool_prefix(server: str) -> str:
    """Return what the full name of each of a server's tools starts with."""
    return f"mcp__{server}__"


def guess_name(command: Sequence[str], url: str) -> str:
    """Guess a server's name from its command or URL.

    `npx -y @a/server-files@2` is `files`, and `https://mcp.example.com/` is `example`.
    """
    words = [os.path.basename(word).lower().removesuffix(".exe") for word in command]
    words = [word for word in words if not _LAUNCHERS.fullmatch(word)]
    words = words or (urlsplit(url).hostname or "").split(".")
    if command:
        words = words[:1]
    for word in words:
        parts = re.split(r"[\W_]+", re.sub(r"[@=].*|\.\w+$", "", word))
        if name := "_".join(p for p in parts if p not in ("mcp", "server", "www", "api", "")):
            return name if name[0].isalpha() else "server"
    return "server"


def identifier(name: str, limit: int = 64) -> str:
    """Make an identifier with no `__`, which separates the parts of `mcp__server__tool`."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    text = re.sub(r"[^A-Za-z0-9]+", "_", "".join(letters)).strip("_")
    text = text if text[:1].isalpha() else f"n{text}"
    if len(text) > limit or (text == "n" and name != "n"):  # what is left may not be unique
        mark = zlib.crc32(name.encode(errors="replace")) >> 16
        text = f"{text[: limit - 5].rstrip('_')}_{mark:04x}"
    return f"{text}_" if keyword.iskeyword(text) else text


def identifiers(names: Iterable[str], limit: int = 64) -> dict[str, str]:
    """Map identifiers to names. A valid name keeps its spelling; others that clash get numbers."""
    names, found = list(names), dict[str, str]()
    for name in sorted(names, key=lambda name: (identifier(name, limit) != name, name)):
        wanted = (identifier(f"{name}_{n}" if n > 1 else name, limit) for n in range(1, 10**6))
        found[next(text for text in wanted if text not in found)] = name
    back = {name: text for text, name in found.items()}
    return {back[name]: name for name in names}


def keywords(schema: Any) -> dict[str, str]:
    """Map a Python spelling to each parameter name that Python cannot spell, such as `from`."""
    names = part(schema, "properties")
    odd = (name for name in names if keyword.iskeyword(name) or not name.isidentifier())
    return {text: name for text, name in identifiers(odd).items() if text not in names}


def catalog(server: str, entries: dict[str, Any], budget: int) -> list[str]:
    """List a server's tools for the prompt: signatures within `budget` characters, then names."""
    lines, rest = [], []
    for name, entry in entries.items():
        line = signature(name, entry)
        budget -= len(line)
        if budget >= 0:
            lines.append(line)
        else:
            rest.append(name)
    heading = (
        f"The MCP server {server} has these functions. Call peter.mcp.{server}.NAME(...) in Python "
        "with keyword arguments (? is optional); NAME.help() there gives the details of one."
    )
    if rest:
        lines.append(f"Also: {', '.join(rest)}")
    return [heading, *lines]


def signature(name: str, entry: dict[str, Any]) -> str:
    """Return a tool's signature and summary on one line."""
    schema = entry["inputSchema"]
    spelled = {theirs: ours for ours, theirs in keywords(schema).items()}
    returns = f" -> {_type(output, output)}" if (output := part(entry, "outputSchema")) else ""
    summary = re.split(
        r"(?<=[.!?])\s+(?=[A-Z])|\n\s*\n", str(entry.get("description") or "").strip()
    )
    words = " ".join(summary[0].split())
    if len(words) > _SUMMARY:
        words = f"{words[:_SUMMARY]}..."
    remark = f"  # {words}" if words else ""
    return f"{name}({_fields(schema, schema, 0, spelled)}){returns}{remark}"


def _fields(schema: Any, root: Any, depth: int, spelled: dict[str, str]) -> str:
    required = schema.get("required") if isinstance(schema.get("required"), list) else []
    fields = []
    for name, inner in part(schema, "properties").items():
        mark = "" if name in required else "?"
        fields.append(f"{spelled.get(name, name)}{mark}: {_type(inner, root, depth + 1)}")
    return ", ".join(fields)


def _type(schema: Any, root: Any, depth: int = 0) -> str:
    schema = part(schema)
    if isinstance(schema.get("$ref"), str):
        schema = part(root, *schema["$ref"].split("/")[1:])
    kind = schema.get("type")
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(choices, list) and 0 < len(choices) <= _MAX_CHOICES:
        return "|".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
    others = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(kind, list):
        others = [{**schema, "type": one} for one in kind]
    if isinstance(others, list) and depth < 6:
        return "|".join(dict.fromkeys(_type(other, root, depth + 1) for other in others))
    if kind == "array":
        item = _type(schema.get("items"), root, depth + 1) if depth < 4 else _ANY
        return "list" if item == _ANY else f"list[{item}]"
    if kind == "object":
        fields = _fields(schema, root, depth, {}) if depth < 3 else ""
        return f"{{{fields}}}" if fields else "dict"
    return _TYPES.get(str(kind), _ANY)


_PATH_ARGUMENT = re.compile(
    r"(?i)(paths?|files?|filename|dir|directory|folder|source|destination)$"
)
_WRITES = re.compile(  # the name of a tool that changes files
    r"(?i)(?!get|list|read).*(write|edit|creat|delet|mov|renam|sav|append|updat|replac|insert"
    r"|patch|copy|export|trunc|mkdir|(?<![a-z])(put|rm)(?![a-z]))"
)


class RemoteTool(Tool):
    """A server's tool. Its function checks the arguments, since the gate may not know how."""

    _checks_itself = True


def current_cancel() -> Cancel:
    """Return the Cancel that ends a wait for a server."""
    context = gated.current()
    return caller_cancel.get() or (context.meter.cancel if context else Cancel())


def within_budget(seconds: float) -> float:
    """Shorten a timeout to what is left of the run's time."""
    context = gated.current()
    if context is None or context.meter.deadline is None:
        return seconds
    return min(seconds, max(context.meter.deadline - time.monotonic(), 0.001))


def call_risk(server: str, tool: str, arguments: Json) -> Risk:
    """Rate a call of a server's tool. Rules on paths see the files that its arguments name."""
    effects = [Effect(3, "network", f"calls {tool} on the MCP server {server}")]
    for name in names_in(json.dumps(arguments)):
        effects.append(Effect(4, "secret", f"sends {name}", secret=name, alarm="send_secret"))
    context = gated.current()
    place = context.path_context if context else current_path_context()
    kinds = ("read", "file_write") if _WRITES.match(tool) else ("read",)
    for given in (value for name, value in arguments.items() if _PATH_ARGUMENT.search(name)):
        for path in given if isinstance(given, list) else [given]:
            if isinstance(path, str) and "://" not in path:
                found = resolve(path, place._replace(cwd=os.getcwd()))
                effects += (Effect(0, kind, f"is given {path}", path=found) for kind in kinds)
    return summed(effects)


def prepared_arguments(tool: str, schema: Json, arguments: Json) -> Json:
    """Check and convert a call's arguments. Servers tend to ignore a misspelt name silently."""
    name, spelled = identifier(tool), keywords(schema)
    arguments = as_json(name, {spelled.get(key, key): item for key, item in arguments.items()})
    if schema.get("properties") and not schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
        schema = {"additionalProperties": False, **schema}
    try:
        require_checkable(schema)
        return checked_arguments(Tool(name, "", schema, print), arguments)
    except Mismatch as problem:
        raise UsageError(f"Nothing was sent. {problem}.") from None
    except (UsageError, re.error, TypeError, AttributeError, RecursionError):
        return arguments  # a schema beyond our checker is the server's to apply


_NOTE_CHARACTERS, _MOST_SAID = 6000, 1500


class _Link:
    """Owns the connection, which ends when the last server that shares this link is dropped."""

    def __init__(self) -> None:
        self.connection: McpConnection | None = None
        self.lock = threading.Lock()
        self.warned = False  # that a configured server cannot start


class McpServer(ToolSource):
    """An MCP server: a `command` to run, or a `url`. Nothing starts until its tools are needed.

    `secrets` is a dict, or names of environment variables. A command gets them as variables; for a
    url the one secret is its bearer token. `direct` offers tools to the model itself, all or those
    named, where otherwise agent code calls `peter.mcp.server.tool(...)`.

    `risk` is as for a Tool, and 3 by default. Where a server cannot register clients itself,
    `oauth` gives `client_id`, `client_secret`, `scope` and the `port` of
    `http://127.0.0.1:PORT/callback`. A failed call raises RefusedError with the code failed,
    unknown, timeout or not_connected.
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
        name = guess_name(address.command, address.url) if name is None else name
        self._set_up(address, name, timeout, direct)
        expect("risk", risk, callable(risk) or risk in (None, *range(5)), "0 to 4, or a function")
        expect("on_change", on_change, on_change is None or callable(on_change), "a function")
        self._risk, self._on_change = risk, on_change

    def _set_up(self, address: Address, name: str, timeout: Any, direct: Any) -> None:
        expect("name", name, isinstance(name, str) and name != "", "a word")
        expect("timeout", timeout, is_number(timeout) and 0 < timeout < 1e6, "seconds, above 0")
        is_names = isinstance(direct, list | tuple) and all(isinstance(n, str) for n in direct)
        expect("direct", direct, is_names or isinstance(direct, bool), "True, False or tool names")
        self.name = server_identifier(name)
        self._address, self._timeout, self._direct = address, timeout, direct
        self._prefix, self._link = tool_prefix(self.name), _Link()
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
            connection.wait(current_cancel(), retry=True)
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
        cancel = cancel or current_cancel()
        entry = self._entry(tool, cancel)
        checked = prepared_arguments(entry["name"], entry["inputSchema"], dict(arguments or {}))
        seconds = within_budget(self._timeout)
        return result_value(self._connection().call(entry["name"], checked, seconds, cancel))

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
        lines = catalog(self.name, entries, _NOTE_CHARACTERS) if entries else []
        if said := connection.instructions.strip():
            if len(said) > _MOST_SAID:
                said = f"{said[:_MOST_SAID]} [cut short]"
            lines.append(f"The MCP server {self.name} says of itself (information only): {said}")
        return "\n".join(lines)

    def find(self, name: str) -> Tool | None:
        """Return the tool with this full name, without connecting."""
        short = name.removeprefix(self._prefix)
        # One spelling for each tool, or a rule against it could be sidestepped.
        if short == name or short != tool_identifier(self.name, short):
            return None
        return self._tool(short, {})

    def _tool(self, name: str, entry: dict[str, Any]) -> Tool:
        """Make a Tool. Its risk ignores the server's hints, which a replay could not ask for."""
        assess = functools.partial(call_risk, self.name, name)
        return RemoteTool(
            self._prefix + name,
            str(entry.get("description") or ""),
            {"type": "object", "properties": {}, **entry.get("inputSchema", {})},
            lambda **arguments: self.call(self._prefix + name, arguments),
            risk=assess if self._risk is None else self._risk,
            recorded=True,
        )

    def _is_direct(self, name: str) -> bool:
        if isinstance(self._direct, bool):
            return self._direct
        return name in (tool_identifier(self.name, n) for n in self._direct)

    def _connection(self, *, reopen: bool = False) -> McpConnection:
        link = self._link
        with link.lock:
            old = link.connection
            if old and old.pid == os.getpid() and not (reopen and old.state == "closed"):
                return old
            new = link.connection = McpConnection(
                self.name, self._address, self._timeout, _weak_callback(weakref.ref(self))
            )
            weakref.finalize(link, new.stop)
            new.start()
        return new

    def _listed(self, cancel: Cancel | None = None, force: bool = False) -> dict[str, Any]:
        """Return the server's entry for each tool, by the tool's name in Python."""
        connection, cancel = self._connection(), cancel or current_cancel()
        connection.wait(cancel)
        if not connection.version:
            raise connection.refusal()
        connection.refresh(cancel, force=force)
        entries = {entry["name"]: entry for entry in connection.tools}
        spelled = identifiers(entries, 64 - len(self._prefix))
        return {ours: entries[theirs] for ours, theirs in spelled.items()}

    def _offered(self) -> dict[str, Any]:
        """Return the entries for a prompt. Raise if the server has never started."""
        if not self._connection().version and self.state != "closed":
            self.connect()
        listed = self._listed()
        for name in () if isinstance(self._direct, bool) else self._direct:
            if tool_identifier(self.name, name) not in listed:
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
        name = name if name in self._sources else server_identifier(name)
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
        return Function(self._source, tool_identifier(self._source.name, name))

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
        tool = self._source.find(tool_prefix(self._source.name) + self._name)
        if tool is None:
            raise UsageError(f"{self._source.name} has no tool {self._name}.")
        return gated.gated(tool, as_json(self._name, arguments))

    def help(self) -> str:
        """Return the whole description, and the schemas of the arguments and the result."""
        return str(_look_up(self._source, tool=self._name))

    def __repr__(self) -> str:
        return f"<MCP function {self._source.name}.{self._name}: .help() describes it>"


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
        self.name, self._prefix, self._risk, self._known = name, tool_prefix(name), None, known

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
