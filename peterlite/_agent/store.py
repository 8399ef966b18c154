"""Find sessions again: those alive in this process, and those stored in the project."""

from __future__ import annotations

import datetime
import sys
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from .._core.errors import PeterError, UsageError, expect
from .._core.messages import Message, Reply, Usage, unanswered
from .._system import places
from .._tools.python import CodeStep
from .._workspace.introspection import default_workspace
from .._workspace.undo import Checkpoint
from . import journal
from .conversation import Conversation, History
from .harness import peter
from .options import Options
from .session import Session, alive

_CUT_OFF = (
    "The process ended during this call, so its outcome is unknown. It has not been run again: "
    "check what took effect."
)
_TYPES = {"objects": list, "place": int} | dict.fromkeys(("status", "reason", "text", "code"), str)
# What a line of the wrong shape can raise on its way into a history.
_MISFITS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    AssertionError,
    OverflowError,
    OSError,
)


class Listing(NamedTuple):
    """One row of `sessions()`. If `status` is `damaged`, `prompt` says why."""

    id: str
    time: datetime.datetime
    turns: int
    status: str
    prompt: str
    path: Path | None


def sessions() -> list[Listing]:
    """List the project's stored sessions and those alive in this process, newest first."""
    found = {}
    for path in _stored():
        try:
            found[path.stem] = _listing(path.stem, _load(path)[0], path)
        except PeterError as error:
            found[path.stem] = Listing(
                path.stem, _when(path.stat().st_mtime), 0, "damaged", str(error), path
            )
    for session in list(alive.values()):
        history = session._conversation.history
        if history.records:
            file = history.journal.path if history.journal else None
            found[session.id] = _listing(session.id, history, file)._replace(status=session.status)
    return sorted(found.values(), key=lambda listing: listing.time, reverse=True)


def resume(id: str, workspace: dict[str, Any] | None = None, **options: Any) -> Session:
    """Return a session by its id, or the start of it. Takes the options of `peter()`."""
    return _resume(id, workspace, options, sys._getframe(1))


def last() -> Session | None:
    """Return the session that ran last in this process, or else the project's newest."""
    if living := [s for s in alive.values() if s._conversation.history.records]:
        return max(living[::-1], key=lambda s: s._conversation.history.records[-1].facts["time"])
    newest = max(_stored(), key=lambda path: path.stat().st_mtime_ns, default=None)
    return _resume(newest.stem, None, {}, sys._getframe(1)) if newest else None


def _resume(
    id: str, workspace: dict[str, Any] | None, given: dict[str, Any], caller: FrameType
) -> Session:
    expect("A session's id", id, isinstance(id, str) and id != "", "a string from sessions()")
    stored = {path.stem: path for path in _stored()}
    fitting = [name for name in {*stored, *alive} if name.startswith(id)]
    if len(fitting) != 1:
        raise UsageError(
            f"{'Several sessions fit' if fitting else 'No session has'} the id {id!r}. sessions() "
            "lists them. They outlive their process only in a project made with init()."
        )
    id, living = fitting[0], alive.get(fitting[0])
    if living and (id not in stored or workspace is None or workspace is living.workspace):
        if workspace is not None and workspace is not living.workspace:
            raise UsageError("That session is in memory only, and keeps its workspace.")
        living._conversation.options = living._conversation.options.updated(given)
        return living
    history, checkpoints, size = _load(stored[id])
    facts = history.records[-1].facts if history.records else {}
    options = Options().resumed(facts).updated({**given, "workspace": workspace})
    conversation = Conversation(options, default_workspace(caller), peter, history=history)
    history.journal = journal.Journal(stored[id], None, size)
    history.journal.reopen()
    for record in history.records:
        if record.id in checkpoints:
            data, *later = checkpoints[record.id]
            record.checkpoint = Checkpoint.from_stored(
                data, conversation.workspace, later=later, **conversation.undo_places
            )
    undone = history.undone[-1][1] if history.undone else []
    if any(record.checkpoint and record.checkpoint.is_unfinished for record in undone):
        conversation.held_back, conversation.can_retry = ((-1, "all"), undone), True
    _close_cut_turn(history)
    conversation.notes.append(_missing_note(history, conversation.workspace))
    conversation.follow_head()
    session = Session(conversation, id)
    session._keep()
    return session


