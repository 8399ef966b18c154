"""Commands that move through the history, to another session, or into a file."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from ...._agent import store
from ...._agent.conversation import Conversation
from ...._agent.session import Internals, Session, alive
from ...._core.errors import UsageError, choose
from ...._system.keys import CONTEXTS
from ...rendering.text import counted, shortened
from .showing import checkpoints, recap

if TYPE_CHECKING:
    from ..console import Console

MOVES = ("force", "preview")
_PARTS = ("conversation", "workspace")
_LISTED_SESSIONS = 15


def compact(console: Console, text: str) -> None:
    """Summarise the history."""
    console.work(console.session.compact)


def undo(console: Console, text: str) -> None:
    """Undo the last turn."""
    _move(console, "undo", console.session.undo, text.split(), _PARTS)


def redo(console: Console, text: str) -> None:
    """Redo the last turn that was undone."""
    _move(console, "redo", console.session.redo, text.split(), ())


def rewind(console: Console, text: str) -> None:
    """Keep the first N turns, or list the turns if no number is given."""
    turn, *words = text.split() or [""]
    if not turn.removeprefix("-").isdecimal():
        checkpoints(console, "")
        console.say("/rewind N keeps the first N turns, and /rewind 0 none.", "dim")
        return
    _move(console, f"rewind {turn}", partial(console.session.rewind, int(turn)), words, _PARTS)


def retry(console: Console, text: str) -> None:
    """Undo the last turn, and send its prompt again."""
    if text:
        choose("word", text.lstrip("-"), ("force",))
    console.send_again(force=bool(text))


def fork(console: Console, text: str) -> None:
    """Switch to a fork of the session."""
    original = console.session
    own, notes = console.own_code, console.conversation.notes
    _leave_for(console, original.fork(), "Forked: what the agent changes now stays in the fork.")
    console.conversation.notes = list(notes)
    kept = [0, *(record.id for record in Internals(original).conversation.history.branch())]
    for number, code in sorted(own.items()):  # the fork has no undone turns
        console.own_code.setdefault(sum(n <= number for n in kept) - 1, []).extend(code)


def clear(console: Console, text: str) -> None:
    """Start a new conversation on the same variables."""
    old = console.conversation
    new = Conversation(old.options, old.overlay or old.workspace, old.peter)
    new.schema_filter = old.schema_filter
    _leave_for(console, Session(new), "This is a new conversation. Your variables remain.")


def resume(console: Console, id: str) -> None:
    """List the sessions, or switch to one."""
    if not id:
        found = store.sessions()[:_LISTED_SESSIONS]
        console.tabulate((x.id, f"{x.time:%d %b %H:%M}  {shortened(x.prompt, 45)}") for x in found)
        console.say("/resume ID switches to one." if found else "No sessions yet.", "dim")
        return
    if any(name.startswith(id) for name in list(alive)):
        session = store.resume(id)
    else:  # it is stored, and goes on under what this console was given
        ours = console.conversation.options
        kept = {name: getattr(ours, name) for name in ("mode", "approve", "extensions")}
        session = store.resume(id, console.session.workspace, **kept)
        theirs = Internals(session).conversation.options
        theirs.tools, theirs.budget = ours.tools, ours.budget
        theirs.context = min(ours.context, theirs.context, key=CONTEXTS.index)
        if theirs.model.name == "default":
            theirs.model = ours.model
    _leave_for(console, session, f"Resumed {session.id}.")
    recap(console)


def doc(console: Console, name: str) -> None:
    """Start or stop keeping the session in a script."""
    from ..saving import Script

    script = console.script
    if name and name != "off":
        script = console.script = Script(name.strip("\"'"), console.session, console.own_code)
    if script is None:
        console.say("Nothing is being saved. /doc FILE.py keeps this session in a new script.")
    elif name == "off":
        console.script = None
        console.say(f"{script.path.name} is no longer updated.")
    else:
        console.say(f"{script.path.name} holds this session, and follows it until /doc off.")


def export(console: Console, name: str) -> None:
    """Write the session's code as plain Python."""
    from .. import saving

    if not name:
        raise UsageError("Name a new file: /export analysis.py")
    path = saving.export(name.strip("\"'"), console.session, console.own_code)
    console.say(f"Wrote {path}, which needs no peterlite.")


def leave(console: Console, text: str) -> None:
    """Leave the console."""
    console.is_over = True


def _move(console: Console, name: str, move: Any, words: list[str], parts: tuple[str, ...]) -> None:
    options: dict[str, Any] = {}
    for typed in words:
        word = choose("word", typed.lstrip("-"), (*MOVES, *parts))
        if word in parts:
            options["restore"] = word
        else:
            options[word] = True
    report = move(**options)
    told = repr(report).replace("force=True", f"/{name} force")
    console.say(told, "" if report.complete else "warn")
    if not report.preview:
        console.say(f"The conversation has {counted(console.session.turns, 'turn')}.", "dim")


def _leave_for(console: Console, session: Session, news: str) -> None:
    left = console.session
    console.switch_to(session)
    console.say(news)
    if left.turns and left is not session:
        console.say(f"/resume {left.id} goes back.", "dim")
    if console.script and console.script.session is not session:
        doc(console, "off")
