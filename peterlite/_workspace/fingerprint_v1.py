"""Fingerprint method 1, which checks the hashes that older cassettes and blocks hold.

Nothing new is recorded with it, and what it hashes must never change. `glance` uses the same walk
on a sample, to tell cheaply whether a variable has changed.
"""

from __future__ import annotations

import array
import datetime
import enum
import hashlib
import importlib
import io
import sys
import types
from collections import ChainMap, OrderedDict, UserDict, UserList, abc, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from .connections import database_of, database_tables, query, quoted
from .introspection import (
    MACHINERY,
    PUBLIC_ONLY,
    attributes,
    is_a,
    is_peterlites,
    library_of,
    native_fields,
)
from .tables import family

_CHUNK = 65536  # items hashed at a time, to bound memory
_SAMPLE = 1000  # items of one container that a glance looks at
_GLANCE_OBJECTS = 2000
_GLANCE_COLUMNS = 50

_SCALARS: dict[type, Callable[[Any], str]] = {
    type(None): repr,
    bool: repr,
    int: hex,
    float: repr,
    complex: repr,
    str: ascii,
}
_CODE = (types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)
_LIBRARIES = PUBLIC_ONLY | MACHINERY | sys.stdlib_module_names | {"numpy"}


def hash_content(obj: object) -> tuple[str, Exception | None]:
    """Return the hash, and the error that kept a part of the object out of it, if any."""
    hasher = _Hasher(glancing=False)
    return hasher.digest(obj), hasher.unread


def glance(obj: object) -> tuple[str, bool]:
    """Return a hash in bounded time, and whether it saw only a sample of the content."""
    hasher = _Hasher(glancing=True)
    return hasher.digest(obj), hasher.sampled


