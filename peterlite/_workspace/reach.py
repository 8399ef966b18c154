"""The workspace names that code reaches through the user's own functions and classes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .libraries import library_of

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
