"""Frame a question, and get its answer from the cassette, a function or a person. Or stop at it."""

from __future__ import annotations

import json
import os
import re
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from .._core.awaiting import awaited
from .._core.errors import BlockedError
from .._core.messages import ToolCall
from .._core.risk import Effect, Risk, summed
from .._core.tools import Outcome
from .._permissions import policy
from .._permissions.approval import Allow, Approval, Deny, as_answer, ask_person, check_edit
from .._permissions.policy import Verdict
from .._permissions.rules import Attempt, Rule
from .._system import places
from .._tools.python import PYTHON
from .._workspace.output import as_host
from .._workspace.undo import irreversible_effects

if TYPE_CHECKING:
    from .gate import Gate
    from .gated_call import CheckedCall
    from .python_call import HeldResult


class Question(NamedTuple):
    """A request for approval, with what is needed to go on after the answer."""

    approval: Approval
    about: ToolCall  # what a cassette files the answer under
    verdict: Verdict
    so_far: Outcome | None = None  # if it came up while the code ran
    can_repeat: bool = True  # whether a yes may run the code in `approval`
    held: HeldResult | None = None  # what a yes applies instead


def before_call(gate: Gate, checked: CheckedCall) -> Question:
    """Make the question about a call that has not begun."""
    risk, arguments = checked.risk, json.loads(json.dumps(checked.call.arguments))
    if checked.tool is PYTHON:
        lost = irreversible_effects(gate.workspace, checked.arguments["code"], risk)
        lost = {text: name for text, name in lost.items() if name not in checked.own}
        risk = replace(risk, findings=_at_stake(checked, lost))
    approval = _approval(gate, checked.attempt, checked.verdict, arguments, risk)
    approval = replace(
        approval, is_editable=checked.tool.name == PYTHON.name and "code" in arguments
    )
    return Question(approval, checked.call, checked.verdict)


def during_call(
    gate: Gate, call: ToolCall, attempt: Attempt, verdict: Verdict, arguments: dict[str, Any] | None
) -> Question:
    """Make the question about running code, or about a helper that it calls with `arguments`."""
    risk, shown = summed(verdict.effects), dict(call.arguments if arguments is None else arguments)
    about = ToolCall(call.id, attempt.tool, {"effects": _facts(verdict.effects, attempt.project)})
    return Question(_approval(gate, attempt, verdict, shown, risk), about, verdict)


def _facts(effects: tuple[Effect, ...], project: str) -> list[list[str]]:
    """Describe effects for a cassette to match on, with no wording of ours and no local folder."""
    folders = {os.path.dirname(project): "..", str(places.home()): "~", project: "."}
    folders[sys.executable] = "python"
    known = "|".join(map(re.escape, sorted(folders, key=len, reverse=True)))

    def portable(text: str) -> str:
        text = re.sub(rf"(?<![^\s=])({known})(?![^\s/\\])", lambda found: folders[found[1]], text)
        return text.replace(os.sep, "/")

    facts = {(e.category, e.path, e.command, e.function, e.secret, e.sql, e.name) for e in effects}
    return sorted(list(map(portable, one)) for one in facts)


def _approval(
    gate: Gate, attempt: Attempt, verdict: Verdict, arguments: dict[str, Any], risk: Risk
) -> Approval:
    rules, agent = tuple(gate.policy.suggest(attempt, verdict)), gate.environment.agent
    return Approval(tool=attempt.tool, input=arguments, risk=risk, agent=agent, rules=rules)


def _at_stake(checked: CheckedCall, lost: dict[str, str]) -> tuple[str, ...]:
    """List the findings that a question shows, each once. Undo cannot take back what is `lost`."""
    verdict = checked.verdict
    effects = sorted(checked.attempt.effects, key=lambda effect: -effect.level)
    grave = [e for e in effects if e.level and policy.decide("manual", e) != "allow"]
    # A rule can ask about what is otherwise harmless, and then that is the point.
    ruled = [e for e in verdict.effects if verdict.rules and e.category != "object_write"]
    chosen = [*grave, *ruled] or verdict.effects
    unknown = [effect for effect in chosen if effect.category == "unlisted"]
    # The methods and attributes of what an unknown call returns are unknown too.
    implied = [e for e in unknown[1:] if e.level < 2 and e.function[:1] in ("", ".")]
    if any(effect.secret and effect.path for effect in chosen):
        implied += [effect for effect in chosen if effect.secret == "*" and not effect.path]
    losses = {name: text for text, name in lost.items() if name}
    ways: dict[str, dict[str, None]] = {}  # "uses the network (a)" and "(b)" are one finding
    for effect in (effect for effect in chosen if effect.text and effect not in implied):
        how = effect.function.lstrip(".")
        what = effect.text.removesuffix(f" ({how})")
        if effect.in_place and effect.name in losses:
            ways.setdefault(losses[effect.name], {})
        else:
            ways.setdefault(what, {}).update({how: None} if what != effect.text else {})
    texts = (f"{what} ({', '.join(how)})" if how else what for what, how in ways.items())
    return tuple(dict.fromkeys([*texts, *lost]))


