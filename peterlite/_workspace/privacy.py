"""Describe objects without their values, for `context="schema"`.

A label may be told only if the user's own objects had it or the model's code spelled it, because
a pivot's columns and a dict's keys are data.
"""

from __future__ import annotations

import ast
import dataclasses
import re
import weakref
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from .._analysis.names import tree_of
from .._core.concurrency import Scope
from . import tables
from .connections import database_of
from .describe import CONTAINERS, listed
from .introspection import is_a

_COLUMNS, _DISTINCT, _SAMPLED = 60, 30, 20
# Messages that Python builds from names and types alone. The name in the group may come from data.
_PLAIN_MESSAGES: dict[type, str] = {
    NameError: r"name '(\w+)' is not defined",
    ModuleNotFoundError: r"No module named '(?:\w+\.)*(\w+)'",
    AttributeError: r"[\w .]*'[\w.]+'(?: object)? has no attribute '(\w+)'",
    KeyError: r"'([^']*)'",
    TypeError: r"[\w.<>]+\(\) got an unexpected keyword argument '(\w+)'"
    r"|unsupported operand type\(s\) for [^']+: '[\w.]+' and '[\w.]+'|'[\w.]+' object is not \w+",
}
# What agent code made in any session, so that a later one does not take its labels for the user's.
_made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_made_as: dict[str, int] = {}  # the same by name, for objects that take no weak reference
_computed_names: set[str] = set()  # variables whose very names were made from data
# Set while filtered code runs. What it hands to a nested call may have just been made from data.
in_code: ContextVar[bool] = ContextVar("in_code", default=False)


def running(schema_filter: SchemaFilter | None) -> Scope:
    """Return a scope that marks code as running under `schema_filter`, if there is one."""
    return Scope(in_code, bool(schema_filter))


def note_made(name: str, obj: object) -> None:
    """Record that agent code gave this variable its value."""
    try:
        _made[id(obj)] = obj
    except TypeError:
        _made_as[name] = id(obj)


def is_made(name: str, obj: object) -> bool:
    """Tell whether agent code, in any session, gave this variable its value."""
    return id(obj) in _made or _made_as.get(name) == id(obj)


