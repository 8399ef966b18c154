"""Tell whether a step changed what an unfamiliar library keeps in its modules.

Such state is not put back, since nothing says that this would be safe. It is reported.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from ..introspection import MACHINERY, is_library
from .checkpointer import SCALARS

_DEPTH = 2  # a global, what it holds, and what that holds
_MOST_ITEMS = 1000  # of a larger container, only the length is compared
# These are restored as part of the process, or change by merely being used.
_IGNORED = MACHINERY | {
    "builtins",
    "importlib",
    "os",
    "random",
    "re",
    "sys",
    "threading",
    "warnings",
}


class LibraryState:
    """Notes the globals of some loaded packages, to compare them later."""

    def __init__(self, packages: Iterable[str]) -> None:
        wanted = {name for name in packages if name not in _IGNORED and is_library(name)}
        modules = sys.modules.copy().items() if wanted else ()
        self._modules = {n: m for n, m in modules if n.partition(".")[0] in wanted}
        self._before = {name: _globals(module) for name, module in self._modules.items()}

    def changed(self) -> list[str]:
        """List the globals that are no longer as they were, by their dotted names."""
        found = []
        for name, module in self._modules.items():
            before, now = self._before[name], _globals(module)
            found += [f"{name}.{key}" for key in before if now.get(key) != before[key]]
        return found


def _globals(module: object) -> dict[str, object]:
    names = getattr(module, "__dict__", {}).copy().items()
    # A cache changes by being read, and holds nothing of its own.
    return {
        n: _outline(obj, _DEPTH) for n, obj in names if n[:2] != "__" and "cache" not in n.lower()
    }


def _outline(obj: Any, depth: int) -> object:
    """Return a value that differs if the object, or one of its nearer parts, does."""
    kind = type(obj)
    if kind in SCALARS:
        return kind, obj if obj == obj else None  # NaN
    if not depth or issubclass(kind, ModuleType | FunctionType | type):
        return object.__hash__(obj)
    parts: list[Any] = []
    for base in (dict, list, set):
        if issubclass(kind, base):
            if (size := base.__len__(obj)) > _MOST_ITEMS:
                return size
            parts += base.__iter__(obj)
    if issubclass(kind, dict):
        parts += dict.values(obj)
    with contextlib.suppress(AttributeError, TypeError):
        attributes = object.__getattribute__(obj, "__dict__").copy().items()
        parts += (part for name, part in attributes if "cache" not in name.lower())
    return object.__hash__(obj), [_outline(part, depth - 1) for part in parts]
