"""One switch that stops a run, and every run inside it."""

from __future__ import annotations

import threading
from collections.abc import Callable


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
