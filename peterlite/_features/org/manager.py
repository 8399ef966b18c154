"""The manager's stored records, and the skills and MCP connections that agents can be given."""

from __future__ import annotations

import builtins
import json
import os
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._agent.skills import Skill, read_skill
from ..._core.errors import (
    ConfigError,
    PeterError,
    RefusedError,
    UsageError,
    choose,
    expect,
    unknown,
)
from ..._system.files import decode, write_atomically
from ..looper.records import SqliteStore, problem_of, storing
from ..mcp.protocol import as_json
from ..mcp.source import McpServer, address_of, tool_prefix
from .hub import Actor, Hub

Record = dict[str, Any]


class Manager:
    """Holds what agents, connections and skills share: an actor, a lock, a folder and records."""

    def __init__(self, hub: Hub, directory: Path) -> None:
        self.hub, self._directory = hub, directory
        self.lock = threading.RLock()
        self.store = SqliteStore(directory / "manager.db")
        if self.store.get("format") is None:  # the hub's version guards the whole folder
            self.store.set("format", "peterlite-manager/1")
        self.agents, self.skills = RecordTable(self, "agent"), RecordTable(self, "skill")
        self.connections = RecordTable(self, "connection")
        self.drafts = RecordTable(self, "draft")  # the skills that an unfinished `create` has added
        found = self.actors("manager")
        self.actor = Actor(hub, found.pop() if found else hub._add("manager", "manager"))

    def actors(self, kind: str) -> set[str]:
        """Return the ids of the actors of one kind."""
        return {actor["id"] for actor in self.hub.actors() if actor["kind"] == kind}

    def folder(self, name: str) -> Path:
        """Return a private subfolder of the Org's folder, creating it if need be."""
        with storing(self._directory):
            (self._directory / name).mkdir(0o700, exist_ok=True)
        return self._directory / name

    def changed(self, export: str) -> None:
        """Tell an export's listeners that its records have changed."""
        self.actor.emit(export, "changed", {})


class RecordTable:
    """The records of one kind, each with an `id` and a `name`. Reading takes no lock."""

    def __init__(self, manager: Manager, kind: str) -> None:
        self._database, self._store, self._kind = manager.hub._database, manager.store, kind
        found = (json.loads(self._store.get(key) or "") for key in self._store.list(f"{kind}/"))
        self._records: dict[str, Record] = {record["id"]: record for record in found}

    def all(self) -> list[Record]:
        """Return every record, ordered by name."""
        self._database.check_open()
        return sorted(self._records.copy().values(), key=lambda record: record["name"])

    def ids(self) -> set[str]:
        """Return the ids of all records."""
        return {record["id"] for record in self.all()}

    def find(self, wanted: object) -> Record:
        """Return a record, given its id or name, or an object with one, such as a Skill."""
        records = self.all()
        wanted = getattr(wanted, "id", getattr(wanted, "name", wanted))
        for key in ("id", "name"):
            for record in records:
                if record[key] == wanted:
                    return record
        raise RefusedError(unknown(self._kind, wanted, (r["name"] for r in records)), "unknown")

    def require_free(self, name: str) -> None:
        """Raise RefusedError if a record has this name."""
        if any(record["name"] == name for record in self.all()):
            raise RefusedError(f"The {self._kind} {name!r} exists. Choose another name.", "state")

    def put(self, record: Record) -> None:
        """Store a record, replacing any with the same id."""
        self._store.set(f"{self._kind}/{record['id']}", json.dumps(record))
        self._records[record["id"]] = record

    def delete(self, id: str) -> None:
        """Delete a record, if it exists."""
        if id in self._records:
            self._store.delete(f"{self._kind}/{id}")
            del self._records[id]


MAX_SKILL_BYTES = 2 * 1024 * 1024


class Skills:
    """The skills of an Org: instructions that an agent reads when it needs them."""

    def __init__(self, manager: Manager) -> None:
        self._manager, self._records = manager, manager.skills

    def add(self, skill: Skill | Mapping[str, Any] | str | os.PathLike[str]) -> Skill:
        """Store a copy of a Skill or a skill's folder, replacing any skill of that name."""
        record = record_of(skill)
        with self._manager.lock:
            self._records.put(record)
        self._manager.changed("skills")
        return _skill(record)

    def list(self) -> builtins.list[Skill]:
        """Return every skill, ordered by name."""
        return [_skill(record) for record in self._records.all()]

    def get(self, name: str) -> Skill:
        """Return the skill with this name."""
        return _skill(self._records.find(name))

    def remove(self, name: str) -> None:
        """Delete a skill, unless an agent still has it."""
        with self._manager.lock:
            name = self._records.find(name)["id"]
            if users := [r["name"] for r in self._manager.agents.all() if name in r["skills"]]:
                raise RefusedError(f"Take {name} from {', '.join(users)} first.", "state")
            self._records.delete(name)
        self._manager.changed("skills")


