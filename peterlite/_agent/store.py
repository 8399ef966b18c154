"""Find sessions again: those alive in this process, and those stored in the project."""

from __future__ import annotations

import datetime
import sys
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from .._core.errors import PeterError, UsageError, expect
from .._system import places
from .._workspace.caller import default_workspace
from .._workspace.undo import Checkpoint
from . import journal
from .conversation import Conversation, History
from .harness import peter
from .options import Options
from .session import Session, alive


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
            found[path.stem] = _listing(path.stem, journal.load(path)[0], path)
        except PeterError as error:
            found[path.stem] = Listing(
                path.stem, journal.when(path.stat().st_mtime), 0, "damaged", str(error), path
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
    history, checkpoints, size = journal.load(stored[id])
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
        conversation.unfinished_undo, conversation.can_retry = ((-1, "all"), undone), True
    journal.prepare_loaded(conversation)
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
    is_start_of_header = b'{"format"'.startswith(line[:9])
    return line.endswith(b"\n") or not is_start_of_header


def _listing(id: str, history: History, path: Path | None) -> Listing:
    records, head = history.records, history.head
    time = path.stat().st_mtime if path and not records else 0
    if records:
        time = records[-1].facts["time"]
    prompt = records[0].prompt if records else ""
    return Listing(
        id, journal.when(time), len(history.branch()), head.status if head else "idle", prompt, path
    )
