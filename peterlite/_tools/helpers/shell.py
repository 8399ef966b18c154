"""`peter.sh`, `script` and `bg`: other programs, judged on the very command that runs."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..._analysis.paths import PathContext, file_effect
from ..._analysis.shell import classify_shell
from ..._core.cancel import Cancel
from ..._core.errors import ConfigError, UsageError, choose, expect
from ..._core.risk import Effect, effects_of
from ..._system.secrets import redact
from .. import gated
from .calling import place, real, seconds, text, through_gate
from .jobs import Finished, Job, Process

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
_QUOTED = 2000  # characters of output, in an error


def sh(command: object, input: str, cwd: object, timeout: float, check: bool) -> Finished:
    """Do the work of `peter.sh`."""
    return _finish("sh", _command(command), text("input", input), cwd, timeout, check)


def script(
    source: Any, lang: str | None, args: object, cwd: object, timeout: float, check: bool
) -> Finished:
    """Do the work of `peter.script`."""
    expect("args", args, isinstance(args, list | tuple), "a list")
    words, code = _words(args), ""
    if lang is not None:
        lang = text("lang", lang).lower()
        lang = choose("language", _ALIASES.get(lang, lang), _LANGUAGES)
    if lang is None or isinstance(source, os.PathLike):
        command = [*_for_file(place("source", source), lang), *words]
    else:
        program, _, option, separator = _LANGUAGES[lang]
        code = text("source", source)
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


def bg(command: object, cwd: object) -> Job:
    """Do the work of `peter.bg`."""

    def start(command: Command, cwd: str) -> Job:
        process = Process(command, cwd, _cancel(), merge=True)
        try:
            process.start()
        except BaseException:
            process.stop()
            raise

        def write(input: str, close: bool) -> None:
            def send(input: str, **judged_on: object) -> None:
                process.send(input, close=close)

            through_gate(send, _effects, "bg", command=command, cwd=cwd, input=text("text", input))

        return Job(process, write)

    return through_gate(start, _effects, "bg", command=_command(command), cwd=place("cwd", cwd))


def _finish(
    name: str, command: Command, input: str, cwd: object, timeout: float, check: bool
) -> Finished:
    """Run a command to its end, through the gate."""
    more = {"input": input, "cwd": place("cwd", cwd), "timeout": seconds(timeout)}
    finished = through_gate(_run, _effects, name, command=command, **more)
    if check and finished.returncode:
        raise ChildProcessError(f"The command failed:\n{_tail(finished)}")
    return finished


def _run(command: Command, input: str, cwd: str, timeout: float) -> Finished:
    cancel = _cancel()
    process = Process(command, cwd, cancel, merge=False)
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
    scene: PathContext, command: Command, cwd: str, input: str = "", **others: object
) -> Iterator[Effect]:
    scene = scene._replace(cwd=real(cwd, scene))
    if cwd != ".":
        yield file_effect("read", scene.cwd, scene)
    commands = [command]
    if isinstance(command, list):
        program, first = [*command, ""][:2]
        commands = [["python", *command[1:]] if program == sys.executable else command]
        if any(program == it.program for it in _LANGUAGES.values()) and os.path.isabs(first):
            yield file_effect("read", real(first, scene), scene)
            if program in ("sh", "bash"):
                commands.append(_start_of(first))
    elif sys.platform == "win32":  # pragma: no cover
        yield Effect(3, "process", "runs a command of cmd.exe, which cannot be read", native=True)
    for each in commands:
        yield from effects_of(classify_shell(each, scene, input))


def _start_of(path: str) -> str:
    """Return the start of a script for rating, or "" if it is secret or may not be read."""
    site = gated.current()
    if site:
        effect = file_effect("read", real(path, site.scene), site.scene)
        if effect.secret or not site.lets(effect):
            return ""
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(_JUDGED)


def _command(given: object) -> Command:
    wanted = "a string, or a list of arguments"
    expect("command", given, isinstance(given, str | list | tuple), wanted)
    command = text("command", given) if isinstance(given, str) else _words(given)
    if not "".join(command).strip():
        raise UsageError("The command is empty.")
    return command


def _words(given: Any) -> list[str]:
    items: Sequence[Any] = [str(word) if type(word) in (int, float) else word for word in given]
    return [place("Each argument", word) for word in items]


def _cancel() -> Cancel:
    return site.meter.cancel if (site := gated.current()) else Cancel()


def _tail(finished: Finished) -> str:
    return redact(repr(finished))[-_QUOTED:]
