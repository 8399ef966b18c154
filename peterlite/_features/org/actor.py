"""Actors: the identities on the hub, which call each other and send events."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, get_type_hints

from ..._core.convert import convert
from ..._core.errors import RefusedError, UsageError, expect, unknown, warn
from ..._core.events import Event
from ..._core.schema import Mismatch
from ..._core.tools import Tool, checked_arguments, tool
from ..looper.events import check_callback, problem_of

if TYPE_CHECKING:
    from .hub import Hub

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
        if not found:
            return False
        return not self.credential or found[0]["hash"] == digest(self.credential)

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
        return _as_json(convert(result, _promised(method.function), "its result"))
    except (Mismatch, TypeError, ValueError, RecursionError) as error:
        raise RefusedError(f"{method.name} ran, but {error}", "bad_output") from None


def _promised(function: Callable[..., Any]) -> Any:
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
