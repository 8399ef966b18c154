"""The links to a worker: a process of our own, or a task on the user's executor."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

from ..._core.concurrency import Cancel, process_lock
from ..._core.errors import PeterError
from ..._system import processes, secrets
from ..._system.processes import end_with_children, take_standard_streams
from ..._workspace.undo.files import folder_until_exit

Order = dict[str, Any]  # from the parent; also the report that goes back
Ask = Callable[..., Any]  # puts a question to the parent, and returns its answer


class ProcessLink:
    """Sends orders to a fresh interpreter, which starts on first use and keeps its variables.

    Each frame is a number and a message. Orders and reports are number 0. A question from the
    worker, which any of its threads may ask, shares a higher number with its answer.
    """

    remembers = True
    largest_frame = sys.maxsize  # bytes, from the worker
    load: Callable[[bytes], Any] = staticmethod(pickle.loads)

    def __init__(self, folder: str | None = None, env: Mapping[str, str] | None = None) -> None:
        self._folder, self._env = folder, env or {}
        self._process: subprocess.Popen[bytes] | None = None

    def exchange(self, order: Order, serve: Callable[..., Any], cancel: Cancel) -> Order:
        """Send an order and return the report. Meanwhile `serve` answers the worker's questions."""
        process = self._process = self._process or self.start()
        assert process.stdin and process.stdout
        message: object
        number, message = 0, _pickled(order)
        with cancel.calling(self.interrupt):
            while True:
                try:
                    _write_frame(process.stdin, _pickled((number, message)))
                    frame = _read_frame(process.stdout, self.largest_frame)
                except (EOFError, OSError):
                    self.close()
                    cancel.check()
                    raise self.death(process.returncode) from None
                number, said = self.load(frame)
                if number == 0:
                    return said  # type: ignore[no-any-return]
                try:
                    message = serve(*said)
                except Exception as error:
                    message = PeterError(f"{type(error).__name__}: {error}")

    def start(self) -> subprocess.Popen[bytes]:
        """Start the worker's process."""
        return processes.start(
            processes.python_command("_features.teams.worker", "main"),
            env={**secrets.clean_environment(), **self._env},
            cwd=self._folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    def interrupt(self) -> None:
        """Kill the worker, from any thread."""
        if process := self._process:
            processes.stop(process, 0)

    def death(self, status: int) -> PeterError:
        """Return the error for a worker that has gone."""
        return PeterError(
            f"The worker process died (exit status {status}), and its variables with it. "
            "It may have run out of memory, or crashed in a library."
        )

    def close(self) -> None:
        """End the worker's process."""
        process, self._process = self._process, None
        if process:
            processes.stop(process, 0.2)
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()


def _pickled(message: object) -> bytes:
    return pickle.dumps(message, pickle.HIGHEST_PROTOCOL)


def serve_parent(
    answer: Callable[[Ask, bytes], Order], dump: Callable[[object], bytes] = _pickled
) -> None:  # pragma: no cover (it runs in another process)
    """Answer the parent's pickled orders. End, with all that was started, when the parent does."""
    incoming, outgoing = take_standard_streams()
    boxes: dict[int, queue.SimpleQueue[Any]] = {0: queue.SimpleQueue()}  # 0 is for orders
    numbers, writing, process_id = itertools.count(1), threading.Lock(), os.getpid()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, message = pickle.loads(_read_frame(incoming))
                boxes[number].put(message)
        end_with_children()

    def send(number: int, message: object) -> None:
        with writing:
            _write_frame(outgoing, dump((number, message)))

    def ask(*question: Any) -> Any:
        if os.getpid() != process_id:  # the answer would go to the worker
            raise PeterError("A process that a worker has forked cannot do that. Use a thread.")
        number = next(numbers)
        box = boxes[number] = queue.SimpleQueue()
        send(number, question)
        reply = box.get()
        del boxes[number]
        if isinstance(reply, Exception):
            raise reply
        return reply

    threading.Thread(target=listen, daemon=True).start()
    while True:
        send(0, answer(ask, boxes[0].get()))


def _write_frame(pipe: IO[bytes], data: bytes) -> None:
    pipe.write(len(data).to_bytes(8, "big") + data)
    pipe.flush()


def _read_frame(pipe: IO[bytes], largest: int = sys.maxsize) -> bytes:
    size = int.from_bytes(pipe.read(8), "big")
    if not 0 < size <= largest or len(data := pipe.read(size)) < size:
        raise EOFError
    return data


_LEASE_SECONDS = 0.1  # between looks
_lock = process_lock()
_leases = functools.cache(lambda: folder_until_exit("leases"))


class ExecutorLink:
    """Sends each order to an executor as a task of its own, since workers there keep no state.

    An executor cannot stop a task. So each task watches a file, its lease, and a parent on the same
    machine stops it by removing that. A task marks its lease, so that a retry repeats nothing.
    """

    remembers = False

    def __init__(self, executor: Any, task: Callable[[bytes, str], bytes]) -> None:
        self._executor, self._task = executor, task

    def exchange(self, order: Order, serve: Callable[..., Any], cancel: Cancel) -> Order:
        """Submit an order, and return the worker's report."""
        # The lease's name also keeps an executor from running identical tasks only once.
        with _lock:
            lease = os.path.join(_leases(), os.urandom(8).hex())
        data, woken = _pickled(order), threading.Event()
        try:
            with open(lease, "x"), cancel.calling(woken.set):
                future = self._executor.submit(self._task, data, lease)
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


def run_leased(work: Callable[[Cancel], Order], lease: str) -> bytes:
    """Do an executor's task once, inheriting no context from a thread or a fork."""

    def leased_work() -> Order:
        if not _claim(lease):
            return {"error": "it died in this step, which is not run a second time"}
        with _leased(lease) as cancel:
            return work(cancel)

    return pickle.dumps(contextvars.Context().run(leased_work))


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
