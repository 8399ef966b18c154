"""The hub: actors call one another through bindings, and through nothing else."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..._core.errors import RefusedError, UsageError, expect, unknown
from ..._core.tools import Tool
from .actor import Actor, SlotEvent, calling, check_word, digest
from .ledger import MAX_AUDIT, HubDatabase, Row


class Hub:
    """Keeps actors, exports and bindings. The application calls its methods without restriction."""

    def __init__(self, path: Path) -> None:
        self._database = HubDatabase(path)
        self._lock = threading.RLock()
        self._served: dict[tuple[str, str], dict[str, Tool]] = {}
        self._listeners: dict[object, tuple[Actor, Callable[[SlotEvent], object]]] = {}
        own = Actor(self, "hub")
        own.export("actors", "hub.actors@1", [self._create, self.actors, self.reissue, self.remove])
        own.export("bindings", "hub.bindings@1", [self.bind, self.unbind, self.bindings])
        own.export("audit", "hub.audit@1", [self.audit])
        for export in ("actors", "bindings", "audit"):
            self.bind("person", export, "hub", export)

    @property
    def caller(self) -> str | None:
        """Inside an exported method, the id of the actor that called it."""
        return calling.get()

    def create(self, name: str) -> Actor:
        """Return a new actor with no bindings. Its `credential` cannot be read again later."""
        check_name(name)
        id = self._add(name, "program")
        return self.join(self.reissue(id))

    def join(self, credential: str) -> Actor:
        """Return the actor that has this credential."""
        expect("credential", credential, isinstance(credential, str), "a string")
        found = self._database.run("SELECT id FROM actors WHERE hash = ?", digest(credential))
        if not found:
            raise RefusedError("No actor has that credential.", "forbidden")
        return Actor(self, found[0]["id"], credential)

    def reissue(self, actor: str) -> str:
        """Return a new credential for the person or a program. The old one stops working."""
        if actor != "person":
            self._require_program(actor)
        credential = secrets.token_urlsafe(32)
        self._database.run("UPDATE actors SET hash = ? WHERE id = ?", digest(credential), actor)
        return credential

    def actors(self) -> list[dict[str, Any]]:
        """Return the id, name and kind of every actor."""
        return self._database.run("SELECT id, name, kind FROM actors ORDER BY rowid")

    def remove(self, actor: str) -> None:
        """Remove a program, with its exports and every binding from or to it."""
        self._require_program(actor)
        self._drop(actor)

    def bind(self, consumer: str, slot: str, provider: str, export: str) -> None:
        """Let `consumer` reach `provider`'s export, under the name `slot`."""
        check_word("slot", slot)
        with self._lock:
            self._actor(consumer)
            offered = self._database.run("SELECT export FROM exports WHERE provider = ?", provider)
            if {"export": export} not in offered:
                names = (row["export"] for row in offered)
                raise RefusedError(unknown(f"export of {provider}", export, names), "unknown")
            bound = self._database.bindings(consumer=consumer, slot=slot)
            if not bound:
                values = (consumer, slot, provider, export)
                self._database.run("INSERT INTO bindings VALUES (?, ?, ?, ?)", *values)
            elif (bound[0]["provider"], bound[0]["export"]) != (provider, export):
                raise RefusedError(f"The slot {slot} is in use. Unbind it first.", "state")

    def unbind(self, consumer: str, slot: str) -> None:
        """Remove the binding of `consumer`'s slot."""
        if not self._database.bindings(consumer=consumer, slot=slot):
            raise RefusedError(f"{consumer} has no slot {slot!r}.", "unknown")
        self._database.run("DELETE FROM bindings WHERE consumer = ? AND slot = ?", consumer, slot)

    def bindings(self) -> list[dict[str, Any]]:
        """Return every binding, oldest first."""
        return self._database.bindings()

    def audit(self, limit: int = 100) -> list[dict[str, Any]]:
        """Return the newest calls, oldest first: caller, method and outcome, but no content."""
        expect("limit", limit, type(limit) is int and limit >= 0, "0 or more")
        limit = min(limit, MAX_AUDIT)
        return self._database.run("SELECT * FROM audit ORDER BY id DESC LIMIT ?", limit)[::-1]

    def _create(self, name: str) -> dict[str, str | None]:
        made = self.create(name)
        return {"id": made.id, "credential": made.credential}

    def _add(self, name: str, kind: str) -> str:
        id = f"act_{secrets.token_hex(8)}"
        self._database.run("INSERT INTO actors VALUES (?, ?, ?, NULL)", id, name, kind)
        return id

    def _drop(self, actor: str) -> None:
        with self._lock:
            self._database.run("DELETE FROM actors WHERE id = ?", actor)
            self._served = {key: found for key, found in self._served.items() if key[0] != actor}

    def _actor(self, id: str) -> Row:
        found = self._database.run("SELECT * FROM actors WHERE id = ?", id)
        if not found:
            raise RefusedError(f"No actor has the id {id!r}.", "unknown")
        return found[0]

    def _require_program(self, id: str) -> None:
        if (kind := self._actor(id)["kind"]) != "program":
            raise RefusedError(f"That works only on a program, and {id} is: {kind}.", "forbidden")


def check_name(name: str) -> None:
    """Raise UsageError unless `name` can name an actor."""
    expect("name", name, isinstance(name, str), "a string")
    if not (name.strip() and len(name) <= 80 and name.isprintable()):
        raise UsageError("A name is 1 to 80 printable characters.")
