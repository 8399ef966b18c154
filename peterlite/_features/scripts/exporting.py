"""Write a recorded file, or any session, to a new script or notebook."""

from __future__ import annotations

import builtins
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from types import ModuleType

from ..._agent.history import Record
from ..._agent.session import Session
from ..._analysis.names import names_read
from ..._core.errors import UsageError
from ..._core.messages import Image
from ..._system.files import write_atomically
from ..._system.secrets import redact_known
from . import formats
from .basis import UNKNOWN
from .block import PACKAGE, labelled, turned_off
from .composing import Draft, given_digest
from .formats import as_path
from .layout import Layout
from .plain import HEADING, Plain, refusal, without_peter
from .retelling import Retold
from .runner import require_plain_python

_SUFFIXES = (".py", ".ipynb", ".qmd", ".md")
_CELL = re.compile(r"# ?%%.*")


def export_file(path: str | os.PathLike[str], to: str | os.PathLike[str]) -> Path:
    """Write a recorded file to the new file `to`, without any use of peterlite."""
    file, target = formats.read(as_path("path", path)), _new_path(to)
    layout = Layout(file).require_python()
    layout.require_no_duplicate()
    data = file.edited(Plain(layout, file.encoding).edits)
    if target.suffix.lower() != file.path.suffix.lower():
        if formats.kind_of(target) is formats.Script:
            require_plain_python(layout)
        data = formats.new_file(target, _cells(type(file)(file.path, data), target))
    return _write_new(target, data)


def export_session(session: Session, to: str | os.PathLike[str]) -> Path:
    """Write each turn that was not undone as a cell. `peter.result(x)` sets `peter_result`."""
    target, cells = _new_path(to), []
    for number, record in enumerate(session._conversation.history.records, 1):
        if not record.applied:
            continue
        turn = Retold(record, session.workspace, "utf-8")
        for index, why in filter(None, [turn.obstacle, turn.gap]):
            if record.facts.get("mode") != "plan":
                line = f" (`{turn.lines[index].strip()}`)" if turn.lines[index:] else ""
                raise refusal(_line_of_turn(number, index) + line, why)
        code = without_peter(turn.lines, "peter_result", partial(_line_of_turn, number))
        answer = labelled("Answer", record.reply.text if record.reply else "", "utf-8")
        cells.append([*labelled("Prompt", record.prompt, "utf-8"), *code, *answer])
    return _write_new(target, formats.new_file(target, [_preamble(session, cells), *cells]))


def _line_of_turn(number: int, index: int) -> str:
    return f"turn {number}, line {index + 1}"


def save_session(
    session: Session, path: str | os.PathLike[str], typed: Mapping[int, Sequence[str]] | None = None
) -> Path:
    """Write a session as calls with their blocks, so that it replays.

    `typed[n]` is the user's own code that ran after the first n turns, undone ones included.
    """
    target, typed = _new_path(path), typed or {}
    name = next(n for n in ("s", "session", "chat") if n == "chat" or n not in session.workspace)
    cells, callee = [[line for code in typed.get(0, ()) for line in _redacted_lines(code)]], "peter"
    in_force = {"mode": "", "context": "summary"}  # for a call that has to ask a model after all
    for number, record in enumerate(session._conversation.history.records, 1):
        changed = {k: v for k in in_force if (v := record.facts.get(k)) and v != in_force[k]}
        lines = _as_call(session, record, f"{name} = {callee}", changed)
        if record.applied and record.facts.get("mode") != "plan":  # a plan changed nothing
            cells.append(lines)
            callee, in_force = f"{name}.ask", in_force | changed
        else:
            said = takewhile(lambda line: not line.startswith("## Run: This call"), lines[2:-1])
            cells.append(turned_off([lines[0], *said], "utf-8"))
        cells.append([line for code in typed.get(number, ()) for line in _redacted_lines(code)])
    cells = [[f"from {PACKAGE} import peter"], *filter(None, cells)]
    return _write_new(target, formats.new_file(target, [_preamble(session, cells), *cells]))


def _redacted_lines(code: str) -> list[str]:
    return formats.split(redact_known(code))


def _as_call(session: Session, record: Record, start: str, options: dict[str, str]) -> list[str]:
    workspace, system = session.workspace, record.facts.get("system") or ""
    # No code made the picture that `@file` attached, so the script would lack its name.
    names = [n for n in record.facts.get("objects", ()) if type(workspace.get(n)) is not Image]
    arguments = [repr(record.prompt), *names]
    if system:
        arguments.append(f"system={redact_known(system)!r}")
    arguments += [f"{option}={value!r}" for option, value in options.items()]
    text = f"{start}({', '.join(arguments)})"
    statement = Layout(formats.Script(Path("call"), f"\n\n{text}".encode())).statements[0]
    fields = {"given": given_digest([record.prompt], "", system, names), "data": UNKNOWN}
    fields["objects"] = ",".join(names)
    block = Draft(statement, session, [record], "utf-8").block(os.urandom(3).hex(), fields, [])
    return [text, *block.lines()]


def _preamble(session: Session, cells: list[list[str]]) -> list[str]:
    """Return lines that import the modules which the code needs, and name its other inputs."""
    imports, needed = [], []
    for name in names_read("\n".join(cell) for cell in cells):
        if isinstance(module := session.workspace.get(name), ModuleType):
            alias = "" if name == module.__name__ else f" as {name}"
            imports.append(f"import {module.__name__}{alias}")
        elif name in session.workspace or not hasattr(builtins, name):
            needed.append(name)
    note = [f"# It needs these defined first: {', '.join(needed)}"] if needed else []
    return [*HEADING, *note, *imports]


def _cells(file: formats.Script, target: Path) -> list[list[str]]:
    """Return the file's code, divided into cells for the target's format."""
    cells = [list(chunk.lines) for chunk in file.chunks]
    layout = Layout(file)
    if formats.kind_of(target) is formats.Script:
        for place in layout.foreign:
            cells[place.chunk][place.start] = f"# {place.lines[0]}"
        cells = [["# %%", "", *cell] for cell in cells if any(cell)]
    elif formats.kind_of(file.path) is formats.Script:
        lines, cells = cells[0], [[]]
        for index, line in enumerate(lines):
            if _CELL.fullmatch(line) and not layout.at(0, index + 1):
                cells.append([])
            else:
                cells[-1].append(line)
    texts = ("\n".join(cell).strip("\n") for cell in cells)
    return [text.split("\n") for text in texts if text]


def _new_path(to: str | os.PathLike[str]) -> Path:
    target = as_path("The path to export to", to)
    if target.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"Cannot export to {target}. End its name with {', '.join(_SUFFIXES)}.")
    if os.path.lexists(target):
        raise UsageError(f"{target} exists, and an export replaces nothing. Choose a new name.")
    return target


def _write_new(target: Path, data: bytes) -> Path:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(target, data)
    except OSError as error:
        raise UsageError(f"{target} cannot be written ({error.strerror}).") from None
    return target
