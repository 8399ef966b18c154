"""One turn of a looper: build the model's history, run its tool calls, and store its replies."""

from __future__ import annotations

import contextvars
import copy
import json
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..._core.errors import ProviderError, RefusedError, ReplayError, UsageError, expect, unknown
from ..._core.loop import CassetteCursor, ReplayContext, recorded_result, run_turn
from ..._core.messages import Event, Message, Reply, ToolCall, unanswered
from ..._core.model import Budget, Meter, Model, Request
from ..._core.schema import Mismatch
from ..._core.tools import Outcome, Tool, checked_arguments, failure, tool
from ..._replay.send import send
from ..._system.secrets import redact
from .records import (
    MAX_READ,
    Entry,
    LooperRecords,
    LooperWork,
    Monitor,
    new_entry,
    new_id,
    problem_of,
    shown,
)

MAX_CHARACTERS = 400_000
RESUMED_LINE = "A restart cut this off. Going on with it."
RESUMED_NOTE = (
    "The program restarted while this was being handled, and some steps may have taken effect. "
    "Check what is already done before you repeat anything, then go on."
)
SHORTENED_NOTE = (
    "The oldest messages of this conversation are left out for lack of room. If an answer depends "
    "on them, say so and ask, and do not guess."
)
_UNKNOWN = "The result of this call was not recorded. It may or may not have taken effect."
_LEFT_OUT = "[left out to save space]"


def error_text(code: str, message: str) -> str:
    """Return an error as the JSON text that the model reads."""
    return json.dumps({"error": {"code": code, "message": message}}, ensure_ascii=False)


def is_input(entry: Entry) -> bool:
    """Tell whether an entry needs an answer: a user's message, or the line that a resume adds."""
    return entry["role"] == "user" or "resumed" in entry


def is_reply(entry: Entry) -> bool:
    """Tell whether an entry is a reply of the model, other than a copy for another thread."""
    return entry["role"] == "assistant" and "copy" not in entry


def to_messages(entries: list[Entry]) -> list[Message]:
    """Turn a work's entries into the messages that the model reads.

    A reply is put after the last message that its request read, so that a message which arrived
    meanwhile still looks unanswered.
    """
    inputs = deque(filter(is_input, entries))
    results: dict[str, list[Entry]] = {}
    for entry in entries:
        results.setdefault(entry.get("reply", ""), []).append(entry)
    messages: list[Message] = []
    for entry in entries:
        if is_reply(entry):
            while inputs and inputs[0]["place"] <= entry["read"]:
                messages.append(_input(inputs.popleft()))
            if messages:  # the message it answered may be too old to have been read
                messages += _step(entry, results.get(entry["id"], []))
    return messages + [_input(entry) for entry in inputs]


def _input(entry: Entry) -> Message:
    return Message("user", RESUMED_NOTE if "resumed" in entry else entry["text"])


def _step(reply: Entry, entries: list[Entry]) -> list[Message]:
    """Return a reply and a result for each of its calls. Calls that never ran are left out."""
    calls = [ToolCall(**call) for call in reply.get("calls", ())]
    results = [
        (entry["output"], entry["state"] != "done") for entry in entries if "output" in entry
    ]
    # With no line about skipped calls, the one after the last result may have been running.
    began = next((len(calls) - e["skipped"] for e in entries if "skipped" in e), len(results) + 1)
    ran = tuple(calls[:began])
    results += [(error_text("outcome_unknown", _UNKNOWN), True)] * len(ran)
    if not (ran or reply["text"]):
        return []
    opaque = reply.get("opaque") if len(ran) == len(calls) else None
    return [Message("assistant", reply["text"], tool_calls=ran, opaque=opaque)] + [
        Message("tool", text, call_id=call.id, is_error=is_error)
        for call, (text, is_error) in zip(ran, results, strict=False)
    ]


def size(messages: list[Message]) -> int:
    """Count the characters of the messages' text and arguments."""
    return sum(len(m.text) + sum(len(str(c.arguments)) for c in m.tool_calls) for m in messages)


def fitted(messages: list[Message], limit: int) -> list[Message]:
    """Shorten the messages to `limit` characters.

    The oldest exchanges go first, except the last two; then the oldest arguments and results.
    """
    over = size(messages) - limit
    first = 0
    is_user = [message.role == "user" for message in messages]
    starts = [at for at in range(len(messages)) if is_user[at] and not (at and is_user[at - 1])]
    for start in starts[1:-1]:
        if over > 0:
            over -= size(messages[first:start])
            first = start
    kept = messages[first:]
    for at, message in enumerate(kept):
        if over > 0 and (message.tool_calls or message.role == "tool"):
            calls = tuple(replace(call, arguments={}) for call in message.tool_calls)
            text = message.text if calls else min(message.text, _LEFT_OUT, key=len)
            kept[at] = replace(message, text=text, tool_calls=calls)
            over -= size([message]) - size([kept[at]])
    return kept


