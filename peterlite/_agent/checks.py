"""The gate's first half: validate a call, offer it to hooks, classify it, and judge it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core.errors import unknown
from .._core.messages import ToolCall, copied
from .._core.risk import Risk, effects_of
from .._core.schema import Mismatch
from .._core.tools import Tool, checked_arguments
from .._permissions.approval import Approval, Deny
from .._permissions.policy import Verdict
from .._permissions.rules import Attempt
from .._tools import gated
from .._workspace.capture import as_host

if TYPE_CHECKING:
    from .turn import Turn


class Refusal(Exception):
    """A hook or a policy refused a call. The text is written for the model."""


class CheckedCall(NamedTuple):
    """A valid call, with its risk and the verdict on it."""

    tool: Tool
    call: ToolCall  # as hooks left it
    arguments: dict[str, Any]  # as the function wants them
    risk: Risk
    attempt: Attempt
    verdict: Verdict


def check(turn: Turn, call: ToolCall, helper: Tool | None = None) -> CheckedCall:
    """Validate a call, offer it to hooks, classify it and judge it. Raises Mismatch or Refusal.

    A `helper` is called by code, with live objects as arguments.
    """
    if call.error:
        raise Mismatch(call.error)
    tool = helper or turn.toolbox.find(call.name)
    if tool is None:
        raise Mismatch(unknown("tool", call.name, turn.toolbox.tools))

    def validated() -> dict[str, Any]:
        # A copy, so that a tool cannot rewrite the history by changing its arguments.
        return dict(call.arguments) if helper else checked_arguments(tool, copied(call.arguments))

    arguments = validated()
    for hook in (hook for hook in turn.hooks if hook.event == "tool_call"):
        shown = replace(call, arguments=copied(call.arguments))
        if (amended := _consult("hook", hook.function, shown, dict)) is not None:
            call = replace(call, arguments=amended)
            arguments = validated()
    try:
        risk = tool.risk(arguments) if callable(tool.risk) else _declared(tool.risk)
        attempt = Attempt(call.name, effects_of(risk), str(turn.conversation.project), bool(helper))
    except Exception as error:
        raise Mismatch(f"The call cannot be assessed ({_said(turn, error)}).") from None
    verdict = turn.policy.judge(attempt)
    for policy in turn.policies:
        seen = Approval(
            tool=call.name, input=copied(call.arguments), risk=risk, agent=turn.conversation.agent
        )
        said = _consult("policy", policy.function, seen, str)
        if said not in (None, "allow", "ask"):
            raise Refusal("Refused by a policy.")
        if said == "ask" and verdict.action != "deny":
            verdict = verdict._replace(action="ask", effects=attempt.effects, by_policy=True)
    return CheckedCall(tool, call, arguments, risk, attempt, verdict)


def _consult(what: str, function: Any, subject: object, kind: type) -> Any:
    """Ask a hook or a policy about a call. If it fails in any way, the call is refused."""
    try:
        with as_host(), gated.at(None):
            said = function(subject)
    except Exception as error:
        raise Refusal(f"Refused: a {what} failed ({type(error).__name__}).") from None
    if isinstance(said, Deny):
        raise Refusal(f"Refused by a {what}. {said.reason}".strip())
    if said is not None and not isinstance(said, kind):
        raise Refusal(f"Refused by a {what}, which returned {type(said).__name__}.")
    return said


def _declared(level: int) -> Risk:
    return Risk(level, frozenset({"unlisted"}), (f"is declared as risk level {level} of 4",))


def _said(turn: Turn, error: Exception) -> str:
    return turn.schema_filter.error(error) if turn.schema_filter else str(error)
