"""Get an answer to a question: from the cassette, a function or a person. Or stop at it."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from .._core.errors import BlockedError
from .._core.messages import ToolCall
from .._core.tools import Outcome
from .._permissions import modes
from .._permissions.approval import Allow, Approval, Deny, as_answer, ask_person
from .._permissions.law import Verdict
from .._permissions.rules import Rule
from .._workspace.capture import as_host

if TYPE_CHECKING:
    from .turn import Turn


class Question(NamedTuple):
    approval: Approval
    about: ToolCall  # what a cassette files the answer under
    verdict: Verdict
    so_far: Outcome | None = None  # if it came up while the code ran


def recalled(turn: Turn, about: ToolCall) -> Allow | Deny | None:
    """A recorded refusal holds in any mode. A recorded approval gives way to `approve=`."""
    note = turn.trail.bookmark.recall("approval", about) if turn.trail.bookmark else None
    if note is not None and not note.get("approved"):
        return Deny(note.get("text", ""))
    if note is None or turn.options.approve:
        return None
    return _granted(turn, Allow(note.get("rules")))


def put(turn: Turn, question: Question) -> Allow | Deny | None:
    """None if there is nobody to ask."""
    approve, park = turn.options.approve, (turn.ancestors or [turn])[-1].park
    with turn.asking, as_host(), turn.meter.paused():
        turn.meter.cancel.check()
        if approve:
            answer: Allow | Deny | None = as_answer(approve(question.approval))
        else:
            answer = park(question.approval, turn.meter) if park else ask_person(question.approval)
    return answer and settle(turn, question, answer)


def settle(turn: Turn, question: Question, answer: Allow | Deny) -> Allow | Deny:
    if bookmark := turn.trail.bookmark:
        more = {"text": answer.reason} if isinstance(answer, Deny) else {"rules": answer._rules}
        note = {"approved": isinstance(answer, Allow), **{k: v for k, v in more.items() if v}}
        bookmark.remember("approval", question.about, note)
    return _granted(turn, answer) if isinstance(answer, Allow) else answer


def stop_at(turn: Turn, question: Question) -> BlockedError:
    turn.question = question
    approval, verdict = question.approval, question.verdict
    ways = []
    if approval.rules:
        ways.append(f"allow it with permissions(allow={list(approval.rules)})")
    if not verdict.rules and all(modes.decide("auto", e) == "allow" for e in verdict.effects):
        ways += ["pass mode='auto'"] * (turn.settings.policy.limit_mode("auto") == "auto")
    why = f"By {verdict.rules[0]}" if verdict.rules else f"In {turn.law.mode} mode"
    return BlockedError(
        f"{approval}\n{why} that needs approval, and there is nobody to ask. "
        f"You can {', '.join([*ways, 'pass approve=function'])}, or call e.session.approve() "
        "and then e.session.wait()."
        + " The code shown is what is left: its first statement starts over."
        * bool(question.so_far)
        + " An approval in the cassette counts with approvals=True." * bool(turn.trail.bookmark)
    )


def _granted(turn: Turn, answer: Allow) -> Allow:
    turn.law.granted.extend(Rule("allow", text, "this session") for text in answer._rules)
    return answer