def _stored() -> list[Path]:
    """List the session files. One whose process died within its first line is left out."""
    folder = places.project_folder()
    found = folder.glob("sessions/*.jsonl") if folder else ()
    return [path for path in found if path.is_file() and _has_a_line(path)]


def _has_a_line(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            line = file.readline(4096)
    except OSError:
        return True  # reading it will say what is wrong
    return line.endswith(b"\n") or not b'{"format"'.startswith(line[:9])


def _load(path: Path) -> tuple[History, dict[int, Any], int]:
    """Read a file's history, each turn's checkpoint, and the size of its whole lines."""
    history, checkpoints = History(), {}
    entries, size = journal.read(path)
    for number, fields in entries:
        try:
            kind = fields.pop("type")
            if kind == "checkpoint":
                checkpoints[fields["turn"]] = [fields["stored"]]
            elif kind == "file":
                checkpoints.setdefault(fields["turn"], [None]).append(fields)
            else:
                _apply(history, kind, fields)
        except _MISFITS as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else "it does not fit"
            raise journal.damaged(path, number, problem) from None
    return history, checkpoints, size


def _apply(history: History, kind: str, fields: dict[str, Any]) -> None:
    if not all(isinstance(value, _TYPES.get(name, object)) for name, value in fields.items()):
        raise TypeError
    listed = (fields.get("objects", ()), *fields.get("changes", {}).values())
    if not all(type(name) is str for names in listed for name in names):
        raise TypeError
    if kind in ("summary", "status") and "usage" in fields:  # with sub-agents and compactions
        history.usage = Usage(**fields["usage"])
    if kind == "turn":
        history.begin(
            str(fields.pop("prompt")), **fields | {"time": _when(fields["time"]).timestamp()}
        )
    elif kind == "message":
        item = journal.decode(fields)
        waiting = unanswered(history.context)
        if getattr(item, "call_id", None) != (waiting[0].id if waiting else None):
            raise ValueError  # a line is missing, and no provider would accept the history
        history.add(item)
        if isinstance(item, Reply):
            history.usage += item.usage
    elif kind in ("step", "steer"):
        history.add_step(CodeStep(**fields) if kind == "step" else fields["text"])
    elif kind == "summary":
        history.summarise(fields["text"], fields["place"])
    elif kind == "status":
        history._record.unmet = list(fields.get("unmet", ()))
        history._record.unverified = list(fields.get("unverified", ()))
        history.mark(fields["status"], fields["reason"])
        history._record.cut_off |= fields["reason"] == _CUT_OFF
    elif kind == "move":
        head, *turns = (n and history.records[n - 1] for n in (fields["head"], *fields["turns"]))
        history.move(head, turns, forward=fields["forward"])
    else:
        raise ValueError


def _close_cut_turn(history: History) -> None:
    record, calls = history.head, unanswered(history.context)
    if record is None or not (calls or record.status in ("running", "blocked")):
        return
    was_running = record.status == "running"
    record.cut_off |= was_running and bool(calls)
    if record.cut_off:  # marked first, so that a second crash cannot lose it
        history.mark("aborted", _CUT_OFF)
    for place, call in enumerate(calls):
        why = _CUT_OFF if record.cut_off and not place else "Not run: the process ended first."
        history.add(Message("tool", why, call_id=call.id, is_error=True))
    if not record.cut_off:
        history.mark("aborted", "The process ended before the turn did.")


def _missing_note(history: History, workspace: dict[str, Any]) -> str:
    gone = [name for name in history.names() if name not in workspace]
    return "This session was resumed in a new process, so variables may have changed." + (
        f" These no longer exist: {', '.join(gone)}." if gone else ""
    )


def _listing(id: str, history: History, path: Path | None) -> Listing:
    records, head = history.records, history.head
    time = path.stat().st_mtime if path and not records else 0
    if records:
        time = records[-1].facts["time"]
    prompt = records[0].prompt if records else ""
    return Listing(
        id, _when(time), len(history.branch()), head.status if head else "idle", prompt, path
    )


def _when(seconds: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(seconds).astimezone()
