"""Undo and redo: move the conversation, restore the workspace, and say what was not restored."""

from __future__ import annotations

import datetime
from typing import NamedTuple

from .._core import extensions
from .._core.errors import UsageError, choose, expect
from .._workspace import ownership
from .._workspace.undo import Changes, Item, Move, Report, restore
from .._workspace.undo.report import NOT_RESTORED, failed
from .conversation import Conversation, Record

_REDO = "redo"
_PARTS = ("all", "conversation", "workspace")


class TurnEntry(NamedTuple):
    """One turn in `s.checkpoints`. `turn` is what `rewind` takes; None on an abandoned branch."""

    turn: int | None
    time: datetime.datetime
    prompt: str
    changes: Changes | None
    undone: bool


def checkpoints(conversation: Conversation) -> list[TurnEntry]:
    """List every turn, oldest first."""
    numbers = {record.id: n for n, record in enumerate(conversation.history.branch(), 1)}
    return [
        TurnEntry(
            numbers.get(record.id),
            datetime.datetime.fromtimestamp(record.facts["time"]).astimezone(),
            record.prompt,
            record.checkpoint.changes if record.checkpoint else None,
            not record.applied,
        )
        for record in conversation.history.records
    ]


def rewind(
    conversation: Conversation, turn: int, part: str, *, preview: bool, force: bool
) -> Report:
    """Go back to an earlier turn, and report what was restored."""
    expect("turn", turn, type(turn) is int, "a whole number")
    choose("part to restore", part, _PARTS)
    history, held, asked = conversation.history, conversation.unfinished_undo, (turn, part)
    if (force or conversation.can_retry) and held and held[0] == asked:
        # This finishes the undo that was just held back, rather than undoing one turn more.
        return _restore(conversation, held[1], asked, preview=preview, force=force)
    branch = history.branch()
    while turn < 0 and part == "workspace" and branch and not branch[-1].applied:
        branch.pop()  # so that repeating it goes further back
    kept = turn if turn >= 0 else len(branch) + turn
    if not 0 <= kept <= len(branch):
        raise UsageError(
            f"This session has {len(branch)} turns, so it cannot go to turn={turn}. "
            "-1 undoes the last, 0 undoes all, and k keeps the first k."
            if branch
            else "There is no turn to undo."
        )
    turns = [r for r in reversed(branch[kept:]) if r.applied and part != "conversation"]
    report = _restore(conversation, turns, asked, preview=preview, force=force)
    if not preview and branch[kept:]:
        last_kept = branch[kept - 1] if kept else None
        history.move(history.head if part == "workspace" else last_kept, turns, forward=False)
        conversation.follow_head()
        if part == "workspace":
            _tell(conversation, f"The user undid what turn {kept + 1} and later ones changed.")
        elif part == "conversation":
            _tell(conversation, "Later turns were dropped, but what they changed remains.")
    return report


def redo(conversation: Conversation, *, preview: bool, force: bool) -> Report:
    """Reverse the last undo, and report what was restored."""
    history, held = conversation.history, conversation.unfinished_undo
    if (force or conversation.can_retry) and held and held[0] == _REDO:
        return _restore(conversation, held[1], _REDO, preview=preview, force=force)
    if not history.undone:
        raise UsageError("There is nothing to redo: redo follows an undo, until a new turn.")
    head, turns = history.undone[-1]
    if not preview:
        conversation.undo_notes.clear()
    report = _restore(conversation, turns[::-1], _REDO, preview=preview, force=force)
    if not preview:
        history.move(head, turns, forward=True)
        conversation.follow_head()
    return report


def _restore(
    conversation: Conversation, turns: list[Record], asked: object, *, preview: bool, force: bool
) -> Report:
    kept = [record.checkpoint for record in turns if record.checkpoint]
    if conversation.forks and not preview:
        conversation.detach_forks([name for one in kept for name in one.changes.mutated])
    with extensions.using(conversation.options.extensions):
        report = restore(kept, move := Move(forward=asked == _REDO, force=force, preview=preview))
    for record in turns:
        if record.cut_off:
            why = "its process ended inside a call, whose changes are unknown"
        elif record.code and record.facts.get("inherited"):
            why = "it ran in the session that this one was forked or loaded from"
        elif record.code and not record.checkpoint:
            is_killed = record.status == "aborted"
            why = "its process ended first" if is_killed else "its code ran outside the gate"
            why += ", so nothing was kept"
        else:
            continue
        report.items.append(Item(repr(record.prompt[:40]), "turn", NOT_RESTORED, why))
    if not preview:
        conversation.unfinished_undo = (asked, turns) if move.can_force or move.can_retry else None
        conversation.can_retry = move.can_retry
        restored = (item.name for item in report.items if not failed(item))
        ownership.record_digests(conversation.workspace, None, restored)
        for record in turns:
            conversation.history.keep_checkpoint(record)
        if left := ", ".join(item.name for item in report.items if failed(item)):
            _tell(conversation, f"After an undo or redo, these were not restored: {left}.")
    return report


def _tell(conversation: Conversation, text: str) -> None:
    """Tell the model of a partial undo. After a whole one, it never sees the turn."""
    conversation.undo_notes.append(f"[undo] {text}")
