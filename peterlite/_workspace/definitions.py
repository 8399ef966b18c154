"""Let pickle find the functions and classes that agent code defines in a private workspace.

They belong to `__main__`, as they would at the top level, and pickle looks for them there by name.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

from .._core.concurrency import Scope
from .undo.checkpointer import CACHED_FUNCTION

_running_in: ContextVar[dict[str, Any] | None] = ContextVar("workspace", default=None)
_latest: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def _is_definition(name: str, obj: object) -> bool:
    is_code = issubclass(type(obj), FunctionType | type | CACHED_FUNCTION)
    return is_code and (obj.__module__, getattr(obj, "__qualname__", "")) == ("__main__", name)


class _MainModule(ModuleType):
    """`__main__`, with the agent's definitions: first in its own steps, and last for the host."""

    def __getattribute__(self, name: str) -> Any:
        workspace = _running_in.get()
        if workspace and _is_definition(name, obj := workspace.get(name)):
            return obj
        try:
            return super().__getattribute__(name)
        except AttributeError:
            if (obj := _latest.get(name)) is None:
                raise
            return obj


@contextlib.contextmanager
def findable(workspace: dict[str, Any], defined: list[str]) -> Iterator[None]:
    """Make a workspace's definitions findable during a step, which may bind the `defined` names."""
    main = sys.modules.get("__main__")
    is_private = main is not None and vars(main) is not workspace
    if defined and is_private and type(main) is ModuleType:
        main.__class__ = _MainModule
    try:
        with Scope(_running_in, workspace if is_private else None):
            yield
    finally:
        for name in defined if is_private else ():
            if _is_definition(name, obj := workspace.get(name)):
                _latest[name] = obj
