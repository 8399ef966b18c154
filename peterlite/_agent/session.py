"""A session: asking it, reading its results and undoing its turns."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from collections.abc import Coroutine, Iterator
from typing import TYPE_CHECKING, Any

from .. import _optional
from .._core.errors import (
    DriftError,
    PeterError,
    UsageError,
    choose,
    unknown,
)
from .._core.messages import Message, Reply, Usage
from .._core.model import Meter
from .._system import settings
from .._workspace.caller import default_workspace
from .._workspace.overlay import Overlay
from .._workspace.undo import Changes, Checkpoint, Report
from .conversation import Conversation
from .options import Options
from .run_control import RunControl
from .specs import Listeners
from .turn import Turn

if TYPE_CHECKING:
    from .._workspace.figures import Figure
    from .harness import Harness
    from .rewind import TurnEntry

alive: weakref.WeakValueDictionary[str, Session] = weakref.WeakValueDictionary()


class Session(RunControl):
    """A conversation on a workspace. `status` says how its last run ended, and `reason` why."""

    def __init__(self, conversation: Conversation, id: str | None = None) -> None:
        super().__init__(conversation)
        self.id = id or os.urandom(6).hex()

    @property
    def text(self) -> str:
        """The model's last words in the last turn. Raises if they were written for other data."""
        if self._outdated:
            with self._on_errors():
                raise DriftError(self._outdated)
        return self._reply.text if self._reply else ""

    @property
    def value(self) -> Any:
        """The object given to `peter.result` in the last turn, or None.

        For a team or a fan-out it is a dict by child, and raises if a part of that is missing.
        """
        head = self._conversation.history.head
        if head and head.incomplete:
            with self._on_errors():
                raise PeterError(head.incomplete)
        return head.value if head else None

    @property
    def unmet(self) -> list[str]:
        """The ids of the harness's `require` rules that the last turn did not meet."""
        head = self._conversation.history.head
        return list(head.unmet) if head else []

    @property
    def unverified(self) -> list[str]:
        """The numbers in `text`, as written, that no prompt, output or variable supports."""
        head = self._conversation.history.head
        return list(head.unverified) if head else []

    @property
    def turns(self) -> int:
        """The number of turns, less undone ones."""
        return len(self._conversation.history.branch())

    @property
    def replayed(self) -> bool:
        """Whether the last answer came from a recording."""
        return bool(self._reply and self._reply.replayed)

    @property
    def model(self) -> str:
        """The name of the model that answered last, or that will be asked."""
        return self._reply.model if self._reply else self._conversation.options.model.name

    @property
    def mode(self) -> str:
        """The permission mode."""
        return self._conversation.options.mode

    @property
    def messages(self) -> list[Message]:
        """The whole conversation, also where the model is sent a summary instead."""
        return [m for record in self._conversation.history.branch() for m in record.messages]

    @property
    def workspace(self) -> dict[str, Any]:
        """The dict in which the agent's code runs."""
        return self._conversation.workspace

    @property
    def usage(self) -> Usage:
        """The requests, tokens and cost so far."""
        return self._conversation.history.usage

    def usage_by(self, what: str) -> dict[str, Usage]:
        """Break down what this process has spent on the session, by "agent" or by "model"."""
        place = ("agent", "model").index(choose("breakdown", what, ("agent", "model")))
        found: dict[str, Usage] = {}
        for key, usage in list(self._conversation.spent.items()):
            found[key[place]] = found.get(key[place], Usage()) + usage
        return found

    @property
    def code(self) -> str:
        """The code that ran, less undone turns. Of a step that failed, the part before that."""
        records = self._conversation.history.records
        return "\n\n".join(code for record in records if record.applied for code in record.code)

    @property
    def changes(self) -> Changes:
        """What the last turn was seen to do."""
        head = self._conversation.history.head
        kept = head.checkpoint if head else None
        changes = (kept or Checkpoint({}, **self._conversation.undo_places)).changes
        if head and not kept and head.code:
            why = "no receipt was kept of it"  # as of a block, which runs outside the gate
            if head.facts.get("inherited"):
                why = "its receipt stayed with the session that ran it"
            changes.add_unchecked("the turn", why)
        return changes

    @property
    def figures(self) -> list[Figure]:
        """The figures that the last turn drew. Each shows in a notebook, and has `save(path)`."""
        head = self._conversation.history.head
        if head and head.find_figures and not head.figures:
            head.figures = head.find_figures()
        return list(head.figures) if head else []

    @property
    def children(self) -> dict[Any, Session]:
        """The members of the latest team or fan-out, in task order."""
        return dict(self._children)

    @property
    def _children(self) -> dict[Any, Session]:
        records = reversed(self._conversation.history.branch())
        return next((record.children for record in records if record.is_team), {})

    @property
    def errors(self) -> dict[Any, BaseException]:
        """The error of each member that failed."""
        return {key: child._error for key, child in self.children.items() if child._error}

    _error: BaseException | None = None  # as a member

    def __getitem__(self, key: Any) -> Session:
        if key in (children := self._children):
            return children[key]
        if type(key) is int and -len(children) <= key < len(children):
            return list(children.values())[key]
        for child in (child for name, child in children.items() if str(name) == key):
            return child  # as its heading spells it
        raise KeyError(unknown("member", key, map(str, list(children)[:30])))

    __iter__ = None  # or Python would iterate through __getitem__

    def ask(self, prompt: str, *objects: object, **options: Any) -> Session:
        """Go on with another prompt. Takes the options of `peter()`, and returns this session."""
        harness: Harness = self._conversation.peter
        return harness._follow_up(self, prompt, objects, options, sys._getframe(1)).make()

    def ask_async(
        self, prompt: str, *objects: object, **options: Any
    ) -> Coroutine[Any, Any, Session]:
        """Like `ask`, but awaited, so that the event loop goes on meanwhile."""
        harness: Harness = self._conversation.peter
        return harness._follow_up(self, prompt, objects, options, sys._getframe(1)).make_async()

    def dumps(self) -> str:
        """Return the conversation as text, for `Session.loads`. It holds no objects or files."""
        from .journal import dumps

        with self._alone():
            return dumps(self.id, self._conversation.options.stored(), self._conversation.history)

    @staticmethod
    def loads(text: str, workspace: dict[str, Any] | None = None, **options: Any) -> Session:
        """Go on with a conversation from `dumps`. Takes the options of `peter()`; nothing runs."""
        from .. import peter
        from . import journal

        id, stored, history = journal.loads(text)
        chosen = Options().resumed(stored).updated({**options, "workspace": workspace})
        shared = default_workspace(sys._getframe(1))
        conversation = Conversation(chosen, shared, peter, history=history)
        conversation.folder = None  # the host stores it, not the project
        journal.prepare_loaded(conversation)
        return Session(conversation, id)

    @property
    def checkpoints(self) -> list[TurnEntry]:
        """Every turn, oldest first, with what it changed."""
        from .rewind import checkpoints

        return checkpoints(self._conversation)

    def undo(self, *, restore: str = "all", preview: bool = False, force: bool = False) -> Report:
        """Take back the last turn: objects in place, files, and the conversation."""
        return self.rewind(-1, restore=restore, preview=preview, force=force)

    def rewind(
        self, turn: int = -1, restore: str = "all", preview: bool = False, force: bool = False
    ) -> Report:
        """Keep the first `turn` turns, or if it is negative, take back that many."""
        from .rewind import rewind

        return self._move(
            preview, lambda: rewind(self._conversation, turn, restore, preview=preview, force=force)
        )

    def redo(self, *, preview: bool = False, force: bool = False) -> Report:
        """Take back the last undo or rewind."""
        from .rewind import redo

        return self._move(preview, lambda: redo(self._conversation, preview=preview, force=force))

    def fork(self) -> Session:
        """Return a new session with this history, over an overlay of this workspace."""
        ours = self._conversation
        with self._alone():
            options = ours.options.updated({})
            options.workspace = None
            overlay = Overlay(ours.workspace)
            theirs = Conversation(options, overlay, ours.peter)
            overlay.on_copy = theirs.history.follow_copies
            theirs.schema_filter, theirs.granted = ours.schema_filter, list(ours.granted)
            theirs.forks = ours.forks
            ours.forks.add(theirs)
            fork = Session(theirs)
            fork._keep()
            theirs.history.copy_branch(ours.history)
            theirs.close_calls("Not run: the session was forked here.")
            theirs.follow_head()
        return fork

    def compact(self) -> Session:
        """Replace what the model is sent by a summary, now. `messages` keeps everything."""
        from .compaction import compact

        with self._alone(), self._on_errors():
            if not any(record.reply for record in self._conversation.history.branch()):
                raise UsageError("There is nothing to compact until a turn has had a reply.")
            self._abandon()
            for event in compact(self._conversation, Meter(self._conversation.options.budget)):
                self._emit(event)
        return self

    def export(self, path: str | os.PathLike[str]) -> Any:
        """Write the code that ran as a script or a notebook that needs no peterlite."""
        return _optional.export_session(self, path)

    def __repr__(self) -> str:
        notes = [self.status, f"{self.turns} turn{'' if self.turns == 1 else 's'}"]
        notes += ["replayed"] if self.replayed else []
        waiting = self.pending if self.status == "waiting" else None
        said = " ".join(str(waiting or self.reason or self._outdated or self.text).split())
        if len(said) > 200:
            said = f"{said[:200]}..."
        return f"<Session {', '.join(notes)}: {said!r}>"

    def _repr_html_(self) -> Any:
        return _optional.session_html(self)

    @property
    def _reply(self) -> Reply | None:
        head = self._conversation.history.head
        return head.reply if head else None

    @property
    def _outdated(self) -> str:
        head = self._conversation.history.head
        return head.withheld_because if head else ""

    def _keep(self) -> None:
        """List the session in `sessions()`, and store it if the project has a place for that."""
        alive[self.id] = self
        conversation = self._conversation
        if conversation.folder and not conversation.history.journal and settings.current()["store"]:
            from .journal import Journal

            path = conversation.folder / "sessions" / f"{self.id}.jsonl"
            conversation.history.journal = Journal(path, {"id": self.id})

    def _abandon(self) -> None:
        """End a turn that stands blocked or paused."""
        if self._turn and not self._turn.is_over:
            self._conversation.close_calls("Not run: the user moved on.")
            self._close_run(self._turn, "aborted", "The user moved on.", final=True)

    @contextlib.contextmanager
    def _on_errors(self) -> Iterator[None]:
        try:
            yield
        except PeterError as error:
            vars(error)["session"] = self
            raise

    def _move(self, preview: bool, move: Any) -> Report:
        with self._alone(), self._on_errors(), self._conversation.history.together():
            if not preview:
                self._abandon()
            report: Report = move()
            if not preview:
                head = self._conversation.history.head
                self._turn = self._job = None
                self._status, self._reason = (head.status, head.reason) if head else ("idle", "")
        return report


class Internals:
    """What the features and front ends may do with a session, beyond its public interface."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.conversation = session._conversation
        self.open, self.finish, self.stop = session._open, session._finish, session._stop
        self.close_run, self.mark = session._close_run, session._mark

    @property
    def listeners(self) -> Listeners:
        """What hands the session's events to those who listen."""
        return self._session._listeners

    @listeners.setter
    def listeners(self, listeners: Listeners) -> None:
        self._session._listeners = listeners

    @property
    def turn(self) -> Turn | None:
        """The latest turn of this process."""
        return self._session._turn

    @turn.setter
    def turn(self, turn: Turn | None) -> None:
        self._session._turn = turn

    @property
    def is_running(self) -> bool:
        """Whether a turn is advancing now, on any thread."""
        return self._session._is_running

    @property
    def has_work(self) -> bool:
        """Whether a turn is unfinished, or a message is queued."""
        return self._session._has_work

    @property
    def error(self) -> BaseException | None:
        """What the session failed with, as a member of a team."""
        return self._session._error

    @error.setter
    def error(self, error: BaseException | None) -> None:
        self._session._error = error


def jobs() -> list[Session]:
    """List the sessions that run in the background, or did last, oldest first."""
    return [session for session in list(alive.values()) if session._job]
