"""A short description of any object, in time that does not grow with the object."""

from __future__ import annotations

import builtins
import dataclasses
import os
import types
from collections.abc import Callable, Iterator, Sized
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, TypeVar

from .._core import extensions
from .._core.errors import expect
from .._core.usage import CHARACTERS_PER_TOKEN
from .attributes import attributes
from .brief import CONTAINERS, brief, cut, is_small, listed
from .libraries import is_a, library_of
from .tables import describe_data, outline_data

Function = TypeVar("Function", bound=Callable[[Any], str])
_FOLDER_ENTRIES = 30


class Describer(extensions.Spec):
    """Describes instances of `type` to the model with `function(obj)`, which may return None."""

    def __init__(self, type: type, function: Callable[[Any], str | None]) -> None:
        expect("A Describer's type", type, isinstance(type, builtins.type), "a class")
        self.type, self.function = type, extensions.plain_function(function)


def custom_description(obj: object) -> str | None:
    """Return the text of the describer for the nearest class; among equals, the newest."""
    bases = type(obj).__mro__
    newest_first = reversed(extensions.active(Describer))
    fitting = [one for one in newest_first if issubclass(type(obj), one.type)]
    # An abstract class need not be among the bases. It comes just before `object`.
    fitting.sort(key=lambda one: bases.index(one.type) if one.type in bases else len(bases) - 1.5)
    return next((text for one in fitting if (text := one.function(obj)) is not None), None)


class _Describe:
    """Describe an object in about `budget` tokens. Iterators are never consumed.

    `@describe.register(MyType)` adds a function from such an object to its description.
    """

    def __call__(self, obj: object, budget: int = 150) -> str:
        expect("budget", budget, type(budget) is int and budget > 0, "a number of tokens above 0")
        room = budget * CHARACTERS_PER_TOKEN
        try:
            if (text := custom_description(obj)) is None:
                text = describe_data(obj, room) or _describe(obj, room)
            return cut(str(text), room)
        except Exception as error:
            return cut(f"{type(obj).__name__} (describing it raised {type(error).__name__})", room)

    def register(self, kind: type) -> Callable[[Function], Function]:
        """Return a decorator that makes a function the describer for `kind`."""
        expect("What register is given", kind, isinstance(kind, type), "a class")

        def add(function: Function) -> Function:
            extensions.add([Describer(kind, function)])
            return function

        return add


describe = _Describe()


def outline(obj: Any, room: int = 200) -> str:
    """Return an object's type, size and column names, with no values."""
    try:
        if isinstance(obj, types.ModuleType):
            return f"module {obj.__name__}"
        if type(obj) in CONTAINERS:
            return f"{type(obj).__name__} of {len(obj):,}"
        return cut(outline_data(obj, room) or type(obj).__name__, room)
    except Exception:
        return type(obj).__name__


def _describe(obj: Any, room: int) -> str:
    name = type(obj).__name__
    if isinstance(obj, str | bytes | bytearray):
        unit = "characters" if isinstance(obj, str) else "bytes"
        return f"{name}, {len(obj):,} {unit}: {brief(obj, room - 40)}"
    if isinstance(obj, CONTAINERS) and not hasattr(obj, "_fields"):
        return f"{name} of {len(obj):,}: {brief(obj, room - 40)}"
    if isinstance(obj, PurePath):
        return _path(Path(obj), room)
    if isinstance(obj, types.ModuleType):
        return f"module {obj.__name__}"
    if isinstance(obj, type | types.FunctionType | types.MethodType | types.BuiltinFunctionType):
        return _callable(obj)
    if isinstance(obj, Iterator):
        return f"{name}: an iterator, not read here; it can be read only once"
    if dataclasses.is_dataclass(obj) or isinstance(obj, tuple):
        return brief(obj, room)
    if _is_connection(obj):
        # Its repr can hold a password, and a query would begin a transaction.
        return f"{library_of(obj)} {name}: a database connection; query it for its tables"
    return _instance(obj, room)


def _is_connection(obj: Any) -> bool:
    is_dbapi = all(hasattr(type(obj), method) for method in ("cursor", "commit", "close"))
    return is_dbapi or is_a(obj, "sqlalchemy", "Engine", "Connection")


def _path(path: Path, room: int) -> str:
    here = Path.cwd()
    shown = f"Path {str(path.relative_to(here) if path.is_relative_to(here) else path)!r}"
    if path.is_dir():
        with os.scandir(path) as entries:
            names = sorted(entry.name for entry in islice(entries, _FOLDER_ENTRIES + 1))
        more = ["..."] if len(names) > _FOLDER_ENTRIES else []
        held = listed([*names, *more], len(names) + len(more), room - len(shown) - 20, count=False)
        return f"{shown}: a folder with {held or 'nothing'}"
    if path.exists():
        return f"{shown}: a file of {path.stat().st_size:,} bytes"
    return f"{shown}: does not exist"


def _callable(obj: Any) -> str:
    import inspect

    try:
        # Default values are left out: they can be of any size.
        signature = inspect.signature(obj)
        parameters = [
            p.replace(default=p.default if is_small(p.default) else ...)
            for p in signature.parameters.values()
        ]
        arguments = str(signature.replace(parameters=parameters))
    except (ValueError, TypeError):
        arguments = "(...)"
    summary = (obj.__doc__ or "").strip().partition("\n")[0]
    kind = "class" if isinstance(obj, type) else "function"
    return f"{kind} {obj.__name__}{arguments}" + (f": {summary}" if summary else "")


def _instance(obj: Any, room: int) -> str:
    name = type(obj).__name__
    has_repr = any("__repr__" in vars(kind) for kind in type(obj).__mro__[:-1])
    if has_repr and is_small(obj):
        text = brief(obj, room - len(name) - 2)
        return text if text.lstrip("<").startswith(name) else f"{name}: {text}"
    public = {key: item for key, item in attributes(obj).items() if not key.startswith("_")}
    held = (f"{key}={brief(item, 60)}" for key, item in public.items())
    methods = [key for key, item in vars(type(obj)).items() if callable(item) and key[0] != "_"]
    text = f"{name}({listed(held, len(public), room * 2 // 3)})"
    if not public and isinstance(obj, Sized):
        text = f"{name} of {len(obj):,}"
    return f"{text}, methods: {listed(methods, len(methods), room // 4)}" if methods else text
