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
from .ledger import MAX_AUDIT, Ledger, Row


class Hub:
    """Its own methods are the application's, which holds the folder and may do anything."""

    def __init__(self, path: Path) -> None:
        self._ledger, self._lock = Ledger(path), threading.RLock()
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
        """A new actor, bound to nothing. Its `credential` cannot be had again."""
        check_name(name)
        id = self._add(name, "program")
        return self.join(self.reissue(id))

    def join(self, credential: str) -> Actor:
        expect("credential", credential, isinstance(credential, str), "a string")
        found = self._ledger.run("SELECT id FROM actors WHERE hash = ?", digest(credential))
        if not found:
            raise RefusedError("No actor has that credential.", "forbidden")
        return Actor(self, found[0]["id"], credential)

    def reissue(self, actor: str) -> str:
        """A new credential for the person or a program. The old one stops working."""
        if actor != "person":
            self._require_program(actor)
        credential = secrets.token_urlsafe(32)
        self._ledger.run("UPDATE actors SET hash = ? WHERE id = ?", digest(credential), actor)
        return credential

    def actors(self) -> list[dict[str, Any]]:
        return self._ledger.run("SELECT id, name, kind FROM actors ORDER BY rowid")

    def remove(self, actor: str) -> None:
        """Remove a program, with its exports and every binding from or to it."""
        self._require_program(actor)
        self._drop(actor)

    def bind(self, consumer: str, slot: str, provider: str, export: str) -> None:
        """Let `consumer` reach `provider`'s export, under the name `slot`."""
        check_word("slot", slot)
        with self._lock:
            self._actor(consumer)
            offered = self._ledger.run("SELECT export FROM exports WHERE provider = ?", provider)
            if {"export": export} not in offered:
                names = (row["export"] for row in offered)
                raise RefusedError(unknown(f"export of {provider}", export, names), "unknown")
            bound = self._ledger.bindings(consumer=consumer, slot=slot)
            if not bound:
                values = (consumer, slot, provider, export)
                self._ledger.run("INSERT INTO bindings VALUES (?, ?, ?, ?)", *values)
            elif (bound[0]["provider"], bound[0]["export"]) != (provider, export):
                raise RefusedError(f"The slot {slot} is in use. Unbind it first.", "state")

    def unbind(self, consumer: str, slot: str) -> None:
        if not self._ledger.bindings(consumer=consumer, slot=slot):
            raise RefusedError(f"{consumer} has no slot {slot!r}.", "unknown")
        self._ledger.run("DELETE FROM bindings WHERE consumer = ? AND slot = ?", consumer, slot)

    def bindings(self) -> list[dict[str, Any]]:
        return self._ledger.bindings()

    def audit(self, limit: int = 100) -> list[dict[str, Any]]:
        """The newest calls, oldest first: who called what, and how it ended. Never the content."""
        expect("limit", limit, type(limit) is int and limit >= 0, "0 or more")
        limit = min(limit, MAX_AUDIT)
        return self._ledger.run("SELECT * FROM audit ORDER BY id DESC LIMIT ?", limit)[::-1]

    def _create(self, name: str) -> dict[str, str | None]:
        made = self.create(name)
        return {"id": made.id, "credential": made.credential}

    def _add(self, name: str, kind: str) -> str:
        id = f"act_{secrets.token_hex(8)}"
        self._ledger.run("INSERT INTO actors VALUES (?, ?, ?, NULL)", id, name, kind)
        return id

    def _drop(self, actor: str) -> None:
        with self._lock:
            self._ledger.run("DELETE FROM actors WHERE id = ?", actor)
            self._served = {key: found for key, found in self._served.items() if key[0] != actor}

    def _actor(self, id: str) -> Row:
        found = self._ledger.run("SELECT * FROM actors WHERE id = ?", id)
        if not found:
            raise RefusedError(f"No actor has the id {id!r}.", "unknown")
        return found[0]

    def _require_program(self, id: str) -> None:
        if (kind := self._actor(id)["kind"]) != "program":
            raise RefusedError(f"That works only on a program, and {id} is: {kind}.", "forbidden")


def check_name(name: str) -> None:
    expect("name", name, isinstance(name, str), "a string")
    if not (name.strip() and len(name) <= 80 and name.isprintable()):
        raise UsageError("A name is 1 to 80 printable characters.")
