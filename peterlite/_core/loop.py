"""The one turn loop: ask the model, run its calls, and repeat until it answers."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Protocol

from .budget import Meter, exhausted
from .errors import ProviderError
from .events import Event
from .messages import Message, Reply, ToolCall, unanswered
from .model import Model, Request
from .replay import ReplayContext

Send = Callable[[Model, Request, ReplayContext], Iterator[Event | Reply]]


class LoopHost(Protocol):
    """What the loop needs from the agent or the looper that runs it."""

    model: Model
    meter: Meter
    trail: ReplayContext
    messages: list[Message]

    def prepare(self) -> Iterable[Event]:
        """Before each request: take in waiting messages, make room in the history."""

    def request(self) -> Request: ...

    def recover(self, error: ProviderError) -> bool:
        """Tell whether to prepare and ask again after this failure."""

    def act(self, call: ToolCall) -> Message:
        """Deal with one call and return its result."""

    def store(self, step: Message | Reply) -> None: ...

    def objection(self) -> str | None:
        """Return what to tell a model that wants to stop, or None to let it."""


def run_turn(turn: LoopHost, send: Send) -> Generator[Event, None, None]:
    """Ask the model and run its calls until it answers. Each step is stored, then yielded.

    All state is in the history, so a turn that stopped goes on by calling this again.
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
            if turn.recover(error):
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
    if limit is not None and turn.trail.steps >= limit:
        raise exhausted("steps", limit)
    meter.admit()
    yield Event("request")
    request = turn.request()
    try:
        for item in send(turn.model, request, turn.trail):
            if isinstance(item, Reply):
                reply = item
            else:
                yield item
    except ProviderError:
        meter.check_time()  # the request may have been given up at the deadline
        raise
    meter.charge(request, reply)
    return reply
