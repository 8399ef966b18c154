"""A child process whose output is gathered in bounded memory, and that leaves nothing behind."""

from __future__ import annotations

import atexit
import codecs
import contextlib
import functools
import io
import os
import subprocess
import threading
import time
from collections.abc import Callable
from typing import IO, NamedTuple

from ..._core.cancel import Cancel
from ..._core.errors import UsageError
from ..._system import audit, processes
from ..._workspace.output import Collector

_DRAIN_SECONDS = 1.0  # a process that left the group can hold a pipe open for ever
_running: dict[Process, int] = {}  # each with its owner's pid: a fork must leave them alone


class Finished(NamedTuple):
    """The return code and the output of a command that has ended."""

    returncode: int
    stdout: str
    stderr: str

    def __repr__(self) -> str:
        parts = [self.stdout] if self.stdout else []
        if self.stderr:
            parts.append(f"[stderr]\n{self.stderr}")
        if self.returncode or not self.stdout:
            parts.append(f"[exit {self.returncode}]")
        return "\n".join(part.rstrip("\n") for part in parts)


class Process:
    """Runs a command, and ends its whole process group when it ends or `cancel` is set.

    A thread of its own starts and ends it, since a step's timeout can strike the caller anywhere.
    """

    child: subprocess.Popen[bytes]

    def __init__(self, command: str | list[str], cwd: str, cancel: Cancel, *, merge: bool) -> None:
        self._start = functools.partial(
            processes.start,
            command,
            shell=isinstance(command, str),
            cwd=os.path.abspath(os.path.expanduser(cwd)),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if merge else subprocess.PIPE,
        )
        self._cancel, self._lock = cancel, threading.Lock()
        self._output = [Collector(), Collector()]
        self._error: Exception | None = None
        self._started, self.ended = threading.Event(), threading.Event()
        self._is_wanted = True

    def start(self, input: str | None = None) -> None:
        """Start it, with `input` as its whole input if given. Call `stop` even if this raises."""
        self._cancel.check()
        with audit.watching(None):
            _thread(self._supervise, input)
        _await(self._started)
        if self._error:
            raise self._error

    def take(self, stream: int) -> str:
        """Return and forget the output so far of stream 0 (stdout) or 1 (stderr)."""
        with self._lock:
            taken, self._output[stream] = self._output[stream], Collector()
        return taken.text()

    def send(self, text: str, *, close: bool) -> None:
        """Write to its input. Raise OSError or ValueError if it takes no more."""
        assert self.child.stdin
        data = memoryview(text.encode("utf-8", "surrogateescape"))
        try:
            while data:
                data = data[self.child.stdin.write(data) :]
        finally:
            if close:
                self.child.stdin.close()

    def wait(self, timeout: float | None) -> bool:
        """Wait for it to end, and tell whether it did in time."""
        return _await(self.ended, timeout)

    def stop(self) -> None:
        """End the process group, and wait until it has gone."""
        self._is_wanted = False
        if self in _running:
            _await(self.ended)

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

    def _feed(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):
            self.send(text, close=True)

    def _supervise(self, input: str | None) -> None:
        _running[self] = os.getpid()
        try:
            self.child = self._start()
            self._attend(input)
        except Exception as error:
            self._error = error
        finally:
            self.ended.set()
            self._started.set()
            del _running[self]

    def _attend(self, input: str | None) -> None:
        child, pause = self.child, 0.001
        try:
            pipes = enumerate((child.stdout, child.stderr))
            readers = [_thread(self._gather, n, pipe) for n, pipe in pipes if pipe]
            if input:
                _thread(self._feed, input)
            elif input is not None:
                self._feed("")
            self._started.set()
            while self._is_wanted and not self._cancel.is_set() and child.poll() is None:
                pause = min(pause * 1.5, 0.05)
                time.sleep(pause)
        finally:
            processes.stop(child)
        for reader in readers:
            reader.join(_DRAIN_SECONDS)
        self._feed("")


class Job:
    """What `peter.bg` returns. It runs until it ends, is killed, or Python exits."""

    def __init__(self, process: Process, write: Callable[[str, bool], None]) -> None:
        self._process, self._write = process, write

    @property
    def pid(self) -> int:
        """The id of its process."""
        return self._process.child.pid

    @property
    def returncode(self) -> int | None:
        """Its return code, or None while it runs."""
        return self._process.child.returncode if self._process.ended.is_set() else None

    def read(self) -> str:
        """Return what it has printed, to either stream, since the last call."""
        return self._process.take(0)

    def write(self, text: str, *, close: bool = False) -> None:
        """Send text to its input, and with `close`, end that input."""
        try:
            self._write(text, close)
        except UsageError:
            raise
        except (BrokenPipeError, ValueError):  # the latter, of a closed pipe
            raise BrokenPipeError("The job takes no more input.") from None

    def wait(self, timeout: float | None = None) -> int | None:
        """Wait for its return code. Return None if it still runs after `timeout` seconds."""
        self._process.wait(timeout)
        return self.returncode

    def kill(self) -> None:
        """End it, and every process that it started."""
        self._process.stop()

    def __repr__(self) -> str:
        return "<Job running>" if self.returncode is None else f"<Job exit {self.returncode}>"


def _await(event: threading.Event, timeout: float | None = None) -> bool:
    """Wait for an event in short slices, so that a step's timeout can arrive on any thread."""
    ends = time.monotonic() + (float("inf") if timeout is None else timeout)
    while (left := ends - time.monotonic()) > 0 and not event.wait(min(left, 0.1)):
        pass
    return event.is_set()


def _thread(target: Callable[..., None], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="peterlite-job", daemon=True)
    thread.start()
    return thread


@atexit.register
def _stop_all() -> None:
    for process, owner in _running.copy().items():
        if owner == os.getpid():
            process.stop()
