"""A looper's events, and the lock that delivers them in order."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._core.errors import (
    PeterError,
    PlanLimitError,
    RefusedError,
    UsageError,
    expect,
    is_number,
    warn,
)
from ..._core.events import Event
from ..._system.secrets import redact


@dataclass(frozen=True)
class Shown:
    """One message of a thread. A `tool` message is a call, or a line from the looper itself."""

    id: str
    role: str
    text: str
    at: str
    state: str | None = None  # of a call: running, done or refused
    input: dict[str, Any] | None = None
    output: str | None = None


@dataclass(frozen=True)
class Problem:
    """Why a message got no answer."""

    code: str
    message: str


def problem_of(error: BaseException) -> Problem:
    """Return an exception as a Problem, with secrets redacted."""
    if isinstance(error, PlanLimitError):
        code = "usage_limit"
    elif isinstance(error, RefusedError) and error.code:
        code = error.code
    else:
        code = "failed"
    text = str(error) if isinstance(error, PeterError) else f"{type(error).__name__}: {error}"
    return Problem(code, redact(text))


@dataclass(kw_only=True)
class ThreadEvent(Event):
    """A looper's event. `type` is message, delta, retry, state, working, failed or notice."""

    thread: str | None = None
    id: str | None = None  # the message that is shown or being written
    message: Shown | None = None
    problem: Problem | None = None
    working: bool | None = None


def check_callback(what: str, given: object) -> None:
    """Raise UsageError unless `given` is a function that is not async."""
    expect(what, given, callable(given), "a function")
    if inspect.iscoroutinefunction(given):
        raise UsageError(f"{what} is async, and nothing would await it. Pass an ordinary function.")


def check_timeout(timeout: float | None) -> None:
    """Raise UsageError unless `timeout` is a number or None."""
    expect("timeout", timeout, timeout is None or is_number(timeout), "seconds")


def spawn(job: Callable[..., object], *arguments: object) -> threading.Thread:
    """Start a thread that runs `job`, trying again until it has really begun.

    Before Python 3.12, with a tracer and an audit hook, one of two threads starting together dies.
    """
    began = threading.Event()

    def run() -> None:
        began.set()
        job(*arguments)

    while not began.is_set():
        thread = threading.Thread(target=run, name="peterlite-looper", daemon=True)
        thread.start()
        while thread.is_alive() and not began.wait(0.01):
            pass
    return thread


class Monitor:
    """A lock that queues events while held, and delivers them in order on release.

    The listener runs without the lock, so it may call the looper.
    """

    def __init__(self, listener: Callable[[ThreadEvent], object] | None) -> None:
        self._listener = listener
        self._changed = threading.Condition(threading.Lock())
        self._queued: list[ThreadEvent] = []
        self._deliverer: threading.Thread | None = None
        self.waiting: set[threading.Thread] = set()  # waiting for these could be a deadlock

    def __enter__(self) -> None:
        self._changed.acquire()

    def __exit__(self, *_: object) -> None:
        batch: list[ThreadEvent] = []
        if self._queued and self._deliverer is None:
            batch, self._queued = self._queued, []
            self._deliverer = threading.current_thread()
        self._changed.notify_all()
        self._changed.release()
        if batch:
            self._deliver(batch)

    def say(self, type: str, text: str = "", **fields: Any) -> None:
        """Queue an event. Call it with the lock held."""
        if self._listener:
            self._queued.append(ThreadEvent(type, text, **fields))

    def show(self, thread: str, message: Shown) -> None:
        """Queue the event for a new or changed message of a thread."""
        self.say("message", message.text, thread=thread, id=message.id, message=message)

    def wait(self, done: Callable[[], bool], timeout: float | None = None) -> bool:
        """Wait until `done()` is true and all events are delivered. Call it without the lock."""
        me = threading.current_thread()
        with self._changed:
            self.waiting.add(me)
            self._changed.notify_all()
            try:
                return self._changed.wait_for(
                    lambda: done() and self._deliverer in {None, *self.waiting}, timeout
                )
            finally:
                self.waiting.remove(me)

    def _deliver(self, batch: list[ThreadEvent]) -> None:
        assert self._listener
        try:
            for event in batch:
                try:
                    self._listener(event)
                except Exception as error:
                    warn(f"A listener failed on a {event.type} event: {problem_of(error).message}")
        finally:
            with self._changed:
                # What others queued meanwhile gets a thread, so no caller is kept here for long.
                batch, self._queued = self._queued, []
                self._deliverer = None
                if batch:
                    self._deliverer = spawn(self._deliver, batch)
                self._changed.notify_all()
