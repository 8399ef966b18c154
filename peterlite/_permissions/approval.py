"""The question put to whoever approves an action, and the answers they can give."""

from __future__ import annotations

import json
import textwrap
from dataclasses import dataclass
from typing import Any

from .._core.errors import UsageError
from .._core.risk import Risk
from .._system import person
from .._system.secrets import redact

_TRIES = 5


@dataclass(frozen=True, kw_only=True)
class Approval:
    """`agent` wants to call `tool` with `input`. Printing it shows all of that."""

    tool: str
    input: dict[str, Any]
    risk: Risk
    agent: str

    def __str__(self) -> str:
        lines = [f"{self.agent} wants to use {self.tool}:"]
        for name, value in self.input.items():
            text = value if isinstance(value, str) else json.dumps(value)
            is_block = "\n" in text or name == "code"
            lines.append(f"  {name}:" + (f"\n{_indented(text)}" if is_block else f" {text}"))
        lines += [f"It {finding}." for finding in self.risk.findings]
        return person.printable(redact("\n".join(lines)))


class Allow:
    """Let the action run."""

    def __repr__(self) -> str:
        return "Allow()"


class Deny:
    """Refuse the action. The model is told the reason."""

    def __init__(self, reason: str = "") -> None:
        self.reason = str(reason)

    def __repr__(self) -> str:
        return f"Deny({self.reason!r})"


def as_answer(given: object) -> Allow | Deny:
    if isinstance(given, bool):
        return Allow() if given else Deny()
    if isinstance(given, Allow | Deny):
        return given
    raise UsageError(
        f"approve must return True, False, Allow() or Deny(reason), not {given!r:.60}. Nothing ran."
    )


def ask_person(approval: Approval) -> Allow | Deny | None:
    """None if nobody is there, or the input ends."""
    question = f"\n{approval}\nAllow it? [y]es, [n]o, or n and a reason: "
    for _ in range(_TRIES):
        line = person.ask(question) if person.is_present() else None
        if line is None:
            return None
        word, _space, reason = line.partition(" ")
        if line.lower() in ("y", "yes"):
            return Allow()
        if word.lower().rstrip(",:.") in ("n", "no"):
            return Deny(reason.strip())
        question = "Please answer y or n: "
    return Deny()


def _indented(text: str) -> str:
    return textwrap.indent(text, "    | ", lambda line: True)
