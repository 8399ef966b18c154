"""List the parts that make up an object's content, for a fingerprint.

The general way is the pickle protocol: an object names what it takes to rebuild it, native and
private state included. Nothing is pickled. Python's own types are read directly, because what they
give to pickle differs between versions.
"""

from __future__ import annotations

import contextlib
import copyreg
import datetime
import enum
import importlib
import io
import os
import re
import types
from collections import OrderedDict, abc, deque
from typing import Any

from .._core.messages import Image
from .attributes import attributes
from .fingerprint_code import instructions, terms
from .fingerprint_encoding import (
    SCALARS,
    AnyOrder,
    Bytecode,
    Encoded,
    Parts,
    Unreadable,
    item_parts,
)
from .fingerprint_files import content_digest
from .fingerprint_libraries import library_parts
from .libraries import is_a, is_library, is_peterlites, library_of, module_of

_TOLD_BY_TEXT = ("decimal", "fractions", "uuid", "ipaddress", "zoneinfo")
_WITHOUT_DATA = ("_thread", "threading", "logging")
# Their content is in another process or machine, or pickling them has side effects.
_HANDLES = (
    *("asyncio", "concurrent", "itertools", "multiprocessing", "socket", "ssl", "subprocess"),
    *("sqlalchemy", "unittest", "urllib3"),
)
# In a library's object, these are caches, scratch memory, its version, an address, and timings.
_BOOKKEEPING = re.compile(
    r"_(\w*_)?((cached?|tmp)(_\w*)?|version|stop_words_id)|\w*(fit|score)_time_?"
)
_CLASS_DATA: tuple[type, ...] = (*SCALARS, list, tuple, dict, set, frozenset, types.FunctionType)
_CLASS_DATA += (property, staticmethod, classmethod)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))


def parts_of(obj: Any) -> Parts:
    """Yield the values, objects and bytes that are the content of `obj`. Nothing is consumed."""
    kind = type(obj)
    if kind in (list, tuple, dict, set, frozenset):
        yield from _container_parts(obj)
    elif (text := _as_text(obj)) is not None:
        yield text
    elif (parts := library_parts(obj)) is not None:
        yield from parts
    elif issubclass(kind, type):
        yield from ("class", obj.__name__, _class_data(obj))
    elif kind is types.FunctionType:
        yield from _function_parts(obj)
    elif is_a(obj, "pathlib", "PurePath"):
        yield from _path_parts(obj)
    elif is_peterlites(obj):
        yield from _our_parts(obj)
    else:
        yield kind
        yield from _instance_parts(obj)


def _as_text(obj: Any) -> str | None:
    kind = type(obj)
    if issubclass(kind, datetime.date | datetime.time):
        return f"time {obj.isoformat()} {getattr(getattr(obj, 'tzinfo', None), 'key', '')}"
    if issubclass(kind, datetime.timedelta):
        return f"delta {obj.days} {obj.seconds} {obj.microseconds} {getattr(obj, 'nanoseconds', 0)}"
    if issubclass(kind, types.ModuleType):
        return f"module {obj.__name__}"
    if kind is re.Pattern:
        return f"pattern {obj.pattern!a} {obj.flags}"
    if library_of(obj) in _TOLD_BY_TEXT or is_a(obj, "pandas", "Period", "Interval"):
        return f"{kind.__name__} {obj}"
    return None


def _container_parts(obj: Any) -> Parts:
    if isinstance(obj, list | tuple | deque):
        yield "tuple" if isinstance(obj, tuple) else "list"
        yield from item_parts(obj)
        return
    is_mapping = isinstance(obj, abc.Mapping)
    yield "dict" if is_mapping else "set"
    keys = list(obj)
    # A dict that was built from a set has another order in each process.
    if not isinstance(obj, OrderedDict):
        if set(map(type, keys)) not in ({str}, {int}):
            yield AnyOrder(obj.items() if is_mapping else keys)
            return
        keys.sort()
    yield from item_parts(keys)
    if is_mapping:
        yield from item_parts(map(dict(obj.items()).__getitem__, keys))


def _instance_parts(obj: Any) -> Parts:
    kind, library = type(obj), library_of(obj)
    if issubclass(kind, enum.Enum):
        yield from (obj.name, obj.value)
    elif kind in (bytes, bytearray):
        yield Encoded(obj)
    elif kind is memoryview:
        yield Encoded(obj.tobytes())
    elif issubclass(kind, list | tuple | dict | set | frozenset | deque):
        yield from _container_parts(obj)
        yield from (getattr(kind, "_fields", None), _without_caches(obj, attributes(obj)))
    elif issubclass(kind, _VIEWS):
        yield set(obj) if issubclass(kind, abc.KeysView) else list(obj)
    elif kind is types.MethodType:
        yield from (obj.__func__, obj.__self__)
    elif kind is property:
        yield obj.fget
    elif kind in (staticmethod, classmethod):
        yield obj.__func__
    elif is_a(obj, "weakref", "ref"):
        yield obj()
    elif issubclass(kind, io.StringIO | io.BytesIO):
        yield from (obj.getvalue(), obj.tell())
    elif issubclass(kind, io.IOBase) or is_a(obj, "tempfile", "_TemporaryFileWrapper"):
        yield from _open_file_parts(obj)
    elif is_a(obj, "threading", "local"):
        yield vars(obj)
    elif is_a(obj, "requests", "Response") or is_a(obj, "httpx", "Response"):
        yield from (obj.status_code, vars(obj).get("_content") or _unreadable(obj))
    elif library in _HANDLES:
        if not is_a(obj, "sqlalchemy.orm", "InstanceState"):  # a row's values are beside it
            yield _unreadable(obj)
    elif library not in _WITHOUT_DATA:
        yield from _pickled_parts(obj)


