"""The way to a worker on somebody's executor: both of its ends.

An executor cannot stop a task. So each task watches a file, its lease, and a parent on the same
machine stops it by removing that. A task marks its lease, so that a retry repeats nothing.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import pickle
import threading
from collections.abc import Callable, Iterator
from typing import Any

from ..._core.cancel import Cancel
from ..._core.errors import PeterError
from ..._core.locks import process_lock
from ..._workspace.undo.store import folder_until_exit
from .worker import Order, Worker, answer

_LEASE_SECONDS = 0.1  # between looks
_lock = process_lock()
_leases = functools.cache(lambda: folder_until_exit("leases"))


class ExecutorLink:
    """Sends each order to an executor as a task of its own, since workers there keep no state.

    An executor cannot stop a task. So each task watches a file, its lease, and a parent on the same
    machine stops it by removing that. A task marks its lease, so that a retry repeats nothing.
    """

    remembers = False

    def __init__(self, executor: Any) -> None:
        self._executor = executor

    def exchange(self, order: Order, serve: Callable[..., Any], cancel: Cancel) -> Order:
        """Submit an order, and return the worker's report."""
        # The lease's name also keeps an executor from running identical tasks only once.
        with _lock:
            lease = os.path.join(_leases(), os.urandom(8).hex())
        task, woken = pickle.dumps(order, pickle.HIGHEST_PROTOCOL), threading.Event()
        try:
            with open(lease, "x"), cancel.calling(woken.set):
                future = self._executor.submit(run_once, task, lease)
                future.add_done_callback(lambda _: woken.set())
                woken.wait()
            if cancel.is_set():
                future.cancel()
                cancel.check()
            return pickle.loads(future.result())  # type: ignore[no-any-return]
        except Exception as error:
            raise PeterError(f"The worker failed ({type(error).__name__}: {error}).") from error
        finally:
            with contextlib.suppress(OSError):
                os.unlink(lease)

    def close(self) -> None:
        """Do nothing, since the executor's owner shuts it down."""


def run_once(order: bytes, lease: str) -> bytes:
    """Carry out one order on an executor, inheriting no context from a thread or a fork."""

    def work() -> Order:
        if not _claim(lease):
            return {"error": "it died in this step, which is not run a second time"}
        with _leased(lease) as cancel:
            return answer(lambda: Worker(None, cancel), order)

    return pickle.dumps(contextvars.Context().run(work))


def _claim(lease: str) -> bool:
    """Mark the lease, and return False if an earlier try of the task has."""
    with contextlib.suppress(FileNotFoundError), open(lease, "r+b") as file:
        if file.read():
            return False
        file.write(b"started")
    return True


@contextlib.contextmanager
def _leased(lease: str) -> Iterator[Cancel]:
    """Yield a Cancel that is set when the lease is removed."""
    cancel, done = Cancel(), threading.Event()
    if not os.path.isdir(os.path.dirname(lease)):  # the parent is on another machine
        yield cancel
        return

    def watch() -> None:
        while os.path.exists(lease):
            if done.wait(_LEASE_SECONDS):
                return
        cancel.set()

    thread = threading.Thread(target=watch, name="peterlite-lease", daemon=True)
    thread.start()
    try:
        yield cancel
    finally:
        done.set()
        thread.join()
