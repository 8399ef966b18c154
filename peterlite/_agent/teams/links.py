"""The two ways to a worker: a process of our own, and somebody's executor."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import pickle
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ..._core.cancel import Cancel
from ..._core.errors import PeterError
from ..._system import processes, secrets
from . import worker
from .worker import Order

_lock = threading.Lock()


class ProcessLink:
    """One fresh interpreter, started when it is first needed, which keeps the child's variables."""

    remembers = True

    def __init__(self, folder: str | None = None, env: Mapping[str, str] | None = None) -> None:
        self._folder, self._env = folder, env or {}
        self._process: subprocess.Popen[bytes] | None = None

    def exchange(self, order: Order, serve: Callable[..., Any], cancel: Cancel) -> Order:
        """Until the worker has answered, `serve` answers its questions."""
        if self._process is None:
            command = processes.python_command("_agent.teams.worker", "main")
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
                    worker.write_frame(process.stdin, (number, message))
                    number, said = pickle.loads(worker.read_frame(process.stdout))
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
        process, self._process = self._process, None
        if process:
            processes.stop(process, 0.2)
            for pipe in filter(None, (process.stdin, process.stdout)):
                with contextlib.suppress(OSError):
                    pipe.close()


class ExecutorLink:
    """Each call is a task of its own, since the next may go to another worker."""

    remembers = False

    def __init__(self, executor: Any) -> None:
        self._executor = executor

    def exchange(self, order: Order, serve: Callable[..., Any], cancel: Cancel) -> Order:
        # The lease's name also keeps an executor from running identical tasks only once.
        with _lock:
            lease = os.path.join(_leases(), os.urandom(8).hex())
        task = pickle.dumps({**order, "lease": lease}, pickle.HIGHEST_PROTOCOL)
        woken = threading.Event()
        try:
            with open(lease, "x"), cancel.calling(woken.set):
                future = self._executor.submit(worker.run_once, task)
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
        """The executor is its owner's to shut down."""


@functools.cache
def _leases() -> str:
    folder, owner = tempfile.mkdtemp(prefix="peterlite-leases-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # not a forked worker
            shutil.rmtree(folder, ignore_errors=True)

    return folder
