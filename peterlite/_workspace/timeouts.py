"""Stop running code on its own thread when its time is up."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from .._core.concurrency import Cancel, Cancelled, raise_in
from .._system import audit

T = TypeVar("T")
_REPEAT_SECONDS = 1.0  # library code can swallow the first attempt; a `finally` gets this long
# The same functions without their conversion to enums, which costs more than the system call.
_plain: Any = sys.modules.get("_signal", signal)
_handler, _handle = _plain.getsignal, _plain.signal


class Timeout(BaseException):
    """Stops code whose time is up. `except Exception` does not catch it."""


def run_with_timeout(work: Callable[[], T], seconds: float, cancel: Cancel) -> T:
    """Run `work`, and raise Timeout after `seconds`, or once a native call then returns."""
    # getsignal() is None if the handler was set outside Python, and could not be put back.
    has_alarm = _on_main() and hasattr(signal, "setitimer")
    has_alarm = has_alarm and _handler(signal.SIGALRM) is not None
    ends = time.monotonic() + seconds
    try:
        timed = _with_alarm if has_alarm else _with_watchdog
        result = timed(lambda: _open_to_interrupts(work), seconds, cancel)
    except Timeout as stop:
        if cancel.is_set():
            raise Cancelled().with_traceback(stop.__traceback__) from None
        raise
    except Exception as error:
        if time.monotonic() > ends:  # a library has turned it into an error of its own
            raise Timeout().with_traceback(error.__traceback__) from None
        raise
    if time.monotonic() > ends:  # something swallowed it, so the result cannot be trusted
        raise Timeout
    return result


def interruptible() -> contextlib.AbstractContextManager[None]:
    """Let Ctrl-C interrupt the block. Under `asyncio.run` it would only cancel the task."""
    handler = signal.getsignal(signal.SIGINT) if "asyncio" in sys.modules and _on_main() else None
    is_asyncios = getattr(getattr(handler, "func", None), "__module__", None) == "asyncio.runners"
    return _in_place_of(handler) if is_asyncios else contextlib.nullcontext()


@contextlib.contextmanager
def _in_place_of(handler: Any) -> Iterator[None]:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


class _HeldInterrupts:
    """Keeps Ctrl-C for later, unless it `is_open`. A second one passes at once."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler, self.is_open = handler, False
        self.held: tuple[Any, ...] | None = None

    def __call__(self, *arguments: Any) -> None:
        if not (self.is_open or self.held):
            self.held = arguments
            return
        was_open, self.is_open, self.held = self.is_open, False, None
        self.handler(*arguments)
        self.is_open = was_open  # it did not raise


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay Ctrl-C until the block ends. A second one passes at once."""
    handler = _handler(signal.SIGINT) if _on_main() else None
    if not callable(handler):
        yield
        return
    holder = _HeldInterrupts(handler)
    try:
        _handle(signal.SIGINT, holder)
        yield
    finally:
        _handle(signal.SIGINT, handler)
        if holder.held:
            handler(*holder.held)


def _open_to_interrupts(work: Callable[[], T]) -> T:
    """Let Ctrl-C reach `work`, though what surrounds it is `uninterrupted`."""
    holder = _handler(signal.SIGINT) if _on_main() else None
    if not isinstance(holder, _HeldInterrupts):
        return _settled(work)
    try:
        holder.is_open = True
        if holder.held:
            holder(*holder.held)
        return _settled(work)
    finally:
        holder.is_open = False


def _settled(work: Callable[[], T]) -> T:
    """Run `work`, and take a Timeout that is still on its way when a native call fails.

    It would otherwise cut short the caller's `finally`, and leave the timer running.
    """
    try:
        return work()
    finally:
        time.monotonic()  # Python delivers it at the latest after a call


def _on_main() -> bool:
    return threading.current_thread() is threading.main_thread()


def _with_alarm(work: Callable[[], T], seconds: float, cancel: Cancel) -> T:
    """Time `work` with SIGALRM, which also breaks sleeps, waits and regular expressions."""
    started = time.monotonic()
    outer_left, outer_interval = signal.setitimer(signal.ITIMER_REAL, 0)
    outer_handler = _handler(signal.SIGALRM)
    if outer_left and outer_left < seconds:
        # The host's alarm, or an enclosing step's, is due first. It keeps the timer.
        signal.setitimer(signal.ITIMER_REAL, outer_left, outer_interval)
        return _with_watchdog(work, seconds, cancel)
    armed = True

    def ring(*_: object) -> None:
        if armed:
            raise Timeout

    def ring_now() -> None:
        with firing:
            if armed:
                signal.setitimer(signal.ITIMER_REAL, 1e-6, _REPEAT_SECONDS)

    firing = threading.RLock()
    _handle(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
        with cancel.calling(ring_now):
            return work()
    finally:
        armed = False
        with firing:
            signal.setitimer(signal.ITIMER_REAL, 0)
        _handle(signal.SIGALRM, outer_handler)
        if outer_left:
            left = max(outer_left - (time.monotonic() - started), 1e-6)
            signal.setitimer(signal.ITIMER_REAL, left, outer_interval)


def _with_watchdog(work: Callable[[], T], seconds: float, cancel: Cancel) -> T:
    """Time `work` with a second thread, which raises Timeout in this one."""
    target, finished, firing = threading.get_ident(), threading.Event(), threading.Lock()
    armed, due = True, threading.Event()

    def watch() -> None:
        with contextlib.suppress(Cancelled), cancel.calling(due.set):
            due.wait(seconds)
        while not finished.is_set():
            with firing:
                if armed:
                    raise_in(target, Timeout)
            finished.wait(_REPEAT_SECONDS)

    watchdog = threading.Thread(target=watch, name="peterlite-timeout", daemon=True)
    try:
        # Python 3.12 starts no thread once the program is ending, when a job may still be running.
        with audit.unobserved(), contextlib.suppress(RuntimeError):
            watchdog.start()
        return work()
    finally:
        armed = False
        # A Timeout sent just now arrives in here, not in whatever the caller does next.
        try:
            with firing:
                finished.set()
        finally:
            finished.set()
            due.set()
            if watchdog.ident:
                watchdog.join()
