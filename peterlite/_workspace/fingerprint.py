"""Hash the whole content of an object, a function or a file, and nothing else about it.

Cassettes and blocks store these hashes, so each names its method. A change to what is hashed, here
or in `fingerprint_data`, needs a new METHOD, with the old one kept.

An object's parts come from the pickle protocol, native and private state included, though nothing
is pickled. Python's own types are read directly, as what they give to pickle varies by version.
A function counts by its bytecode, which is exact but varies by version too, and by its terms
(names, constants and operators), which do not.
"""

from __future__ import annotations

import contextlib
import copyreg
import datetime
import dis
import enum
import hashlib
import importlib
import io
import os
import re
import sys
import types
from collections import OrderedDict, abc, deque
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from types import CodeType
from typing import IO, Any

from .._core.errors import warn
from .._core.messages import Image
from .fingerprint_data import (
    SCALARS,
    AnyOrder,
    Bytecode,
    Encoded,
    Parts,
    Unreadable,
    item_parts,
    library_parts,
)
from .introspection import (
    attributes,
    is_a,
    is_library,
    is_peterlites,
    library_of,
    module_of,
    unedited,
)

METHOD = "2"
_DEEPEST = 100_000  # an object can make up new parts without end
_END = object()


def fingerprint(obj: object, method: str = METHOD) -> str:
    """Return `method:hash`. Warn if a part of the object cannot be read."""
    found, problem = try_fingerprint(obj, method)
    if problem:
        warn_unread(f"a {type(obj).__name__}", problem)
    return found


def try_fingerprint(obj: object, method: str = METHOD) -> tuple[str, Exception | None]:
    """Return `method:hash`, and the error that kept a part of the object out of it, if any."""
    if method == "1":
        from .fingerprint_v1 import hash_content

        digest, problem = hash_content(obj)
        return f"1:{digest}", problem
    walk = _ContentWalk()
    digest = walk.digest(obj).hex()[:16]
    return f"{_with_bytecode(method, walk.bytecode)}:{digest}", walk.problem


def _with_bytecode(method: str, bytecode: set[str]) -> str:
    """Name the method for an object that may hold functions, as in `2.py311.<hash of bytecode>`.

    Another version of Python cannot check that hash, so it keeps the one that it was given.
    """
    ours = f"{METHOD}.py{sys.version_info.major}{sys.version_info.minor}."
    if not bytecode:
        return METHOD
    if method != METHOD and not method.startswith(ours):
        return method
    return ours + hashlib.sha256("".join(sorted(bytecode)).encode()).hexdigest()[:8]


def warn_unread(what: str, problem: Exception) -> None:
    """Tell the user that a fingerprint is incomplete."""
    warn(
        f"Part of {what} cannot be read ({problem!s:.200}), so a recording will not notice a "
        "change in that part. To have it checked, load it first, as into a list or a table."
    )


class _OpenObject:
    """Collects the hash of one object while its parts are visited."""

    def __init__(self, obj: object, parts: Iterator[object]) -> None:
        self.obj, self.parts = obj, parts
        self._hash = hashlib.sha256()
        self._to_sort: list[bytes] | None = [] if type(obj) is AnyOrder else None

    def add(self, mark: bytes, data: Any) -> None:
        """Add one part, whose kind `mark` gives."""
        if self._to_sort is not None:
            self._to_sort.append(hashlib.sha256(mark + data).digest())
        else:
            self._hash.update(b"%s%d:" % (mark, memoryview(data).nbytes))
            self._hash.update(data)

    def finish(self) -> bytes:
        """Return the hash of all the parts."""
        if self._to_sort:
            self._hash.update(b"".join(sorted(self._to_sort)))
        return self._hash.digest()


