"""Run the tool calls of an outside caller, such as an MCP client, through the gate."""

from __future__ import annotations

import contextlib
import threading
from dataclasses import replace
from typing import Any

from .._core.concurrency import Cancel
from .._core.errors import BlockedError
from .._core.messages import Message, ToolCall
from .._core.tools import Tool
from .conversation import Conversation
from .harness import peter
from .options import Options
from .prepared_prompt import PreparedPrompt
from .session import Session


class ToolRunner:
    """Runs an outside caller's tool calls through the gate. Each is a turn, and can be undone.

    It takes the options of `peter()`, and `agent` names the caller in questions. Its session is
    never stored, nor listed by `sessions()`: the caller keeps its own record.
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
        """The tools that the caller can use."""
        conversation = self.session._conversation
        return PreparedPrompt(conversation, "", conversation.options).request().tools

    def call(self, call: ToolCall, cancel: Cancel | None = None) -> Message:
        """Run a call, and return its result. A question that nobody answers refuses it."""
        session, conversation = self.session, self.session._conversation
        with self._one_at_a_time:
            with session._alone():
                turn = session._open_call(
                    f"{conversation.agent} calls {call.name}.", call, conversation.options
                )
            with cancel.calling(turn.meter.cancel.set) if cancel else contextlib.nullcontext():
                try:
                    session.wait()
                except BlockedError:
                    why = "It needs approval, and there is nobody to ask."
                    if session.pending and (rules := ", ".join(session.pending.rules)):
                        why += f" The user can allow it with the rule {rules}."
                    session.deny(why).wait()
        if cancel:
            cancel.check()
        result = next(message for message in turn.record.messages if message.role == "tool")
        return replace(result, call_id=call.id)
