"""Decide whether a call in a document is replayed, recorded or refused, and record it."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import json
from types import FrameType, ModuleType
from typing import Any

from ..._agent.conversation import Record
from ..._agent.harness import Call, Harness, identity_of
from ..._agent.session import Internals, Session
from ..._analysis.names import Names
from ..._core.errors import ReplayError, warn
from ..._core.messages import Event
from ..._replay.active import mode_from_environment
from ..._system import secrets, terminal
from ..._system.secrets import redact_json
from . import hashes
from .block import escaped
from .formats import magic_text
from .hashes import attached_to
from .layout import Document, PlacedBlock, PlacedStatement, is_ask, prompt_of
from .rendering import Draft, given_digest
from .replaying import Replay
from .selecting import at_a_statement, objecting_to_copies


class Recording:
    """Makes a statement's calls for real, and writes their block under it."""

    def __init__(
        self,
        document: Document,
        statement: PlacedStatement,
        session: Session,
        given: str,
        is_stale: bool,
        has_unknown_prompt: bool,
    ) -> None:
        self.statement, self.session = statement, session
        self._document, self._given, self._id = document, given, document.id_for(statement)
        self._is_stale, self._has_unknown_prompt = is_stale, has_unknown_prompt
        self._records: list[Record] = []
        self._conversation = Internals(session).conversation
        self._inputs = hashes.InputHashes(session.workspace, self._conversation.history.head)
        self._written: list[str] = []
        self._was_undone, self._undo_obstacle = False, ""

    @property
    def is_complete(self) -> bool:
        """Tell whether every call of the statement has been made."""
        return len(self._records) == len(self.statement.links)

    @property
    def _touched(self) -> set[str]:
        changes = (step.changes for record in self._records for step in record.code_steps)
        return {name for kinds in changes for names in kinds.values() for name in names}

    def take(self, call: Call) -> Session:
        """Make one call, noting what it reads. After the last one, write the block."""
        history, inputs = self._conversation.history, self._conversation.inputs
        inputs.always_watch = True
        known = len(history.records)
        self._inputs.attach(attached_to(call), self._touched, call.options.extensions)

        def note_record() -> Record | None:
            """Keep and return the call's own turn, once it has begun."""
            record = history.records[known] if len(history.records) > known else None
            if record and record not in self._records:
                self._records.append(record)
            return record

        def note_reads(event: Event) -> None:
            record, tool = note_record(), event.call
            if not (record and tool and tool.name == "python"):
                return
            if event.type == "tool_start" and isinstance(code := tool.arguments.get("code"), str):
                self._inputs.read_code(code, self._touched)
                self._inputs.read_paths(code, inputs.reads.files_made())
            elif event.type == "tool_end" and record.code_steps:
                self._inputs.read_imports(at_a_statement(record.code_steps[-1]))

        stop_listening = self.session.on("*", note_reads)
        has_failed = True
        try:
            with objecting_to_copies(self._conversation, is_recording=True):
                session = call.run()
            has_failed = False
            return session
        finally:
            stop_listening()
            record = note_record()
            self._inputs.opened(inputs.reads)
            if record and record.reply and not record.code:
                self._inputs.read_words(f"{record.prompt} {record.reply.text}", self._touched)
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
        if self._conversation.history.head is self._records[-1]:
            self._inputs.opened(self._conversation.inputs.reads)
            self._write()

    def _write(self) -> None:
        document, encoding = self._document, self._document.layout.file.encoding
        draft = Draft(self.statement, self.session, self._records, encoding, self._inputs)
        draft.obstacle = (
            draft.obstacle
            or self._chain_obstacle(draft.touched)
            or self._undo_obstacle
            or document.obstacle(self.statement, draft.touched)
        )
        if not (document.may_write and (self._written or self._is_worth_writing(draft))):
            return
        shapes = json.dumps(redact_json(self._inputs.shapes), ensure_ascii=False)
        footer = [f"## Columns: {escaped(shapes, encoding)}"] if self._inputs.shapes else []
        data = hashes.to_field(self._inputs.hashes)
        block = draft.block(self._id, {"given": self._given, "data": data}, footer)
        if not draft.obstacle:
            self._conversation.inputs.disown()
            self._conversation.process_state.hand_over()  # as the block will from now on
            hashes.note_turns(self._records, block, self._inputs.hashes)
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
            if not (isinstance(node, ast.Name) and name in self._inputs.before)
        }
        if self._has_unknown_prompt or needed & touched:
            return "a later call in its chain depends on an earlier one"
        return None


