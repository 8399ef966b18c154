"""The state that an Org's agents, connections and skills share."""

from __future__ import annotations

import json
import threading
from pathlib import Path
from typing import Any

from ..._core.errors import RefusedError, unknown
from ..looper.stores import SqliteStore, storing
from .actor import Actor
from .hub import Hub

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
