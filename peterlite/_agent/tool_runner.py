"""Run the tool calls of an outside caller, such as an MCP client, through the gate."""

from __future__ import annotations

import contextlib
import threading
from typing import Any

from .._core import extensions
from .._core.concurrency import Cancel, Cancelled
from .._core.errors import BlockedError
from .._core.messages import Message, ToolCall
from .._core.tools import Outcome, Tool
from .._permissions.approval import Deny
from .._system import audit, credentials, secrets
from .._workspace.timeouts import interruptible
from .conversation import Conversation
from .gate import Environment, Gate
from .harness import peter
from .options import Options
from .prepared_prompt import check_permissions
from .session import Session
from .toolbox import Toolbox


class ToolRunner:
    """Runs an outside caller's tool calls, one at a time, each through a gate of its own.

    It takes the options of `peter()`, and `agent` names the caller in questions.
    """

    def __init__(self, *, agent: str, **options: Any) -> None:
        # A preset leaves out the configured MCP servers, one of which may be `mcp serve` itself.
        chosen = Options().updated({"tools": ["minimal", "read", "write", "edit"], **options})
        chosen = chosen.updated({"tools": ["-skill"]})  # nobody has been told of any
        self.context = chosen.context
        self.environment = self._new_environment(chosen, agent)
        self.gate: Gate | None = None  # of the latest call; its checkpoint has the receipt
        self._one_at_a_time = threading.Lock()

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The tools that the caller can use."""
        return self._toolbox().offered

    def run(self, call: ToolCall, cancel: Cancel | None = None) -> Outcome:
        """Run a call. A question that nobody answers refuses it.

        Code that `cancel` interrupts has an outcome too, whose `raises` is Cancelled.
        """
        with self._one_at_a_time, interruptible(), audit.unobserved():
            secrets.remember_environment()
            credentials.remember_stored()
            environment, toolbox = self.environment, self._toolbox()
            check_permissions(environment, environment.options, toolbox)
            self.gate = Gate(environment, toolbox, None, f"{environment.agent} calls {call.name}.")
            with cancel.calling(self.gate.meter.cancel.set) if cancel else contextlib.nullcontext():
                outcome = self._run_through(self.gate, call)
        if outcome.raises and not isinstance(outcome.raises, Cancelled):
            raise outcome.raises
        return outcome

    def call(self, call: ToolCall, cancel: Cancel | None = None) -> Message:
        """Run a call, and return its result as a message. Raises Cancelled if it was."""
        outcome = self.run(call, cancel)
        if cancel:
            cancel.check()
        return outcome.as_result(call)

    def _new_environment(self, options: Options, agent: str) -> Environment:
        return Environment(options, None, peter, agent)

    def _toolbox(self) -> Toolbox:
        with extensions.using(self.environment.options.extensions):
            return Toolbox(self.environment.options, self.environment.has_person, None)

    def _run_through(self, gate: Gate, call: ToolCall) -> Outcome:
        gate.meter.start_clock()
        try:
            return gate.run(call)
        except BlockedError:
            if gate.question is None:
                raise
            why = "It needs approval, and there is nobody to ask."
            if rules := ", ".join(gate.question.approval.rules):
                why += f" The user can allow it with the rule {rules}."
            gate.answer = Deny(why)
            return gate.run(call)
        finally:
            gate.close_run(final=True)


class UndoableToolRunner(ToolRunner):
    """Also keeps each call's checkpoint and code in `session`, which can undo it.

    That session is never stored, nor listed by `sessions()`.
    """

    def _new_environment(self, options: Options, agent: str) -> Environment:
        self._conversation = Conversation(options, None, peter, agent=agent)
        self.session = Session(self._conversation)
        return self._conversation

    def _run_through(self, gate: Gate, call: ToolCall) -> Outcome:
        conversation, options = self._conversation, self._conversation.options
        with self.session._alone():
            gate.session_id = self.session.id
            record = conversation.history.begin(
                gate.labels[-1], mode=options.mode, context=options.context
            )
            try:
                return super()._run_through(gate, call)
            finally:
                record.checkpoint, record.value = gate.checkpoint, gate.value
                record.figures = gate.figures
