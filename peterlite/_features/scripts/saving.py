"""Write a session to a new file: as a script that replays, or as plain Python."""

from __future__ import annotations

import builtins
import contextlib
import os
import re
from functools import partial
from pathlib import Path
from types import ModuleType

from ..._agent.conversation import Record
from ..._agent.session import Internals, Session
from ..._analysis.names import Names, names_read
from ..._core.errors import UsageError
from ..._core.messages import Image
from ..._system import secret_shapes
from ..._system.secret_shapes import MARK, is_strong
from ..._system.secrets import name_in, name_of_mark, redact, redact_noticed
from ..._workspace.figures import Figure
from ..._workspace.reads import quoted_texts
from . import formats, hashes
from .block import PACKAGE, commented_out, digest, escaped, labelled, parse
from .exporting import HEADING, code_cells, new_path, refusal, turn_cells, without_peter, write_new
from .layout import Layout
from .rendering import Draft, RenderedTurn, given_digest
from .selecting import listed

OwnCode = dict[int, list[str]]  # the user's own, by the number of turns that came before it
_MASKED = "raise RuntimeError('A secret is masked below. Put it back, and delete this line.')"


def export_session(
    session: Session, to: str | os.PathLike[str], own: OwnCode | None = None
) -> Path:
    """Write each turn that was not undone as a cell. `peter.result(x)` sets `peter_result`."""
    target = new_path(to)
    between = {} if own is None else _between_turns(session, own)
    for number, lines in between.items():
        between[number] = without_peter(lines, None, lambda _: "your own code")
    cells = [between.get(0, [])]
    notebook = code_cells(cells[0])
    for number, record in enumerate(Internals(session).conversation.history.records, 1):
        if record.applied:
            turn = RenderedTurn(record, session.workspace, "utf-8")
            code = _plain_code(turn, record, number)
            prompt, answer = record.prompt, record.reply.text if record.reply else ""
            cells.append(
                [*labelled("Prompt", prompt, "utf-8"), *code, *labelled("Answer", answer, "utf-8")]
            )
            notebook += turn_cells(prompt, code, [*turn.outputs, *_figures(record)], answer)
        cells.append(between.get(number, []))
        notebook += code_cells(cells[-1])
    preamble = _preamble(session, cells)
    if formats.kind_of(target) is formats.NotebookFile:
        return write_new(target, formats.new_notebook([*code_cells(preamble), *notebook]))
    return write_new(target, formats.new_file(target, [preamble, *filter(None, cells)]))


def _plain_code(turn: RenderedTurn, record: Record, number: int) -> list[str]:
    """Return a turn's lines without peterlite, or raise if they would not do its work."""
    problem = turn.obstacle or turn.gap
    if problem and record.facts.get("mode") != "plan":
        index, why = problem
        line = f" (`{turn.lines[index].strip()}`)" if index < len(turn.lines) else ""
        raise refusal(_line_of_turn(number, index) + line, why)
    if turn.copied_from_output:
        copied = listed(turn.copied_from_output)
        raise refusal(f"turn {number}", f"its code holds {copied}, which fits only this data")
    return without_peter(turn.lines, "peter_result", partial(_line_of_turn, number))


def _figures(record: Record) -> list[Figure]:
    """Return a turn's figures. One that no longer keeps its own has what the model saw."""
    results = (message for message in record.messages if message.role == "tool")
    seen = (image for result in results for image in result.images)
    own = record.find_figures() if record.find_figures else record.figures
    return own or [Figure(image) for image in seen if image.media_type == "image/png"]


def _line_of_turn(number: int, index: int) -> str:
    return f"turn {number}, line {index + 1}"


class SessionScript:
    """Keeps a session in a new script, as calls with their blocks, until somebody edits it."""

    def __init__(self, name: str | os.PathLike[str], session: Session, own: OwnCode) -> None:
        self.session, self._own = session, own
        self.path = new_path(name).absolute()
        self._written = self._contents()
        write_new(self.path, self._written)
        self._state: object = None
        self._live = self._masked = 0  # how many of each the user has been told of

    def update(self) -> list[str]:
        """Rewrite the file. Return any new warnings about parts that will not run by themselves."""
        if self._state == self._now():
            return []
        if not self.path.is_file() or self.path.read_bytes() != self._written:
            raise UsageError(f"{self.path.name} was changed elsewhere, so it is left as it is.")
        self._written, self._state = self._contents(), self._now()
        write_new(self.path, self._written)
        live = [x for x in Layout(formats.read(self.path)).blocks if x.block.kind == "shown"]
        news = [
            f"{self.path.name} needs a model for the call at line {found.start}, and its block "
            "says why. `peterlite run --write` on it asks once more, and records that for replay."
            for found in live[self._live :]
        ]
        masks = about_masks(self.path)
        news += masks[self._masked :]
        self._live, self._masked = len(live), len(masks)
        return news

    def _now(self) -> object:
        records = Internals(self.session).conversation.history.records
        return [(r.applied, len(r.messages)) for r in records], sum(map(len, self._own.values()))

    def _contents(self) -> bytes:
        session, between = self.session, _between_turns(self.session, self._own)
        name = next((n for n in ("s", "session") if n not in session.workspace), "chat")
        cells, callee = [between[0]], "peter"
        in_force = {"mode": "", "context": "summary"}  # for a call that has to ask after all
        for number, record in enumerate(Internals(session).conversation.history.records, 1):
            changed = {k: v for k in in_force if (v := record.facts.get(k)) and v != in_force[k]}
            cells += [_as_call(session, record, f"{name} = {callee}", changed), between[number]]
            if _is_in_force(record):
                callee, in_force = f"{name}.ask", in_force | changed
        cells = [[f"from {PACKAGE} import peter"], *filter(None, cells)]
        return formats.new_file(self.path, [_preamble(session, cells), *cells])


