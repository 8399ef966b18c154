"""Find the secrets that variables hold under telling names, so that any printing hides them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from .._system import secrets
from .._system.secret_shapes import name_kind
from . import tables
from .introspection import attributes, is_library, module_of, reachable

_SEARCHED = 200  # objects in the variables, and items in each
_START = 4  # characters, by which the cells of a long column are sifted


def notice_secrets(variables: Mapping[str, Any], text: str) -> None:
    """Have each secret hidden that these variables hold and `text` shows."""
    for holder in islice(reachable([variables], _parts), _SEARCHED):
        with contextlib.suppress(Exception):  # an object of any class can fail to be read
            for name, value in _members(holder):
                if isinstance(name, str) and name_kind(name):
                    _notice(name, value, text)


def _notice(name: str, value: Any, text: str) -> None:
    if isinstance(value, bytes):
        value = value.decode("utf-8", "replace")
    if isinstance(value, str):
        if value in text:
            secrets.notice(name, [value])
    elif tables.is_series(value) or isinstance(value, list | tuple):
        starts = {text[place : place + _START] for place in range(len(text))}
        cells = value if isinstance(value, list | tuple) else value.to_list()
        shown = [c for c in cells if isinstance(c, str) and c[:_START] in starts and c in text]
        secrets.notice(name, shown, in_column=True)


def _members(obj: Any) -> Iterator[tuple[Any, Any]]:
    """Yield what an object holds by name: its items, columns or attributes."""
    if isinstance(obj, dict):
        yield from islice(obj.items(), _SEARCHED)
    elif tables.is_frame(obj):
        yield from ((name, obj[name]) for name in obj.columns if name_kind(str(name)))
    elif tables.is_series(obj):
        yield obj.name, obj
    elif not (callable(obj) or is_library(module_of(type(obj)))):
        yield from attributes(obj).items()


def _parts(obj: Any) -> list[Any]:
    parts = obj[:_SEARCHED] if isinstance(obj, list | tuple) else (v for _, v in _members(obj))
    return [part for part in parts if not isinstance(part, str | bytes | int | float | None)]
