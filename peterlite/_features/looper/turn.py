"""One turn of a looper: ask the model, run its tool calls, and store each step."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._core.errors import ProviderError, RefusedError, unknown
from ..._core.loop import ReplayContext, recorded_result, run_turn
from ..._core.messages import (
    UNFINISHED,
    Event,
    Message,
    Reply,
    ToolCall,
    unanswered,
    without_middle,
)
from ..._core.model import Budget, Meter, Model, Request
from ..._core.schema import Mismatch
from ..._core.tools import Outcome, Tool, checked_arguments, failure, invoke, result_text
from ..._models.choose import name_if_chosen
from ..._replay.send import send
from ..._system.secrets import redact
from . import history
from .history import Entry, error_text, fitted, is_input, is_reply, size, to_messages
from .records import LooperRecords, LooperWork, Shown, new_entry, new_id, problem_of, shown

if TYPE_CHECKING:
    from .schedule import Monitor

MAX_OUTPUT = 30_000
STILL_RUNNING = "cancelled, but still running"


def refused(code: str, message: str) -> Outcome:
    """Return the outcome of a call that went wrong, as the JSON that the model reads."""
    return failure(code, error_text(code, message))


def code_of(outcome: Outcome) -> str:
    """Return an outcome's error code, or "done" if it succeeded."""
    return str(outcome.evidence.get("error", "failed")) if outcome.is_error else "done"


class _NoMeter(Meter):
    """Counts nothing: `max_calls` is the only limit, and an estimate would read every message."""

    def __init__(self) -> None:
        super().__init__(Budget(tokens=None, cost=None, steps=None))

    def charge(self, request: Request, reply: Reply) -> None:
        return


# The turn that runs on this thread. An assistant's tools use it to show that they are waiting.
current: contextvars.ContextVar[LooperTurn] = contextvars.ContextVar("looper turn")


class RequestSetup(NamedTuple):
    """What a request is made with. `matched` is the part of it that a cassette matches on."""

    model: Model
    system: str
    tools: dict[str, Tool]
    matched: dict[str, Any]


