"""Answer a statement's calls from its block. Python itself runs the block next."""

from __future__ import annotations

import ast
from collections import Counter
from types import FrameType
from typing import Any

from .._agent import nesting
from .._agent.call import Call
from .._agent.history import Record
from .._agent.recall import recall
from .._agent.session import Session
from .._analysis.names import Names
from .._core.depth import read_json
from .._core.errors import DriftError, warn
from .._core.schema import Mismatch
from . import hook
from .block import KEPT_SESSION, RESERVED, TURN, Block, read_label, turned_off
from .layout import Found
from .shapes import attached_to, changed_since, compare
from .syntax import comments, is_result, parse
from .writing import Document

UNKNOWN = "unknown"  # as `data`: nobody watched what the code read
_latest: dict[str, Replay] = {}  # by the block's id


class Replay:
    def __init__(self, document: Document, found: Found, session: Session) -> None:
        assert found.owner
        self.statement, self.session = found.owner, session
        self._document, self._found, self._block = document, found, found.block
        self._records: list[Record] = []
        self._returns: list[Any] = []  # of each call
        tree = parse("\n".join(found.block.body))
        results = filter(is_result, ast.walk(tree))
        self._results_left = Counter(self._turn_at(call.lineno - 1) for call in results)
        self._names = {*(names := Names(tree)).read, *names.bound}
        self._attached: dict[str, Any] = {}
        self._is_changed = False

    @property
    def is_complete(self) -> bool:
        return len(self._records) == len(self.statement.links)

    def take(self, call: Call) -> Session:
        self._attached |= attached_to(call)
        is_last = len(self._records) + 1 == len(self.statement.links)
        caveat = self._check() if is_last else ""
        self._recall(call)
        self._returns.append(call.options.returns)
        if is_last:
            for record in self._records:
                record.caveat = caveat
            _latest[self._block.id] = self
            nesting.result_takers[:] = [_take_result]
            self._document.replaying(self._found)
            if "undone" not in self._block.fields:
                self.session._conversation.history.on_move.append(self._moved)
        return self.session

    def _check(self) -> str:
        """Raises if the code cannot work. Returns what a reader of the answer must know."""
        block, where = self._block, self._found.where()
        objects = self.session.workspace | self._attached
        try:
            shapes = dict(read_json(read_label("Columns", block.body) or "{}"))
        except (ValueError, TypeError):  # the user's edit, which may as well have deleted it
            shapes = {}
        lost, changed = compare(shapes, objects, "\n".join(block.body))
        if lost:
            raise DriftError(
                f"{where}: {'; '.join(lost)}, which this block uses. Edit the block, or ask again "
                "with `python -m peterlite run --write --replay record`."
            )
        if changed:
            warn(f"{where}: since this block was recorded, {'; '.join(changed)}.")
        for early in self._document.layout.between(self.statement, self._found):
            if early.chunk == self._found.chunk and not early.asks and early.may_use(self._names):
                warn(f"{early.where()} runs before the block below it has done its call's work.")
        if status := block.fields.get("status"):
            warn(f"{where}: this call did not finish ({status}); `run --write` tries it again.")
        if block.fields.get("gap") == "stopped":
            warn(f"{where}: this block lacks the work of a statement that was stopped partway.")
        start = f"This answer was recorded on {block.fields.get('date')} ({where}), and"
        if block.fields.get("data") == UNKNOWN:
            return f"{start} the data may have changed since."
        if names := changed_since(block.listed("data"), objects):
            return f"{start} the data has changed since: {', '.join(names)}. It may be untrue now."
        return f"{start} the code has been edited since." * block.is_edited

    def _recall(self, call: Call) -> None:
        turns, number, fields = self._block.turns(), len(self._records), self._block.fields
        lines = turns[number] if number < len(turns) else []
        status = fields.get("status", "idle") if number + 1 >= len(turns) else "idle"
        reason = read_label("Run", lines).rpartition(f"{status}: ")[2] * (status != "idle")
        text, model = read_label("Answer", lines), fields.get("model", "")
        self._records.append(
            recall(call, code=_code(lines), text=text, model=model, status=status, reason=reason)
        )

    def _turn_at(self, index: int) -> int:
        """Which call of a chain this line of the body belongs to."""
        begun = sum(line.startswith(TURN) for line in self._block.body[:index])
        return min(begun, len(self.statement.links) - 1)

    def take_result(self, value: Any, index: int) -> None:
        """`index` is the line of the body at which the running statement begins."""
        turn = self._turn_at(index)
        record, returns = self._records[turn], self._returns[turn]
        self._results_left[turn] -= 1
        try:
            record.value = returns.accept(value) if returns else value
        except Mismatch as problem:
            # Before the last one, the model was told of it and went on.
            if self._results_left[turn] <= 0 and record.status == "idle":
                where = self._found.where()
                raise DriftError(
                    f"{where}: this block's value no longer fits: {problem}."
                ) from None

    def _moved(self) -> None:
        """An undo that was added to the script after the block was recorded, or its redo."""
        block, document = self._block, self._document
        undone = [n for n, record in enumerate(self._records, 1) if not record.applied]
        is_needed = KEPT_SESSION in self._names or document.used_since(self.statement, self._names)
        is_written = document.may_write and not (block.is_edited or is_needed)
        if is_written and (undone or self._is_changed):
            encoding, body = document.layout.file.encoding, []
            for number, lines in enumerate(block.turns(), 1):
                body += turned_off(lines, encoding) if number in undone else lines
            fields = block.fields | {"undone": ",".join(map(str, undone))}
            document.put(self.statement, Block.sealed(block.id, fields, body))
        if undone and not self._is_changed and any(r.code for r in self._records):
            then = "It is commented out now: run again." if is_written else "Record it again."
            warn(f"{self._found.where()}: this block has run, and undo cannot take it back. {then}")
        self._is_changed = bool(undone)


def _code(lines: list[str]) -> str:
    """Without what we added."""
    text = "\n".join([*lines, ""])
    ours = {
        n for n, (column, said) in comments(text).items() if not column and RESERVED.match(said)
    }
    kept = [line for n, line in enumerate(lines, 1) if n not in ours and KEPT_SESSION not in line]
    return "\n".join(kept).strip("\n")


def _take_result(value: Any, caller: FrameType) -> None:
    """`peter.result` outside a run counts only while a block is running."""
    frame = hook.top_frame(caller)
    document = hook.document_of(frame) if frame else None
    statement = document.statement(frame) if document and frame else None
    if statement and statement.within and (replay := _latest.get(statement.within.block.id)):
        replay.take_result(value, statement.start - statement.within.start - 1)
