"""How the layers of settings combine, and what the administrator's policy leaves of them."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from . import keys
from .keys import CONTEXTS, MODES, Key


class Origin(NamedTuple):
    """Where a value was set. `layer` is default, user, project, environment, process or policy."""

    layer: str
    place: str = ""  # a file, or a variable
    line: int = 0

    def __str__(self) -> str:
        if self.line:
            return f"{self.layer}: {self.place}, line {self.line}"
        return f"{self.layer}: {self.place}" if self.place else self.layer


# One value as a layer gives it. A list that adds up comes one item at a time.
Entry = tuple[Key, Any, Origin]
DEFAULT = Origin("default")


class Policy:
    """The administrator's limits, each None if unset. Of two files, the stricter holds."""

    def __init__(self, entries: list[Entry]) -> None:
        def given(name: str) -> list[tuple[Any, Origin]]:
            return [(value, origin) for key, value, origin in entries if key == (name,)]

        mode = min(given("max_mode"), key=lambda e: MODES.index(e[0]), default=(None, DEFAULT))
        context = min(given("context"), key=lambda e: CONTEXTS.index(e[0]), default=(None, DEFAULT))
        self.max_mode: str | None = mode[0]
        self.context: str | None = context[0]
        self.origins = MappingProxyType({"max_mode": mode[1], "context": context[1]})
        self.provider_lists = lists = tuple(given("providers"))  # a provider must be in each
        self.providers: tuple[str, ...] | None = None
        if lists:
            self.providers = tuple(n for n in lists[0][0] if all(n in one for one, _ in lists))

    def limit_mode(self, mode: str) -> str:
        """Return `mode`, or the policy's maximum if that is stricter."""
        return min(mode, self.max_mode or mode, key=MODES.index)

    def limit_context(self, context: str) -> str:
        """Return `context`, or the policy's if that is stricter."""
        return min(context, self.context or context, key=CONTEXTS.index)


class Settings:
    """The settings in force at one moment. Tables are read-only mappings, and lists are tuples.

    `ignored` holds `(key, value, origin, why)` for each value that was given and does not apply.
    """

    def __init__(
        self, entries: Iterable[Entry], policy: list[Entry], files: Iterable[Path], distrust: str
    ) -> None:
        self.files, self.policy = tuple(files), Policy(policy)
        self.ignored: tuple[tuple[str, Any, Origin, str], ...] = ()
        self.rules: tuple[tuple[str, str, Origin], ...] = ()
        self._values = dict(keys.DEFAULTS)
        self._origins: dict[Key, Origin] = {}  # lowest layer first
        for key, value, origin in entries:
            why = self._refusal(key, value, distrust) if origin.layer == "project" else ""
            if why:
                self.ignored += ((".".join(key), value, origin, why),)
            else:
                self._set(key, value, origin)
        self._obey(policy)
        self._nested = _nest(self._values)

    def __getitem__(self, key: str) -> Any:
        return self._nested[key]

    def origin(self, key: str) -> Origin:
        """Return where a dotted key was set. For a table, that is its highest layer."""
        self[key.partition(".")[0]]  # an unknown key raises
        found = (o for k, o in reversed(self._origins.items()) if _is_within(k, key))
        return next(found, DEFAULT)

    def items(self) -> list[tuple[str, Any, Origin]]:
        """Return each value with its dotted key and origin, in the order of `SETTINGS`."""
        order = list(keys.SETTINGS)
        unset = {(name,): None for name in order if self[name] is None}
        found = sorted((unset | self._values).items(), key=lambda e: order.index(e[0][0]))
        return [(".".join(k), _plain(v), self._origins.get(k, DEFAULT)) for k, v in found]

    def _set(self, key: Key, value: Any, origin: Origin) -> None:
        if key[0] == "permissions":
            self.rules += ((key[1], value, origin),)
        if key[0] in keys.ADDED_UP:
            value = tuple(dict.fromkeys((*self._values[key], value)))
        self._origins.pop(key, None)
        self._values[key], self._origins[key] = value, origin

    def _refusal(self, key: Key, value: Any, distrust: str) -> str:
        """Return why a project may not set this value, or "" if it may."""
        below: Any = self._values.get(key)
        if key == ("mode",) and value == "yolo":
            return "no project can choose yolo"
        if key == ("context",):
            is_looser = CONTEXTS.index(value) > CONTEXTS.index(below)
            return "a project can only tighten the context" if is_looser else ""
        tightens = (
            key in (("permissions", "ask"), ("permissions", "deny"))
            or (key == ("mode",) and MODES.index(value) <= MODES.index(below))
            or (key[0] in ("budget", "store") and value <= below)
            or (key == ("disclose",) and set(value) <= set(below))
        )
        return "" if tightens else distrust

    def _obey(self, entries: list[Entry]) -> None:
        for key, value, origin in entries:
            if key[0] in keys.EFFECTS:
                self._set(("permissions", *key), value, origin)
        policy = self.policy
        self._overrule("mode", policy.limit_mode(self._values["mode",]), "max_mode")
        self._overrule("context", policy.limit_context(self._values["context",]), "context")
        if policy.context == "schema":
            self._overrule("disclose", (), "context")

    def _overrule(self, name: str, value: Any, limit: str) -> None:
        key = (name,)
        if value != self._values[key]:
            if key in self._origins:
                why = f"the policy sets {limit} to {getattr(self.policy, limit)}"
                self.ignored += ((name, self._values[key], self._origins[key], why),)
            self._set(key, value, self.policy.origins[limit])


def _is_within(key: Key, dotted: str) -> bool:
    return f"{'.'.join(key)}.".startswith(f"{dotted}.")


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and value == keys.UNLIMITED else value


def _nest(values: dict[Key, Any]) -> Any:
    top: Any = {
        name: {} if isinstance(shape, dict) else None for name, shape in keys.SETTINGS.items()
    }
    for key, value in values.items():
        table: Any = top
        for name in key[:-1]:
            table = table.setdefault(name, {})
        table[key[-1]] = _plain(value)
    return _frozen(top)


def _frozen(value: Any) -> Any:
    if type(value) is not dict:
        return value
    return MappingProxyType({name: _frozen(item) for name, item in value.items()})
