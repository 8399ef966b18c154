"""Values from the user's data that have found their way into coaching."""

from __future__ import annotations

import itertools
import math
import numbers
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..._workspace.libraries import is_a, library_of
from .parts import Coaching, plain

_MOST_VALUES = 1_000_000  # values that are looked at, of each object
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?!\w)")
_WORD = re.compile(r"\w+")


def quotes(coaching: Coaching, objects: Iterable[object], known: str) -> dict[str, list[str]]:
    """Return the values from `objects` that each part of the coaching quotes.

    Values in `known`, which the user wrote, are ignored, as are 0 to 10 and very short texts.
    """
    parts = {name: "\n".join(_texts(part)) for name, part in plain(coaching).items()}
    whole = "\n".join(parts.values())
    words, written = set(_WORD.findall(whole)), set(_NUMBER.findall(whole))
    written -= {*_NUMBER.findall(known), *map(str, range(11))}
    exact = {float(text): text for text in written}
    rounded = [text for text in written if "." in text and len(text.lstrip("-0.")) > 3]
    found: set[str] = set()
    for value in itertools.chain(
        *(itertools.islice(_values(obj), _MOST_VALUES) for obj in objects)
    ):
        if isinstance(value, str):
            first = _WORD.search(value)
            if len(value) > 2 and first and first[0] in words and not _holds(known, value):
                found.add(value)
        elif value in exact:
            found.add(exact[value])
        elif isinstance(value, float) and math.isfinite(value):
            found.update(t for t in rounded if t == f"{value:.{len(t.partition('.')[2])}f}")
    held = {name: sorted(v for v in found if _holds(text, v)) for name, text in parts.items()}
    return {name: values for name, values in held.items() if values}


def _holds(text: str, value: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text))


def _texts(part: Any) -> Iterator[str]:
    if isinstance(part, str):
        yield part
    elif isinstance(part, dict | list):
        for item in part.values() if isinstance(part, dict) else part:
            yield from _texts(item)


def _values(root: object) -> Iterator[Any]:
    """Yield the texts, numbers and dates in an object, but no keys or column names.

    Iterators are skipped, since reading would use them up.
    """
    waiting: deque[Iterable[Any]] = deque([[root]])
    seen: dict[int, object] = {}
    while waiting:
        for obj in waiting.popleft():
            if isinstance(obj, str | numbers.Real):
                yield obj
            elif library_of(obj) == "datetime" or type(obj).__name__ == "Timestamp":
                yield str(obj)[:10]
            elif id(obj) not in seen and len(seen) < _MOST_VALUES:
                seen[id(obj)] = obj
                waiting.append(_inner(obj))


def _inner(obj: Any) -> Iterable[Any]:
    if isinstance(obj, Mapping):
        return obj.values()
    if isinstance(obj, list | tuple | set | frozenset | deque):
        return obj
    if is_a(obj, "pandas", "DataFrame") or is_a(obj, "polars", "DataFrame"):
        head = obj.head(_MOST_VALUES // max(len(obj.columns), 1))
        return [column for _, column in head.items()] if hasattr(head, "items") else list(head)
    if library_of(obj) == "numpy" and hasattr(obj, "flat"):
        return [obj.flat[:_MOST_VALUES].tolist()]
    if is_a(obj, "pandas", "Series") or is_a(obj, "polars", "Series"):
        return [obj.head(_MOST_VALUES).to_list()]
    return () if callable(obj) else list(getattr(obj, "__dict__", {}).values())
