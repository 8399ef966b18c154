"""Make a statement's calls for real, and write what came of them under it."""

from __future__ import annotations

import ast
import json

from ..._agent.call import Call
from ..._agent.history import Record
from ..._agent.session import Session
from ..._analysis.names import Names
from ..._core.events import Event
from ..._system.secrets import redact_json
from ..._tools.python import Step
from . import basis, hook
from .block import escaped
from .composing import Draft
from .layout import Statement
from .shapes import attached_to
from .steering import steering
from .writing import Document


class Recording:
    """Makes a statement's calls for real, and writes their block under it."""

    def __init__(
        self,
        document: Document,
        statement: Statement,
        session: Session,
        given: str,
        is_stale: bool,
        is_unforeseen: bool,
    ) -> None:
        self.statement, self.session = statement, session
        self._document, self._given, self._id = document, given, document.id_for(statement)
        self._is_stale, self._is_unforeseen = is_stale, is_unforeseen
        self._records: list[Record] = []
        self._seen = basis.Seen(session.workspace, session._conversation.history.head)
        self._written: list[str] = []
        self._was_undone, self._undo_obstacle = False, ""

    @property
    def is_complete(self) -> bool:
        """Tell whether every call of the statement has been made."""
        return len(self._records) == len(self.statement.links)

    @property
    def _touched(self) -> set[str]:
        steps = (step for record in self._records for step in record.steps)
        changes = (step.changes for step in steps if isinstance(step, Step))
        return {name for kinds in changes for names in kinds.values() for name in names}

    def take(self, call: Call) -> Session:
        """Make one call, noting what it reads. After the last one, write the block."""
        history, inputs = self.session._conversation.history, self.session._conversation.inputs
        inputs.always_watch = True
        known = len(history.records)
        self._seen.attach(attached_to(call), self._touched, call.options.extensions)
        for path in hook.mentioned.get(call, ()):
            self._seen.read_file(path)

        def note_record(_: object = None) -> None:
            self._records += [r for r in history.records[known:][:1] if r not in self._records]

        def note_reads(event: Event) -> None:
            note_record()
            name, given = (event.call.name, event.call.arguments) if event.call else ("", {})
            if name == "python" and isinstance(given.get("code"), str):
                self._seen.read_code(given["code"], self._touched)
            elif name == "read" and isinstance(given.get("path"), str):
                self._seen.read_file(given["path"])
            elif name == "write" and isinstance(given.get("path"), str):
                self._seen.replace_file(given["path"])

        stop_listening = self.session.on("tool_start", note_reads)
        has_failed = True
        try:
            with steering(self.session._conversation, is_recording=True):
                session = call.run()
            has_failed = False
            return session
        finally:
            stop_listening()
            note_record()
            self._seen.opened(inputs.reads)
            for record in history.records[known:][:1]:
                if record.reply and not record.code:
                    self._seen.read_words(f"{record.prompt} {record.reply.text}", self._touched)
            if self._records and (has_failed or self.is_complete):
                self._write()
                history.on_move.append(self._after_undo)
                self.session.on("turn_end", self._after_turn)

    def _after_undo(self) -> None:
        """Rewrite the block. If the script used its results meanwhile, it is only shown."""
        is_undone = not all(record.applied for record in self._records)
        if (is_undone or self._was_undone) and self._document.used_since(
            self.statement, self._touched
        ):
            self._undo_obstacle = "the script may use its results before it undoes them"
        self._was_undone = is_undone
        self._write()

    def _after_turn(self, _: Event) -> None:
        """Rewrite the block when a turn that waited for approval has finished."""
        if self.session._conversation.history.head is self._records[-1]:
            self._seen.opened(self.session._conversation.inputs.reads)
            self._write()

    def _write(self) -> None:
        document, encoding = self._document, self._document.layout.file.encoding
        draft = Draft(
            self.statement, self.session, self._records, encoding, self._seen.has_unreadable
        )
        draft.obstacle = (
            draft.obstacle
            or self._chain_obstacle(draft.touched)
            or self._undo_obstacle
            or document.obstacle(self.statement, draft.touched)
        )
        if not (document.may_write and (self._written or self._is_worth_writing(draft))):
            return
        shapes = json.dumps(redact_json(self._seen.shapes), ensure_ascii=False)
        footer = [f"## Columns: {escaped(shapes, encoding)}"] if self._seen.shapes else []
        data = basis.to_field(self._seen.hashes)
        block = draft.block(self._id, {"given": self._given, "data": data}, footer)
        if not draft.obstacle:
            self.session._conversation.inputs.disown()
            basis.note_turns(self._records, block, self._seen.hashes)
        if block.lines() != self._written:
            self._written = block.lines()
            document.put(self.statement, block)

    def _is_worth_writing(self, draft: Draft) -> bool:
        old, last = self.statement.found, self._records[-1]
        if old and old.block.is_edited and not self._document.overwrites:
            return False
        if last.status != "idle":  # a failure never takes the place of a block that works
            return draft.has_code and (not old or self._is_stale or "status" in old.block.fields)
        is_same = old and old.block.kind == "shown" and "status" not in old.block.fields
        return self._is_stale or not (is_same and draft.obstacle and self.session.replayed)

    def _chain_obstacle(self, touched: set[str]) -> str | None:
        """Say why a chain cannot be a block: a replay evaluates all its arguments first."""
        later = self.statement.links[1:]
        arguments = [a for link in later for a in [*link.args, *(k.value for k in link.keywords)]]
        needed = {
            name
            for node in arguments
            for name in Names(node).read
            if not (isinstance(node, ast.Name) and name in self._seen.before)
        }
        if self._is_unforeseen or needed & touched:
            return "a later call in its chain depends on an earlier one"
        return None
