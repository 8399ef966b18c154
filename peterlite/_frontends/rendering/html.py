"""A session as HTML. Every text passes through `_escaped`, so none of it is ever markup."""

from __future__ import annotations

import re
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

from ..._agent.session import Internals
from ..._tools.python import Step
from .markdown import Markdown
from .text import UNLIMITED, Line, clean, counted, shortened
from .transcript import spending

if TYPE_CHECKING:
    from ..._agent.history import Record
    from ..._agent.session import Session

# Colours that can be read on a light and on a dark theme.
_STYLES = {
    "bold": "font-weight:bold",
    "italic": "font-style:italic",
    "dim": "opacity:.65",
    "code": "color:#1a8a9c",
    "accent": "color:#a05fd0",
    "good": "color:#2e9e4f",
    "bad": "color:#e04b4b",
    "warn": "color:#b8860b",
}
# In a <pre>, a notebook does not typeset what stands between two dollar signs.
_BLOCK = "white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere;margin:.4em 0"
_SHOWN_MEMBERS = 20


def session(shown: Session, *, troubles: bool = True) -> str:
    """Render the last turn as HTML: its answer, folded code, receipt and cost."""
    record = Internals(shown).conversation.history.head
    markdown = Markdown(lambda: UNLIMITED)
    answer = markdown.feed(record.reply.text if record and record.reply else "") + markdown.finish()
    answer = [marked(line, shown.unverified) for line in answer]
    members = list(shown.children.items()) if record and record.children else []
    for key, member in members[:_SHOWN_MEMBERS]:
        answered = member._reply.text if member._reply else ""
        said = answered if member.status == "idle" and answered else member.reason or ""
        answer.append(
            [("bold", f"{key}  "), ("dim", f"{member.status}  "), ("", shortened(said, 90))]
        )
    if more := members[_SHOWN_MEMBERS:]:
        answer.append([("dim", f"and {len(more):,} more")])
    trouble = str(shown.pending or "") if shown.status == "waiting" else shown.reason
    caveats: list[Line] = []
    if troubles and trouble:
        caveats.append([("warn", trouble)])
    if record and record.caveat:
        caveats.append([("warn", record.caveat)])
    facts: list[str] = [] if shown.status == "idle" else [shown.status]
    if shown.replayed:
        facts.append("replayed")
    facts += [shown.model, counted(shown.turns, "turn"), spending(shown.usage)]
    receipt = [[("", repr(shown.changes))], [("dim", " · ".join(facts))]]
    code = _code(record) if record else ""
    return f"<div>{rows(answer + caveats)}{code}{rows(receipt)}</div>"


def marked(line: Line, numbers: list[str]) -> Line:
    """Give each of these numbers in a line the style of a warning."""
    if not numbers:
        return line
    pattern = rf"(?<![A-Za-z\d.,])({'|'.join(map(re.escape, numbers))})(?!\d|[.,]\d)"
    return [
        ("warn" if place % 2 else style, part)
        for style, text in line
        for place, part in enumerate(re.split(pattern, text))
    ]


def rows(lines: Iterable[Line]) -> str:
    """Render rows as HTML. All text is escaped, so none of it can be markup."""
    text = "\n".join("".join(_span(*span) for span in line) for line in lines)
    return f'<pre style="{_BLOCK}">{text}</pre>' if text else ""


def link(url: str) -> str:
    """Render a link to one of our servers. It is not redacted, as the user needs its token."""
    return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer">{escape(url)}</a>'


def _code(record: Record) -> str:
    steps = [step for step in record.steps if isinstance(step, Step)]
    lines = []
    for step in steps:
        note = f"# {step.note}" if step.note else ""
        parts = ("dim", note), ("code", step.code), ("bad", step.rest), ("dim", step.output)
        lines += [[part] for part in (*parts, ("bad", step.error)) if part[1]] + [[]]
    summary = f'<summary style="cursor:pointer">Code, {counted(len(steps), "step")}</summary>'
    return f"<details>{summary}{rows(lines[:-1])}</details>" if steps else ""


def _span(style: str, text: str) -> str:
    return f'<span style="{_STYLES[style]}">{_escaped(text)}</span>' if style else _escaped(text)


def _escaped(text: str) -> str:
    return escape(clean(text))
