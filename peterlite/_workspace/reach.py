"""The workspace names that code reaches through the user's own functions and classes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

from .libraries import library_of

_CALLED = (FunctionType, classmethod, staticmethod, property)


def reached(names: Iterable[str], workspace: dict[str, Any]) -> list[str]:
    """These names, then the globals that the functions and methods behind them mention."""
    found = dict.fromkeys(names)
    pending = [name for name in found if name in workspace]
    while pending:
        for function in _functions(workspace[pending.pop(0)], workspace.get("__name__"), set()):
            for name in _globals_of(function.__code__) if function.__globals__ is workspace else ():
                if name in workspace and name not in found:
                    found[name] = None
                    pending.append(name)
    return list(found)


def _functions(obj: Any, module: object, seen: set[int]) -> Iterator[FunctionType]:
    kind = type(obj)
    if id(obj) in seen:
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


def _globals_of(code: CodeType) -> Iterator[str]:
    import dis

    yield from (i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_of(constant)
