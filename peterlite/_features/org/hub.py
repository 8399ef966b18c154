"""The hub, on which actors call one another only through bindings, and its database."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, get_type_hints

from ..._core.errors import RefusedError, UsageError, expect, unknown, warn
from ..._core.hints import convert
from ..._core.messages import Event
from ..._core.schema import Mismatch
from ..._core.tools import Tool, checked_arguments, tool
from ..._system.files import require_version, try_lock
from ..looper.records import check_callback, connect, problem_of, storing

SCHEMA_VERSION = 1
MAX_AUDIT = 100_000
_SCHEMA = f"""
BEGIN;
CREATE TABLE actors (id TEXT PRIMARY KEY, name TEXT NOT NULL, kind TEXT NOT NULL, hash TEXT UNIQUE);
CREATE TABLE exports (
    provider TEXT REFERENCES actors ON DELETE CASCADE, export TEXT, interface TEXT NOT NULL,
    PRIMARY KEY (provider, export)
);
CREATE TABLE bindings (
    consumer TEXT REFERENCES actors ON DELETE CASCADE, slot TEXT, provider TEXT, export TEXT,
    PRIMARY KEY (consumer, slot),
    FOREIGN KEY (provider, export) REFERENCES exports ON DELETE CASCADE
);
CREATE TABLE audit (
    id INTEGER PRIMARY KEY, at TEXT DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
    caller TEXT, slot TEXT, method TEXT, provider TEXT, export TEXT, outcome TEXT
);
CREATE TRIGGER prune AFTER INSERT ON audit
    BEGIN DELETE FROM audit WHERE id <= new.id - {MAX_AUDIT}; END;
INSERT INTO actors VALUES ('hub', 'hub', 'built-in', NULL), ('person', 'person', 'built-in', NULL);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""

Row = dict[str, Any]


def _locked(path: Path) -> IO[bytes]:
    """Return the folder's lock file, locked until it is closed. Refuse if another Org has it."""
    with storing(path):
        path.touch(0o600)
        file = path.open("ab", buffering=0)
        if not try_lock(file.fileno()):
            file.close()
            raise RefusedError(
                f"{path.parent} is open already, here or in another process. Close that Org, or "
                "reach it over HTTP.",
                "busy",
            )
    if hasattr(os, "register_at_fork"):  # or a child of an agent's code would keep the lock
        os.register_at_fork(after_in_child=file.close)
    return file


class HubDatabase:
    """The hub's database of actors, exports, bindings and calls.

    It locks its folder against any other Org. The system releases the lock if the process dies.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self.closed = False
        with contextlib.ExitStack() as opened:
            opened.enter_context(_locked(path.with_suffix(".lock")))
            self._connection = connect(path, "PRAGMA foreign_keys=ON;")
            opened.callback(self._connection.close)
            version = self.run("PRAGMA user_version")[0]["user_version"]
            if version == 0:
                with storing(path):
                    self._connection.executescript(_SCHEMA)
            else:
                require_version(path, {"version": version}, SCHEMA_VERSION)
            self._opened = opened.pop_all()

    def check_open(self) -> None:
        """Raise RefusedError if the Org is closed."""
        if self.closed:
            raise RefusedError("The Org is closed. Open its folder again.", "unavailable")

    def run(self, statement: str, *values: object) -> list[Row]:
        """Run SQL and return the selected rows, or else one row with the last inserted `id`."""
        for value in values:  # they come from the hub's callers, who may pass an actor for its id
            expect("An id or a name", value, isinstance(value, str | int | None), "a string")
        with self._lock, storing(self._path):
            self.check_open()
            cursor = self._connection.execute(statement, values)
            if not cursor.description:
                return [{"id": cursor.lastrowid}]
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def bindings(self, **wanted: str) -> list[Row]:
        """Return the bindings that match `wanted`, each with its interface and provider's name."""
        where = " AND ".join(["1", *(f"{column} = ?" for column in wanted)])
        return self.run(
            "SELECT consumer, slot, provider, export, interface, name FROM bindings JOIN exports "
            f"USING (provider, export) JOIN actors ON id = provider WHERE {where} "
            "ORDER BY bindings.rowid",
            *wanted.values(),
        )

    def begin_call(self, caller: str, slot: str, method: str, binding: Row) -> int:
        """Log a call before it runs, so that a crash leaves `outcome_unknown`. Return its id."""
        columns = "caller, slot, method, provider, export, outcome"
        target = (binding.get("provider"), binding.get("export"))
        statement = f"INSERT INTO audit ({columns}) VALUES (?, ?, ?, ?, ?, 'outcome_unknown')"
        asked = (ascii(word)[1:-1][:100] for word in (slot, method))  # untrusted text
        return int(self.run(statement, caller, *asked, *target)[0]["id"])

    def end_call(self, id: int, outcome: str) -> None:
        """Log how a call ended. If the Org is closed or the disk full, the call still succeeds."""
        with contextlib.suppress(RefusedError):
            self.run("UPDATE audit SET outcome = ? WHERE id = ?", outcome, id)

    def close(self) -> None:
        """Close the database and release the folder."""
        with self._lock:
            self.closed = True
            self._opened.close()


