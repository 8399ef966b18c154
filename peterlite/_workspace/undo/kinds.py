"""Choose each object's checkpointer, and define those for containers and connections.

A connection's tables are no part of this: `databases/` watches those through the engine.
"""

from __future__ import annotations

import array
import enum
import functools
import gc
import io
import sys
import types
from collections import OrderedDict, abc, deque
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any

from ..._core import extensions
from ..connections import database_of
from ..introspection import MACHINERY, is_a, is_library, is_peterlites, loaded, module_of
from . import checkpointer
from .checkpointer import (
    OPAQUE,
    SCALARS,
    Checkpointer,
    holder,
    is_plain,
    no_parts,
    same_items,
    same_mapping,
    with_attributes,
)

# Values that never change, and plumbing that holds none of the user's data.
_INERT_LIBRARIES = frozenset(
    {"datetime", "dateutil", "decimal", "fractions", "ipaddress", "pathlib", "pytz", "re", "uuid"}
    | {"zoneinfo", "_abc", "_thread", "logging", "operator", "threading", "typing", "weakref"}
    | {"pyarrow", "IPython", "ipykernel", "__future__"}
)
_INERT_TYPES = (
    *(range, slice, type(...), type(NotImplemented), types.CodeType, types.UnionType),
    *(types.GenericAlias, types.GetSetDescriptorType, types.MemberDescriptorType),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
    types.TracebackType,
)
_NOT_INERT = ("Event", "_local", "Dictionary", "Writer", "Reader", "File", "Stream", "Buffer")
# The environment is restored as part of the process.
_INERT_NAMES = (
    *("_Environ", "_tuplegetter", "SystemRandom", "DuckDBPyRelation", "nb_func"),
    "pybind11_detail_function_record",  # then the compiler's name; the `__self__` of a function
)


def _fields(*names: str) -> Callable[[Any], list[Any]]:
    return lambda obj: [getattr(obj, name, None) for name in names]


def _refill(kind: Any, fill: str, save: Any, same: Any, parts: Any) -> Checkpointer:
    """Return a container's checkpointer. It uses `kind`'s methods, as a subclass may override."""

    def restore(obj: Any, state: Any) -> None:
        kind.clear(obj)
        getattr(kind, fill)(obj, state)

    # sys.getsizeof is several times slower.
    return Checkpointer(kind, save, restore, same=same, parts=parts, size=kind.__sizeof__)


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


def _cached_parts(function: Any) -> list[Any]:
    """List the function behind a cache, and the results that the cache holds."""
    held = [obj for obj in gc.get_referents(function) if obj is not vars(function)]
    # Its table comes last. With a bound, that holds only links, and the results come before it.
    table = next((obj for obj in reversed(held) if type(obj) is dict), {})
    is_unbounded = function.cache_info().maxsize is None
    return [*(obj for obj in held if obj is not table), *(table.values() if is_unbounded else ())]


def _set_args(error: Any, state: list[Any]) -> None:
    error.args = state[0]


_WRAPPER = holder(types.FunctionType, _fields("__wrapped__"))
_ENUM = holder(type, lambda kind: kind.__members__.values())
_ENUM_MEMBER = holder(object, _fields("_value_"))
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
    holder(checkpointer.CACHED_FUNCTION, _cached_parts),
    holder(property, _fields("fget", "fset", "fdel")),
    holder(classmethod, _fields("__func__")),
    holder(staticmethod, _fields("__func__")),
    Checkpointer(BaseException, _fields("args"), _set_args, same=same_items, parts=_fields("args")),
    *(holder(kind, no_parts) for kind in (str, bytes, int, float)),
)


def is_handle(kind: type) -> bool:
    """Tell whether a library's class stands for something that lies outside its attributes."""
    has_resource = hasattr(kind, "__del__") or hasattr(kind, "close")
    return has_resource and not hasattr(kind, "copy") and is_library(module_of(kind))


