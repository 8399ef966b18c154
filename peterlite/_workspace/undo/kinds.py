"""The checkpointers for Python's own types, and which one an object gets."""

from __future__ import annotations

import array
import enum
import functools
import io
import struct
import sys
import types
from collections import OrderedDict, abc, deque
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from ..._core import extensions
from ..libraries import MACHINERY, PUBLIC_ONLY, is_library, is_peterlites, loaded
from ..reach import globals_of
from .checkpointer import SCALARS, Checkpointer, no_parts, same_item, same_items, same_mapping

_POINTER = struct.calcsize("P")
_UNSET = object()
# Values that never change, and plumbing that holds none of the user's data.
_INERT_LIBRARIES = frozenset(
    {"datetime", "dateutil", "decimal", "fractions", "ipaddress", "pathlib", "pytz", "re", "uuid"}
    | {"zoneinfo", "_abc", "_thread", "logging", "operator", "threading", "typing", "weakref"}
    | {"pyarrow", "IPython", "ipykernel", "__future__"}
)
_INERT_TYPES = (
    *(enum.Enum, range, slice, type(...), type(NotImplemented), types.CodeType, types.UnionType),
    *(types.GenericAlias, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.TracebackType),
)
OPAQUE = Checkpointer(object, no_parts, lambda obj, state: None)  # its state is out of reach


def holder(kind: type, parts: Callable[[Any], Iterable[Any]]) -> Checkpointer:
    """For what cannot change itself, but holds things that can."""
    return Checkpointer(kind, no_parts, OPAQUE.restore, same=same_items, parts=parts)


def _fields(*names: str) -> Callable[[Any], list[Any]]:
    return lambda obj: [getattr(obj, name, None) for name in names]


def _refill(kind: Any, fill: str, save: Any, same: Any, parts: Any) -> Checkpointer:
    """Through the base class's methods, since a subclass may refuse or react."""

    def restore(obj: Any, state: Any) -> None:
        kind.clear(obj)
        getattr(kind, fill)(obj, state)

    return Checkpointer(kind, save, restore, same=same, parts=parts)


def _pairs(obj: Any) -> Iterable[Any]:
    return chain(dict.keys(obj), dict.values(obj))


def _dict(obj: Any) -> dict[Any, Any]:
    return obj.copy() if type(obj) is dict else dict(dict.items(obj))


def _set_slice(obj: Any, state: Any) -> None:
    obj[:] = state  # with the length unchanged, this works while a view is open


def _cell(cell: Any) -> list[Any]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _set_cell(cell: Any, state: list[Any]) -> None:
    if state:
        cell.cell_contents = state[0]
    else:
        del cell.cell_contents


def _set_stream(stream: Any, state: Any) -> None:
    stream.seek(0)
    stream.truncate()
    stream.write(state[0])
    stream.seek(state[1])


def _members(owner: Any) -> dict[str, Any]:
    """Of a class or a module, without what Python and imports add by themselves."""
    return {
        name: value
        for name, value in list(vars(owner).items())
        if not isinstance(value, types.ModuleType) and (name[:2] != "__" or callable(value))
    }


def _set_members(owner: Any, state: dict[str, Any]) -> None:
    now = _members(owner)
    for name in now.keys() - state.keys():
        delattr(owner, name)
    for name, value in state.items():
        if now.get(name, _UNSET) is not value:
            setattr(owner, name, value)


def _namespace(kind: type, parts: Callable[[Any], Iterable[Any]]) -> Checkpointer:
    def same(old: dict[str, Any], new: dict[str, Any]) -> bool:
        return old.keys() == new.keys() and all(same_item(old[name], new[name]) for name in old)

    return Checkpointer(kind, _members, _set_members, same=same, parts=parts)


def _function_parts(function: Any) -> Iterable[Any]:
    if is_library(function.__globals__.get("__name__")):
        return [vars(function).get("__wrapped__")]
    return [function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function)]


def foreign_globals(function: Any) -> dict[str, Any]:
    """What a function of the user's mentions in a module other than the workspace."""
    scope = function.__globals__
    names = () if is_library(scope.get("__name__")) else globals_of(function.__code__)
    return {name: scope.get(name, _UNSET) for name in names}


