"""`repr` within a number of characters, looking at no more of the object than it shows."""

from __future__ import annotations

import dataclasses
from collections import UserDict, UserList, abc, deque
from collections.abc import Iterable
from itertools import chain, islice
from types import ModuleType
from typing import Any

from .attributes import attributes, native_fields
from .libraries import is_a, is_array, library_of

CONTAINERS = (list, tuple, set, frozenset, dict, deque, UserList, UserDict)
_SMALL = 300  # items within reach of an object whose own repr can be afforded
_DEPTH = 4


def cut(text: str, room: int) -> str:
    """Shorten text to `room` characters, ending it with "..." if any is left out."""
    return text if len(text) <= room else text[: max(room - 3, 0)] + "..."


def listed(parts: Iterable[str], total: int, room: int, *, count: bool = True) -> str:
    """Join as many `parts` as fit, and say how many did not. Later ones are never computed."""
    shown: list[str] = []
    for part in parts:
        room -= len(part) + 2
        if shown and room < (18 if len(shown) + 1 < total else -2):
            break
        shown.append(part)
    if len(shown) < total:
        shown.append(f"... {total - len(shown):,} more" if count else "...")
    return ", ".join(shown)


def brief(obj: Any, room: int, depth: int = 0) -> str:
    """Return a repr of about `room` characters, reading no more of the object than it shows."""
    try:
        return _brief(obj, max(room, 20), depth)
    except (Exception, SystemExit) as error:
        return f"<{type(obj).__name__}, whose repr raised {type(error).__name__}>"


def is_small(obj: object) -> bool:
    """Tell whether little lies within reach of `obj`, so that its repr cannot take long."""
    pending, left = [obj], _SMALL
    while pending and left > 0:
        item, left = pending.pop(), left - 1
        if isinstance(item, str | bytes | bytearray):
            left -= len(item) // 100
        elif is_array(item) or isinstance(item, range | type | ModuleType):
            continue  # their reprs are bounded
        elif isinstance(item, CONTAINERS):
            if len(item) > left:
                return False
            pending += chain(item, item.values()) if isinstance(item, abc.Mapping) else item
        elif state := [*attributes(item).values(), *native_fields(item)]:
            pending += state
        elif hasattr(type(item), "__len__") and len(item) > left:  # type: ignore[arg-type]
            return False
    return left > 0


def _brief(obj: Any, room: int, depth: int) -> str:
    name = type(obj).__name__
    if isinstance(obj, str | bytes | bytearray):
        return cut(repr(obj[:room]), room)
    if isinstance(obj, int) and obj.bit_length() > 1000:
        return f"<int of {obj.bit_length():,} bits>"
    if is_a(obj, "numpy", "generic"):
        return cut(str(obj), room)
    if library_of(obj) in ("numpy", "pandas", "polars") and hasattr(obj, "shape"):
        return f"<{name} {'x'.join(map(str, obj.shape))}>"
    if isinstance(obj, abc.Iterator):  # its repr might read it
        return f"<{name}>"
    is_record = dataclasses.is_dataclass(obj) and not isinstance(obj, type)
    if not (is_record or isinstance(obj, CONTAINERS)):
        return cut(repr(obj), room) if is_small(obj) else f"<{name}>"
    if depth >= _DEPTH:
        return f"<{name}>"
    if is_record or hasattr(obj, "_fields"):
        fields = (
            obj._fields if not is_record else [f.name for f in dataclasses.fields(obj) if f.repr]
        )
        fields = [field for field in fields if hasattr(obj, field)]
        each = max(room // max(len(fields), 1), 40)
        parts = (f"{field}={brief(getattr(obj, field), each, depth + 1)}" for field in fields)
        return f"{name}({listed(parts, len(fields), room - len(name) - 2)})"
    each = room if len(obj) == 1 else room // 2 - 12
    if isinstance(obj, abc.Mapping):
        parts = (
            f"{brief(key, 40, depth + 1)}: {brief(item, each - 12, depth + 1)}"
            for key, item in obj.items()
        )
    else:
        parts = (brief(item, each, depth + 1) for item in obj)
    # Numbers and punctuation take more tokens than their length suggests.
    shown = listed(islice(parts, max(room // 50, 8)), len(obj), room - 2)
    if isinstance(obj, tuple):
        return f"({shown},)" if len(obj) == 1 else f"({shown})"
    if isinstance(obj, abc.Set | abc.Mapping):
        return f"{{{shown}}}"
    return f"[{shown}]"
