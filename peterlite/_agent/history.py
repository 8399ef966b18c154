"""A session's turns as a tree that only grows. Undo moves the head; nothing is taken away."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._core.messages import Message, Reply
from .._core.usage import Usage
from .._tools.python import Step
from .._workspace.timeouts import uninterrupted

if TYPE_CHECKING:
    from .._core.replay import CassetteCursor
    from .._workspace.undo import Checkpoint
    from .journal import Journal


class Record:
    """One turn: a prompt, and all that came of it."""

    def __init__(self, id: int, parent: Record | None, prompt: str, facts: dict[str, Any]) -> None:
        self.id, self.parent, self.prompt = id, parent, prompt
        self.facts = facts  # JSON: time, model, mode, context, system, objects
        self.messages: list[Message] = []
        self.summaries: dict[int, str] = {}  # each replaces all before that place in `messages`
        self.steps: list[Step | str] = []  # code and steers, in order
        self.status, self.reason = "idle", ""
        self.unmet: list[str] = []  # ids of require rules
        self.unverified: list[str] = []  # numbers in the answer that nothing supports
        self.reply: Reply | None = None
        self.applied = True  # whether the workspace holds what it did
        self.cut_off = False  # its process died inside a call
        # These go with the process.
        self.value: Any = None
        self.incomplete = ""  # why a team's value is not whole, and so cannot be read
        self.caveat = ""  # why a block's answer is withheld; reading `text` raises with it
        self.children: dict[Any, Any] = {}
        self.is_team = False  # even if its batch was empty
        self.checkpoint: Checkpoint | None = None
        self.bookmark: CassetteCursor | None = None

    @property
    def code(self) -> list[str]:
        return [step.code for step in self.steps if isinstance(step, Step) and step.code]


class History:
    """A session's turns, as a tree that only grows. Each change is also written to `journal`."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self.head: Record | None = None
        self.context: list[Message] = []  # the branch as the model is sent it
        self.undone: list[tuple[Record | None, list[Record]]] = []  # for redo: head, and turns
        self.usage = Usage()
        self.journal: Journal | None = None
        self.on_move: list[Callable[[], object]] = []

    def branch(self) -> list[Record]:
        """List the turns that lead to the head, oldest first."""
        found, record = [], self.head
        while record:
            found.append(record)
            record = record.parent
        return found[::-1]

    def names(self) -> list[str]:
        """List the variables that the branch has attached or made, and not deleted."""
        names: dict[str, None] = {}
        for record in self.branch():
            names.update(dict.fromkeys(record.facts.get("objects", ())))
            for step in (step for step in record.steps if isinstance(step, Step)):
                names.update((name, None) for listed in step.changes.values() for name in listed)
                for name in step.changes.get("deleted", ()):
                    del names[name]
        return list(names)

    def begin(self, prompt: str, **facts: Any) -> Record:
        """Start a turn under the head."""
        facts.setdefault("time", round(time.time(), 3))
        record = Record(len(self.records) + 1, self.head, prompt, facts)
        with self._in_step():
            self.records.append(record)
            self.head, self.undone = record, []
            self._write("turn", prompt=prompt, **facts)
        return record

    def add(self, item: Message | Reply) -> None:
        """Add a message to the current turn."""
        message = item.message if isinstance(item, Reply) else item
        record, reply = self._record, item if isinstance(item, Reply) else self._record.reply
        with self._in_step():
            record.messages += [message]  # Ctrl-C can land after a call, such as to append
            self.context += [message]
            record.reply = reply
            self._write("message", message=item)

    def add_step(self, step: Step | str) -> None:
        """Add code that ran, or a steer's text, to the current turn."""
        self._record.steps.append(step)
        if isinstance(step, str):
            self._write("steer", text=step)
        elif self.journal:
            self._write("step", **step._asdict())

    def summarise(self, text: str, place: int) -> None:
        """Replace all before `place` by a summary, in what the model is sent."""
        with self._in_step():
            self._record.summaries[place] = text
            self._rebuild()
            self._write("summary", text=text, place=place, usage=self.usage)

    def mark(self, status: str, reason: str = "") -> None:
        """Set the status of the current turn."""
        self._record.status, self._record.reason = status, reason
        lists = {"unmet": self._record.unmet, "unverified": self._record.unverified}
        caveats = {name: items for name, items in lists.items() if items}
        self._write("status", status=status, reason=reason, usage=self.usage, **caveats)

    def keep_checkpoint(self, record: Record) -> None:
        """Store a turn's checkpoint in the session's file."""
        if self.journal and record.checkpoint:
            self._write("checkpoint", turn=record.id, stored=record.checkpoint.stored())

    def copy_branch(self, source: History) -> None:
        """Copy another history's current branch. What its turns did stays the other's to undo."""
        for theirs in source.branch():
            self.begin(theirs.prompt, **theirs.facts | {"inherited": True})
            roles = [message.role for message in theirs.messages]
            answer = max((n for n, role in enumerate(roles) if role == "assistant"), default=None)
            for place, message in enumerate(theirs.messages):
                self.add(theirs.reply if theirs.reply and place == answer else message)
            for place, text in theirs.summaries.items():
                self.summarise(text, place)
            for step in theirs.steps:
                self.add_step(step)
            self._record.unmet, self._record.unverified = theirs.unmet, theirs.unverified
            self._record.caveat = theirs.caveat
            self.mark(theirs.status, theirs.reason)
            self._record.value, self._record.bookmark = theirs.value, theirs.bookmark
            self._record.incomplete = theirs.incomplete

    def move(self, head: Record | None, turns: list[Record], *, forward: bool) -> None:
        """Move the head for an undo or redo, and mark `turns` as undone or applied."""
        if forward:
            self.undone.pop()
        else:
            self.undone.append((self.head, turns))
        self.head = head
        for record in turns:
            record.applied = forward
        self._rebuild()
        self._write("move", head=head and head.id, turns=[r.id for r in turns], forward=forward)
        for listener in list(self.on_move):
            listener()

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Make several changes as one: Ctrl-C and a full disk are raised only afterwards."""
        with uninterrupted():
            if not (journal := self.journal):
                yield
                return
            journal.is_deferring = True
            try:
                yield
            finally:
                journal.is_deferring = False
            journal.save(sync=True)

    @property
    def _record(self) -> Record:
        assert self.head
        return self.head

    def _in_step(self) -> contextlib.AbstractContextManager[None]:
        """Hold off Ctrl-C, which could keep a line from the file and so damage it."""
        return uninterrupted() if self.journal else contextlib.nullcontext()

    def _rebuild(self) -> None:
        context: list[Message] = []
        for record in self.branch():
            place = max(record.summaries, default=0)
            if record.summaries:
                context = [Message("user", record.summaries[place])]
            context += record.messages[place:]
        self.context[:] = context

    def _write(self, kind: str, /, **fields: Any) -> None:
        if self.journal:
            self.journal.write(kind, fields)