MANAGING = ("hub", "bindings")  # whoever is bound to this export is a manager
calling: ContextVar[str | None] = ContextVar("caller", default=None)


@dataclasses.dataclass(kw_only=True)
class SlotEvent(Event):
    """An event from an export. `source` is its provider's name; `slot` is the listener's."""

    slot: str
    source: str
    data: dict[str, Any]


class Actor:
    """An identity on the hub. It can call only the exports that its slots are bound to."""

    def __init__(self, hub: Hub, id: str, credential: str | None = None) -> None:
        self._hub, self._database = hub, hub._database
        self.id, self.credential = id, credential

    def __repr__(self) -> str:
        return f"<Actor {self.id}>"

    def slots(self) -> list[dict[str, Any]]:
        """Return this actor's bindings."""
        self._check()
        return self._database.bindings(consumer=self.id)

    def call(self, slot: str, method: str, /, **arguments: Any) -> Any:
        """Call a method of the export bound to `slot`. Arguments and result are copied as JSON."""
        bound = next((row for row in self.slots() if row["slot"] == slot), {})
        entry = self._database.begin_call(self.id, slot, method, bound)
        outcome = "ok"
        token = calling.set(self.id)
        try:
            served = self._hub._served.get((bound["provider"], bound["export"])) if bound else None
            if not served:
                why = "Its provider is away" if bound else "Nothing is bound to it"
                raise RefusedError(f"The slot {slot!r} is not connected. {why}.", "not_connected")
            if method not in served:
                raise RefusedError(unknown("method", method, served), "unimplemented")
            return _invoke(served[method], arguments)
        except BaseException as error:
            outcome = error.code if isinstance(error, RefusedError) else "outcome_unknown"
            raise
        finally:
            calling.reset(token)
            self._database.end_call(entry, outcome)

    def export(self, name: str, interface: str, methods: Iterable[Callable[..., Any]]) -> None:
        """Offer typed functions, under their names less any leading underscore.

        Bindings last over restarts, while the interface is the same.
        """
        self._check()
        check_word("export", name)
        if not (isinstance(interface, str) and re.fullmatch(r"[\w.-]+@\d+", interface)):
            raise UsageError(
                f"Write an interface as name@major, like 'notes@1', not {interface!r}."
            )
        expect("methods", methods, isinstance(methods, Iterable), "a list of functions")
        made = [method if isinstance(method, Tool) else tool(method) for method in methods]
        row = (self.id, name, interface)
        with self._hub._lock:
            outdated = "provider = ? AND export = ? AND interface != ?"
            self._database.run(f"DELETE FROM exports WHERE {outdated}", *row)
            self._database.run("INSERT OR IGNORE INTO exports VALUES (?, ?, ?)", *row)
            self._hub._served[self.id, name] = {one.name.lstrip("_"): one for one in made}

    def withdraw(self, export: str) -> None:
        """Stop serving an export. Its bindings stay, and calls are refused `not_connected`."""
        self._check()
        with self._hub._lock:
            self._hub._served.pop((self.id, export), None)

    def bind(self, consumer: str, slot: str, provider: str, export: str) -> None:
        """Bind a slot to an export.

        A manager may make any binding. Any other actor may bind only its own slot, to an export
        that it provides or is already bound to.
        """
        held = {(row["provider"], row["export"]) for row in self.slots()}
        has_export = provider == self.id or (provider, export) in held
        if not (MANAGING in held or (consumer == self.id and has_export)):
            raise RefusedError("Only a manager can make that binding.", "forbidden")
        self._hub.bind(consumer, slot, provider, export)

    def emit(self, export: str, type: str, data: dict[str, Any], *, to: str | None = None) -> None:
        """Send an event to the actors bound to the export, or only to `to` among them."""
        listeners = list(self._hub._listeners.values())
        if not listeners or self._database.closed:
            return
        self._check()
        for row in self._database.bindings(provider=self.id, export=export):
            for actor, listener in listeners:
                if actor.id == row["consumer"] and to in (None, actor.id) and actor._is_valid():
                    fields = {"slot": row["slot"], "source": row["name"], "data": _as_json(data)}
                    try:
                        listener(SlotEvent(type, data.get("text", ""), **fields))
                    except Exception as error:
                        warn(f"A listener failed on a {type} event: {problem_of(error).message}")

    def listen(self, listener: Callable[[SlotEvent], object]) -> Callable[[], object]:
        """Pass `listener` the events of this actor's slots. Return a function that stops that."""
        check_callback("The listener", listener)
        key = object()
        self._hub._listeners[key] = (self, listener)
        return lambda: self._hub._listeners.pop(key, None)

    def _is_valid(self) -> bool:
        found = self._database.run("SELECT hash FROM actors WHERE id = ?", self.id)
        return any(not self.credential or row["hash"] == digest(self.credential) for row in found)

    def _check(self) -> None:
        if not self._is_valid():
            raise RefusedError("This actor was removed, or has a new credential.", "forbidden")