MAX_OUTPUT = 30_000


def as_tools(given: Any) -> dict[str, Tool]:
    """Return the given functions and Tools as Tools by name. Refuse any that declares a risk."""
    if given is None:
        return {}
    items = [given] if callable(given) else given
    is_list = isinstance(items, Iterable) and not isinstance(items, str | Mapping)
    expect("tools", given, is_list, "a list of functions and Tools")
    tools: dict[str, Tool] = {}
    for item in items:
        made = item if isinstance(item, Tool) else tool(item)
        if made.risk != 0:
            raise UsageError(
                f"The tool {made.name} declares a risk, and a looper has nobody to ask. "
                "Pass it with risk=0, and ask inside the function if you need to."
            )
        if tools.setdefault(made.name, made) is not made:
            raise UsageError(f"Two tools are named {made.name}. Rename one: tool(f, name=...).")
    return tools


def perform(
    call: ToolCall,
    tools: Mapping[str, Tool],
    bookmark: CassetteCursor | None,
    report_error: Callable[[BaseException], None],
) -> Outcome:
    """Run a call and return its outcome, or take the outcome from the cassette if it is there."""
    is_recorded = call.name in tools and tools[call.name].recorded
    # A recorded result serves even if its tool has gone.
    if (note := recorded_result(bookmark, call, required=is_recorded)) is None:
        outcome = _run_tool(call, tools, report_error)
        outcome.text = _capped(redact(outcome.text))
        if not (bookmark and is_recorded):
            return outcome
        note = {"text": outcome.text}
        if outcome.is_error:
            note["error"] = code_of(outcome)
        bookmark.remember("result", call, note)
    text = note["text"]
    return failure(note["error"], text) if "error" in note else Outcome(text, {"value": text})


def code_of(outcome: Outcome) -> str:
    """Return an outcome's error code, or "done" if it succeeded."""
    return str(outcome.evidence.get("error", "failed")) if outcome.is_error else "done"


def _run_tool(
    call: ToolCall, tools: Mapping[str, Tool], report_error: Callable[[BaseException], None]
) -> Outcome:
    try:
        if call.name not in tools:
            raise RefusedError(unknown("tool", call.name, tools), "unknown_tool")
        if call.error:
            raise Mismatch(call.error)
        found = tools[call.name]
        result = found.function(**checked_arguments(found, copy.deepcopy(call.arguments)))
        if isinstance(result, Outcome):
            return result
        text = result if isinstance(result, str) else _as_text(result)
        return Outcome(text, {"value": text})
    except ReplayError:
        raise
    except Mismatch as problem:
        code, message = "invalid", f"Nothing was run. {problem}"
    except RefusedError as refusal:
        code, message = refusal.code or "failed", str(refusal)
    except (Exception, SystemExit) as error:
        report_error(error)  # only the host gets the details: the chat may hold strangers
        code, message = "failed", "The tool failed."
    return failure(code, error_text(code, message))


def _as_text(result: object) -> str:
    try:
        return json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return str(result)


def _capped(text: str) -> str:
    over, half = len(text) - MAX_OUTPUT, MAX_OUTPUT // 2
    return f"{text[:half]}\n[{over:,} characters left out]\n{text[-half:]}" if over > 0 else text


_UNLIMITED = Budget(tokens=None, cost=None, steps=None)  # `max_calls` is the only limit

# The turn whose tool runs here, for a host whose tools ask in the chat or wait.
current: contextvars.ContextVar[LooperTurn] = contextvars.ContextVar("looper turn")


def cassette_name(model: Model) -> str | None:
    """Return the model name that a cassette matches on. The default model has it in `named`."""
    return getattr(model, "named", model.name)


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
        self._room = MAX_CHARACTERS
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
        self._inputs = list(filter(is_input, entries))
        self.thread = self._inputs[-1]["thread"]
        self.took[self.thread] = None
        whole = to_messages(entries)
        self.messages = fitted(whole, self._room)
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
            system = f"{system}\n\n{SHORTENED_NOTE}".strip()
        return Request(
            tuple(self.messages), system=system, tools=tools, cancel=self.cancel, owner=self
        )

    def recover(self, error: ProviderError) -> bool:
        """Halve the history if the model found it too long. Tell whether to ask again."""
        if not error.overflow:
            return False
        self._room = size(self.messages) // 2
        return fitted(self.messages, self._room) != self.messages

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
        reads = (e["read"] for e in entries if is_reply(e) and "calls" not in e)
        answered = max(reads, default=0)
        asking = set()
        for entry in entries:
            if is_input(entry) and answered < entry["place"] <= up_to:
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
        outcome = perform(call, self._setup.tools, self.trail.bookmark, self._report_error)
        self.trail.results.append(outcome.evidence)
        result = Message("tool", outcome.text, call_id=call.id, is_error=outcome.is_error)
        state = "refused" if result.is_error else "done"
        entry = self._call_entry(call, code_of(outcome), state)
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
