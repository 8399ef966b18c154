"""`/doc` and `/export`: the session, with the user's own code, as a script."""

from __future__ import annotations

import ast
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from ..._agent.session import Internals
from ..._analysis.names import names_read
from ..._core.errors import UsageError
from ..._features.scripts import formats
from ..._features.scripts.block import turned_off
from ..._features.scripts.exporting import export_file, save_session
from ..._features.scripts.layout import Layout
from ..._system.files import write_atomically
from ..._tools.python import Step

if TYPE_CHECKING:
    from ..._agent.session import Session

OwnCode = dict[int, list[str]]  # by the number of turns that came before it


class Script:
    """A new script that is kept up to date with a session, until somebody edits it."""

    def __init__(self, name: str, session: Session, own: OwnCode) -> None:
        self.session, self._own = session, own
        self.path = save_session(session, name, _in_force(session, own)).absolute()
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


def export(name: str, session: Session, own: OwnCode) -> Path:
    """Write the session and the user's own code as a file that needs no peterlite."""
    with tempfile.TemporaryDirectory() as folder:
        try:  # this names the turn at fault, where the next would name a line of a temporary file
            session.export(Path(folder, "turns.py"))
        except UsageError as error:
            raise UsageError(f"{error} /rewind can take that turn back.") from None
        return export_file(_saved(Path(folder, "session.py"), session, own), name)


def _saved(path: Path, session: Session, own: OwnCode) -> Path:
    return save_session(session, path, _in_force(session, own))


def _in_force(session: Session, own: OwnCode) -> OwnCode:
    """Return the user's code, with whatever depends on an undone turn commented out."""
    gone: set[str] = set()
    found = {0: own.get(0, [])}
    for number, record in enumerate(Internals(session).conversation.history.records, 1):
        steps = (step for step in record.steps if isinstance(step, Step))
        made = {name for step in steps for name in step.changes.get("created", ())}
        gone = gone - made if record.applied else gone | made
        found[number] = []
        for code in own.get(number, ()):
            is_off = not gone.isdisjoint(names_read([code]))
            names = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
            bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
            gone = gone | bound if is_off else gone - bound
            found[number].append(
                "\n".join(turned_off(code.split("\n"), "utf-8")) if is_off else code
            )
    return found