def make_call(call: Call, document: Document, frame: FrameType) -> Session:
    """Make a call in a document: replay its block, record one, or just run it."""
    statement = document.statement(frame)
    if statement and document.runs_in_order:
        _require_order(document, statement)
    chain = document.chain
    if not (chain and chain.statement is statement and chain.session is call.session):
        chain = _begin(call, document, statement, frame) if statement else None
    if not isinstance(chain, Replay):
        document.asking(statement)
    if chain is None:
        # Its cassette may hold a request to derive copied values.
        with objecting_to_copies(Internals(call.session).conversation, is_recording=False):
            return call.run()
    document.chain = None
    with _shown(call) if isinstance(chain, Replay) else contextlib.nullcontext():
        session: Session = chain.take(call)
    document.chain = None if chain.is_complete else chain
    return session


def _shown(call: Call) -> contextlib.AbstractContextManager[object]:
    """Let a notebook show an answer that comes from a block, as it does any other."""
    front = None if call.options.on_event else terminal.front()
    return front.watch(call.session) if front else contextlib.nullcontext()


def _begin(
    call: Call, document: Document, statement: PlacedStatement, frame: FrameType
) -> Recording | Replay | None:
    found = statement.found
    has_code = found is not None and found.block.kind == "code"
    is_direct = frame is call.caller and _literal_prompt(statement) in (None, call.prompt)
    if not (is_direct and _is_recordable(call, statement)):
        if found and has_code and (found.is_stale or is_direct) and found not in document.skipped:
            drop_block(document, found)
        return None
    secrets.remember_environment()
    attached = attached_to(call)
    prompts = [call.prompt, *(_later_prompt(link, frame) for link in statement.links[1:])]
    given = given_digest(prompts, identity_of(call.harness), call.options.system, list(attached))
    is_stale = bool(found and (found.is_stale or found.block.fields.get("given") != given))
    if found is None:
        _require_no_stray(document, statement)
    elif has_code and is_stale:
        _skip_stale(document, found, "its prompt, objects or harness changed")
    elif has_code and _should_record_again(document, found):
        document.skipped.add(found)
    elif has_code:
        return Replay(document, found, call.session)
    if not document.may_write:
        return None
    return Recording(document, statement, call.session, given, is_stale, None in prompts)


def _require_order(document: Document, statement: PlacedStatement) -> None:
    """Refuse a call that would come on top of old code, or ahead of an earlier call's code."""
    document.layout.require_no_duplicate()
    drop_obsolete(document, statement)
    for found in document.layout.blocks:
        if not found.owner or found in document.skipped or found.block.kind != "code":
            continue
        if found.owner.is_above(statement) and statement.is_above(found):
            raise ReplayError(
                f"{statement.where()}: this call stands between an earlier call and its block. "
                "Move it below the block."
            )


def drop_obsolete(document: Document, running: PlacedStatement | None) -> None:
    """Drop the blocks above this statement whose calls have moved into a function or a loop."""
    if running is None or not document.runs_in_order:
        return
    for found in document.layout.blocks:
        if found.is_above(running) and found.is_obsolete and found not in document.skipped:
            drop_block(document, found)


def drop_block(document: Document, found: PlacedBlock) -> None:
    """Keep a block from running, and delete it if the file may be written."""
    _skip_stale(document, found, "its statement can no longer have one")
    if document.may_write and found.owner:
        document.put(found.owner, None)


