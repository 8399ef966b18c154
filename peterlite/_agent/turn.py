"""One prompt's run: the agent's side of the turn loop."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from .._core.budget import Meter
from .._core.errors import PeterError, UsageError
from .._core.messages import Message, Reply, ToolCall
from .._core.model import Request
from .._core.schema import Mismatch
from .._core.usage import Usage
from .conversation import Conversation
from .gate import Gate

MAX_DEPTH = 3  # runs inside one another
MAX_REMINDERS = 2
_NOTHING = object()

_current: ContextVar[Turn | None] = ContextVar("turn", default=None)


def current_turn() -> Turn | None:
    """The run whose tool is executing on this thread."""
    return _current.get()


def parent_turn() -> Turn | None:
    """The same, for a call about to start a run inside it."""
    parent = _current.get()
    if parent and len(parent.place) >= MAX_DEPTH:
        raise UsageError(f"peter() calls nest at most {MAX_DEPTH} deep. Do this part directly.")
    return parent


class Turn:
    def __init__(self, conversation: Conversation, parent: Turn | None) -> None:
        self.conversation, self.options, self._parent = conversation, conversation.options, parent
        self.model, self.trail = self.options.model, conversation.trail
        self.messages = conversation.messages
        self.meter: Meter = Meter(self.options.budget, parent.meter if parent else None)
        self.place: list[str] = [*(parent.place if parent else ()), self.trail.ask["prompt"]]
        self.reply: Reply | None = None
        self.value: Any = None
        self._result: Any = _NOTHING
        self._reminders = 0
        self._offered = conversation.offered(self.options)
        agent = " > ".join(["peter", *(repr(prompt[:40]) for prompt in self.place[1:])])
        tools = conversation.tools(self.options)
        self.gate = Gate(tools, self.options, self.trail, conversation.outputs, self.meter, agent)

    def prepare(self) -> list[Any]:
        return []

    def recover(self, error: Exception) -> bool:
        return False

    def request(self) -> Request:
        system, deadline = self.conversation.system, self.meter.deadline
        return Request(tuple(self.messages), system=system, tools=self._offered, deadline=deadline)

    def act(self, call: ToolCall) -> Message:
        self.conversation.python.meter = self.meter
        token = _current.set(self)
        try:
            outcome = self.gate.handle(call)
        finally:
            _current.reset(token)
        self.trail.results.append(outcome.evidence)
        result = Message("tool", outcome.text, call_id=call.id, is_error=outcome.is_error)
        if outcome.raises:
            self.store(result)
            raise outcome.raises
        return result

    def store(self, step: Message | Reply) -> None:
        if isinstance(step, Reply):
            self.reply = step
            self.count(step.usage)
        self.messages.append(step.message if isinstance(step, Reply) else step)

    def count(self, usage: Usage) -> None:
        self.conversation.usage += usage
        if self._parent:
            self._parent.count(usage)

    def hand_back(self, value: Any) -> None:
        self._result = value
        if self.options.returns is None:  # otherwise only a value that has passed is shown
            self.value = value

    def objection(self) -> str | None:
        returns, has_python = self.options.returns, "python" in self.options.tools.built_in
        if returns is None:
            return None
        try:
            if self._result is _NOTHING:
                self.value = returns.accept_text(self.messages[-1].text, has_python)
            else:
                self.value = returns.accept(self._result)
        except Mismatch as problem:
            if self._reminders == MAX_REMINDERS:
                raise PeterError(
                    f"The model did not return {returns.label}, though told twice: {problem}. "
                    "See e.session.messages, and reword the prompt or loosen returns=."
                ) from None
            self._reminders += 1
            return f"Not accepted: {problem}. {returns.instruction(has_python)}"
        return None
