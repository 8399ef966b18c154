"""What `coach` leaves on a harness: a record that holds no data, and a report that does."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._core.messages import Message
from ..._core.usage import Usage


class Entry(NamedTuple):
    """A summary of one run, or of a session of a coach or the judge. `turns` counts requests."""

    name: str
    outcome: str
    turns: int
    tokens: int
    cost: float | None
    risk: int = 0

    @classmethod
    def of(cls, name: str, outcome: str, usage: Usage, risk: int = 0) -> Entry:
        """Return the summary of a run that had this usage."""
        tokens = usage.input_tokens + usage.output_tokens
        return cls(name, outcome, usage.requests, tokens, usage.cost, risk)

    def __str__(self) -> str:
        cost = "cost unknown" if self.cost is None else f"${self.cost:.4f}"
        turns = "1 turn" if self.turns == 1 else f"{self.turns} turns"
        spent = f"{turns}, {self.tokens:,} tokens, {cost}"
        return f"{self.name}: {self.outcome}, {spent}, risk {self.risk}"


class Scores(NamedTuple):
    """How many of the held-out `cases` each harness passed."""

    cases: int
    start: int
    coached: int


@dataclass(frozen=True, kw_only=True)
class Record:
    """What `coach` decided, and how each run went. It holds none of the user's data.

    `quotes` names the parts of the best coaching that hold values from the data.
    """

    decision: str
    reason: str
    runs: tuple[Entry, ...] = ()
    coaches: tuple[Entry, ...] = ()
    holdout: Scores | None = None
    quotes: tuple[str, ...] = ()
    resets_at: Any = None
    replayed: bool = False

    def __str__(self) -> str:
        entries = map(str, (*self.runs, *self.coaches))
        return "\n".join([*entries, f"Decision: {self.decision}. {self.reason}"])


@dataclass(frozen=True, repr=False)
class Report:
    """The transcripts and problems of a `coach` call, by the names in its record.

    `proposals` has the coaching that each run was given. `suggestion` is the coaching of the best
    final run, if the decision is `kept` or `unchecked`.
    """

    transcripts: Mapping[str, tuple[Message, ...]]
    proposals: Mapping[str, Any]
    problems: Mapping[str, str]
    quoted: tuple[str, ...] = ()
    suggestion: Any = None

    def __repr__(self) -> str:
        return f"<Report of {', '.join(self.transcripts)}>"

    def __str__(self) -> str:
        parts = (
            f"=== {name}\n{transcript(messages)}\n{self.problems.get(name, '')}".rstrip()
            for name, messages in self.transcripts.items()
        )
        return "\n\n".join(parts)


def transcript(messages: tuple[Message, ...]) -> str:
    """Return messages and their tool calls as text."""
    lines = []
    for message in messages:
        if message.text:
            lines.append(f"[{message.role}] {message.text}")
        lines += [
            f"[calls {call.name}] {call.arguments.get('code', call.arguments)}"
            for call in message.tool_calls
        ]
    return "\n".join(lines)