def _skip_stale(document: Document, found: PlacedBlock, why: str) -> None:
    """Skip a stale block, or raise if its call may not be made again."""
    if found.block.is_edited and not document.overwrites:
        raise ReplayError(
            f"{found.where()}: this block is stale, since {why}. You have edited it, so it is "
            "kept. Put the call back as it was, or delete the block, or replace it: "
            + document.command("--overwrite")
        )
    require_renewable(document, found, why, can_skip=document.can_skip(found))
    document.skipped.add(found)


def require_renewable(document: Document, found: PlacedBlock, why: str, *, can_skip: bool) -> None:
    """Refuse the call of a stale block, unless this run may ask a model in its place."""
    is_offline = mode_from_environment() == "replay" and not document.may_write
    if is_offline or not can_skip:
        raise ReplayError(
            f"{found.where()}: this block is stale, since {why}. Delete it, or record it again: "
            + document.command("--write")
        )


def _should_record_again(document: Document, found: PlacedBlock) -> bool:
    """Tell whether a block that is not stale is to be recorded again all the same."""
    if found.block.is_edited:
        if document.asks_again and not document.overwrites:
            warn(f"{found.where()}: you edited this block, so it runs. --overwrite replaces it.")
        return document.overwrites
    if mode_from_environment() == "record" and not document.is_driven:
        warn(f"{found.where()}: this block runs; only `peterlite run --replay record` asks again.")
    can_retry = document.may_write and mode_from_environment() != "replay"
    has_failed = "status" in found.block.fields
    return document.asks_again or (has_failed and can_retry and document.can_skip(found))


def _require_no_stray(document: Document, statement: PlacedStatement) -> None:
    """Refuse a call with no block while a block with no call may belong to it."""
    blocks = document.layout.blocks
    following = next((found for found in blocks if statement.is_above(found)), None)
    for found in blocks:
        is_its = found is following or found.block.fields.get("call") == statement.signature
        if is_its and found.owner is None and found.block.kind == "code":
            raise ReplayError(
                f"{found.where()}: this block has no call, and the call at {statement.where()} has "
                "no block. Move it under its call, or delete it, or keep its code by deleting its "
                "two marker lines."
            )


def _is_recordable(call: Call, statement: PlacedStatement) -> bool:
    """Tell whether the statement is just this call, so that a block could replace it."""
    links, scope = statement.links, call.caller.f_globals
    if not links or statement.within or call.session.workspace is not scope:
        return False
    if not call.options.run or call.options.background:
        return False
    inner = [node for node in ast.walk(statement.node) if isinstance(node, ast.Call)]
    if any(_calls_an_agent(node, scope) for node in inner if node not in links):
        return False
    return _calls_an_agent(links[0], scope) or _literal_prompt(statement) == call.prompt


def _literal_prompt(statement: PlacedStatement) -> object:
    """Return the literal prompt, which tells the statement's call from an argument's."""
    node = prompt_of(statement.links[0]) if statement.links else None
    return node.value if isinstance(node, ast.Constant) else None


def _calls_an_agent(node: ast.Call, scope: dict[str, Any]) -> bool:
    function = resolved(node.func, scope)
    function = function.func if isinstance(function, functools.partial) else function
    return is_ask(node.func) or isinstance(function, Harness) or bool(magic_text(node))


def resolved(node: ast.expr, scope: dict[str, Any]) -> object:
    """Return what a dotted name stands for, without running the user's code."""
    if isinstance(node, ast.Attribute):
        owner = resolved(node.value, scope)
        lookup = getattr if isinstance(owner, ModuleType) else inspect.getattr_static
        return lookup(owner, node.attr, None)
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _later_prompt(link: ast.Call, frame: FrameType) -> object:
    """Return the prompt of a later call in a chain, or None if only running would tell."""
    node = prompt_of(link)
    if node is None or any(isinstance(n, ast.Call | ast.NamedExpr) for n in ast.walk(node)):
        return None
    try:
        return eval(compile(ast.Expression(node), "<prompt>", "eval"), frame.f_globals)
    except Exception:
        return None
