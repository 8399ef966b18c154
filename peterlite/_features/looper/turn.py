"""One turn of one piece of work: the looper's side of the core's loop."""

from __future__ import annotations

import contextvars
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._core.budget import Budget, Meter
from ..._core.errors import ProviderError, RefusedError
from ..._core.events import Event
from ..._core.loop import run_turn
from ..._core.messages import Message, Reply, ToolCall, unanswered
from ..._core.model import Model, Request
from ..._core.replay import ReplayContext
from ..._core.tools import Tool
from ..._replay.send import send
from . import calls, history
from .events import Monitor, problem_of
from .records import MAX_READ, Entry, Records, Work, new_entry, new_id, shown

_UNLIMITED = Budget(tokens=None, cost=None, steps=None)  # `max_calls` is the only limit

# The turn whose tool runs here, for a host whose tools ask in the chat or wait.
current: contextvars.ContextVar[Turn] = contextvars.ContextVar("looper turn")


def cassette_name(model: Model) -> str | None:
    """Return the model name that a cassette matches on. The default model has it in `named`."""
    return getattr(model, "named", model.name)


class Setup(NamedTuple):
    """What a request is made with. `matched` is the part of it that a cassette matches on."""

    model: Model
    system: str
    tools: dict[str, Tool]
    matched: dict[str, Any]