def record_of(given: Any) -> Record:
    """Return the record to store for a skill, given as a Skill, a dict or a folder."""
    files: Any = {}
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        file = path if path.name == "SKILL.md" else path / "SKILL.md"
        if not file.is_file():
            raise UsageError(f"{path} is not a skill: that is a folder with a SKILL.md in it.")
        given = read_skill(file)
    elif isinstance(given, Mapping):
        for key in given:
            choose("part of a skill", key, ("name", "description", "text", "files"))
        files = given.get("files") or {}
        is_text = isinstance(files, dict) and all(isinstance(t, str) for t in files.values())
        expect("files", files, is_text, "a dict from paths to text")
        given = Skill(*(given.get(key, "") for key in ("name", "description", "text")))
    expect("A skill", given, isinstance(given, Skill), "a Skill, a dict or a folder")
    files = _text_files(given.folder) if given.folder else files
    record = {"id": given.name, "name": given.name, "description": given.description}
    return {**record, "text": given.text, "files": files}


def _skill(record: Record) -> Skill:
    return Skill(record["name"], record["description"], record["text"])


_TEXT_SUFFIXES = (".md", ".txt", ".csv", ".tsv", ".json", ".yaml", ".yml", ".sql", ".py")


def _text_files(folder: Path) -> dict[str, str]:
    """Read a folder's text files, except hidden ones and links that lead out of it."""
    files, room = {}, MAX_SKILL_BYTES
    for file in sorted(folder.rglob("*")):
        name = file.relative_to(folder).as_posix()
        if file.is_file() and "/." not in f"/{name}" and file.resolve().is_relative_to(folder):
            room -= file.stat().st_size
            if room < 0:
                raise RefusedError(f"A skill may have {MAX_SKILL_BYTES:,} bytes.", "too_large")
            try:
                files[name] = decode(file.read_bytes(), file)
            except ConfigError:
                if file.suffix.lower() in _TEXT_SUFFIXES:  # others may be binary
                    raise
    return files


TOOLS = "tools@1"  # the interface that an assistant takes its tools from
_CONNECTION_NAME = r"(?=.{1,32}$)(?!settings$)[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z0-9]+)*"
_CONNECTION_FORMAT = "peterlite-connection/1"


@dataclass(frozen=True)
class ConnectionInfo:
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
    ) -> ConnectionInfo:
        """Connect to an MCP server. With `wait`, one that cannot be reached is refused."""
        id = self._create(name, None, url=url, command=command, secrets=secrets, wait=wait)
        return self.get(id)

    def list(self) -> builtins.list[ConnectionInfo]:
        """Return every connection, ordered by name."""
        return [self._describe(record) for record in self._records.all()]

    def get(self, connection: str) -> ConnectionInfo:
        """Return the connection with this name or id."""
        return self._describe(self._records.find(connection))

    def remove(self, connection: str) -> None:
        """Close a connection, delete its secrets, and take its tools from every agent."""
        with self._manager.lock:
            self._delete(self._records.find(connection)["id"])
        self._manager.changed("connections")

    def _create(self, name: str, owner: str | None, *, wait: bool = True, **given: Any) -> str:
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
                server = self._connect(id, name, given, wait)
                content = json.dumps({"format": _CONNECTION_FORMAT, "server": as_json(name, given)})
                with storing(self._folder):
                    (self._folder / id).touch(0o600)
                    write_atomically(self._folder / id, content.encode())
                record = {"id": id, "name": name, "owner": owner, "target": str(address_of(server))}
                record["kind"] = "url" if "url" in given else "command"
                self._records.put({**record, "secrets": sorted(given.get("secrets", ()))})
            except BaseException:
                self._delete(id)
                raise
        self._manager.changed("connections")
        return id

    def _connect(self, id: str, name: str, given: dict[str, Any], wait: bool) -> McpServer:
        """Export the server's tools on the hub, and connect to it."""
        actor = Actor(self._hub, id)

        def changed(server: McpServer) -> None:
            if id in self._servers:
                actor.emit("tools", "changed", {"state": server.state})
                self._manager.changed("connections")

        server = self._servers[id] = McpServer(name=name, on_change=changed, **given)
        prefix = tool_prefix(server.name)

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
        """Start connecting to each stored server."""
        for id in self._manager.actors("connection") - self._records.ids():
            self._delete(id)  # a crash cut off its making or its removal
        for record in self._records.all():
            id = record["id"]
            try:
                given = json.loads((self._folder / id).read_bytes())["server"]
                self._connect(id, record["name"], given, wait=False)
            except (OSError, ValueError, KeyError, PeterError) as error:
                self._errors[id] = f"Remove it and create it again. {problem_of(error).message}"

    def _delete(self, id: str) -> None:
        """Delete a connection. Its actor goes last, so that a crash cannot hide what is left."""
        self._records.delete(id)
        if server := self._servers.pop(id, None):
            server.close()
        for path in self._folder.glob(f"*{id}*"):  # with any draft that a crash left
            path.unlink()
        self._hub._drop(id)

    def _close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _describe(self, record: dict[str, Any]) -> ConnectionInfo:
        id, server = record["id"], self._servers.get(record["id"])
        return ConnectionInfo(
            **{key: record[key] for key in ("id", "name", "kind", "target", "secrets")},
            state=server.state if server else "down",
            error=server.error if server else self._errors.get(id),
            exposed_to=[row["consumer"] for row in self._hub._database.bindings(provider=id)],
        )
