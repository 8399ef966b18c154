"""Inspect objects, functions and the caller's frame, without running or importing their code."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from .._core.errors import is_installed

_OUR_PACKAGE = __name__.rsplit(".", 2)[0] + "."
_CONNECTIONS = {"sqlite3": "Connection", "duckdb": "DuckDBPyConnection"}
HIDDEN_NAME = "__peterlite__"  # in a workspace, what agent code needs of ours
# Their state is machinery, not data, and differs from run to run.
MACHINERY = frozenset(
    {"asyncio", "concurrent", "logging", "multiprocessing", "socket", "ssl", "subprocess"}
    | {"tempfile", "threading", "unittest", "weakref"}
    | {"httpx", "matplotlib", "requests", "sqlalchemy", "urllib3"}
)
# Their private attributes are caches and details that differ between versions.
PUBLIC_ONLY = frozenset({"pandas", "polars", "scipy", "sklearn", "statsmodels"})


def loaded(module: str, *classes: str) -> tuple[type, ...]:
    """Return those of these classes that have been imported so far."""
    found = sys.modules.get(module)
    kinds = [getattr(found, name, None) for name in classes] if found else []
    return tuple(kind for kind in kinds if isinstance(kind, type))


def is_a(obj: object, module: str, *classes: str) -> bool:
    """Tell whether `obj` is an instance of one of these classes, without importing the module."""
    found = sys.modules.get(module)
    for name in classes if found else ():
        if isinstance(kind := getattr(found, name, None), type) and issubclass(type(obj), kind):
            return True
    return False


def is_array(obj: object) -> bool:
    """Tell whether `obj` is a NumPy array."""
    return is_a(obj, "numpy", "ndarray")


def is_pandas(obj: object) -> bool:
    """Tell whether `obj` is a pandas frame or series."""
    return is_a(obj, "pandas", "DataFrame", "Series")


def is_library(module: object) -> bool:
    """Tell whether the module of this name is Python's or installed, and not the user's."""
    name = str(module)
    if name.partition(".")[0] in sys.stdlib_module_names or f"{name}.".startswith(_OUR_PACKAGE):
        return True
    file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
    return name != "__main__" and is_installed(str(file))


def library_of(obj: object) -> str:
    """Return the top-level package that defines an object's class."""
    return module_of(type(obj)).partition(".")[0]


def module_of(owner: object) -> str:
    """Return the name of the module that defines a class or function."""
    return str(getattr(owner, "__module__", ""))


def is_peterlites(obj: object) -> bool:
    """Tell whether `obj` is one of this package's objects, classes or functions."""
    owner = obj if isinstance(obj, type | FunctionType) else type(obj)
    return module_of(owner).startswith(_OUR_PACKAGE)


