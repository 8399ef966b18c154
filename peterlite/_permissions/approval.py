"""The question put to whoever approves an action, and the answers they can give."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._core.errors import UsageError, expect
from .._core.risk import Risk
from .._system import terminal
from .._system.secrets import redact, redact_known
from .rules import parse

if TYPE_CHECKING:
    from .._workspace.changes import Changes

_TRIES = 5
_SHOWN_FINDINGS = 5


@dataclass(frozen=True, kw_only=True)
class Approval:
    """`agent` wants to call `tool` with `input`. Printing it shows all of that.

    `rules` are allow rules under which it would not have asked; empty if none can do that.
    `changes` is what the code did when it was tried and put back, or None if it has yet to run.
    """

    tool: str
    input: dict[str, Any]
    risk: Risk
    agent: str
    rules: tuple[str, ...] = ()
    changes: Changes | None = None
    is_editable: bool = False  # whether `Allow(code=...)` can answer it

    def __str__(self) -> str:
        lines = [f"{self.agent} wants to use {self.tool}:"]
        for name, value in self.input.items():
            text = value if isinstance(value, str) else json.dumps(value, default=_by_type)
            text = text if name == "code" else redact(text)  # code is shown as it will run
            is_block = "\n" in text or name == "code"
            lines.append(f"  {name}:" + (f"\n{_indented(text)}" if is_block else f" {text}"))
        findings = self.risk.findings
        if self.changes is not None:
            findings = ()
            lines += ["It was tried and put back. It makes these changes:"]
            lines += [textwrap.indent(str(self.changes), "  ")]
        lines += [f"It {finding}." for finding in findings[:_SHOWN_FINDINGS]]
        if more := findings[_SHOWN_FINDINGS:]:
            lines.append(f"It also {'; '.join(more)}.")
        return terminal.printable(redact_known("\n".join(lines)))


class Allow:
    """Let the action run. `rule`, one or several, then allows the like for the whole session.

    `code` is your edit, which runs in place of the code shown.
    """

    def __init__(self, rule: str | Sequence[str] | None = None, *, code: str | None = None) -> None:
        expect("code", code, isinstance(code, str | None), "a string")
        self.rule, self.code = rule, code
        self.rules: list[Any] = []
        if rule is not None:
            self.rules = list(rule) if isinstance(rule, list | tuple) else [rule]
        for text in self.rules:
            parse(text)

    def __repr__(self) -> str:
        return f"Allow({self.rule!r})" if self.rules else "Allow()"


class Deny:
    """Refuse the action. The model is told the reason."""

    def __init__(self, reason: str = "") -> None:
        self.reason = str(reason)

    def __repr__(self) -> str:
        return f"Deny({self.reason!r})"


def as_answer(given: object) -> Allow | Deny:
    """Turn what `approve=` returned into Allow or Deny."""
    if isinstance(given, bool):
        return Allow() if given else Deny()
    if isinstance(given, Allow | Deny):
        return given
    raise UsageError(
        f"approve must return True, False, Allow() or Deny(reason), not {given!r:.60}. Nothing ran."
    )


def check_edit(answer: Allow | Deny | None, approval: Approval) -> None:
    """Raise UsageError if the answer brings code that cannot take the place of what was asked."""
    if isinstance(answer, Allow) and answer.code is not None and not approval.is_editable:
        raise UsageError(
            "code= answers only a question about Python code that has not begun, or was put back. "
            "Allow or refuse this one as it is."
        )


def ask_person(approval: Approval) -> Allow | Deny | None:
    """Ask at the terminal or in the notebook. Returns None if nobody is there."""
    always = "[a]lways, " if approval.rules else ""
    meaning = f" 'Always' allows {', '.join(approval.rules)}." if always else ""
    front = terminal.front()
    edit = "[e]dit, " if approval.is_editable and front and front.can_edit else ""
    choices = f"[y]es, {always}{edit}[n]o, or n and a reason: "
    question = f"Its risk is {approval.risk.level} of 4.{meaning}\nAllow it? {choices}"
    for attempt in range(_TRIES):
        about = None if attempt else approval
        line = terminal.ask(question, about) if terminal.is_present() else None
        if line is None:
            return None
        word, _space, reason = line.partition(" ")
        if line.lower() in ("y", "yes"):
            return Allow()
        if always and line.lower() in ("a", "always"):
            return Allow(approval.rules)
        if word.lower().rstrip(",:.") in ("n", "no"):
            return Deny(reason.strip())
        question = f"Please answer {choices}"
        if edit and line.lower() in ("e", "edit"):
            if code := terminal.edit(approval.input["code"]):
                return Allow(code=code)
            question = f"The code is unchanged. Allow it? {choices}"
    return Deny()


def _by_type(value: object) -> str:
    return f"<{type(value).__name__}>"


def _indented(text: str) -> str:
    return textwrap.indent(text, "    | ", lambda line: True)