class Turn:
    """One turn of a work, as the core's loop drives it.

    Every write happens under the monitor, after a check that the turn has not been cancelled.
    """

    model: Model

    def __init__(
        self,
        work: Work,
        records: Records,
        monitor: Monitor,
        setup: Callable[[], Setup],
        max_calls: int,
    ) -> None:
        self.work, self._records, self._monitor = work, records, monitor
        self._read_setup, self._max_calls = setup, max_calls
        self.meter, self.trail = Meter(_UNLIMITED), ReplayContext()
        self.cancel, self.context = self.meter.cancel, contextvars.copy_context()
        self.messages: list[Message] = []
        self.state = "waiting"
        self.is_of_begun_work = False  # if so, it may use one of the `extra_turns`
        self.runner: threading.Thread | None = None
        self.host: Any = None  # what the host keeps for as long as the turn lasts
        self.thread = ""  # where it answers
        self.took: dict[str, None] = {}  # the threads to tell if it fails
        self._read = 0  # the place of the last entry that a request has read
        self._matched = 0  # the same, when the cassette was last given a prompt
        self._calls = 0
        self._room = history.MAX_CHARACTERS
        self._reply_id = self._call_id = ""

    def run(self, end: Callable[[], None]) -> None:
        """Answer every message, then call `end` under the same lock, so that none slips between."""
        current.set(self)
        self.trail.bookmark = self.work.bookmark
        while True:
            with self._monitor:
                self.cancel.check()
                self._take()
                if self.messages[-1].role == "assistant":
                    self.work.bookmark = self.trail.bookmark
                    return end()
            for event in run_turn(self, send):
                self._pass_on(event)

    def _take(self) -> None:
        entries = self._records.entries(self.work)
        self._read = entries[-1]["place"]
        self._inputs = list(filter(history.is_input, entries))
        self.thread = self._inputs[-1]["thread"]
        self.took[self.thread] = None
        whole = history.to_messages(entries)
        self.messages = history.fitted(whole, self._room)
        self._is_shortened = len(self.messages) < len(whole) or len(entries) >= MAX_READ

    def _pass_on(self, event: Event) -> None:
        if event.type in ("text", "retry", "notice"):
            with self._monitor:
                self.cancel.check()
                kind = "delta" if event.type == "text" else event.type
                where = {"thread": self.thread, "id": self._reply_id}
                self._monitor.say(kind, event.text, is_error=event.is_error, **where)

    def prepare(self) -> list[Event]:
        """Read the current setup and any new messages, before a request."""
        self._check_limit()
        self._setup = self._read_setup()
        self.model, self._reply_id = self._setup.model, new_id()
        with self._monitor:
            self.cancel.check()
            self._take()
        if self._inputs[-1]["place"] > self._matched:
            self._begin_trail()
        return []

    def _begin_trail(self) -> None:
        """Give the cassette the newest message as a new prompt."""
        said = [entry for entry in self._inputs if entry["role"] == "user"]
        newest = self._inputs[-1]["place"]
        fresh = [entry["text"] for entry in said if entry["place"] == newest]
        ask = {"prompt": "\n\n".join(fresh), "work": self.work.id, **self._setup.matched}
        results = self.trail.results
        self.trail.begin(ask, cassette_name(self.model))
        self.trail.results = results
        self.trail.earlier = [entry["text"] for entry in said if entry["place"] < newest]
        self._matched = self._read

    def request(self) -> Request:
        """Return the next request to the model."""
        system, tools = self._setup.system, tuple(self._setup.tools.values())
        if self._is_shortened:
            system = f"{system}\n\n{history.SHORTENED_NOTE}".strip()
        return Request(
            tuple(self.messages), system=system, tools=tools, cancel=self.cancel, owner=self
        )

    def recover(self, error: ProviderError) -> bool:
        """Halve the history if the model found it too long. Tell whether to ask again."""
        if not error.overflow:
            return False
        self._room = history.size(self.messages) // 2
        return history.fitted(self.messages, self._room) != self.messages

    def objection(self) -> None:
        """Return None: nothing keeps a looper's model from stopping."""
        return

    def store(self, step: Message | Reply) -> None:
        """Store the model's reply, and copy a final one to each other thread that asked."""
        if isinstance(step, Message):
            return  # a tool's result, which `act` has stored already
        if not (step.text.strip() or step.tool_calls):
            raise RefusedError(f"The model's answer was empty ({step.stop}). Ask again.", "failed")
        entry = new_entry("assistant", step.text, id=self._reply_id, read=self._read)
        if step.tool_calls:
            entry["calls"] = [vars(call) for call in step.tool_calls]
        if step.opaque:
            entry["opaque"] = dict(step.opaque)
        with self._monitor:
            self.cancel.check()
            if not step.tool_calls:  # the copies first, so that after a crash it is still owed
                for thread in self.unanswered(self._read):
                    if thread != self.thread:
                        self._records.set_problem(thread, None)
                        self._keep({**entry, "id": new_id(), "copy": True}, thread)
                        self._note_if_cut_off(step, thread)
            if step.text:
                self._records.set_problem(self.thread, None)
            self._keep(entry)
            self.messages.append(step.message)
            self._note_if_cut_off(step, self.thread)

    def unanswered(self, up_to: float = math.inf) -> list[str]:
        """Return the threads whose messages, up to that place, this turn has yet to answer."""
        entries = self._records.entries(self.work)
        reads = (e["read"] for e in entries if history.is_reply(e) and "calls" not in e)
        answered = max(reads, default=0)
        asking = set()
        for entry in entries:
            if history.is_input(entry) and answered < entry["place"] <= up_to:
                asking.add(entry["thread"])
            elif "copy" in entry and entry["read"] > answered:  # a crash came before the original
                asking.discard(entry["thread"])
        return [thread for thread in self.took if thread in asking]

    def _note_if_cut_off(self, reply: Reply, thread: str) -> None:
        if reply.stop == "length":
            line = new_entry("tool", "The reply was cut off at the model's output limit.")
            self._keep(line, thread)

    def act(self, call: ToolCall) -> Message:
        """Run a tool call, and store and return its result."""
        self._check_limit()
        with self._monitor:
            self.cancel.check()
            self._call_id = new_id()
            self._monitor.show(self.thread, shown(self._call_entry(call, "running", "running")))
        with self._monitor:  # taken anew, because the listener may cancel the turn on that event
            self.cancel.check()
            self.state = "tool"
            self._calls += 1
        outcome = calls.perform(call, self._setup.tools, self.trail.bookmark, self._report_error)
        self.trail.results.append(outcome.evidence)
        result = Message("tool", outcome.text, call_id=call.id, is_error=outcome.is_error)
        state = "refused" if result.is_error else "done"
        entry = self._call_entry(call, calls.code_of(outcome), state)
        entry.update(output=outcome.text, reply=self._reply_id)
        with self._monitor:  # kept even if the turn is cut: the call may have taken effect
            self.state, self._call_id = "thinking", ""
            self.messages.append(result)
            self._monitor.show(self.thread, shown(entry))
            try:
                self._records.append(self.thread, entry)
            except Exception:  # the work's next turn must still know what the call did
                place = self._records.next_place(self.work)
                self._records.entries(self.work).append({**entry, "place": place})
                raise
        return result

    def skip_rest(self, code: str) -> None:
        """Store one line for the calls that will not run. Call it with the monitor held."""
        rest = unanswered(self.messages)
        if rest:
            what = rest[0].name if len(rest) == 1 else f"{len(rest)} calls"
            never_began = len(rest) - 1 if self.state == "tool" else len(rest)
            fields = {"state": "refused", "reply": self._reply_id, "skipped": never_began}
            self._keep(new_entry("tool", f"{what}: {code}", id=self._call_id, **fields))

    def _call_entry(self, call: ToolCall, word: str, state: str) -> Entry:
        fields = {"state": state, "input": call.arguments}
        return new_entry("tool", f"{call.name}: {word}", id=self._call_id, **fields)

    def _keep(self, entry: Entry, thread: str | None = None) -> None:
        thread = thread or self.thread
        self._records.append(thread, entry)
        if entry["text"]:
            self._monitor.show(thread, shown(entry))

    def _report_error(self, error: BaseException) -> None:
        with self._monitor:
            text = f"A tool failed. {problem_of(error).message}"
            self._monitor.say("notice", text, is_error=True, thread=self.thread)

    def _check_limit(self) -> None:
        if self._calls >= self._max_calls:
            raise RefusedError(
                f"The turn made {self._calls} calls without answering. Send a message to go on.",
                "limit",
            )
