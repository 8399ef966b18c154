"""The line to a worker in a process of our own: both of its ends.

Each frame is a number and a message. Orders and reports are number 0; a question from the worker,
which any of its threads may ask, and the answer to it share a higher one.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import IO, Any

from ..._core.cancel import Cancel
from ..._core.errors import PeterError
from ..._system import processes, secrets
from .worker import Order, Worker, answer


class ProcessLink:
    """Sends orders to a fresh interpreter, which starts on first use and keeps its variables.

    Each frame is a number and a message. Orders and reports are number 0. A question from the
    worker, which any of its threads may ask, shares a higher number with its answer.
    """

    remembers = True

    def __init__(self, folder: str | None = None, env: Mapping[str, str] | None = None) -> None:
        self._folder, self._env = folder, env or {}
        self._process: subprocess.Popen[bytes] | None = None

    def exchange(self, order: Order, serve: Callable[..., Any], cancel: Cancel) -> Order:
        """Send an order and return the report. Meanwhile `serve` answers the worker's questions."""
        if self._process is None:
            command = processes.python_command("_features.teams.process_link", "main")
            self._process = processes.start(
                command,
                env={**secrets.clean_environment(), **self._env},
                cwd=self._folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
        process = self._process
        assert process.stdin and process.stdout
        message: object
        number, message = 0, pickle.dumps(order, pickle.HIGHEST_PROTOCOL)
        with cancel.calling(functools.partial(processes.stop, process, 0)):
            while True:
                try:
                    _write_frame(process.stdin, (number, message))
                    number, said = pickle.loads(_read_frame(process.stdout))
                except (EOFError, OSError):
                    self.close()
                    cancel.check()
                    raise PeterError(
                        f"The worker process died (exit status {process.returncode}), and its "
                        "variables with it. It may have run out of memory, or crashed in a library."
                    ) from None
                if number == 0:
                    return said  # type: ignore[no-any-return]
                try:
                    message = serve(*said)
                except Exception as error:
                    message = PeterError(f"{type(error).__name__}: {error}")

    def close(self) -> None:
        """End the worker's process."""
        process, self._process = self._process, None
        if process:
            processes.stop(process, 0.2)
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()


def main() -> None:  # pragma: no cover (it runs in another process)
    """Run a worker process. It ends, with all that it started, when its parent does."""
    incoming, outgoing = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    boxes: dict[int, queue.SimpleQueue[Any]] = {0: queue.SimpleQueue()}  # 0 is for orders
    numbers, writing = itertools.count(1), threading.Lock()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                number, message = pickle.loads(_read_frame(incoming))
                boxes[number].put(message)
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    def send(number: int, message: object) -> None:
        with writing:
            _write_frame(outgoing, (number, message))

    def ask(*question: Any) -> Any:
        number = next(numbers)
        box = boxes[number] = queue.SimpleQueue()
        send(number, question)
        reply = box.get()
        del boxes[number]
        if isinstance(reply, Exception):
            raise reply
        return reply

    threading.Thread(target=listen, daemon=True).start()
    worker = functools.cache(lambda: Worker(ask))
    while True:
        send(0, answer(worker, boxes[0].get()))


def _write_frame(pipe: IO[bytes], message: object) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    pipe.write(len(data).to_bytes(8, "big") + data)
    pipe.flush()


def _read_frame(pipe: IO[bytes]) -> bytes:
    size = int.from_bytes(pipe.read(8), "big")
    if not size or len(data := pipe.read(size)) < size:
        raise EOFError
    return data
