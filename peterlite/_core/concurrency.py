"""Locks, context variables and cancellation, for work that runs on several threads."""

from __future__ import annotations

import ast
import gc
import os
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeVar


def process_lock() -> threading.RLock:
    """Make a reentrant lock that is free again in a forked child, whichever thread held it."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock


def _forget_unfinished_imports() -> None:
    """In a forked child, let it import again what another thread was importing at the fork.

    Python leaves those modules locked for good, and peterlite imports most things on first use.
    """
    locks = sys.modules["_frozen_importlib"]._module_locks
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) != threading.get_ident():
            del locks[name]
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_unfinished_imports)

T = TypeVar("T")


class Scope:
    """Sets a context variable for a `with` block. Far cheaper than a generator would be."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable: ContextVar[Any] = variable
        self._value = value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *error: object) -> None:
        self._variable.reset(self._token)


class Cancelled(BaseException):
    """The run was cancelled. It is no Exception, so `except Exception` lets it through."""


class Halted(BaseException):
    """Stops running code at an action that needs an answer nobody is there to give."""


class Cancel:
    """A flag that stops a run. Any thread can set it, and it counts as set when its parent is."""

    def __init__(self, parent: Cancel | None = None) -> None:
        self._chain: list[Cancel] = [self, *(parent._chain if parent else ())]
        self._set = False
        self._callbacks: dict[object, Callable[[], object]] = {}

    def is_set(self) -> bool:
        """Tell whether this run, or one that it is inside, is cancelled."""
        return any(link._set for link in self._chain)

    def set(self) -> None:
        """Cancel the run, and break its waits."""
        self._set = True
        for callback in list(self._callbacks.values()):
            callback()

    def check(self) -> None:
        """Raise Cancelled if the flag is set."""
        if self.is_set():
            raise Cancelled

    def calling(self, callback: Callable[[], object]) -> _Calling:
        """Call `callback` if the flag is set inside the block, perhaps twice, from any thread."""
        return _Calling(self, callback)

    def sleep(self, seconds: float) -> None:
        """Sleep, and raise Cancelled as soon as the flag is set."""
        woken = threading.Event()
        with self.calling(woken.set):
            woken.wait(seconds)
        self.check()


class _Calling:
    """The context manager that `Cancel.calling` returns."""

    def __init__(self, cancel: Cancel, callback: Callable[[], object]) -> None:
        self._cancel, self._callback = cancel, callback

    def __enter__(self) -> None:
        for link in self._cancel._chain:
            link._callbacks[self] = self._callback
        if self._cancel.is_set():
            self.__exit__()
            raise Cancelled

    def __exit__(self, *error: object) -> None:
        for link in self._cancel._chain:
            del link._callbacks[self]


def raise_in(thread: int, error: type[BaseException]) -> None:
    """Raise an error in another thread, once that next runs Python code."""
    import ctypes

    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error))


_lock = process_lock()


def parse_python(source: str, filename: str = "<unknown>") -> ast.Module:
    """Call `ast.parse`, which in Python 3.11.7 raises SystemError if two threads overlap in it."""
    with _lock:
        return ast.parse(source, filename)


def thread_frames() -> dict[int, FrameType]:
    """Return each thread's innermost frame.

    Before Python 3.12, a garbage collection inside `sys._current_frames` can deadlock the process.
    """
    with _lock:
        was_collecting = gc.isenabled()
        try:
            gc.disable()
            return sys._current_frames()
        finally:
            if was_collecting:
                gc.enable()
