"""A bounded number of threads, which can send work back to the thread that started them."""

from __future__ import annotations

import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ..._core.cancel import Cancel, Cancelled
from ..._workspace.timeouts import uninterrupted

T = TypeVar("T")
# The work, for a thread; and what the calling thread does afterwards, given what it raised.
Job = tuple[Callable[[], object], Callable[[BaseException | None], object]]
_TICK = 0.1  # seconds; on Windows, Ctrl-C cannot break an endless wait


def _poll(box: queue.SimpleQueue[T]) -> T | None:
    with contextlib.suppress(queue.Empty):
        return box.get(timeout=_TICK)
    return None


class Crew:
    """Runs jobs on a bounded number of threads, which can send work to the calling thread."""

    def __init__(self, cancel: Cancel) -> None:
        self._cancel = cancel
        self._caller: int | None = None  # the calling thread, during `run`
        self._callbacks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._threads: set[threading.Thread] = set()
        self._waiting: set[queue.SimpleQueue[tuple[Any, BaseException | None]]] = set()
        self._is_stopping = False

    def run(self, jobs: Iterator[Job], limit: int, meanwhile: Callable[[], bool] = bool) -> None:
        """Run the jobs, taking each only when there is room. However it ends, no thread is left.

        `meanwhile` is for when there is only waiting to do, and says whether it did anything.
        """
        self._caller = threading.get_ident()
        try:
            while True:
                self._cancel.check()
                if len(self._threads) < limit and (job := next(jobs, None)):
                    self._start(job)
                elif not self._threads:
                    return
                elif self._callbacks.empty() and meanwhile():
                    continue
                elif callback := _poll(self._callbacks):
                    callback()
        except BaseException:
            self._stop()
            raise
        finally:
            self._caller = None

    def post(self, callback: Callable[[], object]) -> None:
        """Have the calling thread do this when it is free."""
        if self._is_other_thread:
            self._callbacks.put(callback)
        else:
            callback()

    def call(self, work: Callable[[], T]) -> T:
        """Have the calling thread do this, and return the result. Raise Cancelled if it stops."""
        if not self._is_other_thread:
            return work()
        context = contextvars.copy_context()
        answer: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

        def callback() -> None:
            try:
                if self._is_stopping:
                    raise Cancelled
                answer.put((context.run(work), None))
            except (Exception, Cancelled) as error:  # Ctrl-C and a timeout are the whole pool's
                answer.put((None, error))

        self._waiting.add(answer)
        try:
            if self._is_stopping:
                raise Cancelled
            self._callbacks.put(callback)
            while (reply := _poll(answer)) is None:  # in slices, so that a timeout can break in
                pass
            result, error = reply
        finally:
            self._waiting.discard(answer)
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    @property
    def _is_other_thread(self) -> bool:
        return self._caller not in (None, threading.get_ident())

    def _start(self, job: Job) -> None:
        task, on_end = job

        def work() -> None:
            try:
                task()
            except BaseException as error:
                raised.append(error)
            self._callbacks.put(end)

        def end() -> None:
            if thread.ident:
                thread.join()
            self._threads.discard(thread)
            on_end(raised.pop() if raised else None)

        raised: list[BaseException] = []
        run = contextvars.copy_context().run
        thread = threading.Thread(target=run, args=(work,), name="peterlite-child", daemon=True)
        try:
            with uninterrupted():  # a thread that is half started cannot be waited for
                self._threads.add(thread)
                thread.start()
        except RuntimeError:  # the system has no more, or the program is ending
            thread.run()

    def _stop(self) -> None:
        self._is_stopping = True
        self._cancel.set()
        for answer in list(self._waiting):
            answer.put((None, Cancelled()))
        for thread in list(self._threads):
            while thread.is_alive():
                thread.join(_TICK)
        while not self._callbacks.empty():
            self._callbacks.get()()
