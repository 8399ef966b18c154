"""What the manager's three parts share: an actor, a lock, a private folder and their records."""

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


class Office:
    def __init__(self, hub: Hub, directory: Path) -> None:
        self.hub, self.lock, self._directory = hub, threading.RLock(), directory
        self.store = SqliteStore(directory / "manager.db")
        if self.store.get("format") is None:  # the hub's version guards the whole folder
            self.store.set("format", "peterlite-manager/1")
        self.agents, self.skills = Shelf(self, "agent"), Shelf(self, "skill")
        self.connections = Shelf(self, "connection")
        self.drafts = Shelf(self, "draft")  # the skills that an unfinished `create` has added
        found = self.actors("manager")
        self.actor = Actor(hub, found.pop() if found else hub._add("manager", "manager"))

    def actors(self, kind: str) -> set[str]:
        return {actor["id"] for actor in self.hub.actors() if actor["kind"] == kind}

    def folder(self, name: str) -> Path:
        with storing(self._directory):
            (self._directory / name).mkdir(0o700, exist_ok=True)
        return self._directory / name

    def changed(self, export: str) -> None:
        self.actor.emit(export, "changed", {})


class Shelf:
    """The records of one kind, each with an `id` and a `name`. Reading takes no lock."""

    def __init__(self, office: Office, kind: str) -> None:
        self._ledger, self._store, self._kind = office.hub._ledger, office.store, kind
        found = (json.loads(self._store.get(key) or "") for key in self._store.list(f"{kind}/"))
        self._records: dict[str, Record] = {record["id"]: record for record in found}

    def all(self) -> list[Record]:
        self._ledger.check_open()
        return sorted(self._records.copy().values(), key=lambda record: record["name"])

    def ids(self) -> set[str]:
        return {record["id"] for record in self.all()}

    def find(self, wanted: object) -> Record:
        """By id or name, or by something that has one, such as an agent or a Skill."""
        records, wanted = self.all(), getattr(wanted, "id", getattr(wanted, "name", wanted))
        for key in ("id", "name"):
            for record in records:
                if record[key] == wanted:
                    return record
        raise RefusedError(unknown(self._kind, wanted, (r["name"] for r in records)), "unknown")

    def require_free(self, name: str) -> None:
        if any(record["name"] == name for record in self.all()):
            raise RefusedError(f"The {self._kind} {name!r} exists. Choose another name.", "state")

    def put(self, record: Record) -> None:
        self._store.set(f"{self._kind}/{record['id']}", json.dumps(record))
        self._records[record["id"]] = record

    def delete(self, id: str) -> None:
        if id in self._records:
            self._store.delete(f"{self._kind}/{id}")
            del self._records[id]