def _invoke(method: Tool, arguments: dict[str, Any]) -> Any:
    """Run an exported method, checking its arguments and result against its type hints."""
    try:
        checked = checked_arguments(method, _as_json(arguments))
    except (Mismatch, TypeError, ValueError, RecursionError) as error:
        raise RefusedError(f"Nothing was run. {error}", "invalid") from None
    try:
        result = method.function(**checked)
    except Exception as error:
        problem = problem_of(error)
        code = "invalid" if isinstance(error, UsageError) else problem.code
        raise RefusedError(problem.message, code) from error
    try:
        return _as_json(convert(result, _return_hint(method.function), "its result"))
    except (Mismatch, TypeError, ValueError, RecursionError) as error:
        raise RefusedError(f"{method.name} ran, but {error}", "bad_output") from None


def _return_hint(function: Callable[..., Any]) -> Any:
    try:
        return get_type_hints(function).get("return", Any)
    except (NameError, TypeError):  # a hint that only a type checker can read, or no hints at all
        return Any


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, allow_nan=False, default=dataclasses.asdict))


def digest(credential: str) -> str:
    """Return the hash under which a credential is stored."""
    return hashlib.sha256(credential.encode(errors="replace")).hexdigest()


def check_word(what: str, word: str) -> None:
    """Raise UsageError unless `word` can name a slot or an export."""
    if not (isinstance(word, str) and re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", word)):
        raise UsageError(
            f"{word!r} cannot name a {what}: use up to 64 letters, digits, _, . and -."
        )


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
            names = [row["export"] for row in offered]
            if export not in names:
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