class _ContentWalk:
    """Hashes each object from the hashes of its parts, without recursion.

    An object that is met twice therefore counts the same as two equal objects.
    """

    def __init__(self) -> None:
        self.problem: Exception | None = None
        self.bytecode: set[str] = set()
        self._stack: list[_OpenObject] = []
        self._depths: dict[int, int] = {}  # by id, the place of each object on the stack
        self._finished: dict[int, tuple[bytes, object]] = {}  # holding an object keeps its id
        self._cycles: dict[int, int] = {}  # by id, a number for each object that contains itself

    def digest(self, obj: object) -> bytes:
        """Return the hash of `obj` and all that it holds."""
        self._open(_END, iter([obj]))
        while True:
            current = self._stack[-1]
            try:
                part = next(current.parts, _END)
            except Exception as error:
                part, self.problem = _END, error
            if part is not _END:
                self._visit(part, current)
                continue
            digest = self._stack.pop().finish()
            if not self._stack:
                return digest
            del self._depths[id(current.obj)]
            self._finished[id(current.obj)] = digest, current.obj
            self._stack[-1].add(b"o", digest)

    def _visit(self, part: Any, holder: _OpenObject) -> None:
        key = id(part)
        if type(part) is Encoded:
            holder.add(b"e", part.data)
        elif type(part) is Bytecode:
            self.bytecode.add(part.text)
        elif type(part) is Unreadable:
            self.problem = part.error
        elif spell := SCALARS.get(type(part)):
            holder.add(b"s", spell(part).encode("utf-8", "surrogatepass"))
        elif key in self._finished:
            holder.add(b"o", self._finished[key][0])
        elif key in self._depths:
            number = self._cycles.setdefault(key, len(self._cycles))
            holder.add(b"c", b"%d %d" % (number, len(self._stack) - self._depths[key]))
        elif len(self._stack) < _DEEPEST:
            self._open(part, iter(part) if type(part) is AnyOrder else parts_of(part))
        else:
            self.problem = ValueError(f"it is nested over {_DEEPEST:,} deep")
            for unfinished in self._stack:
                unfinished.parts = iter(())

    def _open(self, obj: object, parts: Iterator[object]) -> None:
        self._depths[id(obj)] = len(self._stack)
        self._stack.append(_OpenObject(obj, parts))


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
_VALUE_TYPES = ("Decimal", "Fraction", "date", "ndarray", "Series", "DataFrame")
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
        if _is_class_data(value) and (not name.endswith("_") or _is_written_out(value))
    }


def _is_class_data(value: object) -> bool:
    """Tell whether a class holds this as a method or a value, and not as a library's machinery."""
    if isinstance(value, type):
        return not is_library(module_of(value))
    is_value = type(value).__name__ in _VALUE_TYPES or isinstance(value, enum.Enum)
    return is_value or type(value) in _CLASS_DATA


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
        code = unedited.get(function.__code__, function.__code__)  # as a block would define it
        yield from (function.__defaults__, function.__kwdefaults__, set(terms(code)))
        yield Bytecode(ascii(instructions(code)))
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


# Python 3.10 has an instruction for each operator.
_OPERATORS = {"ADD": "+", "SUBTRACT": "-", "MULTIPLY": "*", "TRUE_DIVIDE": "/", "MODULO": "%"}
_OPERATORS |= {"FLOOR_DIVIDE": "//", "POWER": "**", "AND": "&", "OR": "|", "XOR": "^"}
# These depend on where the lines break, and on whether the imports were compiled with the code.
_PADDING = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
_TWO_IN_ONE = re.compile(r"(?:LOAD|STORE)_FAST")


def instructions(code: CodeType) -> list[object]:
    """List what the code does in this version of Python."""
    steps = list(dis.get_instructions(code))
    counts = accumulate((len(_operations(step)) for step in steps), initial=0)
    places = dict(zip((step.offset for step in steps), counts, strict=False))
    listed: list[object] = [code.co_name, code.co_varnames]
    for step in steps:
        if step.opcode in dis.hasjrel or step.opcode in dis.hasjabs:
            listed.append((step.opname, places.get(step.argval)))
        elif step.opcode in dis.hasconst:
            listed.append(_constant(code.co_consts[step.arg or 0]))
        else:
            listed += _operations(step)
    return listed


