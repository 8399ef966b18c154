"""The gate for a caller that is no model of ours. Each call is a turn, and can be undone."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Generator
from dataclasses import replace
from typing import Any

from .._core.cancel import Cancel
from .._core.errors import BlockedError
from .._core.events import Event
from .._core.loop import run_call
from .._core.messages import Message, Reply, ToolCall, unanswered
from .._core.tools import Tool
from .._core.usage import Usage
from .._permissions.approval import Allow
from .conversation import Conversation
from .harness import peter
from .opening import Opening
from .options import Options
from .questions import Question
from .running import Running
from .session import Session
from .turn import Turn


class _OneCall(Turn):
    def steps(self) -> Generator[Event, None, None]:
        for call in unanswered(self.messages):
            yield from run_call(self, call)
        self.conversation.add(Reply("That has run.", usage=Usage()))


def _open(session: Running, prompt: str, call: ToolCall, options: Options) -> Turn:
    conversation = session._conversation
    turn = session._open(Opening(conversation, prompt, options), None, _OneCall)
    call = replace(call, id=f"call_turn_{turn.record.id}")
    conversation.add(Message("assistant", tool_calls=(call,)))
    return turn


def run_planned(session: Running, planned: Question, answer: Allow) -> None:
    """Code that plan mode held back, once the user approves it. The session stays in plan mode."""
    conversation, options = session._conversation, session._conversation.options
    turn = _open(
        session, "Run the planned code.", planned.about, options.updated({"mode": "manual"})
    )
    conversation.options, turn.question, turn.answer = options, planned, answer


class Desk:
    """Takes the options of `peter()`. `agent` names the caller in questions.

    Its session is never stored, nor listed by `sessions()`: the caller keeps its own record.
    """

    def __init__(self, *, agent: str, **options: Any) -> None:
        # A preset leaves out the configured MCP servers, one of which may be `mcp serve` itself.
        chosen = Options().updated({"tools": ["minimal", "read", "write", "edit"], **options})
        chosen = chosen.updated({"tools": ["-skill"]})  # nobody has been told of any
        self.session = Session(Conversation(chosen, None, peter, agent=agent))
        self.context = chosen.context
        self._one_at_a_time = threading.Lock()

    @property
    def tools(self) -> tuple[Tool, ...]:
        conversation = self.session._conversation
        return Opening(conversation, "", conversation.options).request().tools

    def call(self, call: ToolCall, cancel: Cancel | None = None) -> Message:
        """The result. A question that nobody answers refuses the call."""
        session, conversation = self.session, self.session._conversation
        with self._one_at_a_time:
            with session._alone():
                turn = _open(
                    session, f"{conversation.agent} calls {call.name}.", call, conversation.options
                )
            with cancel.calling(turn.meter.cancel.set) if cancel else contextlib.nullcontext():
                try:
                    session.wait()
                except BlockedError:
                    rules = session.pending.rules if session.pending else ()
                    hint = f" The user can allow it with the rule {', '.join(rules)}." * bool(rules)
                    session.deny(f"It needs approval, and there is nobody to ask.{hint}").wait()
        if cancel:
            cancel.check()
        result = next(message for message in turn.record.messages if message.role == "tool")
        return replace(result, call_id=call.id)