def recalled(gate: Gate, about: ToolCall) -> Allow | Deny | None:
    """Return the recorded answer. A recorded approval is ignored if `approve=` is set."""
    note = (
        gate.replay_context.cursor.recall("approval", about) if gate.replay_context.cursor else None
    )
    if note is not None and not note.get("approved"):
        return Deny(note.get("text", ""))
    if note is None or gate.options.approve:
        return None
    return grant(gate, Allow(note.get("rules")))


def ask(gate: Gate, question: Question) -> Allow | Deny | None:
    """Ask `approve=` or a person. Returns None if there is nobody to ask."""
    approve, ask_in_background = gate.options.approve, gate.root.ask_in_background
    with gate.question_lock, as_host(), gate.meter.paused():
        gate.meter.cancel.check()
        if approve:
            answer: Allow | Deny | None = as_answer(
                awaited(approve(question.approval), gate.meter.cancel.check)
            )
        else:
            answer = (
                ask_in_background(question.approval, gate.meter)
                if ask_in_background
                else ask_person(question.approval)
            )
    check_edit(answer, question.approval)
    return answer and record_answer(gate, question, answer)


def record_answer(gate: Gate, question: Question, answer: Allow | Deny) -> Allow | Deny:
    """Record an answer in the cassette, and apply its rules."""
    if cursor := gate.replay_context.cursor:
        note: dict[str, Any] = {"approved": isinstance(answer, Allow)}
        if isinstance(answer, Allow) and answer.rules:
            note["rules"] = answer.rules
        if isinstance(answer, Deny) and answer.reason:
            note["text"] = answer.reason
        cursor.remember("approval", question.about, note)
    return grant(gate, answer) if isinstance(answer, Allow) else answer


def stop_at(gate: Gate, question: Question) -> BlockedError:
    """Leave the gate waiting at a question, and return the error that says how to go on."""
    gate.question = question
    approval, verdict = question.approval, question.verdict
    ways = []
    if approval.rules:
        ways.append(f"allow it with permissions(allow={list(approval.rules)})")
    can_use_auto = gate.policy.mode != "auto" and gate.settings.policy.limit_mode("auto") == "auto"
    is_left_to_mode = not (verdict.rules or verdict.is_forced)
    if (
        can_use_auto
        and is_left_to_mode
        and all(policy.decide("auto", effect) == "allow" for effect in verdict.effects)
    ):
        ways.append("pass mode='auto'")
    why = f"By {verdict.rules[0]}" if verdict.rules else f"In {gate.policy.mode} mode"
    # The message is stored, and a parent's model may read it. `pending` keeps the cells.
    shown = replace(approval, changes=None) if gate.schema_filter else approval
    lines = [
        f"{shown}\n{why} that needs approval, and there is nobody to ask.",
        f"You can {', '.join([*ways, 'pass approve=function'])}, or call e.session.approve() "
        "and then e.session.wait().",
    ]
    if question.held:
        lines.append("A yes applies the changes in e.session.pending.changes.")
    elif not question.can_repeat:
        lines.append("A part of the code shown has run, so the model will then write the rest.")
    elif question.so_far:
        lines.append("The code shown is what is left to run.")
    if gate.replay_context.cursor:
        lines.append("An approval in the cassette counts with approvals=True.")
    return BlockedError(" ".join(lines))


def grant(gate: Gate, answer: Allow) -> Allow:
    """Add the rules of an "always" answer to the session."""
    gate.policy.granted.extend(Rule("allow", text, "this session") for text in answer.rules)
    return answer
