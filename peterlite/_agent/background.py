"""A session's run on a thread of its own, and the queue in which its questions wait."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import functools
import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from .._core.concurrency import Cancel, Cancelled
from .._core.errors import warn
from .._core.model import Meter
from .._permissions.approval import Allow, Approval, Deny
from .._replay import active

_running: set[Job] = set()
_unseen: dict[threading.Thread, str] = {}  # errors that nobody has asked for
_TICK = 0.1  # seconds; on Windows, Ctrl-C cannot break an endless wait


Q = TypeVar("Q")


class ApprovalQueue(Generic[Q]):
    """Holds questions, each of which blocks its thread until another thread answers it."""

    def __init__(self) -> None:
        self._open: dict[int, tuple[Q, queue.SimpleQueue[Allow | Deny | None]]] = {}

    @property
    def waiting(self) -> list[Q]:
        """The questions that have no answer yet, oldest first."""
        return [question for question, _ in self._open.copy().values()]

    def ask(self, question: Q, cancel: Cancel, announce: Callable[[], object]) -> Allow | Deny:
        """Queue a question, call `announce`, and wait for the answer or raise Cancelled."""
        answers: queue.SimpleQueue[Allow | Deny | None] = queue.SimpleQueue()
        self._open[id(question)] = (question, answers)
        try:
            with cancel.calling(lambda: self.answer(question, None)):
                announce()
                answer = answers.get()
        finally:
            self._open.pop(id(question), None)
        if answer is None:
            raise Cancelled
        return answer

    def answer(self, question: Q, answer: Allow | Deny | None) -> bool:
        """Answer a question, or withdraw it with None. Tell whether it was still waiting."""
        found = self._open.pop(id(question), None)
        if found:
            found[1].put(answer)
        return found is not None


class Job:
    """A run on its own thread. `question` is set while it waits for an answer."""

    def __init__(self, work: Callable[[], object], cancel: Callable[[], object]) -> None:
        self.error: BaseException | None = None
        self.is_done = False
        self._approvals: ApprovalQueue[Approval] = ApprovalQueue()
        self._cancel: Callable[[], object] | None = cancel
        self._changed = threading.Condition()
        self.thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._run, work),
            name="peterlite-job",
            daemon=True,
        )

    @property
    def question(self) -> Approval | None:
        """The question that the run waits at, if any."""
        return next(iter(self._approvals.waiting), None)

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

    def ask_in_background(self, question: Approval, meter: Meter) -> Allow | Deny:
        """Block the run's thread until its question is answered."""
        return self._approvals.ask(question, meter.cancel, self._wake)

    def answer(self, answer: Allow | Deny) -> None:
        """Answer the question, and let the run go on."""
        if question := self.question:
            self._approvals.answer(question, answer)

    def _rests(self) -> bool:
        return self.is_done or self.question is not None

    def _wake(self) -> None:
        with self._changed:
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
            warn("A background session still waited for approval at exit, and was cancelled.")
            cancel()
    while _unseen:
        warn(f"A background session failed, and nothing waited for it. {_unseen.popitem()[1]}")
