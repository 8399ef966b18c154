"""Run the user's own `!code`, and save it with the session for `/doc` and `/export`."""

from __future__ import annotations

import ast
import contextlib
import itertools
import linecache
import re
import sys
import tempfile
import textwrap
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .._agent.session import Internals
from .._analysis.names import names_read
from .._core.errors import UsageError
from .._features.scripts import formats
from .._features.scripts.block import commented_out, escaped
from .._features.scripts.exporting import export_file, save_session
from .._features.scripts.layout import Layout
from .._system.files import write_atomically
from .._system.secrets import redact
from .._system.terminal import printable
from .._workspace.execute import error_line
from .._workspace.output import Collector

if TYPE_CHECKING:
    from .._agent.session import Session

_NOTED = 1200  # characters of the code, and of its output
_numbers = itertools.count(1)


class OwnCodeResult(NamedTuple):
    """The outcome of the user's own code."""

    finished: str  # the statements that ran to their end
    output: str
    error: BaseException | None


class _Tee:
    """Writes to a stream and keeps a copy."""

    def __init__(self, stream: Any, copy: Collector) -> None:
        self._stream = stream
        self._copy = copy
        self.is_mid_line = False

    def write(self, text: str) -> Any:
        """Write text to the stream and to the copy."""
        self._copy.write(text)
        if text:
            self.is_mid_line = not text.endswith("\n")
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def typed_code(typed: str) -> str:
    """Return the Python in a message that starts with `!`."""
    code = typed.lstrip("!")
    return (textwrap.dedent(code) if code.startswith("\n") else code).strip()


def run_own_code(code: str, workspace: dict[str, Any]) -> OwnCodeResult:
    """Run code outside the gate, and print its last value or traceback as Python's prompt does."""
    filename = f"<console {next(_numbers)}>"
    lines = re.split(r"\r\n?|\n", code)
    linecache.cache[filename] = (len(code), None, [f"{line}\n" for line in lines], filename)
    output = Collector()
    failure = None
    finished = ""
    tee: Any = _Tee(sys.stdout, output)
    try:
        with contextlib.redirect_stdout(tee):
            body = ast.parse(code, filename).body
            for node, compiled in [(node, _compiled(node, filename)) for node in body]:
                value = eval(compiled, workspace)
                *above, last = lines[: node.end_lineno]
                finished = "\n".join([*above, last.encode()[: node.end_col_offset].decode()])
                if node is body[-1] and value is not None:
                    print(printable(repr(value)))
            finished = code
    except (Exception, KeyboardInterrupt) as error:
        failure, trace = error, error.__traceback__
        while trace and trace.tb_frame.f_code.co_filename != filename:
            trace = trace.tb_next
        if tee.is_mid_line:
            tee.write("\n")
        print(printable("".join(traceback.format_exception(type(error), error, trace))), end="")
    if tee.is_mid_line:
        print()
    sys.stdout.flush()
    return OwnCodeResult(finished, output.text().rstrip("\n"), failure)


def _compiled(node: ast.stmt, filename: str) -> Any:
    if isinstance(node, ast.Expr):
        return compile(ast.Expression(node.value), filename, "eval", dont_inherit=True)
    return compile(ast.Module([node], []), filename, "exec", dont_inherit=True)


def told_to_agent(code: str, ran: OwnCodeResult, *, withhold: bool) -> list[str]:
    """Return the code and any output, cut for the agent. `withhold` leaves out the values."""
    said = [] if withhold else [_cut(ran.output)]
    if ran.error:
        said.append(type(ran.error).__name__ if withhold else _cut(error_line(ran.error)))
    output = "\n".join(filter(None, said))
    return [_cut(code), output] if output else [_cut(code)]


def _cut(text: str) -> str:
    text = redact(text)  # first, since cutting could split a secret
    return f"{text[:_NOTED]}\n[cut]" if len(text) > _NOTED else text


OwnCode = dict[int, list[str]]  # by the number of turns that came before it


class SessionScript:
    """A new script that is kept up to date with a session, until somebody edits it."""

    def __init__(self, name: str, session: Session, own: OwnCode) -> None:
        self.session, self._own = session, own
        self.path = _saved(name, session, own).absolute()
        self._written = self.path.read_bytes()
        self._state: object = None
        self._live = 0  # calls that the user has been told of

    def update(self) -> str:
        """Rewrite the file. Return a warning if more calls than before need a model."""
        if self._state == self._now():
            return ""
        if not self.path.is_file() or self.path.read_bytes() != self._written:
            raise UsageError(f"{self.path.name} was changed elsewhere, so it is left as it is.")
        with tempfile.TemporaryDirectory() as folder:
            data = _saved(Path(folder, self.path.name), self.session, self._own).read_bytes()
        write_atomically(self.path, data)
        self._written = data
        self._state = self._now()
        live = [x for x in Layout(formats.read(self.path)).blocks if x.block.kind == "shown"]
        is_news = len(live) > self._live
        self._live = len(live)
        if not is_news:
            return ""
        return (
            f"{self.path.name} needs a model for the call at line {live[-1].start}, and its block "
            "says why. `peterlite run --write` on it asks once more, and records that for replay."
        )

    def _now(self) -> object:
        records = Internals(self.session).conversation.history.records
        return [(r.applied, len(r.messages)) for r in records], sum(map(len, self._own.values()))


def export_with_own_code(name: str, session: Session, own: OwnCode) -> Path:
    """Write the session and the user's own code as a file that needs no peterlite."""
    with tempfile.TemporaryDirectory() as folder:
        try:  # this names the turn at fault, where the next would name a line of a temporary file
            session.export(Path(folder, "turns.py"))
        except UsageError as error:
            raise UsageError(f"{error} /rewind can take that turn back.") from None
        return export_file(_saved(Path(folder, "session.py"), session, own), name)


def _saved(path: str | Path, session: Session, own: OwnCode) -> Path:
    return save_session(session, path, _between_turns(session, own))


def _between_turns(session: Session, own: OwnCode) -> OwnCode:
    """Return what goes between the turns: the user's code, and the files that they attached.

    Code that depends on an undone turn is commented out.
    """
    gone: set[str] = set()
    found = {0: list(own.get(0, ()))}
    for number, record in enumerate(Internals(session).conversation.history.records, 1):
        for path, text in record.facts.get("files", {}).items():
            if text:
                found[number - 1].append(_quoted(path, text))
        gone = gone - record.created if record.applied else gone | record.created
        found[number] = []
        for code in own.get(number, ()):
            is_off = not gone.isdisjoint(names_read([code]))
            names = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
            bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
            gone = gone | bound if is_off else gone - bound
            found[number].append(
                "\n".join(commented_out(code.split("\n"), "utf-8")) if is_off else code
            )
    return found


def _quoted(path: str, text: str) -> str:
    """Return a comment that holds what the model was shown of a file."""
    lines = [f"The next prompt had this from {path}:", *(f"| {x}" for x in text.splitlines())]
    return "\n".join(f"# {escaped(line.rstrip(), 'utf-8')}" for line in lines)
