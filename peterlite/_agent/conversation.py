"""A session's history, its queued messages, and the rest of what lasts between prompts."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from .._analysis.names import words
from .._core.loop import CassetteCursor
from .._core.messages import (
    UNFINISHED,
    Message,
    Reply,
    ToolCall,
    Usage,
    estimate_tokens,
    unanswered,
)
from .._tools.python import CodeStep
from .._workspace.fingerprint_v1 import glance
from .._workspace.introspection import is_data
from .._workspace.timeouts import uninterrupted
from .gate import Environment
from .options import Options
from .prompt import system_prompt

if TYPE_CHECKING:
    from .._workspace.figures import Figure
    from .._workspace.overlay import Overlay
    from .._workspace.undo import Checkpoint
    from .journal import Journal


class Record:
    """One turn: a prompt, and all that came of it."""

    def __init__(self, id: int, parent: Record | None, prompt: str, facts: dict[str, Any]) -> None:
        self.id, self.parent, self.prompt = id, parent, prompt
        self.facts = facts  # JSON: time, model, mode, context, system, objects
        self.messages: list[Message] = []
        self.summaries: dict[int, str] = {}  # each replaces all before that place in `messages`
        self.steps: list[CodeStep | str] = []  # code and steers, in order
        self.status, self.reason = "idle", ""
        self.unmet: list[str] = []  # ids of require rules
        self.unverified: list[str] = []  # numbers in the answer that nothing supports
        self.refusals: list[str] = []  # the reasons that the user gave for saying no
        self.incomplete = ""  # why a team's value is not whole, and so cannot be read
        self.reply: Reply | None = None
        self.applied = True  # whether the workspace holds what it did
        self.cut_off = False  # its process died inside a call
        # These go with the process.
        self.value: Any = None
        self.has_dropped_value = False  # a step's result was not accepted, and none came after it
        self.withheld_because = ""  # of a block's answer; reading `text` raises with it
        self.children: dict[Any, Any] = {}
        self.figures: list[Figure] = []
        self.find_figures: Callable[[], list[Figure]] | None = None  # if a block draws them
        self.is_team = False  # even if its batch was empty
        self.checkpoint: Checkpoint | None = None
        self.cursor: CassetteCursor | None = None

    @property
    def is_unfinished(self) -> bool:
        """Whether the model's last reply was cut off, refused or stopped for another reason."""
        return bool(self.reply and self.reply.stop in UNFINISHED)

    @property
    def code_steps(self) -> list[CodeStep]:
        """The pieces of code that ran, without the steers."""
        return [step for step in self.steps if isinstance(step, CodeStep)]

    @property
    def created(self) -> set[str]:
        """The variables that its code has made."""
        return {name for step in self.code_steps for name in step.changes.get("created", ())}

    @property
    def code(self) -> list[str]:
        return [step.code for step in self.code_steps if step.code]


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
            for step in record.code_steps:
                names.update((name, None) for listed in step.changes.values() for name in listed)
                for name in step.changes.get("deleted", ()):
                    del names[name]
        return list(names)

    def assigned(self) -> set[str]:
        """Return the variables that the branch's code has made."""
        return {name for record in self.branch() for name in record.created}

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

    def follow_copies(self, originals: dict[str, Any], copies: dict[str, Any]) -> None:
        """Tell each turn's undo that these variables now hold copies."""
        for record in self.records:
            if record.checkpoint:
                record.checkpoint.variables.follow_copies(originals, copies)

    def add_step(self, step: CodeStep | str) -> None:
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
        record = self._record
        known = {
            "incomplete": record.incomplete,
            "unmet": record.unmet,
            "unverified": record.unverified,
            "refusals": record.refusals,
        }
        caveats = {name: items for name, items in known.items() if items}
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
            self._record.withheld_because, self._record.refusals = (
                theirs.withheld_because,
                theirs.refusals,
            )
            self._record.incomplete = theirs.incomplete
            self.mark(theirs.status, theirs.reason)
            self._record.value, self._record.cursor = theirs.value, theirs.cursor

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