class Kinds:
    """Finds each object's checkpointer: None if nothing about it can change, or OPAQUE."""

    def __init__(self, workspace: dict[str, Any]) -> None:
        self._workspace = workspace
        # The shared generators are restored as part of the process.
        self._random = getattr(sys.modules.get("random"), "_inst", None)
        self._numpy_random = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
        self._registered = extensions.active(Checkpointer)[::-1]
        self._found: dict[type, Checkpointer | None] = dict.fromkeys([*SCALARS, object])
        self._handles: set[type] = set()

    @property
    def are_containers_built_in(self) -> bool:
        """Whether no checkpointer of the user's takes over plain dicts, lists or tuples."""
        kinds = (dict, list, tuple)
        return not any(issubclass(kind, spec.type) for spec in self._registered for kind in kinds)

    def is_handle(self, kind: type) -> bool:
        """Tell whether saving the attributes of such an instance leaves something out."""
        return kind in self._handles

    def of(self, obj: Any) -> Checkpointer | None:
        """Return the checkpointer for `obj`."""
        kind = type(obj)
        if kind in self._found:
            is_excluded = obj is self._workspace or obj is self._random or obj is self._numpy_random
            return None if is_excluded else self._found[kind]
        if kind is types.FunctionType:
            if obj.__globals__ is self._workspace:
                return checkpointer.OWN_FUNCTION
            is_installed = is_library(obj.__globals__.get("__name__"))
            return _WRAPPER if is_installed else checkpointer.FOREIGN_FUNCTION
        if issubclass(kind, enum.EnumMeta):
            return _ENUM
        if issubclass(kind, type):
            return checkpointer.CLASS if checkpointer.is_users(obj) else None
        if issubclass(kind, types.ModuleType):
            is_excluded = vars(obj) is self._workspace or is_library(vars(obj).get("__name__"))
            return None if is_excluded else checkpointer.MODULE
        self._found[kind] = self._find(kind)
        return self.of(obj)

    def _find(self, kind: type) -> Checkpointer | None:
        library = module_of(kind).partition(".")[0]
        for spec in self._registered:
            if issubclass(kind, spec.type):
                return spec
        if issubclass(kind, enum.Enum):
            return _ENUM_MEMBER
        if library in _INERT_LIBRARIES and kind.__name__.endswith(_NOT_INERT):
            return OPAQUE
        is_inert = library in _INERT_LIBRARIES or kind.__name__.startswith(_INERT_NAMES)
        if is_inert or issubclass(kind, _INERT_TYPES) or is_peterlites(kind):
            return None
        if "numpy" in sys.modules or "polars" in sys.modules:
            from .libraries import library_kind

            if (found := library_kind(kind)) is not OPAQUE:
                return found
        if issubclass(kind, loaded("random", "Random")):
            return Checkpointer(kind, lambda r: r.getstate(), lambda r, state: r.setstate(state))
        for base in _CONTAINERS:
            if issubclass(kind, base.type):
                return base if base.type is kind else with_attributes(kind, base)
        reads_elsewhere = issubclass(kind, abc.Iterator) and is_library(module_of(kind))
        if library in MACHINERY or issubclass(kind, io.IOBase) or reads_elsewhere:
            return OPAQUE
        if is_plain(kind) and is_handle(kind):
            self._handles.add(kind)
        return with_attributes(kind, holder(object, no_parts)) if is_plain(kind) else OPAQUE


def connection_kind(obj: Any) -> Checkpointer | None:
    """Return the checkpointer for a connection, a cursor, or SQLAlchemy's objects for SQLite."""
    if library := database_of(obj):
        return _SQLITE if library == "sqlite3" else _DUCKDB
    if is_a(obj, "sqlite3", "Cursor"):
        return _CURSOR
    if is_a(obj, "sqlalchemy.engine", "Engine") and obj.driver == "pysqlite":
        # A connection that a step opens is followed by its file, so one in memory must exist.
        is_file = obj.url.database not in (None, "", ":memory:") and "mode" not in obj.url.query
        return _ENGINE if is_file or pooled(obj) else None
    if is_a(obj, "sqlalchemy.engine", "Connection") and obj.engine.driver == "pysqlite":
        return _BORROWED
    return None


def is_partly_read(obj: Any) -> bool:
    """Tell whether `obj` is a SQLite cursor that may have rows left to give."""
    if not (is_a(obj, "sqlite3", "Cursor") and obj.description):
        return False
    from .databases import sqlite

    return sqlite.is_usable(obj.connection) and sqlite.is_being_read(obj.connection)


def setup_of(obj: Any) -> object:
    """Return a value that differs once such an object is closed or set up otherwise."""
    if database_of(obj):
        from .databases.tracking import engine_of

        return engine_of(obj).settings(obj)
    return getattr(obj, "closed", False)


def _borrowed(connection: Any) -> list[Any]:
    is_gone = connection.closed or connection.invalidated
    return [] if is_gone else [connection.connection.dbapi_connection]


def pooled(engine: Any) -> list[Any]:
    """List the connections in a pool. To borrow one and give it back could roll it back."""
    pool = vars(engine.pool)
    queued = pool["_pool"].queue if "_pool" in pool else ()
    records = [*queued, *pool.get("_all_conns", ()), pool.get("connection")]
    return [one for record in records if (one := getattr(record, "dbapi_connection", None))]


def _factories(connection: Any) -> list[Any]:
    return [connection.row_factory, connection.text_factory]


def _set_factories(connection: Any, state: list[Any]) -> None:
    connection.row_factory, connection.text_factory = state


_SQLITE = Checkpointer(object, _factories, _set_factories, same=same_items)
_DUCKDB = holder(object, no_parts)
_CURSOR = holder(object, lambda cursor: [cursor.connection])
_ENGINE = holder(object, pooled)
_BORROWED = holder(object, _borrowed)
