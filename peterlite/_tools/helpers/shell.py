"""`peter.sh`, `script` and `bg`: run other programs, each rated on the very command that runs.

Output is gathered in bounded memory, and no process is left behind.
"""

from __future__ import annotations

import atexit
import codecs
import contextlib
import functools
import io
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from ..._analysis.classify import classify_shell
from ..._analysis.paths import PathContext, file_effect
from ..._core.concurrency import Cancel
from ..._core.errors import ConfigError, UsageError, choose, expect
from ..._core.risk import Effect, effects_of
from ..._system import audit, processes
from ..._system.secrets import redact
from ..._workspace.output import KEPT_AT_EACH_END, Collector
from .. import gated
from ..gated import checked_path, checked_text, checked_timeout, real_path, through_gate

_DRAIN_SECONDS = 1.0  # a process that left the group can hold a pipe open for ever
_running: dict[
    SupervisedProcess, int
] = {}  # each with its owner's pid: a fork must leave them alone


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


class SupervisedProcess:
    """Runs a command, and ends its whole process group when it ends or `cancel` is set.

    A thread of its own starts and ends it, since a step's timeout can strike the caller anywhere.
    """

    child: subprocess.Popen[bytes]

    def __init__(self, command: str | list[str], cwd: str, cancel: Cancel, *, merge: bool) -> None:
        self._command, self._folder = command, os.path.abspath(os.path.expanduser(cwd))
        self._start = functools.partial(
            processes.start,
            command,
            shell=isinstance(command, str),
            cwd=self._folder,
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
        audit.report("admitted", (self._command, self._folder))
        with audit.unobserved():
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


class ShellJob:
    """What `peter.bg` returns. It runs until it ends, is killed, or Python exits."""

    def __init__(self, process: SupervisedProcess, write: Callable[[str, bool], None]) -> None:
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


Command = str | list[str]


class _Language(NamedTuple):
    """Code is run as `program option CODE *separator ARGUMENTS`. With no option, it is input."""

    program: str
    suffixes: str
    option: str
    separator: list[str]


_LANGUAGES = {
    "sh": _Language("sh", ".sh", "-c", ["sh"]),
    "bash": _Language("bash", ".bash", "-c", ["bash"]),
    "python": _Language(sys.executable, ".py", "-c", []),
    "r": _Language("Rscript", ".r", "", []),  # -e mangles long code
    "node": _Language("node", ".js .mjs .cjs", "-e", ["--"]),
    "perl": _Language("perl", ".pl", "-e", ["--"]),
    "ruby": _Language("ruby", ".rb", "-e", ["--"]),
    "julia": _Language("julia", ".jl", "-e", ["--"]),
}
_ALIASES = {"shell": "sh", "js": "node", "javascript": "node", "py": "python", "rscript": "r"}
_JUDGED = 200_001  # characters of a script's file: one more than classify_shell will read
_NOT_UTF8 = (
    "Bytes of the output that are not UTF-8 have become \ufffd. To keep them, redirect it to a "
    "file and read that with its encoding."
)
_QUOTED = 2000  # characters of output, in an error


def sh(command: object, input: str, cwd: object, timeout: float, check: bool) -> Finished:
    """Do the work of `peter.sh`."""
    return _finish("sh", _command(command), checked_text("input", input), cwd, timeout, check)


def script(
    source: Any, lang: str | None, args: object, cwd: object, timeout: float, check: bool
) -> Finished:
    """Do the work of `peter.script`."""
    expect("args", args, isinstance(args, list | tuple), "a list")
    words, code = _words(args), ""
    if lang is not None:
        lang = checked_text("lang", lang).lower()
        lang = choose("language", _ALIASES.get(lang, lang), _LANGUAGES)
    if lang is None or isinstance(source, os.PathLike):
        command = [*_for_file(checked_path("source", source), lang), *words]
    else:
        program, _, option, separator = _LANGUAGES[lang]
        code = checked_text("source", source)
        if option:
            command = [program, option, code, *separator, *words]
            code = ""
        else:
            command = [program, "-", *words]
            code += "\n"
    if not shutil.which(command[0]):
        raise ConfigError(f"{command[0]} is not installed, or is not on PATH.")
    return _finish("script", command, code, cwd, timeout, check)


def _for_file(source: str, lang: str | None) -> list[str]:
    """Return the command that runs a script file."""
    path = os.path.abspath(os.path.expanduser(source))
    if "\n" in source or not os.path.isfile(path):
        raise UsageError("There is no such script. For code, name its language: lang='R'.")
    suffix = os.path.splitext(path)[1].lower()
    lang = lang or next((n for n, it in _LANGUAGES.items() if suffix in it.suffixes.split()), None)
    if lang is None and not os.access(path, os.X_OK):
        raise UsageError(f"The language of {source} is unknown. Pass it as a Path, with lang=.")
    if lang == "sh" and _start_of(path).partition("\n")[0].endswith("bash"):
        lang = "bash"
    return [_LANGUAGES[lang].program, path] if lang else [path]


def bg(command: object, cwd: object) -> ShellJob:
    """Do the work of `peter.bg`."""

    def start(command: Command, cwd: str) -> ShellJob:
        process = SupervisedProcess(command, cwd, _cancel(), merge=True)
        try:
            process.start()
        except BaseException:
            process.stop()
            raise
        audit.report("started", process.child)

        def write(input: str, close: bool) -> None:
            def send(input: str, **judged_on: object) -> None:
                process.send(input, close=close)

            through_gate(
                send, _effects, "bg", command=command, cwd=cwd, input=checked_text("text", input)
            )

        return ShellJob(process, write)

    return through_gate(
        start, _effects, "bg", command=_command(command), cwd=checked_path("cwd", cwd)
    )


def _finish(
    name: str, command: Command, input: str, cwd: object, timeout: float, check: bool
) -> Finished:
    """Run a command to its end, through the gate."""
    more = {"input": input, "cwd": checked_path("cwd", cwd), "timeout": checked_timeout(timeout)}
    finished = through_gate(_run, _effects, name, command=command, **more)
    if "\ufffd" in finished.stdout:
        gated.note(_NOT_UTF8)
    if check and finished.returncode:
        raise ChildProcessError(f"The command failed:\n{_tail(finished)}")
    if len(finished.stdout) > 2 * KEPT_AT_EACH_END:  # code would take its two ends for the whole
        raise UsageError(
            f"The command ended with code {finished.returncode}, but printed more than "
            f"{2 * KEPT_AT_EACH_END:,} characters. Redirect its output to a file."
        )
    return finished


def _run(command: Command, input: str, cwd: str, timeout: float) -> Finished:
    cancel = _cancel()
    process = SupervisedProcess(command, cwd, cancel, merge=False)
    try:
        process.start(input)
        is_done = process.wait(timeout)
    finally:
        process.stop()
    cancel.check()
    finished = Finished(process.child.returncode, process.take(0), process.take(1))
    if not is_done:
        raise TimeoutError(
            f"The command was killed after {timeout:g} s. Raise timeout=, or use peter.bg. "
            f"Its output:\n{_tail(finished)}"
        )
    return finished


def _effects(
    path_context: PathContext, command: Command, cwd: str, input: str = "", **others: object
) -> Iterator[Effect]:
    path_context = path_context._replace(cwd=real_path(cwd, path_context))
    if cwd != ".":
        yield file_effect("read", path_context.cwd, path_context)
    commands = [command]
    if isinstance(command, list):
        program, first = command[0], "".join(command[1:2])
        commands = [["python", *command[1:]] if program == sys.executable else command]
        if any(program == it.program for it in _LANGUAGES.values()) and os.path.isabs(first):
            yield file_effect("read", real_path(first, path_context), path_context)
            if program in ("sh", "bash"):
                commands.append(_start_of(first))
    elif sys.platform == "win32":  # pragma: no cover
        yield Effect(3, "process", "runs a command of cmd.exe, which cannot be read", native=True)
    for each in commands:
        yield from effects_of(classify_shell(each, path_context, input))


def _start_of(path: str) -> str:
    """Return the start of a script for rating, or "" if it is secret or may not be read."""
    context = gated.current()
    if context:
        effect = file_effect("read", real_path(path, context.path_context), context.path_context)
        if effect.secret or not context.lets(effect):
            return ""
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(_JUDGED)


def _command(given: object) -> Command:
    wanted = "a string, or a list of arguments"
    expect("command", given, isinstance(given, str | list | tuple), wanted)
    command = checked_text("command", given) if isinstance(given, str) else _words(given)
    if not "".join(command).strip():
        raise UsageError("The command is empty.")
    return command


def _words(given: Any) -> list[str]:
    items: Sequence[Any] = [str(word) if type(word) in (int, float) else word for word in given]
    return [checked_path("Each argument", word) for word in items]


def _cancel() -> Cancel:
    return context.meter.cancel if (context := gated.current()) else Cancel()


def _tail(finished: Finished) -> str:
    return redact(repr(finished))[-_QUOTED:]