class Inbox:
    """The steers and follow-ups that wait to be delivered."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.waiting: list[tuple[str, bool]] = []  # text, and whether it is a follow-up
        self._replayed: list[str] = []  # delivered by a cassette, before the program sent them

    def __bool__(self) -> bool:
        return bool(self.waiting)

    def put(self, text: str, follow_up: bool) -> None:
        """Queue a message, unless a cassette has delivered it already."""
        with self._lock:
            if text in self._replayed:
                self._replayed.remove(text)
            else:
                self.waiting.append((text, follow_up))

    def take_back(self) -> str | None:
        """Remove and return the newest message."""
        with self._lock:
            return self.waiting.pop()[0] if self.waiting else None

    def first(self) -> str | None:
        """Remove and return the oldest message."""
        with self._lock:
            return self.waiting.pop(0)[0] if self.waiting else None

    def clear(self) -> None:
        """Drop all waiting messages."""
        with self._lock:
            self.waiting.clear()

    def take(self, cursor: CassetteCursor | None, *, stopping: bool) -> list[str]:
        """Take every steer or, if there is none and the run would stop, one follow-up.

        Timing differs between runs, so on replay a message arrives where it was recorded.
        """
        if not (cursor or self.waiting):
            return []
        place = ToolCall("", "stop" if stopping else "steer")
        with self._lock:
            if note := cursor and cursor.recall("steer", place):
                texts: list[str] = list(note.get("texts", ()))
                for text in texts:
                    sent = next((pair for pair in self.waiting if pair[0] == text), None)
                    if sent:
                        self.waiting.remove(sent)
                    else:
                        self._replayed.append(text)
                return texts
            due = [p for p in self.waiting if not (cursor and cursor.holds_steer(p[0]))]
            taken = [pair for pair in due if not pair[1]] or (due[:1] if stopping else [])
            for pair in taken:
                self.waiting.remove(pair)
        texts = [text for text, _ in taken]
        if texts and cursor:
            cursor.remember("steer", place, {"texts": texts})
        return texts


_MOST_TOKENS = 200_000  # beyond this, a request costs much and is understood less well
_IMAGE_TOKENS = 1000
_FOLLOWED = 20  # variables


class Conversation(Environment):
    """A session's state that lasts from prompt to prompt: its environment, and its history."""

    def __init__(
        self,
        options: Options,
        shared: dict[str, Any] | Overlay | None,
        peter: Any,
        *,
        history: History | None = None,
        agent: str | None = None,
    ) -> None:
        """`agent` names one that is not the user's own session, such as a sub-agent."""
        super().__init__(options, shared, peter, "peter" if agent is None else agent)
        self.is_top = agent is None
        self.history = history or History()
        self.inbox = Inbox()
        self.system: str | None = None  # fixed at the first prompt, so that providers' caches hit
        self.sections: dict[str, str] = {}  # those that the model has been given
        self.mentioned: set[str] = set()  # variables that the model has been told of
        self.displaced: dict[str, Any] = {}  # what the last turn worked on, under names now taken
        self._left: dict[str, object] = {}  # a sample of each variable as the last turn left it
        self.notes: list[str] = []  # for the model, with the next prompt
        self.is_resumed = False  # it was loaded, and the model has yet to be told
        self.undo_notes: list[str] = []  # like `notes`, unless a redo makes them untrue
        self.unfinished_undo: tuple[object, list[Record]] | None = None  # force can finish it
        self.can_retry = False  # that move failed in part, so repeating it tries that part again
        self.size = 0  # of the context, in tokens
        self.compact_at: int | None = None

    @property
    def messages(self) -> list[Message]:
        """What the model is sent."""
        return self.history.context

    def add(self, item: Message | Reply) -> None:
        """Add a message to the history, and keep track of its size."""
        usage = item.usage if isinstance(item, Reply) else None
        if usage and usage.input_tokens:
            self.size = usage.input_tokens + usage.output_tokens
        else:
            self.size += _tokens(item.message if isinstance(item, Reply) else item)
        self.history.add(item)

    def add_usage(self, key: tuple[str, str], usage: Usage) -> None:
        """Add to what has been spent, in the history too."""
        super().add_usage(key, usage)
        self.history.usage += usage

    @property
    def is_running(self) -> bool:
        """Whether a turn is under way."""
        return bool(self.history.head and self.history.head.status == "running")

    def record_step(self, step: CodeStep) -> None:
        """Add code that has run to the current turn."""
        self.history.add_step(step)

    def record_refusal(self, reason: str) -> None:
        """Keep the user's reason for a refusal, which a summary must not lose."""
        if reason not in self.history._record.refusals:
            self.history._record.refusals.append(reason)

    def record_checkpoint(self) -> None:
        """Add what the current turn's checkpoint has gained to the session's file."""
        record = self.history._record
        if self.history.journal and record.checkpoint:
            self.history._write("progress", turn=record.id, added=record.checkpoint.newly_stored())

    def measure(self) -> None:
        """Estimate the size of the context afresh."""
        self.size = estimate_tokens(self.system or "") + sum(map(_tokens, self.messages))

    def threshold(self, model: object = None) -> int:
        """Return the size at which to compact, which leaves room for a result and a reply."""
        most: int = self.compact_at or _MOST_TOKENS
        window: int | None = getattr(model or self.options.model, "window", None)
        return min(most, window - min(max(window // 10, 30_000), window // 4)) if window else most

    def follow_head(self) -> None:
        """After an undo or redo, make the next prompt follow on from the new head."""
        prompts, head = [record.prompt for record in self.history.branch()], self.history.head
        self.replay_context.earlier, self.replay_context.ask = (
            prompts[:-1],
            {"prompt": prompts[-1]} if head else {},
        )
        self.replay_context.cursor = head.cursor if head else None
        self._left = {}
        self.outputs.skip_ids_in(message.text for message in self.messages)
        self.restate()

    def note_variables(self) -> None:
        """Remember the variables that the conversation is about, to tell later if they changed."""
        code = " ".join(self.history.head.code if self.history.head else ())
        names = dict.fromkeys([*words(code), *self._left, *reversed(self.history.names())])
        data = [n for n in names if n in self.workspace and is_data(self.workspace[n])]
        self._left = {name: glance(self.workspace[name]) for name in data[:_FOLLOWED]}

    def changed_variables(self) -> dict[str, Any]:
        """Find what has changed since `note_variables`. Ellipsis stands for a deleted one."""
        now = {name: self.workspace.get(name, ...) for name in self._left}
        return {name: obj for name, obj in now.items() if glance(obj) != self._left[name]}

    def restate(self) -> None:
        """Rebuild the system prompt, since messages that added to it have left the context."""
        if self.system is not None:
            self.system = system_prompt(self.sections, self.instructions(self.options.system))
        self.mentioned.clear()
        self.measure()

    def instructions(self, latest: str) -> str:
        """Join each `system=` of this branch, with the `latest` last."""
        earlier = (record.facts.get("system") for record in self.history.branch())
        texts = [text for text in dict.fromkeys(earlier) if text != latest]
        return "\n\n".join(filter(None, [*texts, latest]))

    def close_calls(self, why: str) -> None:
        """Give each unanswered call a result, without which no provider accepts the history."""
        for message in self.loose_ends(why):
            self.add(message)

    def loose_ends(self, why: str) -> list[Message]:
        """Make an error result for each unanswered call."""
        calls = unanswered(self.messages)
        return [Message("tool", why, call_id=call.id, is_error=True) for call in calls]


def subagent_conversation(
    parent: Environment,
    options: Options,
    shared: dict[str, Any] | Overlay | None,
    peter: Any,
    prompt: str,
) -> Conversation:
    """Start the conversation of a `peter()` call that agent code makes."""
    conversation = Conversation(options, shared, peter, agent=f"{parent.agent} > {prompt[:40]!r}")
    conversation.schema_filter, conversation.scratch = parent.schema_filter, parent.scratch
    return conversation


def _tokens(message: Message) -> int:
    calls = "".join(str(value) for call in message.tool_calls for value in call.arguments.values())
    return estimate_tokens(message.text + calls) + _IMAGE_TOKENS * len(message.images)