def _is_in_force(record: Record) -> bool:
    return record.applied and record.facts.get("mode") != "plan"  # a plan changed nothing


def _as_call(session: Session, record: Record, start: str, options: dict[str, str]) -> list[str]:
    workspace, system = session.workspace, record.facts.get("system") or ""
    system = redact(system, only=is_strong)
    # No code made the picture that `@file` attached, so the script would lack its name.
    names = [n for n in record.facts.get("objects", ()) if type(workspace.get(n)) is not Image]
    arguments = [repr(record.prompt), *names]
    if system:
        arguments.append(f"system={system!r}")
    arguments += [f"{option}={value!r}" for option, value in options.items()]
    text = f"{start}({', '.join(arguments)})"
    statement = Layout(formats.ScriptFile(Path("call"), f"\n\n{text}".encode())).statements[0]
    draft = Draft(statement, session, [record], "utf-8")
    if not _is_in_force(record):
        return [*commented_out([text], "utf-8"), *draft.commented()]
    given = given_digest([record.prompt], "", system, names)
    fields = {"given": given, "data": hashes.UNKNOWN, "objects": ",".join(names)}
    block = draft.block(os.urandom(3).hex(), fields, [])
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


def _between_turns(session: Session, own: OwnCode) -> dict[int, list[str]]:
    """Return the lines that follow each number of turns: the user's code, and attached files.

    Code that depends on an undone turn is commented out.
    """
    gone: set[str] = set()
    found = {0: [line for code in own.get(0, ()) for line in _without_secrets(code)]}
    for number, record in enumerate(Internals(session).conversation.history.records, 1):
        for path, text in record.facts.get("files", {}).items():
            if text:
                found[number - 1] += _quoted(path, text)
        gone = gone - record.created if record.applied else gone | record.created
        found[number] = []
        for code in own.get(number, ()):
            lines, names = _without_secrets(code), Names(parse(code))
            if gone.isdisjoint(names.read):
                gone -= names.bound
                found[number] += lines
            else:
                gone |= names.bound
                found[number] += commented_out(lines, "utf-8")
    return found


def _quoted(path: str, text: str) -> list[str]:
    """Return comments that hold what the model was shown of a file."""
    lines = [
        f"The next prompt had this from {path}:",
        *(f"| {x}" for x in redact(text).splitlines()),
    ]
    return [f"# {escaped(line.rstrip(), 'utf-8')}" for line in lines]


def _without_secrets(code: str) -> list[str]:
    """Return the user's code with its secrets masked. If that changes what it does, it raises."""
    tree = parse(code)
    harmless = set(filter(_was_only_guessed, quoted_texts(code)))
    stand_ins = {text: f"\0{number}\0" for number, text in enumerate(harmless)}
    masked = code
    for text, stand_in in stand_ins.items():
        masked = re.sub(rf"""(?<=['"]){re.escape(text)}(?=['"])""", stand_in, masked)
    masked = redact(masked, only=is_strong)
    for text, stand_in in stand_ins.items():
        masked = masked.replace(stand_in, text)
    with contextlib.suppress(SyntaxError):
        if digest(parse(masked)) == digest(tree):
            return formats.split(masked)
        return [_MASKED, *formats.split(masked)]
    return [_MASKED, *commented_out(formats.split(masked), "utf-8")]


def _was_only_guessed(text: str) -> bool:
    """Tell whether a text is hidden just for having stood under a name such as `token`."""
    if (mark := redact_noticed(text)) == text or not MARK.fullmatch(mark):
        return False
    name = name_of_mark(mark)
    is_declared = name in os.environ or name_in(text) or secret_shapes.always_holds_secret(name)
    return not (is_declared or is_strong(text) or secret_shapes.find(text, text))


def about_masks(path: Path) -> list[str]:
    """Return a warning if a saved file lacks a secret of the user's code."""
    if _MASKED.encode() not in path.read_bytes():
        return []
    return [
        f"A secret in your code is masked in {path.name}. It stops there until you put it back."
    ]