def _set_globals(function: Any, state: dict[str, Any]) -> None:
    for name in globals_of(function.__code__, assigned=True):
        if state[name] is _UNSET:
            function.__globals__.pop(name, None)
        else:
            function.__globals__[name] = state[name]


def _assigned_globals(function: Any) -> dict[str, Any]:
    assigned = globals_of(function.__code__, assigned=True)
    return {name: function.__globals__.get(name, _UNSET) for name in assigned}


OWN_FUNCTION = holder(types.FunctionType, _function_parts)
FOREIGN_FUNCTION = Checkpointer(
    types.FunctionType,
    _assigned_globals,
    _set_globals,
    same=same_mapping,
    parts=lambda f: chain(_function_parts(f), foreign_globals(f).values()),
)
_MODULE = _namespace(types.ModuleType, lambda module: _members(module).values())
LIBRARY_MODULE = _namespace(types.ModuleType, no_parts)
_CLASS = _namespace(type, lambda kind: chain(_members(kind).values(), kind.__bases__))
_CONTAINERS = (
    _refill(list, "extend", list.copy, same_items, list.__iter__),
    _refill(OrderedDict, "update", lambda o: dict(OrderedDict.items(o)), same_mapping, _pairs),
    _refill(dict, "update", _dict, same_mapping, _pairs),
    _refill(set, "update", set.copy, set.__eq__, set.__iter__),
    _refill(deque, "extend", list, same_items, deque.__iter__),
    Checkpointer(bytearray, bytes, _set_slice, same=bytes.__eq__),
    Checkpointer(array.array, lambda obj: obj[:], _set_slice),
    Checkpointer(io.StringIO, lambda s: (s.getvalue(), s.tell()), _set_stream),
    Checkpointer(io.BytesIO, lambda s: (s.getvalue(), s.tell()), _set_stream),
    Checkpointer(types.CellType, _cell, _set_cell, same=same_items, parts=_cell),
    holder(tuple, tuple.__iter__),
    holder(frozenset, frozenset.__iter__),
    holder(memoryview, _fields("obj")),
    holder(types.MappingProxyType, lambda proxy: proxy.values()),
    *(holder(type(view({})), iter) for view in (dict.keys, dict.values, dict.items)),
    holder(types.MethodType, _fields("__self__", "__func__")),
    holder(types.BuiltinMethodType, _fields("__self__")),
    holder(types.MethodWrapperType, _fields("__self__")),
    holder(functools.partial, _fields("func", "args", "keywords")),
    holder(type(functools.cache(len)), _fields("__wrapped__")),
    holder(property, _fields("fget", "fset", "fdel")),
    holder(classmethod, _fields("__func__")),
    holder(staticmethod, _fields("__func__")),
    holder(BaseException, _fields("args")),
    holder(types.SimpleNamespace, no_parts),
    *(holder(kind, no_parts) for kind in (str, bytes, int, float)),
)


def _slots(kind: type) -> list[Any]:
    found = (vars(base).values() for base in kind.__mro__ if "__slots__" in vars(base))
    return [x for x in chain.from_iterable(found) if isinstance(x, types.MemberDescriptorType)]


