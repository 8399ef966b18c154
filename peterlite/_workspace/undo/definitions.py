"""The checkpointers for the user's own functions, classes and modules."""

from __future__ import annotations

import enum
import sys
import types
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from ..libraries import is_library, is_peterlites, module_of
from ..reach import globals_of
from .checkpointer import UNSET, Checkpointer, no_parts, same_item, same_mapping

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_FUNCTION_FIELDS = ("__code__", "__defaults__", "__doc__", "__module__", "__name__", "__qualname__")
_SPECIAL_DATA = ("__doc__", "__version__", "__all__")
# Capturing output replaces the streams, and Python itself notes the last error.
_UNWATCHED_IN_SYS = ("stdin", "stdout", "stderr", "last_")


def is_users(kind: type) -> bool:
    """Tell whether a class is the user's own, and can be changed."""
    if module_of(kind) == "builtins":  # also a class defined where there is no __name__
        return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
    return not (is_library(module_of(kind)) or is_peterlites(kind) or issubclass(kind, enum.Enum))


def _members(owner: Any) -> dict[str, Any]:
    """Return a class's or module's attributes, without what Python and imports add."""
    return {
        name: value
        for name, value in list(vars(owner).items())
        if not isinstance(value, types.ModuleType)
        and (name[:2] != "__" or name in _SPECIAL_DATA or callable(value))
        if not (owner is sys and name.startswith(_UNWATCHED_IN_SYS))
    }


def _set_members(owner: Any, state: dict[str, Any]) -> None:
    now = _members(owner)
    for name in now.keys() - state.keys():
        delattr(owner, name)
    for name, value in state.items():
        if now.get(name, UNSET) is not value:
            setattr(owner, name, value)


def _namespace(kind: type, parts: Callable[[Any], Iterable[Any]]) -> Checkpointer:
    def same(old: dict[str, Any], new: dict[str, Any]) -> bool:
        return old.keys() == new.keys() and all(same_item(old[name], new[name]) for name in old)

    return Checkpointer(kind, _members, _set_members, same=same, parts=parts)


def _function_parts(function: Any) -> Iterable[Any]:
    defaults = (function.__kwdefaults__ or {}).values()
    return [function.__closure__, function.__defaults__, *defaults, *vars(function).values()]


def _save_function(function: Any) -> list[dict[str, Any]]:
    fields = {name: getattr(function, name) for name in _FUNCTION_FIELDS}
    return [dict(vars(function)), fields, dict(function.__kwdefaults__ or {})]


def _restore_function(function: Any, state: list[dict[str, Any]]) -> None:
    attributes, fields, keyword_defaults = state
    vars(function).clear()
    vars(function).update(attributes)
    for name, value in fields.items():
        setattr(function, name, value)
    function.__kwdefaults__ = dict(keyword_defaults) or None


def _same_function(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> bool:
    return all(map(same_mapping, old, new))


def _foreign_parts(function: Any) -> Iterable[Any]:
    mentioned = map(function.__globals__.get, globals_of(function.__code__))
    return chain(_function_parts(function), mentioned)


def _save_foreign(function: Any) -> list[dict[str, Any]]:
    assigned = globals_of(function.__code__, assigned=True)
    return [*_save_function(function), {n: function.__globals__.get(n, UNSET) for n in assigned}]


def _restore_foreign(function: Any, state: list[dict[str, Any]]) -> None:
    _restore_function(function, state[:-1])
    for name, value in state[-1].items():
        if value is UNSET:
            function.__globals__.pop(name, None)
        else:
            function.__globals__[name] = value


# The globals of the workspace's own functions are watched as its variables.
OWN_FUNCTION = Checkpointer(
    types.FunctionType,
    _save_function,
    _restore_function,
    same=_same_function,
    parts=_function_parts,
)
FOREIGN_FUNCTION = Checkpointer(
    types.FunctionType,
    _save_foreign,
    _restore_foreign,
    same=_same_function,
    parts=_foreign_parts,
)
MODULE = _namespace(types.ModuleType, lambda module: _members(module).values())
LIBRARY_MODULE = _namespace(types.ModuleType, no_parts)
CLASS = _namespace(type, lambda kind: chain(_members(kind).values(), kind.__bases__))