def _pickled_parts(obj: Any) -> Parts:
    try:
        reducer = copyreg.dispatch_table.get(type(obj))
        recipe: Any = reducer(obj) if reducer else obj.__reduce_ex__(4)
    except Exception:
        yield from _exposed_parts(obj)
        return
    if isinstance(recipe, str):  # the name of a global
        yield from (recipe, getattr(obj, "__wrapped__", None))
        return
    rebuild, arguments, state, items, pairs = (*recipe, None, None, None)[:5]
    if type(state) is tuple and len(state) == 2 and type(state[0]) is dict:  # __dict__ and slots
        state = _without_caches(obj, state[0]) or None, state[1]
    elif type(state) is dict:
        state = _without_caches(obj, state) or None
    yield from (getattr(rebuild, "__name__", None), arguments, state)
    if type(rebuild) is types.MethodType:
        yield rebuild.__self__
    yield from item_parts(items or ())
    yield from item_parts(pairs or ())
    if hasattr(type(obj), "__array__"):  # its state may say only where its values are
        yield importlib.import_module("numpy").asarray(obj)


def _exposed_parts(obj: Any) -> Parts:
    """Read what cannot be pickled through the protocols that it has."""
    kind = type(obj)
    if hasattr(kind, "__array__"):
        yield importlib.import_module("numpy").asarray(obj)
    elif issubclass(kind, abc.Mapping):
        yield from _container_parts(obj)
    elif issubclass(kind, abc.Sequence):
        yield from item_parts(obj)
    else:
        yield from (_unreadable(obj), _without_caches(obj, attributes(obj)))
        return
    if isinstance(labels := getattr(obj, "attrs", None), abc.Mapping):
        yield dict(labels)


def _unreadable(obj: object) -> Unreadable:
    return Unreadable(TypeError(f"a {type(obj).__name__} does not show what it holds"))


def _without_caches(obj: object, state: dict[Any, Any]) -> dict[Any, Any]:
    """Leave out cached properties. In a library's object, also leave out its bookkeeping."""
    kind = type(obj)
    cached = {
        name
        for base in kind.__mro__
        for name in vars(base).keys() & state.keys()
        if hasattr(descriptor := type(vars(base)[name]), "__get__")
        and "cached" in descriptor.__name__.lower()
    }
    kept = {name: value for name, value in state.items() if name not in cached}
    if not is_library(kind.__module__) or library_of(obj) in ("types", "argparse", "collections"):
        return kept  # the user chose these names
    kept = {name: value for name, value in kept.items() if not _BOOKKEEPING.fullmatch(str(name))}
    if type(scores := kept.get("cv_results_")) is dict:
        kept["cv_results_"] = {k: v for k, v in scores.items() if not _BOOKKEEPING.fullmatch(k)}
    return kept


def _class_data(kind: type) -> dict[str, Any]:
    """Collect the data and methods of the user's classes. A library's belong to its version."""
    return {
        name: value
        for base in reversed(kind.__mro__)
        if not is_library(module_of(base))
        for name, value in vars(base).items()
        if type(value) in _CLASS_DATA and (not name.endswith("_") or _is_written_out(value))
    }


def _is_written_out(method: object) -> bool:
    """Tell whether a special method is the user's own, and not generated by a decorator."""
    if not isinstance(method, types.FunctionType) or method.__name__.startswith("__annotate"):
        return False
    is_generated = method.__code__.co_filename == "<string>" or hasattr(method, "__wrapped__")
    return not (is_generated or is_library(method.__globals__.get("__name__")))


def _function_parts(function: types.FunctionType) -> Parts:
    yield from ("function", function.__name__)
    if is_peterlites(function):
        return
    if not is_library(function.__globals__.get("__name__")):
        yield from (function.__defaults__, function.__kwdefaults__, set(terms(function.__code__)))
        yield Bytecode(ascii(instructions(function.__code__)))
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is not yet assigned
            yield cell.cell_contents


def _path_parts(path: Any) -> Parts:
    """Yield a file's name and content. Where an absolute path leads differs between machines."""
    is_file = hasattr(path, "is_file") and path.is_file()
    yield "path"
    if not path.is_absolute():
        yield path.as_posix()
    elif is_file or path.suffix:
        yield path.name
    if is_file:
        yield Encoded(content_digest(os.fspath(path)))


def _open_file_parts(file: Any) -> Parts:
    name = getattr(file, "name", None)
    if file.closed or not file.readable():
        return
    if isinstance(name, str | os.PathLike) and os.path.isfile(name):
        yield Encoded(content_digest(os.fspath(name)))
    else:
        yield _unreadable(file)


def _our_parts(obj: Any) -> Parts:
    """Yield an image or an answer. Costs and the like differ between a recording and a replay."""
    kind = type(obj)
    yield kind.__name__
    if kind is Image:
        yield obj.data
    elif hasattr(kind, "value"):
        yield from (obj.value, getattr(obj, "text", None))
    elif hasattr(kind, "values"):
        yield obj.values