def _is_plain(kind: type) -> bool:
    """Whether an instance is no larger than its `__dict__` and slots explain."""
    pointers = len(_slots(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ <= object.__basicsize__ + pointers * _POINTER


def _slot_value(slot: Any, obj: object) -> Any:
    try:
        return slot.__get__(obj)
    except AttributeError:
        return _UNSET


def with_attributes(kind: type, base: Checkpointer) -> Checkpointer:
    """`base`, and also what an instance keeps in its `__dict__` and slots."""
    slots, has_dict = _slots(kind), bool(kind.__dictoffset__)
    if not (slots or has_dict):
        return base
    classes = [kind] if _is_users(kind) else []
    hides_private = str(kind.__module__).partition(".")[0] in PUBLIC_ONLY

    def own(obj: Any) -> Any:
        return object.__getattribute__(obj, "__dict__") if has_dict else {}

    def saving(inner: Callable[[Any], Any]) -> Callable[[Any], Any]:
        return lambda obj: (inner(obj), dict(own(obj)), [_slot_value(s, obj) for s in slots])

    def restore(obj: Any, state: Any) -> None:
        base.restore(obj, state[0])
        own(obj).clear()
        own(obj).update(state[1])
        for slot, value in zip(slots, state[2], strict=True):
            if value is not _UNSET:
                slot.__set__(obj, value)
            elif _slot_value(slot, obj) is not _UNSET:
                slot.__delete__(obj)

    def parts(obj: Any) -> Iterable[Any]:
        held = (value for name, value in own(obj).items() if name != "_cache" or not hides_private)
        return chain(base.parts(obj), held, [_slot_value(s, obj) for s in slots], classes)

    def same(old: Any, new: Any) -> bool:
        return (
            same_mapping(old[1], new[1])
            and same_items(old[2], new[2])
            and base.same(old[0], new[0])
        )

    def is_cache(name: str) -> bool:
        found = next((vars(c)[name] for c in kind.__mro__ if name in vars(c)), None)
        is_librarys = hides_private and name.startswith(("_has_", "_cache"))
        return is_librarys or isinstance(found, functools.cached_property)

    def alike(old: Any, new: Any) -> bool:
        differing = (
            name
            for name in old[1].keys() | new[1].keys()
            if not same_item(old[1].get(name, _UNSET), new[1].get(name, _UNSET))
        )
        rest = same_items(old[2], new[2]) and base._alike(old[0], new[0])
        return rest and all(map(is_cache, differing))

    made = Checkpointer(kind, saving(base.save), restore, same=same, parts=parts, size=base.size)
    made._look, made._mark, made._alike = saving(base._look), saving(base._mark), alike
    return made


def _is_users(kind: type) -> bool:
    if kind.__module__ == "builtins":  # also a class defined where there is no __name__
        return bool(kind.__flags__ & 1 << 9) and not kind.__flags__ & 1 << 8  # heap, not frozen
    return not (is_library(kind.__module__) or is_peterlites(kind) or issubclass(kind, enum.Enum))


class Kinds:
    """Finds each object's checkpointer: None if nothing about it can change, or OPAQUE."""

    def __init__(self, workspace: dict[str, Any], *, careful: bool = False) -> None:
        self._workspace, self._careful = workspace, careful
        self._registered = extensions.active(Checkpointer)[::-1]
        self._found: dict[type, Checkpointer | None] = dict.fromkeys([*SCALARS, object])

    def of(self, obj: Any) -> Checkpointer | None:
        kind = type(obj)
        if kind in self._found:
            return None if obj is self._workspace else self._found[kind]
        if kind is types.FunctionType:
            if is_peterlites(obj):
                return None
            return OWN_FUNCTION if obj.__globals__ is self._workspace else FOREIGN_FUNCTION
        if issubclass(kind, type):
            return _CLASS if _is_users(obj) else None
        if issubclass(kind, types.ModuleType):
            is_own = vars(obj) is self._workspace
            return None if is_own or is_library(vars(obj).get("__name__")) else _MODULE
        self._found[kind] = self._find(kind)
        return self.of(obj)

    def _find(self, kind: type) -> Checkpointer | None:
        library = str(kind.__module__).partition(".")[0]
        for spec in self._registered:
            if issubclass(kind, spec.type):
                return spec
        if library in _INERT_LIBRARIES or issubclass(kind, _INERT_TYPES) or is_peterlites(kind):
            return None
        if "numpy" in sys.modules or "polars" in sys.modules:
            from .arrays import library_kind

            if (found := library_kind(kind, careful=self._careful)) is not OPAQUE:
                return found
        if issubclass(kind, loaded("random", "Random")):
            if issubclass(kind, loaded("random", "SystemRandom")):
                return None
            return Checkpointer(kind, lambda r: r.getstate(), lambda r, state: r.setstate(state))
        if kind.__name__ == "_Environ" or kind.__name__ == "_tuplegetter":
            return None  # the environment is restored as part of the process
        for base in _CONTAINERS:
            if issubclass(kind, base.type):
                return (
                    base
                    if base.type is kind and not _is_bare(kind)
                    else with_attributes(kind, base)
                )
        if library in MACHINERY or issubclass(kind, io.IOBase) or not _is_plain(kind):
            return OPAQUE
        if issubclass(kind, abc.Iterator) and is_library(kind.__module__):
            return OPAQUE  # it reads from something
        return with_attributes(kind, holder(object, no_parts))


def _is_bare(kind: type) -> bool:
    return kind is types.SimpleNamespace
