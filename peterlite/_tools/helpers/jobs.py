"""A child process whose output is gathered in bounded memory, and that leaves nothing behind."""

from __future__ import annotations

import atexit
import codecs
import contextlib
import io
import os
import subprocess
import threading
from collections.abc import Callable
from typing import IO, NamedTuple

from ..._core.cancel import Cancel, Cancelled
from ..._core.errors import UsageError
from ..._system import audit, processes
from ..._workspace.output import Collector

_DRAIN_SECONDS = 1.0  # a process that left the group can hold a pipe open for ever
_running: dict[Process, int] = {}  # and whose they are: a fork must leave them alone


class Finished(NamedTuple):
    returncode: int
    stdout: str
    stderr: str

    def __repr__(self) -> str:
        stderr = self.stderr and f"[stderr]\n{self.stderr}"
        status = f"[exit {self.returncode}]" * bool(self.returncode or not self.stdout)
        return "\n".join(part.rstrip("\n") for part in (self.stdout, stderr, status) if part)


class Process:
    """When it ends, or `cancel` is set, so does the rest of its process group."""

    def __init__(self, command: str | list[str], cwd: str, cancel: Cancel, *, merge: bool) -> None:
        cancel.check()
        self._lock, self._stopping = threading.Lock(), threading.Lock()
        self._output, self.ended = [Collector(), Collector()], threading.Event()
        with audit.watching(None):
            self.child = processes.start(
                command,
                shell=isinstance(command, str),
                cwd=os.path.expanduser(cwd),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if merge else subprocess.PIPE,
            )
            _running[self] = os.getpid()
            pipes = enumerate((self.child.stdout, self.child.stderr))
            self._readers = [_thread(self._gather, n, pipe) for n, pipe in pipes if pipe]
            _thread(self._watch, cancel)

    def take(self, stream: int) -> str:
        with self._lock:
            taken, self._output[stream] = self._output[stream], Collector()
        return taken.text()

    def send(self, text: str, *, close: bool) -> None:
        """Raises OSError or ValueError if the process takes no more."""
        assert self.child.stdin
        data = memoryview(text.encode("utf-8", "surrogateescape"))
        try:
            while data:
                data = data[self.child.stdin.write(data) :]
        finally:
            if close:
                self.child.stdin.close()

    def feed(self, text: str) -> None:
        def send() -> None:
            with contextlib.suppress(OSError, ValueError):
                self.send(text, close=True)

        with audit.watching(None):
            _thread(send) if text else send()

    def wait(self, timeout: float) -> bool:
        """In slices, between which a step's own timeout can arrive on any thread."""
        while timeout > 0 and not self.ended.wait(min(timeout, 0.1)):
            timeout -= 0.1
        return self.ended.is_set()

    def stop(self) -> None:
        with self._stopping:  # only once: later, the group's number could be another's
            if self in _running:
                processes.stop(self.child)
                del _running[self]

    def _gather(self, stream: int, pipe: IO[bytes]) -> None:
        decoder = io.IncrementalNewlineDecoder(
            codecs.getincrementaldecoder("utf-8")("replace"), True
        )
        with pipe:
            while True:
                data = pipe.read(1 << 16)
                with self._lock:
                    self._output[stream].write(decoder.decode(data, not data))
                if not data:
                    return

    def _watch(self, cancel: Cancel) -> None:
        with contextlib.suppress(Cancelled), cancel.calling(self.stop):
            self.child.wait()
        self.stop()
        for reader in self._readers:
            reader.join(_DRAIN_SECONDS)
        self.feed("")
        self.ended.set()


class Job:
    """What `peter.bg` returns. It runs until it ends, is killed, or Python exits."""

    def __init__(self, process: Process, write: Callable[[str, bool], None]) -> None:
        self._process, self._write = process, write

    @property
    def pid(self) -> int:
        return self._process.child.pid

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        return self._process.child.returncode if self._process.ended.is_set() else None

    def read(self) -> str:
        """What it has printed, to either stream, since the last call."""
        return self._process.take(0)

    def write(self, text: str, *, close: bool = False) -> None:
        """Send text to its input, and with `close`, end that input."""
        try:
            self._write(text, close)
        except (BrokenPipeError, ValueError) as error:
            if isinstance(error, UsageError):
                raise
            raise BrokenPipeError("The job takes no more input.") from None

    def wait(self, timeout: float | None = None) -> int | None:
        """Its return code, or None if it still runs after `timeout` seconds."""
        self._process.wait(float("inf") if timeout is None else timeout)
        return self.returncode

    def kill(self) -> None:
        """End it, and every process that it started."""
        self._process.stop()
        self.wait()

    def __repr__(self) -> str:
        return f"<Job {'running' if self.returncode is None else f'exit {self.returncode}'}>"


def _thread(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="peterlite-job", daemon=True)
    thread.start()
    return thread


@atexit.register
def _stop_all() -> None:
    for process, owner in _running.copy().items():
        if owner == os.getpid():
            process.stop()
