"""Inspect objects and functions, without running or importing their code."""

from __future__ import annotations

import contextlib
import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from .._analysis.names import inner_code
from .._core.errors import is_installed

_OUR_PACKAGE = __name__.rsplit(".", 2)[0] + "."
HIDDEN_NAME = "__peterlite__"  # in a workspace, what agent code needs of ours
# Their state is machinery, not data, and differs from run to run.
MACHINERY = frozenset(
    {"asyncio", "concurrent", "logging", "multiprocessing", "socket", "ssl", "subprocess"}
    | {"tempfile", "threading", "unittest", "weakref"}
    | {"httpx", "matplotlib", "requests", "sqlalchemy", "urllib3"}
)
# Their private attributes are caches and details that differ between versions.
PUBLIC_ONLY = frozenset({"pandas", "polars", "scipy", "sklearn", "statsmodels"})
# For each function of the agent's that was edited before it ran, its code as it was written.
unedited: weakref.WeakKeyDictionary[CodeType, CodeType] = weakref.WeakKeyDictionary()


def loaded(module: str, *classes: str) -> tuple[type, ...]:
    """Return those of these classes that have been imported so far."""
    found = sys.modules.get(module)
    kinds = [getattr(found, name, None) for name in classes] if found else []
    return tuple(kind for kind in kinds if isinstance(kind, type))


def is_a(obj: object, module: str, *classes: str) -> bool:
    """Tell whether `obj` is an instance of one of these classes, without importing the module."""
    found = sys.modules.get(module)
    if found:
        for name in classes:
            if isinstance(kind := getattr(found, name, None), type) and issubclass(type(obj), kind):
                return True
    return False


def source_of(function: FunctionType) -> str | None:
    """Return a function's source, without its indentation, or None if it was typed at a prompt."""
    import inspect
    import textwrap

    try:
        return textwrap.dedent(inspect.getsource(function))
    except OSError:
        return None


def is_counter(obj: object) -> bool:
    """Tell whether `obj` is an `itertools.count`, whose copies would hand out the same ids."""
    return is_a(obj, "itertools", "count")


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


def is_data(obj: object) -> bool:
    """Tell whether a variable holds data, rather than a definition, a module or a session."""
    return not (callable(obj) or isinstance(obj, ModuleType) or is_peterlites(obj))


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

    # A class body reads by LOAD_NAME.
    wanted = ("STORE_GLOBAL", "DELETE_GLOBAL") if assigned else ("LOAD_GLOBAL", "LOAD_NAME")
    instructions = (i for one in (code, *inner_code(code)) for i in dis.get_instructions(one))
    names = [instruction.argval for instruction in instructions if instruction.opname in wanted]
    return tuple(dict.fromkeys(names))


def is_random_function(obj: Any) -> bool:
    """Tell whether this is a function of `random` or `numpy.random`, which is a bound method."""
    if type(obj) not in (MethodType, BuiltinMethodType):
        return False
    pythons = getattr(sys.modules.get("random"), "_inst", obj)
    numpys = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", obj)
    return obj.__self__ is pythons or obj.__self__ is numpys
