"""Collect the errors that end the threads, pool jobs and processes of agent code."""

from __future__ import annotations

import contextvars
import sys
import weakref
from types import CodeType
from typing import Any

from .._core.concurrency import Scope
from .audit import unobserved

# Modules that start a job on their caller's behalf.
_RELAYS = (f"{__package__}.", "concurrent.futures.")
_jobs: weakref.WeakKeyDictionary[object, _JobPool] = weakref.WeakKeyDictionary()
_collector: contextvars.ContextVar[ThreadErrors] = contextvars.ContextVar("thread_errors")


class ThreadErrors:
    """Collects the errors that end the threads, processes and pool jobs of watched code."""

    def __init__(self) -> None:
        self._found: list[tuple[CodeType, BaseException, _JobPool]] = []
        self._workers: list[tuple[CodeType, Any, _JobPool]] = []  # each with what started it
        self._pools: dict[int, _JobPool] = {}  # by the executor's id

    def add(self, starter: CodeType, error: BaseException, pool: _JobPool | None = None) -> None:
        """Note an error, with the code that started its thread or job."""
        self._found.append((starter, error, pool or _JobPool()))

    def jobs_of(self, executor: object) -> _JobPool:
        """Return what is known of the jobs that this step has given to an executor."""
        return self._pools.setdefault(id(executor), _JobPool(executor))

    def add_worker(self, starter: CodeType, worker: Any) -> None:
        """Follow a process of `multiprocessing`. To end it on purpose is to attend to it."""
        job = _jobs[worker] = _JobPool()
        self._workers.append((starter, worker._popen, job))

    def take(self, *, reads_status: bool) -> list[tuple[CodeType, BaseException]]:
        """Return the errors that no code looks for, and forget them all.

        Code that `reads_status` of a process is left to deal with those that failed.
        """
        workers, self._workers = self._workers, []
        for starter, process, job in workers:
            if (status := process.poll()) is None:
                self._workers.append((starter, process, job))
            elif status and not reads_status:
                self.add(starter, ChildProcessError(f"A process ended with status {status}."), job)
        found, self._found, self._pools = self._found, [], {}
        return [(starter, error) for starter, error, pool in found if not pool.is_attended]


class _JobPool:
    """The jobs that a step gave to a pool. If the code checks one, no failure is reported."""

    def __init__(self, executor: object = None) -> None:
        self.executor = executor  # held, so that its id is not used again
        self.is_attended = False


def follow_job(submit: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Submit a pool job, and note if it fails."""
    errors, starter = current()
    future = submit(pool, *args, **kwargs)
    known = errors.jobs_of(pool)

    def note_error(done: Any) -> None:
        with unobserved():
            if not done.cancelled() and (error := done.exception()):
                errors.add(starter, error, known)

    future.add_done_callback(note_error)
    _jobs[future] = known
    return future


def follow_async_job(apply: Any, pool: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Give a job to a pool of `multiprocessing`, and note if it fails with no callback for that."""
    import inspect

    given = inspect.signature(apply).bind(pool, *args, **kwargs).arguments
    errors, starter = current()
    known = errors.jobs_of(pool)
    if not given.get("error_callback"):
        given["error_callback"] = lambda error: errors.add(starter, error, known)
    result = apply(**given)
    _jobs[result] = known
    return result


def ask_after_job(method: Any, future: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method by which code attends to a job."""
    if pool := _jobs.get(future):
        pool.is_attended = True
    return method(future, *args, **kwargs)


def collecting(errors: ThreadErrors) -> Scope:
    """Add errors to `errors` during a `with` block."""
    return Scope(_collector, errors)


def current() -> tuple[ThreadErrors, CodeType]:
    """Return the step's collector, and the code that is starting a thread or a job."""
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_RELAYS):
        frame = frame.f_back
    return _collector.get(ThreadErrors()), frame.f_code
