"""The turn loop, and what it tells a cassette: ask the model, run its calls, and repeat."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from .errors import NotRecordedError, ProviderError
from .messages import Event, Message, Reply, ToolCall, unanswered
from .model import Meter, Model, Request, exhausted


class ReadLog(Protocol):
    """The files, listings and pictures that a conversation's steps have read or shown."""

    def disregard(self, path: str) -> None:
        """Keep this file out of all hashes and listings."""

    def hashes(self) -> dict[str, str]:
        """Return the hash of everything that this prompt has read so far, by name."""

    def report(self) -> tuple[dict[str, str], list[str]]:
        """Return what was read, and the names of what was written, since the last report."""

    def changes(self, recorded: Mapping[str, str], outputs: Sequence[str]) -> dict[str, str]:
        """Say, by name, how this step's reads differ from the recorded ones."""


class InputFingerprints(Protocol):
    """The live objects and the files that a conversation depends on."""

    @property
    def reads(self) -> ReadLog: ...

    def names(self, reply: Reply, first_step: bool) -> Iterable[str]:
        """The objects to fingerprint before this reply's code runs."""

    def fingerprint(self, name: str, method: str) -> str:
        """Hash one of the `names`. An empty `method` means the current one."""


class CassetteCursor(Protocol):
    """A conversation's place in a cassette, where notes about its tool calls are kept."""

    replayed: bool

    @property
    def forbids_live(self) -> bool:
        """Whether what is not recorded must fail instead of being run."""

    def recall(self, kind: str, call: ToolCall) -> dict[str, Any] | None: ...

    def remember(self, kind: str, call: ToolCall, note: dict[str, Any]) -> None: ...

    def holds_steer(self, text: str) -> bool:
        """Whether the recording being replayed delivers this text further on."""


class ReplayContext:
    """What a cassette matches a request on: what the user controls, and what came of it.

    peterlite's own wording is never in here, so an upgrade keeps cassettes valid.
    """

    def __init__(self, data: InputFingerprints | None = None) -> None:
        self.data = data
        self.earlier: list[str] = []
        self.ask: dict[str, Any] = {}
        self.named_model: str | None = None
        self.steps = 0
        self.step_began = time.time()
        self.has_read_clock = False
        self.results: list[dict[str, Any]] = []
        self.cursor: CassetteCursor | None = None
        self.fallback_cassette: Any = None  # to use when none is open

    def begin(self, ask: dict[str, Any], named_model: str | None) -> None:
        """Start a new prompt. `ask` is JSON: the prompt and whatever else it is matched on."""
        if self.ask:
            self.earlier.append(self.ask["prompt"])
        self.ask = {name: value for name, value in ask.items() if value or name == "prompt"}
        self.named_model, self.steps, self.results = named_model, 0, []

    def as_recorded(self, kind: str, is_due: bool) -> bool:
        """Return the recorded decision in a replay. Otherwise record `is_due`, and return it."""
        cursor, place = self.cursor, ToolCall("", kind)
        if cursor and cursor.replayed:
            return cursor.recall(kind, place) is not None
        if cursor and is_due:
            cursor.remember(kind, place, {"done": True})
        return is_due


def recorded_result(
    cursor: CassetteCursor | None, call: ToolCall, *, required: bool
) -> dict[str, Any] | None:
    """Return a call's recorded result. A missing `required` one raises in a strict replay."""
    note = cursor.recall("result", call) if cursor else None
    if note is None and required and cursor and cursor.forbids_live:
        raise NotRecordedError(
            f"The cassette holds no result for this call to {call.name}, which is marked "
            "recorded=True. Run once with replay='auto' to add it."
        )
    return note


Send = Callable[[Model, Request, ReplayContext], Iterator[Event | Reply]]


class LoopHost(Protocol):
    """What the loop needs from the agent or the looper that runs it."""

    model: Model
    meter: Meter
    replay_context: ReplayContext
    messages: list[Message]

    def prepare(self) -> Iterable[Event]:
        """Before each request: take in waiting messages, make room in the history."""

    def request(self) -> Request: ...

    def retry_after_overflow(self, error: ProviderError) -> bool:
        """Tell whether to prepare and ask again after this failure."""

    def act(self, call: ToolCall) -> Message:
        """Deal with one call and return its result."""

    def store(self, step: Message | Reply) -> None: ...

    def objection(self) -> str | None:
        """Return what to tell a model that wants to stop, or None to let it."""


def run_turn(turn: LoopHost, send: Send) -> Generator[Event, None, None]:
    """Ask the model and run its calls until it answers. Each step is stored, then yielded.

    It resumes from the messages, so a turn that stopped goes on by calling this again.
    """
    while True:
        for call in unanswered(turn.messages):
            turn.meter.check_time()
            yield from run_call(turn, call)
        if turn.messages[-1].role == "assistant":
            objection = turn.objection()
            if objection is None:
                return
            turn.store(Message("user", objection))
        yield from turn.prepare()
        try:
            reply = yield from _ask(turn, send)
        except ProviderError as error:
            if turn.retry_after_overflow(error):
                continue
            raise
        turn.store(reply)
        yield Event("reply", reply.text, reply=reply)


def run_call(turn: LoopHost, call: ToolCall) -> Generator[Event, None, None]:
    """Run one tool call, and store its result."""
    yield Event("tool_start", call=call)
    result = turn.act(call)
    turn.store(result)
    yield Event("tool_end", result.text, call=call, is_error=result.is_error)


def _ask(turn: LoopHost, send: Send) -> Generator[Event, None, Reply]:
    meter, limit = turn.meter, turn.meter.budget.steps
    if limit is not None and turn.replay_context.steps >= limit:
        raise exhausted("steps", limit)
    meter.admit()
    yield Event("request")
    request = turn.request()
    try:
        for item in send(turn.model, request, turn.replay_context):
            if isinstance(item, Reply):
                reply = item
            else:
                yield item
    except ProviderError:
        meter.check_time()  # the request may have been given up at the deadline
        raise
    meter.charge(request, reply)
    return reply