class _Hasher:
    """Hashes without recursion: each method hashes what it can and yields the objects inside."""

    def __init__(self, *, glancing: bool) -> None:
        self._hash = hashlib.sha256()
        self._glancing, self.sampled = glancing, False
        self.unread: Exception | None = None
        self._visited: dict[int, tuple[int, object]] = {}  # holding each object keeps its id

    def digest(self, obj: object) -> str:
        """Return the hash of `obj` and all that it holds."""
        stack, done, count = [iter([obj])], object(), 0
        while stack:
            try:
                inner = next(stack[-1], done)
            except Exception as error:
                inner, self.unread = done, error
            if is_a(inner, "numpy", "generic"):
                inner = _unboxed(inner)
            if inner is done:
                stack.pop()
                self._add(")")
            elif scalar := _SCALARS.get(type(inner)):
                self._add(scalar(inner[self._thin(len(inner))] if type(inner) is str else inner))
            else:
                stack.append(self._expand(inner))
            count += 1
            if self._glancing and count > _GLANCE_OBJECTS:
                self.sampled = True
                break
        return self._hash.hexdigest()[:16]

    def _add(self, *tokens: object) -> None:
        self._hash.update(f"{' '.join(map(str, tokens))};".encode("utf-8", "backslashreplace"))

    def _thin(self, size: int, most: int = _SAMPLE) -> slice:
        """Return a slice of everything or, for a glance at something large, of spaced items."""
        if not self._glancing or size <= most:
            return slice(None)
        self.sampled = True
        return slice(None, None, -(size // most + 1))

    def _expand(self, obj: Any) -> Iterator[object]:
        if (text := _as_text(obj)) is not None:
            self._add(text)
            return
        if not isinstance(obj, tuple | frozenset):  # Python shares equal constants as it likes
            if id(obj) in self._visited:
                self._add("again", self._visited[id(obj)][0])
                return
            self._visited[id(obj)] = (len(self._visited), obj)
        if is_a(obj, "numpy", "ndarray", "generic"):
            yield from self._array(obj)
        elif isinstance(obj, list | tuple | deque | array.array | UserList):
            yield from self._sequence(obj)
        elif isinstance(obj, dict | types.MappingProxyType | UserDict | ChainMap):
            yield from self._mapping(obj)
        elif isinstance(obj, set | frozenset | abc.KeysView):
            self._add("set", len(obj))
            yield from self._items(sorted(self._some(obj), key=_order))
        elif isinstance(obj, abc.ValuesView | abc.ItemsView):
            yield list(self._some(obj))
        elif isinstance(obj, bytes | bytearray | memoryview):
            self._add("bytes", len(obj))
            self._hash.update(bytes(obj[self._thin(len(obj))]))
        elif is_a(obj, "pathlib", "PurePath"):
            self._path(obj)
        elif database_of(obj):
            yield from self._database(obj)
        elif (parts := self._pandas_parts(obj) or self._other_table_parts(obj)) is not None:
            yield from parts
        else:
            yield from self._instance(obj)
        if isinstance(obj, list | tuple | dict | set) and library_of(obj) != "builtins":
            yield from filter(None, [getattr(obj, "_fields", None), attributes(obj)])

    def _some(self, items: Any) -> Iterable[Any]:
        return items if self._thin(len(items)).step is None else islice(items, _SAMPLE)

    def _items(self, items: Iterable[Any]) -> Iterator[object]:
        rest = iter(items)
        while chunk := list(islice(rest, _CHUNK)):
            if _SCALARS.keys() >= set(map(type, chunk)) and not self._has_long_text(chunk):
                # The same bytes as the slow way, many times faster.
                self._add(";".join([_SCALARS[type(item)](item) for item in chunk]))
            else:
                yield from chunk

    def _has_long_text(self, chunk: list[Any]) -> bool:
        return self._glancing and any(type(x) is str and len(x) > _SAMPLE for x in chunk)

    def _sequence(self, obj: Any) -> Iterator[object]:
        self._add("tuple" if isinstance(obj, tuple) else "list", len(obj))
        thin = self._thin(len(obj))
        if thin.step is not None:
            obj = self._some(obj) if isinstance(obj, deque) else obj[thin]
        return self._items(obj)

    def _mapping(self, obj: Any) -> Iterator[object]:
        self._add("dict", len(obj))
        pairs = list(self._some(obj.items()))
        if not isinstance(obj, OrderedDict):  # a dict built from a set has no fixed order
            pairs.sort(key=lambda pair: _order(pair[0]))
        return self._items(chain.from_iterable(pairs))

    def _array(self, obj: Any) -> Iterator[object]:
        numpy = sys.modules["numpy"]
        if is_a(obj, "numpy.ma", "MaskedArray"):
            yield obj.mask
        obj = numpy.asarray(obj)
        kind = obj.dtype.kind
        self._add("array", obj.shape, {"u": "i", "U": "O", "T": "O"}.get(kind, kind))
        if obj.dtype.names:
            yield from ((name, obj[name]) for name in obj.dtype.names)
            return
        thin = self._thin(obj.size)
        flat = obj.reshape(-1) if thin.step is None else obj.flat[thin]
        for start in range(0, flat.size, _CHUNK):
            chunk = flat[start : start + _CHUNK]
            if kind in "biu":
                self._hash.update(chunk.astype("<i8").tobytes())
            elif kind == "f":  # NaN has many bit patterns
                self._hash.update(numpy.where(chunk != chunk, numpy.nan, chunk).astype("<f8").data)
            elif kind in "Mm":  # the unit is a library's choice
                seconds = chunk.astype(f"{kind}8[s]")
                for part in (seconds, (chunk - seconds).astype("m8[ns]")):
                    self._hash.update(part.astype("<i8").tobytes())
            else:
                yield from self._items(chunk.tolist())

    def _pandas_parts(self, obj: Any) -> Iterable[object] | None:
        if is_a(obj, "pandas", "DataFrame", "Series"):
            self._add("table", obj.shape)
            rows = obj.iloc[self._thin(len(obj))]
            if rows.ndim == 1:
                return chain([rows.name, rows.index], self._pandas_column(rows))
            chosen = range(rows.shape[1])[self._thin(rows.shape[1], _GLANCE_COLUMNS)]
            cells = (self._pandas_column(rows.iloc[:, number]) for number in chosen)
            return chain([rows.columns, rows.index], chain.from_iterable(cells))
        if is_a(obj, "pandas", "MultiIndex"):
            return [obj[self._thin(len(obj))].get_level_values(n) for n in range(obj.nlevels)]
        is_array = is_a(obj, "pandas.api.extensions", "ExtensionArray")
        if is_array and is_a(obj.dtype, "pandas", "StringDtype"):  # a NumPy array in pandas 2
            return self._array(obj[self._thin(len(obj))].to_numpy(dtype=object))
        if is_array or is_a(obj, "pandas", "Index"):
            column = sys.modules["pandas"].Series(obj[self._thin(len(obj))], dtype=obj.dtype)
            return chain([len(obj), getattr(obj, "name", None)], self._pandas_column(column))
        if is_a(obj, "pandas.core.groupby", "GroupBy"):
            return [obj.obj, obj.keys, obj.level, obj._selection]
        return None

    def _pandas_column(self, column: Any) -> Iterator[object]:
        if zone := getattr(column.dtype, "tz", None):
            self._add(zone)
            column = column.dt.tz_convert(None)
        if getattr(column.dtype, "ordered", False):
            yield column.dtype.categories
        if is_a(column.dtype, "numpy", "dtype") and column.dtype.kind != "O":
            yield from self._array(column.to_numpy())
            return
        # Text is object or str, and missing is None, NaN or NA, depending on pandas' version.
        for start in range(0, len(column), _CHUNK):
            chunk = column.iloc[start : start + _CHUNK]
            pairs = zip(chunk.tolist(), chunk.isna().tolist(), strict=True)
            yield from self._items(None if missing else cell for cell, missing in pairs)

    def _other_table_parts(self, obj: Any) -> Iterable[object] | None:
        if is_a(obj, "polars", "LazyFrame") and not self._glancing:
            # A query need not give its rows in one order.
            rows = (row for batch in obj.collect_batches() for row in batch.iter_rows())
            return [sum(int(_order(row), 16) for row in rows), obj.collect_schema().names()]
        if is_a(obj, "polars", "DataFrame"):
            return list(obj.get_columns()[self._thin(obj.width, _GLANCE_COLUMNS)])
        if is_a(obj, "polars", "Series"):
            column = obj[self._thin(len(obj))]
            column = column.to_physical() if obj.dtype.is_temporal() else column
            chunks = (column[at : at + _CHUNK].to_list() for at in range(0, len(column), _CHUNK))
            zone = getattr(obj.dtype, "time_zone", None)
            return chain([obj.name, len(obj), zone], self._items(chain.from_iterable(chunks)))
        if is_a(obj, "pyarrow", "Table", "RecordBatch"):
            return [obj.schema.names, *obj.columns[self._thin(obj.num_columns, _GLANCE_COLUMNS)]]
        if is_a(obj, "pyarrow", "Array", "ChunkedArray"):  # these cannot change in place
            return [] if self._glancing else [obj.to_pylist()]
        if is_a(obj, "scipy.sparse", "spmatrix", "sparray") and not self._glancing:
            rows = obj.tocsr(copy=True)
            rows.sum_duplicates()
            return [rows.shape, rows.indptr, rows.indices, rows.data]
        return None

    def _path(self, path: Any) -> None:
        """Hash a file's name and content. Its place differs between machines."""
        is_file = hasattr(path, "is_file") and path.is_file()
        self._add("path", path.name if is_file or path.suffix else "")
        if is_file and not self._glancing:
            with path.open("rb") as file:
                while block := file.read(_CHUNK * 16):
                    self._hash.update(block)

    def _database(self, connection: Any) -> Iterator[object]:
        if self._glancing:
            self._add(getattr(connection, "total_changes", None))
            return
        for name, place in database_tables(connection):
            try:
                cursor = query(connection, f"SELECT * FROM {quoted(*place)}")
                self._add("table", name, [column[0] for column in cursor.description])
                while rows := cursor.fetchmany(_SAMPLE):
                    yield from self._items(chain.from_iterable(rows))
            except Exception as error:  # such as a view of a dropped table
                self.unread = error

    def _instance(self, obj: Any) -> Iterator[object]:
        """Yield an object's attributes and other content. Iterators are never advanced."""
        kind, library = type(obj), library_of(obj)
        self._add("object", kind.__name__)
        if library in MACHINERY or is_peterlites(obj):
            return
        if isinstance(obj, enum.Enum):
            yield obj.value
        elif is_a(obj, "io", "StringIO", "BytesIO"):
            yield obj.getvalue()
        elif isinstance(obj, io.IOBase):
            if isinstance(name := getattr(obj, "name", None), str) and obj.readable():
                yield Path(name)
        else:
            state = attributes(obj)
            if library in PUBLIC_ONLY:
                state = {name: item for name, item in state.items() if not name.startswith("_")}
            yield state
            yield from filter(None, [_constants(kind), native_fields(obj)])
            if not self._glancing:
                yield _native_content(obj, has_state=bool(state))


def _constants(kind: type) -> dict[str, Any]:
    """Return a class's public numbers and texts. A library's vary with its version."""
    return {
        name: value
        for base in reversed(kind.__mro__)
        if str(vars(base).get("__module__")).partition(".")[0] not in _LIBRARIES
        for name, value in vars(base).items()
        if type(value) in _SCALARS and not name.startswith("_")
    }


def _native_content(obj: Any, *, has_state: bool) -> object:
    """Return what a tensor, an image or a database row holds outside its attributes."""
    kind = type(obj)
    if hasattr(kind, "__array__") or hasattr(kind, "__array_interface__"):
        return importlib.import_module("numpy").asarray(obj)
    is_collection = hasattr(kind, "__len__") and not hasattr(kind, "__next__")
    return list(islice(obj, len(obj))) if is_collection and not has_state else None


def _unboxed(scalar: Any) -> object:
    return scalar.item() if scalar.dtype.kind in "biufcSU" else scalar


def _as_text(obj: Any) -> str | None:
    """Return the text of a small value that its text fully describes, or else None."""
    if type(obj) in (dict, list, tuple):  # the usual case, which need not wait for all the others
        return None
    if isinstance(obj, type):
        return f"class {obj.__name__} {_order(_constants(obj))}"
    if is_a(obj, "numpy", "dtype") or is_a(obj, "pandas.api.extensions", "ExtensionDtype"):
        return f"dtype {family(obj)}"
    if isinstance(obj, _CODE):
        return f"code {getattr(obj, '__name__', '')}"
    if isinstance(obj, datetime.date | datetime.time):
        return f"time {obj.isoformat()}"
    if isinstance(obj, datetime.timedelta):
        return f"delta {obj.days} {obj.seconds} {obj.microseconds} {getattr(obj, 'nanoseconds', 0)}"
    if is_a(obj, "re", "Pattern"):
        return f"pattern {obj.pattern!a} {obj.flags}"
    for kind in (str, int, float):
        if isinstance(obj, kind):
            return _SCALARS[kind](kind.__getnewargs__(obj)[0])  # type: ignore[arg-type]
    by_text = isinstance(obj, range | slice) or is_a(obj, "pandas", "Period", "Interval")
    if by_text or library_of(obj) in ("decimal", "fractions", "uuid", "ipaddress", "zoneinfo"):
        return f"{type(obj).__name__} {obj}"
    return None


def _order(key: object) -> str:
    scalar = _SCALARS.get(type(key))
    return scalar(key) if scalar else _Hasher(glancing=False).digest(key)