def reachable(roots: Iterable[Any], parts: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """Yield each object once that `parts` leads to from the roots, the last one first."""
    pending, seen = list(roots), {}
    while pending:
        obj = pending.pop()
        if (key := id(obj)) not in seen:
            seen[key] = obj  # held, so that its id is not used again
            yield obj
            try:
                pending += parts(obj)
            except Exception:  # an object of any class can fail to be read
                continue


def database_of(obj: object) -> str | None:
    """Return "sqlite3" or "duckdb" for a connection of that library, and otherwise None."""
    return next((name for name, kind in _CONNECTIONS.items() if is_a(obj, name, kind)), None)


def database_tables(connection: Any) -> list[tuple[str, tuple[str, ...]]]:
    """List each table and view: its short name, and the parts of its full one."""
    places: list[tuple[str, ...]]
    if database_of(connection) == "sqlite3":
        listing = "SELECT name FROM {}.sqlite_master WHERE type IN ('table', 'view') ORDER BY name"
        places = [
            (schema, name)
            for (schema,) in _texts(connection, "SELECT name FROM pragma_database_list")
            for (name,) in _texts(connection, listing.format(quoted(schema)))
            if not name.startswith("sqlite_")
        ]
    else:
        columns = "table_catalog, table_schema, table_name"
        places = _texts(connection, f"SELECT {columns} FROM information_schema.tables ORDER BY ALL")
    return [(".".join(place[-2:]).removeprefix("main."), place) for place in places]


def _texts(connection: Any, sql: str) -> list[tuple[str, ...]]:
    rows = query(connection, sql).fetchall()
    return [tuple(x.decode() if isinstance(x, bytes) else x for x in row) for row in rows]


def quoted(*names: str) -> str:
    """Return the parts of a name as one quoted SQL identifier."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def query(connection: Any, sql: str) -> Any:
    """Run SQL on a new cursor, which leaves the user's results and row factory alone."""
    cursor = connection.cursor()
    if hasattr(cursor, "row_factory"):
        cursor.row_factory = None
    return cursor.execute(sql)


# What these hold is not in their __dict__.
_NATIVE_FIELDS = {
    ("builtins", "BaseException"): ("args",),
    ("functools", "partial"): ("func", "args", "keywords"),
    ("xml.etree.ElementTree", "Element"): ("tag", "attrib", "text", "tail"),
}


def attributes(obj: object) -> dict[str, Any]:
    """Return what is in an instance's `__dict__` and slots, without running its code."""
    try:
        state = dict(object.__getattribute__(obj, "__dict__"))
    except (AttributeError, TypeError):
        state = {}
    for name, slot in slots_of(type(obj)):
        with contextlib.suppress(AttributeError):  # never assigned
            state[name] = slot.__get__(obj)
    return {name: item for name, item in state.items() if not str(name).startswith("__")}


def slots_of(kind: type) -> list[tuple[str, Any]]:
    """List the name and descriptor of each slot, the inherited ones too."""
    members = (m for base in kind.__mro__ if "__slots__" in vars(base) for m in vars(base).items())
    return [(name, slot) for name, slot in members if isinstance(slot, MemberDescriptorType)]


def native_fields(obj: Any) -> list[Any]:
    """List what an exception, a partial or an XML element holds outside its `__dict__`."""
    found = (names for (module, kind), names in _NATIVE_FIELDS.items() if is_a(obj, module, kind))
    return [getattr(obj, name) for name in next(found, ())]


_DATA = (int, float, str, list, dict, tuple)
_UNCHANGING = (type(None), bool, int, float, str, bytes, ModuleType)
_CALLED = (FunctionType, classmethod, staticmethod, property)


def reached(
    names: Iterable[str], workspace: dict[str, Any], *, assigned: bool = False
) -> list[str]:
    """List these names, then the globals that their functions and methods read (or assign)."""
    found = dict.fromkeys(names)
    pending = [name for name in found if name in workspace]
    while pending:
        for function in _functions(workspace[pending.pop(0)], workspace.get("__name__"), set()):
            if function.__globals__ is not workspace:
                continue
            for name in globals_of(function.__code__):
                if name in workspace and name not in found:
                    found[name] = None
                    pending.append(name)
            if assigned:
                found.update(dict.fromkeys(globals_of(function.__code__, assigned=True)))
    return list(found)


def used_by(tool: Any, workspace: dict[str, Any]) -> list[str]:
    """List the variables that a callable has as globals, in its closure, or as bound arguments."""
    held: list[Any] = []
    while isinstance(tool, functools.partial):
        held += [*tool.args, *tool.keywords.values()]
        tool = tool.func
    held.append(getattr(tool, "__self__", tool))
    names: list[str] = []
    for function in _functions(tool, getattr(tool, "__module__", None), set()):
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # it is not yet assigned
                held.append(cell.cell_contents)
        held += map(function.__globals__.get, globals_of(function.__code__))
        if function.__globals__ is workspace:
            names += globals_of(function.__code__, assigned=True)
    ids = {id(obj) for obj in held if type(obj) not in _UNCHANGING}
    return names + [name for name, obj in workspace.copy().items() if id(obj) in ids]


def _functions(obj: Any, module: object, seen: set[int]) -> Iterator[FunctionType]:
    kind = type(obj)
    if id(obj) in seen or kind in _DATA:
        return
    seen.add(id(obj))
    if kind is FunctionType:
        yield obj
        inner = [vars(obj).get("__wrapped__")]
    elif kind in (MethodType, classmethod, staticmethod):
        inner = [obj.__func__]
    elif kind is property:
        inner = [obj.fget]
    elif issubclass(kind, type):
        own = (c for c in obj.__mro__ if vars(c).get("__module__") in (module, "builtins", None))
        inner = [x for base in own for x in vars(base).values() if type(x) in _CALLED]
    else:
        inner = [
            kind,
            getattr(obj, "__wrapped__", None) if library_of(obj) == "functools" else None,
        ]
    for item in inner:
        if item is not None:
            yield from _functions(item, module, seen)


@functools.lru_cache(maxsize=4096)
def globals_of(code: CodeType, *, assigned: bool = False) -> tuple[str, ...]:
    """Return the globals that code reads or, with `assigned`, those it assigns or deletes."""
    import dis

    wanted = ("STORE_GLOBAL", "DELETE_GLOBAL") if assigned else ("LOAD_GLOBAL",)
    names = [i.argval for i in dis.get_instructions(code) if i.opname in wanted]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names += globals_of(constant, assigned=assigned)
    return tuple(dict.fromkeys(names))


# IPython keeps every result under names like these.
_NOT_A_NAME = re.compile(r"_+\d*|_i+\d*|__\w+__|.*\W.*")
_OF_A_FUNCTION = 1  # inspect.CO_OPTIMIZED


def default_workspace(caller: FrameType) -> dict[str, Any] | None:
    """Return the caller's globals if it is at top level, and None inside a function."""
    return caller.f_globals if locals_of(caller) is caller.f_globals else None


def locals_of(caller: FrameType) -> Mapping[str, Any]:
    """Return a frame's locals. Before Python 3.13, clear the copy that would outlive a `del`."""
    found, code = caller.f_locals, caller.f_code
    is_copy = code.co_flags & _OF_A_FUNCTION and type(found) is dict and type(caller) is FrameType
    if not is_copy or sys.getrefcount(found) > 3:  # the function itself holds its `locals()`
        return found
    names = (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    return {name: found.pop(name) for name in names if name in found}


def name_objects(
    objects: Sequence[object], caller: FrameType, workspace: Mapping[str, Any], *, private: bool
) -> dict[str, Any]:
    """Choose a name for each object. Only in a `private` workspace may it replace a binding."""
    named: dict[str, Any] = {}
    wanted = [
        (obj, _callers_names(obj, objects[:place], objects, caller))
        for place, obj in enumerate(objects)
    ]
    reserved = {names[0] for _, names in wanted if names}
    for obj, names in wanted:
        held = _aliases(obj, workspace)
        if held and not (private and names):
            name = next((name for name in names if name in held), held[0])
        elif names and (private or names[0] not in workspace):
            name = names[0]
        else:
            name = _unused(names[0] if names else "item", {*workspace, *named, *reserved})
        named[name] = obj
    return named


def _callers_names(
    obj: object, earlier: Sequence[object], objects: Sequence[object], caller: FrameType
) -> list[str]:
    """List the caller's names for `obj`, the one written in the call first."""
    local = locals_of(caller)
    names = _aliases(obj, local) + [n for n in _aliases(obj, caller.f_globals) if n not in local]
    if len(names) < 2:
        return names
    # The same object can be passed twice, under two names.
    written = _loaded(names, caller)[-sum(other is obj for other in objects) :]
    return written[sum(other is obj for other in earlier) :] + names


def _aliases(obj: object, scope: Mapping[str, Any]) -> list[str]:
    found = [name for name, value in list(scope.items()) if value is obj]
    return [name for name in found if isinstance(name, str) and not _NOT_A_NAME.fullmatch(name)]


def _loaded(aliases: list[str], caller: FrameType) -> list[str]:
    """List each use of these names up to the call, in order, from the caller's bytecode."""
    import dis

    loaded: list[str] = []
    for instruction in dis.get_instructions(caller.f_code):
        if instruction.offset >= caller.f_lasti:
            break
        if "LOAD_" in instruction.opname and not re.search("ATTR|METHOD|CONST", instruction.opname):
            names = instruction.argval
            loaded += [n for n in (names if isinstance(names, tuple) else [names]) if n in aliases]
    return loaded


def _unused(stem: str, taken: set[str]) -> str:
    candidates = (stem if number == 1 else f"{stem}{number}" for number in count(1))
    return next(name for name in candidates if name not in taken)