class LooperTurn:
    """One turn of a work, as the core's loop drives it.

    Every write happens under the monitor, after a check that the turn has not been cancelled.
    """

    model: Model

    def __init__(
        self,
        work: LooperWork,
        records: LooperRecords,
        monitor: Monitor,
        setup: Callable[[], RequestSetup],
        max_calls: int,
    ) -> None:
        self.work, self._records, self._monitor = work, records, monitor
        self._read_setup, self._max_calls = setup, max_calls
        self.meter: Meter = _NoMeter()
        self.replay_context = ReplayContext()
        self.cancel, self.context = self.meter.cancel, contextvars.copy_context()
        self.messages: list[Message] = []
        self.state = "waiting"
        self.is_of_begun_work = False  # if so, it may use one of the `extra_turns`
        self.runner: threading.Thread | None = None
        self.python_tool: tuple[Tool, str] | None = None  # an assistant's, with its prompt
        self.thread = ""  # where it answers
        self.askers: dict[str, None] = {}  # the threads that gave it a message, in order
        self._read = 0  # the place of the last entry that a request has read
        self._matched = 0  # the same, when the cassette was last given a prompt
        self.shown_call: Shown | None = None  # the current call, in its latest state
        self.attached: dict[str, Any] = {}  # what an assistant adds to that call's message
        self._stored_call: Entry | None = None
        self._calls = 0
        self._room = history.MAX_CHARACTERS  # less, once the model has found a request too long
        self._warned: set[str] = set()  # the threads told that the user's words are left out
        self._reply_id = self._call_id = ""

    def run(self, end: Callable[[], None]) -> None:
        """Answer every message. Call `end` while holding the lock, so that no message is missed."""
        current.set(self)
        self.replay_context.cursor = self.work.cursor
        while True:
            with self._monitor:
                self.cancel.check()
                self._load_messages()
                if self.messages[-1].role == "assistant":
                    self.work.cursor = self.replay_context.cursor
                    self._records.set_answered(self.work)
                    return end()
            for event in run_turn(self, send):
                self._emit(event)

    def _load_messages(self) -> None:
        """Build `messages` from the work's entries, shortened to fit. Hold the monitor."""
        entries = self._records.entries(self.work)
        self._read = entries[-1]["place"]
        self._inputs = list(filter(is_input, entries))
        self.thread = self._inputs[-1]["thread"]
        self.askers[self.thread] = None
        answered, newest = self.work.answered, to_messages(entries)
        most = history.MAX_READ * len(self.work.follows)
        answered.trim(most - len(newest), history.MAX_CHARACTERS - size(newest))
        self._whole, earlier = answered.messages + newest, answered.earlier
        self.messages, has_lost_words = earlier + self._whole, False
        if size(earlier) + answered.size + size(newest) > self._room:
            self.messages, has_lost_words = fitted(answered.words, self._whole, self._room)
        self._has_lost_words = has_lost_words or answered.has_lost_words
        is_cut = self.messages[0] is not self._whole[0] or len(entries) >= history.MAX_READ
        self._is_shortened = is_cut or answered.is_shortened or self._has_lost_words

    def _emit(self, event: Event) -> None:
        if event.type in ("text", "retry", "notice"):
            with self._monitor:
                self.cancel.check()
                kind = "delta" if event.type == "text" else event.type
                where = {"thread": self.thread, "id": self._reply_id}
                self._monitor.emit(kind, event.text, is_error=event.is_error, **where)

    def prepare(self) -> list[Event]:
        """Read the current setup and any new messages, before a request."""
        self._check_limit()
        self._setup = self._read_setup()
        self.model, self._reply_id = self._setup.model, new_id()
        with self._monitor:
            self.cancel.check()
            self._load_messages()
            if self._has_lost_words and self.thread not in self._warned:
                self._warned.add(self.thread)
                self._append(new_entry("tool", history.FORGOTTEN_LINE))
        if self._inputs[-1]["place"] > self._matched:
            self._begin_replay_prompt()
        return []

    def _begin_replay_prompt(self) -> None:
        """Give the cassette the newest message as a new prompt."""
        said = [entry for entry in self._inputs if entry["role"] == "user"]
        newest = self._inputs[-1]["place"]
        fresh = [entry["text"] for entry in said if entry["place"] == newest]
        ask = {"prompt": "\n\n".join(fresh), "work": self.work.id, **self._setup.matched}
        results = self.replay_context.results
        self.replay_context.begin(ask, name_if_chosen(self.model))
        self.replay_context.results = results
        earlier = [entry["text"] for entry in said if entry["place"] < newest]
        self.replay_context.earlier = self.work.answered.prompts + earlier
        self._matched = self._read

    def request(self) -> Request:
        """Return the next request to the model."""
        system, tools = self._setup.system, tuple(self._setup.tools.values())
        if self._is_shortened:
            system = f"{system}\n\n{history.SHORTENED_NOTE}".strip()
        return Request(
            tuple(self.messages), system=system, tools=tools, cancel=self.cancel, owner=self
        )

    def retry_after_overflow(self, error: ProviderError) -> bool:
        """Halve the history if the model found it too long. Tell whether to ask again."""
        if not error.overflow:
            return False
        self._room = size(self.messages) // 2
        return fitted(self.work.answered.words, self._whole, self._room)[0] != self.messages

    def objection(self) -> None:
        """Return None, which lets the model end its turn whenever it likes."""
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
            if not step.tool_calls:  # the copies first, so that after a crash it is unanswered
                for thread in self.unanswered(self._read):
                    if thread != self.thread:
                        self._records.set_problem(thread, None)
                        self._append({**entry, "id": new_id(), "copy": True}, thread)
                        self._note_if_unfinished(step, thread)
            if step.text:
                self._records.set_problem(self.thread, None)
            self._append(entry)
            self.messages.append(step.message)
            self._note_if_unfinished(step, self.thread)

    def unanswered(self, up_to: float = math.inf) -> list[str]:
        """Return the threads whose messages, up to that place, this turn has yet to answer."""
        entries = self._records.entries(self.work)
        reads = (e["read"] for e in entries if is_reply(e) and "calls" not in e)
        answered = max(reads, default=0)
        asking = set()
        for entry in entries:
            if is_input(entry) and answered < entry["place"] <= up_to:
                asking.add(entry["thread"])
            elif "cancelled" in entry or ("copy" in entry and entry["read"] > answered):
                asking.discard(entry["thread"])
        return [thread for thread in self.askers if thread in asking]

    def _note_if_unfinished(self, reply: Reply, thread: str) -> None:
        if line := UNFINISHED.get(reply.stop):
            self._append(new_entry("tool", line), thread)

    def act(self, call: ToolCall) -> Message:
        """Run a tool call, and store and return its result."""
        self._check_limit()
        with self._monitor:
            self.cancel.check()
            self._call_id = new_id()
            running = shown(self._call_entry(call, "running", "running"))
            self._monitor.show(self.thread, running)
        with self._monitor:  # taken anew, because the listener may cancel the turn on that event
            self.cancel.check()
            # This is what the chat keeps if the process dies during the call.
            unknown = self._call_entry(call, "outcome_unknown", "unknown")
            self._stored_call = self._records.append(self.thread, unknown)
            self.state, self.shown_call, self.attached = "tool", running, {}
            self._calls += 1
        outcome = self._perform(call)
        self.replay_context.results.append(outcome.evidence)
        result = Message("tool", outcome.text, call_id=call.id, is_error=outcome.is_error)
        state = "refused" if result.is_error else "done"
        entry = self._call_entry(call, code_of(outcome), state)
        entry.update(self.attached, output=outcome.text, reply=self._reply_id)
        with self._monitor:  # kept even if the turn is cut: the call may have taken effect
            self.state, self._call_id = "thinking", ""
            self.messages.append(result)
            self._end_call(entry)
        return result

    @contextlib.contextmanager
    def waiting(self, for_what: str) -> Iterator[None]:
        """Show the current call as waiting, until the block succeeds."""
        with self._monitor:
            self.describe_call(f"waiting {for_what}", "waiting")
        yield
        with self._monitor:
            self.describe_call(STILL_RUNNING if self.cancel.is_set() else "running", "running")

    def describe_call(self, words: str, state: str) -> None:
        """Show the current call with a new state. Call it with the monitor held."""
        if self.shown_call:
            name = unanswered(self.messages)[0].name
            self.shown_call = replace(self.shown_call, text=f"{name}: {words}", state=state)
            self._monitor.show(self.thread, self.shown_call)

    def skip_rest(self, code: str) -> None:
        """Store one line for the calls that will not run. Call it with the monitor held."""
        rest = unanswered(self.messages)
        if rest:
            what = rest[0].name if len(rest) == 1 else f"{len(rest)} calls"
            never_began = len(rest) - 1 if self.state == "tool" else len(rest)
            fields = {"state": "refused", "reply": self._reply_id, "skipped": never_began}
            line = new_entry("tool", f"{what}: {code}", id=self._call_id, **fields)
            if self._stored_call:
                self._end_call(line)
            else:
                self._append(line)

    def _call_entry(self, call: ToolCall, word: str, state: str) -> Entry:
        fields = {"state": state, "input": call.arguments}
        return new_entry("tool", f"{call.name}: {word}", id=self._call_id, **fields)

    def _end_call(self, entry: Entry) -> None:
        """Replace the entry that was stored before the call ran with `entry`."""
        assert self._stored_call
        stored, self._stored_call, self.shown_call = self._stored_call, None, None
        self._monitor.show(self.thread, shown(entry))
        self._records.rewrite(stored, entry)

    def _append(self, entry: Entry, thread: str | None = None) -> None:
        thread = thread or self.thread
        self._records.append(thread, entry)
        if entry["text"]:
            self._monitor.show(thread, shown(entry))

    def _perform(self, call: ToolCall) -> Outcome:
        """Run a call and return its outcome, or the one that the cassette has."""
        tools, cursor = self._setup.tools, self.replay_context.cursor
        is_recorded = call.name in tools and tools[call.name].recorded
        # A recorded result serves even if its tool has gone.
        if (note := recorded_result(cursor, call, required=is_recorded)) is None:
            outcome = self._run_tool(call, tools)
            outcome.text = without_middle(redact(outcome.text), MAX_OUTPUT)
            if not (cursor and is_recorded):
                return outcome
            note = {"text": outcome.text}
            if outcome.is_error:
                note["error"] = code_of(outcome)
            cursor.remember("result", call, note)
        text = note["text"]
        return failure(note["error"], text) if "error" in note else Outcome(text, {"value": text})

    def _run_tool(self, call: ToolCall, tools: Mapping[str, Tool]) -> Outcome:
        def succeeded(result: object) -> Outcome:
            if isinstance(result, Outcome):
                return result
            text = result_text(result)
            return Outcome(text, {"value": text})

        def failed(error: BaseException) -> Outcome:
            if isinstance(error, Mismatch):
                return refused("invalid", f"Nothing was run. {error}")
            if isinstance(error, RefusedError):
                return refused(error.code or "failed", str(error))
            with self._monitor:  # only the host gets the details: the chat may hold strangers
                text = f"A tool failed. {problem_of(error).message}"
                self._monitor.emit("notice", text, is_error=True, thread=self.thread)
            return refused("failed", "The tool failed.")

        if call.name not in tools:
            return refused("unknown_tool", unknown("tool", call.name, tools))
        if call.error:
            return failed(Mismatch(call.error))
        try:
            arguments = checked_arguments(tools[call.name], copy.deepcopy(call.arguments))
        except Exception as error:  # converting them may run the host's own classes
            return failed(error)
        return invoke(tools[call.name], arguments, succeeded, failed)

    def _check_limit(self) -> None:
        if self._calls >= self._max_calls:
            raise RefusedError(
                f"The turn made {self._calls} calls without answering. Send a message to go on.",
                "limit",
            )