class SchemaFilter:
    """Records which labels one session may tell the model, and withholds the rest."""

    def __init__(self, disclose: Iterable[str]) -> None:
        self._disclose = set(disclose)
        self._known: set[str] = set()
        self._changed: set[str] = set()

    def learn_code(self, code: str) -> None:
        """Allow the words and strings that the model's code contains."""
        self._known.update(re.findall(r"\w+", code))
        constants = (n.value for n in ast.walk(tree_of(code)) if isinstance(n, ast.Constant))
        self._known.update(value for value in constants if isinstance(value, str))

    def spelled(self, text: str) -> bool:
        """Tell whether a label may be told."""
        return text in self._known

    def note_changed(self, names: Iterable[str]) -> None:
        """Record that the agent changed these variables, whose labels may now be data."""
        self._changed.update(names)
        _computed_names.update(self._changed - self._known)

    def is_users(self, name: str, obj: object) -> bool:
        """Tell whether a variable is still as the user gave it."""
        return not (name in self._changed or is_made(name, obj) or in_code.get())

    def introduce(self, name: str, obj: object) -> str:
        """Return a line that describes a variable, which may be the user's own."""
        own = self.is_users(name, obj)
        if re.fullmatch(r"item\d*", name) or not (name in _computed_names or in_code.get()):
            self._known.add(name)
        return f"{self.label(name)}: {self.outline(obj, original=own)}"

    def label(self, label: object) -> str:
        """Return a label as text, or `<withheld>` if it may not be told."""
        if isinstance(label, tuple):
            return f"({', '.join(map(self.label, label))})"
        return str(label) if str(label) in self._known else "<withheld>"

    def outline(self, obj: Any, *, original: bool = False, depth: int = 0) -> str:
        """Describe an object's structure. An `original` one's labels become known."""
        try:
            return self._outline(obj, original, depth)
        except Exception:
            return type(obj).__name__

    def error(self, error: BaseException) -> str:
        """Return an error's type, and its message only if that cannot hold a value."""
        if self.may_tell(error):
            return f"{type(error).__name__}: {error}"
        return f"{type(error).__name__} (its message is withheld)"

    def may_tell(self, error: BaseException) -> bool:
        """Tell whether an error's message cannot hold a value."""
        pattern = _PLAIN_MESSAGES.get(type(error))
        found = re.fullmatch(pattern, str(error)) if pattern else None
        return bool(found and (found[1] is None or self.spelled(found[1])))

    def _outline(self, obj: Any, original: bool, depth: int) -> str:
        name = type(obj).__name__
        if tables.is_frame(obj):
            return f"{tables.library(obj)} DataFrame, {self._table(obj, original)}"
        if tables.is_series(obj):
            named = f" {self._labels([obj.name], original)[0]}" if obj.name else ""
            return f"{tables.library(obj)} Series{named}, {len(obj):,} x {_dtype(obj.dtype)}"
        if is_a(obj, "numpy", "ndarray"):
            return f"numpy array, shape {obj.shape}, {_dtype(obj.dtype)}"
        if isinstance(obj, ModuleType | FunctionType | type):
            return f"{name} {obj.__name__}" if original else name
        if original and database_of(obj):
            from .describe import describe_data

            return describe_data(obj, 600) or name
        if dataclasses.is_dataclass(obj):
            fields = self._labels([field.name for field in dataclasses.fields(obj)], original)
            return f"{name} with {', '.join(fields)}"
        if not isinstance(obj, CONTAINERS):
            return name
        if depth >= 2 or not obj:
            return f"{name} of {len(obj):,}"
        if isinstance(obj, Mapping):
            pairs = list(islice(obj.items(), _SAMPLED))
            # Keys are column names in a record, and in a dict of columns; otherwise they are data.
            lengths = {len(item) if isinstance(item, list) else -1 for _, item in pairs}
            is_table = depth == 0 and len(lengths) == 1 and -1 not in lengths
            keys = self._labels([key for key, _ in pairs], original and (depth == 1 or is_table))
            kinds = (self.outline(item, depth=depth + 1) for _, item in pairs)
            shown = dict.fromkeys(f"{key}: {kind}" for key, kind in zip(keys, kinds, strict=True))
            return f"{name} of {len(obj):,} {{{listed(shown, len(shown), 400)}}}"
        items = list(islice(obj, _SAMPLED))
        records = all(isinstance(item, Mapping) for item in items)
        original = original and not (records and any(set(x) != set(items[0]) for x in items))
        found = dict.fromkeys(self.outline(x, original=original, depth=depth + 1) for x in items)
        text = f"{name} of {len(obj):,} [{listed(found, len(found), 400)}]"
        if records and original:
            for column in sorted(self._disclose & set(items[0])):
                text += self._values(column, (row.get(column) for row in obj))
        return text

    def _table(self, frame: Any, original: bool) -> str:
        names = list(frame.columns)
        labels = self._labels(names, original)[:_COLUMNS]
        columns = (f"{a} {_dtype(b)}" for a, b in zip(labels, frame.dtypes, strict=False))
        text = (
            f"{frame.shape[0]:,} rows x {len(names):,} columns: {listed(columns, len(names), 1200)}"
        )
        if index := [name for name in getattr(getattr(frame, "index", ()), "names", ()) if name]:
            text += f"; index {', '.join(self._labels(index, original))}"
        # Only the user's own: code could copy any column under a disclosed name.
        for column in (name for name in names if original and name in self._disclose):
            text += self._values(column, frame[column].unique())
        return text

    def _values(self, column: str, values: Iterable[object]) -> str:
        distinct = sorted(set(map(str, values)))
        self._known.update(distinct)
        shown = listed(map(repr, distinct[:_DISTINCT]), len(distinct), 600)
        return f"\n  distinct values of {column}: {shown}"

    def _labels(self, labels: list[Any], original: bool) -> list[str]:
        if original:
            parts = (label if isinstance(label, tuple) else [label] for label in labels)
            self._known.update(str(part) for group in parts for part in group)
        return [self.label(label) for label in labels]


def _dtype(dtype: object) -> str:
    """Name a dtype without its parameters, which can list categories or fields."""
    return re.split(r"[(\[<{]", str(dtype).lstrip("<>|"))[0] or "record"