def _operations(step: dis.Instruction) -> list[tuple[str, str]]:
    if step.opname in _PADDING:
        return []
    if names := _TWO_IN_ONE.findall(step.opname):
        variables = step.argval if isinstance(step.argval, tuple) else [step.argval]
        return list(zip(names, variables, strict=True))
    name = step.opname.replace("LOAD_METHOD", "LOAD_ATTR").replace("CALL_METHOD", "CALL_FUNCTION")
    return [(name, ascii(step.argval))]


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return instructions(value)
    return sorted(map(ascii, value)) if isinstance(value, frozenset) else ascii(value)


def terms(code: CodeType) -> Iterator[str]:
    """Yield the names, constants and operators in code."""
    yield from code.co_names
    for step in dis.get_instructions(code):
        family, _, operation = step.opname.partition("_")
        if step.opcode in dis.hasconst:
            yield from _constant_terms(code.co_consts[step.arg or 0])
        elif step.opname in ("LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"):
            yield from _constant_terms(step.argval)
        elif step.opname == "COMPARE_OP":
            yield step.argval
        elif family in ("BINARY", "INPLACE"):
            operator = _OPERATORS.get(operation, step.argrepr.rstrip("="))
            if operator in _OPERATORS.values():
                yield operator


def _constant_terms(value: Any) -> Iterator[str]:
    if isinstance(value, CodeType):
        yield from terms(value)
    elif isinstance(value, slice):
        yield from _constant_terms((value.start, value.stop, value.step))
    elif isinstance(value, tuple | frozenset):
        for item in value:
            yield from _constant_terms(item)
    elif isinstance(value, int | float | bytes) or (
        isinstance(value, str) and "<locals>" not in value
    ):
        yield ascii(value)


_BLOCK = 1 << 20
_DATABASES = (".db", ".sqlite", ".sqlite3")
_ARCHIVES = (".zip", ".npz", ".xlsx", ".docx", ".pptx")
_SAVED_AT = "docProps/core.xml"  # in an Office file


def content_digest(path: str) -> bytes:
    """Hash a SQLite file by its tables, an archive by its members, and any other by its bytes."""
    suffix = os.path.splitext(path)[1].lower()
    with contextlib.suppress(Exception):  # it is not what its name says
        if suffix in _DATABASES:
            return _database_digest(path)
        if suffix in _ARCHIVES:
            return _archive_digest(path)
    digest = b""
    for part in (path, *filter(os.path.isfile, _companions(path))):
        with open(part, "rb") as file:
            if suffix == ".gz":
                file.seek(8)  # past the time of saving
            elif part.lower().endswith(".dbf"):
                file.seek(4)  # past the day of saving
            digest = _stream_digest(file, digest)
    return digest


def _companions(path: str) -> list[str]:
    """List the files that belong to this one: a shapefile's table, or a database's log."""
    stem, suffix = os.path.splitext(path)
    if suffix.lower() == ".shp":
        return [stem + (other.upper() if suffix.isupper() else other) for other in (".dbf", ".prj")]
    return [f"{path}-wal", f"{path}.wal"]


def _database_digest(path: str) -> bytes:
    import sqlite3

    address = f"{Path(path).absolute().as_uri()}?mode=ro"
    with contextlib.closing(sqlite3.connect(address, uri=True, timeout=0)) as connection:
        found, problem = try_fingerprint(connection)
    if problem:
        raise problem
    return hashlib.sha256(found.encode()).digest()


def _archive_digest(path: str) -> bytes:
    import zipfile

    digest = b""
    with zipfile.ZipFile(path) as archive:
        for name in sorted(set(archive.namelist()) - {_SAVED_AT}):
            with archive.open(name) as member:
                digest = _stream_digest(member, digest + name.encode() + b"\0")
    return hashlib.sha256(digest).digest()


def _stream_digest(file: IO[bytes], before: bytes) -> bytes:
    """Hash a stream. In text, line endings do not count, as version control changes them."""
    found, block = hashlib.sha256(before), file.read(_BLOCK)
    is_text = b"\0" not in block
    while block:
        if is_text and block.endswith(b"\r"):
            block += file.read(1)
        found.update(block.replace(b"\r\n", b"\n") if is_text else block)
        block = file.read(_BLOCK)
    return found.digest()
