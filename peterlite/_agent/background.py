"""A session's run on a thread of its own."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable

from .._core.errors import warn
from .._core.model import Meter
from .._permissions.approval import Allow, Approval, Deny
from .._replay import active

_running: set[Job] = set()
_unseen: dict[threading.Thread, str] = {}  # errors that nobody has asked for
_TICK = 0.1  # seconds; on Windows, Ctrl-C cannot break an endless wait


class Job:
    """A run on its own thread. `question` is set while it waits for an answer."""

    def __init__(self, work: Callable[[], object], cancel: Callable[[], object]) -> None:
        self.error: BaseException | None = None
        self.question: Approval | None = None
        self.is_done = False
        self._answer: Allow | Deny | None = None
        self._cancel: Callable[[], object] | None = cancel
        self._changed = threading.Condition()
        self.thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._run, work),
            name="peterlite-job",
            daemon=True,
        )

    def start(self) -> None:
        """Start the thread."""
        _prepare_for_exit()
        _running.add(self)
        self.thread.start()

    def wait(self, timeout: float | None) -> None:
        """Wait until the run is done or has a question."""
        with self._changed:
            while not self._changed.wait_for(self._rests, _TICK if timeout is None else timeout):
                if timeout is not None:
                    return
        if self.is_done:
            self.thread.join()

    def seen(self) -> BaseException | None:
        """Return the run's error, and note that it has been reported."""
        _unseen.pop(self.thread, None)
        return self.error

    def park(self, question: Approval, meter: Meter) -> Allow | Deny:
        """Block the run's thread until its question is answered."""
        with meter.cancel.calling(self._wake), self._changed:
            self.question, self._answer = question, None
            self._changed.notify_all()
            try:
                while (answer := self._answer) is None:
                    meter.cancel.check()
                    self._changed.wait()
            finally:
                self.question = None
        return answer

    def answer(self, answer: Allow | Deny) -> None:
        """Answer the question, and let the run go on."""
        with self._changed:
            self.question, self._answer = None, answer
            self._changed.notify_all()

    def _rests(self) -> bool:
        return self.is_done or self.question is not None

    def _wake(self) -> None:
        with self._changed:
            self.question = None
            self._changed.notify_all()

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except BaseException as error:
            self.error, _unseen[self.thread] = error, f"{type(error).__name__}: {error}"
        finally:
            _running.discard(self)
            self.is_done, self._cancel = True, None
            self._wake()


@functools.cache
def _prepare_for_exit() -> None:
    """Arrange for jobs to finish at exit, while executors can still be given work."""
    atexit.register(finish_all)
    active.before_closing.append(finish_all)
    with contextlib.suppress(RuntimeError, AttributeError, ImportError):
        from concurrent.futures import process, thread  # noqa: F401

        # These run newest first, and so before the executors' own.
        threading._register_atexit(_wait_for_all)  # type: ignore[attr-defined]


def _wait_for_all() -> None:
    for job in list(_running):
        job.wait(None)


def finish_all() -> None:
    """Wait for running jobs at exit, and cancel those that wait for an answer."""
    for job in list(_running):
        job.wait(None)
        if cancel := job._cancel:
            cancel()
    while _unseen:
        warn(f"A background session failed, and nothing waited for it. {_unseen.popitem()[1]}")
