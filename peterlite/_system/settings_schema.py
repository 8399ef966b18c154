"""List the keys that settings and policy files may hold, with their checks and defaults."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._core.errors import UsageError, choose, expect, is_number, unknown
from .._core.model import THINKING_LEVELS, Budget
from .rule_syntax import (
    read_rule,
)

Key = tuple[str, ...]  # ("budget", "cost")
Check = Callable[[str, Any], Any]

MODES = ("plan", "manual", "edits", "auto", "yolo")  # strictest first
# Strictest first. Only `schema` also withholds what code prints, so nothing may displace it.
CONTEXTS = ("schema", "none", "names", "summary")
RULE_ACTIONS = ("allow", "ask", "deny")
VARIABLES = {"PETERLITE_MODEL": "model", "PETERLITE_MODE": "mode", "PETERLITE_CONTEXT": "context"}
UNLIMITED = float("inf")  # TOML has no None


def _kind(wanted: str, ok: Callable[[Any], object]) -> Check:
    def check(name: str, value: Any) -> Any:
        expect(name, value, bool(ok(value)), wanted)
        return value

    return check


def _form(wanted: str, pattern: str) -> Check:
    def check(name: str, value: Any) -> Any:
        if not (isinstance(value, str) and re.fullmatch(pattern, value)):
            raise UsageError(f"{name} must be {wanted}.")  # the value may be a misplaced key
        return value

    return check


def _one_of(known: tuple[str, ...]) -> Check:
    return lambda name, value: choose(name, value, known)


def _list_of(check: Check) -> Check:
    def check_all(name: str, value: Any) -> tuple[Any, ...]:
        expect(name, value, isinstance(value, list | tuple), 'a list, such as ["a", "b"]')
        items = []
        for item in value:
            try:
                items.append(check(f"Each item of {name}", item))
            except UsageError as error:
                vars(error)["item"] = item  # so that its own line can be named
                raise
        return tuple(items)

    return check_all


_string = _kind("a string", lambda value: isinstance(value, str))
_name = _kind("a name", lambda value: isinstance(value, str) and value.strip())
_amount = _kind("a number from 0 up", lambda value: is_number(value) and value >= 0)
_size = _kind("a finite number from 0 up", lambda v: is_number(v) and 0 <= v < UNLIMITED)
_positive = _kind("a number above 0", lambda value: is_number(value) and 0 < value < UNLIMITED)


def _path(name: str, value: Any) -> Any:
    return _name(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def _model(name: str, value: Any) -> Any:
    is_plain = isinstance(value, str | int | float | list | tuple | Mapping | os.PathLike)
    return _name(name, value) if is_plain or not hasattr(value, "name") else value


def _rule(name: str, value: Any) -> Any:
    read_rule(_string(name, value))
    return value.strip()


def _command(name: str, value: Any) -> Any:
    return (_name if isinstance(value, str) else _list_of(_string))(name, value)


_PROVIDER = {
    "api": _name,
    "base_url": _form("an http:// or https:// address with no password", r"https?://[^\s@]+"),
    "api_key_variable": _form("the name of a variable, not the key itself", r"[A-Za-z_]\w*"),
    "api_key_command": _command,
    "headers": {"*": _string},
    "query": {"*": _string},
    "proxy": _string,
    "ca_bundle": _path,
    "retries": _kind("a count from 0 up", lambda value: type(value) is int and value >= 0),
    "region": _name,
    "connect_timeout": _positive,
    "idle_timeout": _positive,
}
# A dict is a table, and "*" in it stands for any name.
SETTINGS: dict[str, Any] = {
    "model": _model,
    "decision_model": _model,
    "mode": _one_of(MODES),
    "context": _one_of(CONTEXTS),
    "disclose": _list_of(_name),
    "thinking": _one_of(THINKING_LEVELS),
    "budget": dict.fromkeys(vars(Budget()), _amount),
    "permissions": dict.fromkeys(RULE_ACTIONS, _list_of(_rule)),
    "providers": {"*": _PROVIDER},
    "aliases": {"*": _name},
    "extensions": _list_of(_name),
    "skills": _list_of(_path),
    "compact_at": _positive,
    "undo": {"memory_mb": _size, "disk_mb": _size},
    "store": _kind("true or false", lambda value: isinstance(value, bool)),
}
POLICY: dict[str, Any] = {
    "deny": _list_of(_rule),
    "ask": _list_of(_rule),
    "max_mode": _one_of(MODES),
    "providers": _list_of(
        _form(
            "a provider's name, or an origin with no path, such as https://llm.example.com",
            r"[\w.-]+|https?://(?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d+)?/?",
        )
    ),
    "context": _one_of(CONTEXTS),
}
DEFAULTS: dict[Key, Any] = {
    ("mode",): "manual",
    ("context",): "summary",
    ("disclose",): (),
    ("extensions",): (),
    ("skills",): (),
    ("undo", "memory_mb"): 1024,
    ("undo", "disk_mb"): 2048,
    ("store",): True,
    **{("permissions", effect): () for effect in RULE_ACTIONS},
    **{("budget", name): limit or UNLIMITED for name, limit in vars(Budget()).items()},
}
ADDED_UP = ("permissions", "extensions", "skills")  # a higher layer's list joins the lower ones


def leaves(given: Mapping[str, Any], table: dict[str, Any], at: Key = ()) -> Iterator[Any]:
    """Yield each `(key, checked value)` of nested settings. An error carries the key at fault."""
    for name, value in given.items():
        key = (*at, name)
        try:
            shape = table.get(name) or table.get("*")
            if shape is None or not isinstance(name, str):
                raise UsageError(_misplaced(key, table))
            if value is None:
                yield key, None
            elif isinstance(shape, dict):
                expect(".".join(key), value, isinstance(value, Mapping), "a table")
                yield from leaves(value, shape, key)
            else:
                yield key, shape(".".join(key), value)
        except UsageError as error:
            vars(error).setdefault("key", key)
            raise


def _misplaced(key: Key, table: dict[str, Any]) -> str:
    *parents, name = key
    message = unknown(f"key in [{'.'.join(parents)}]:" if parents else "key", name, table)
    if parents and name in SETTINGS:
        return f"{message} In a file, {name} goes above the first [table]."
    if table is SETTINGS and name in RULE_ACTIONS:
        return f"{message} Rules go in the table [permissions]."
    return message


def anchored(key: Key, value: Any, folder: str) -> Any:
    """Return `value` with its paths made absolute, so that they survive a change of folder."""
    if key == ("skills",) and value:
        return tuple(_absolute(item, folder) for item in value)
    is_path = key[0] == "providers" and key[2:] == ("ca_bundle",)
    return _absolute(value, folder) if is_path and value else value


def _absolute(path: str, folder: str) -> str:
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))
