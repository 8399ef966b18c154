"""Show a session: its events as rows of styled text, and its last turn as HTML."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from html import escape
from typing import TYPE_CHECKING

from .._agent.session import Internals
from .._core.messages import Event, ToolCall, Usage
from .._tools.python import CodeStep
from .rendering import UNLIMITED, Line, Markdown, clean, columns, counted, shortened, wrapped

if TYPE_CHECKING:
    from .._agent.conversation import Record
    from .._agent.session import Session

_CHANGE = re.compile(r"\[((?:created|rebound|mutated|deleted): .*)\]")
_NARROW = 50
_WIDEST_ROW = 120
_INDENT = ("", "  ")


class Transcript:
    """Turns a session's events into rows, while it is used as a context manager.

    After each event `write` is given the rows that it finished, if any. `partial`, `activity` and
    `running` then say what is under way, for a front that can redraw. With `troubles=False` it
    leaves out what reaches the caller anyway, as a warning or an exception.
    """

    def __init__(
        self,
        session: Session,
        write: Callable[[list[Line]], object],
        width: Callable[[], int] = lambda: UNLIMITED,
        *,
        styled: bool = True,
        troubles: bool = True,
    ) -> None:
        self.activity = ""
        self._session = session
        self._write = write
        self._width = width
        self._troubles = troubles
        self._markdown = Markdown(width, styled=styled)
        self._has_streamed = False
        self.running: ToolCall | None = None
        self._before = session.usage
        head = Internals(session).conversation.history.head
        self._steps_seen = len(head.steps) if head else 0
        self._last = ""  # the kind of the last rows; a gap sets kinds apart

    @property
    def partial(self) -> str:
        """The text of the answer's unfinished row."""
        return self._markdown.partial

    def __call__(self, event: Event) -> None:
        self._write(self._rows(event))

    def __enter__(self) -> None:
        self._stop_listening = self._session.on("*", self)

    def __exit__(self, *_: object) -> None:
        self._stop_listening()
        self.activity = ""  # a run can stop with no `turn_end`, such as at a question
        self._write(self._end_text())

    def _rows(self, event: Event) -> list[Line]:
        kind = event.type
        width = self._width()
        if kind == "thinking":
            self.activity = "Thinking"
            return []
        if kind == "text":
            self.activity = "Writing"
            self._has_streamed = True
            return self._apart("text", self._markdown.feed(event.text))
        unstreamed = event.text if kind == "reply" and not self._has_streamed else ""
        rows = self._apart("text", self._markdown.feed(unstreamed)) + self._end_text()
        if kind != "notice":  # any other event ends the reply
            self._has_streamed = False
        if kind == "turn_start":
            self._steps_seen = 0
        elif kind == "request":
            self.activity = "Waiting for the model"
            rows += self._apart("user", self._delivered(width))
        elif kind == "tool_start" and event.call:
            self.activity = f"{event.call.name}  {subject(event.call)}"
            self.running = event.call
        elif kind == "tool_end" and event.call:
            self.running = None
            rows += self._apart("calls", [call_row(event.call, event.text, event.is_error, width)])
        elif kind == "retry":
            rows += wrapped(f"Starting the reply again: {event.text}", width, "warn", _INDENT)
        elif kind == "notice" and (self._troubles or not event.is_error):
            rows += wrapped(event.text, width, "warn" if event.is_error else "dim", _INDENT)
        elif kind == "turn_end":
            self.activity = ""
            cut_off = self.running
            self.running = None
            if cut_off:
                rows += self._apart("calls", [call_row(cut_off, "stopped", True, width)])
            rows += self._apart("receipt", self._receipt(event, width))
        return rows

    def _end_text(self) -> list[Line]:
        return self._apart("text", self._markdown.finish())

    def _apart(self, kind: str, rows: list[Line]) -> list[Line]:
        """Put an empty row before rows of a different kind than the last ones."""
        if not rows or kind == self._last:
            return rows
        gap: list[Line] = [[]] if self._last else []
        self._last = kind
        return gap + rows

    def _delivered(self, width: int) -> list[Line]:
        """Return rows for the steers and follow-ups that the model is about to get."""
        head = Internals(self._session).conversation.history.head
        steps = head.steps[self._steps_seen :] if head else []
        self._steps_seen += len(steps)
        said = (step for step in steps if isinstance(step, str))
        return [row for text in said for row in wrapped(text, width, "bold", ("accent", "> "))]

    def _receipt(self, event: Event, width: int) -> list[Line]:
        session = self._session
        rows = []
        if event.is_error and self._troubles:
            is_wanted = session.status == "aborted"
            why = "Stopped. What it did so far is kept." if is_wanted else event.text
            if session.status == "budget":
                why = f"{why.partition(' The work')[0]} Its work is kept; tell it to go on."
            rows += wrapped(why, width, "warn" if is_wanted else "bad", _INDENT)
        if session.unverified:
            unverified = f"Unverified: nothing that ran supports {', '.join(session.unverified)}."
            rows += wrapped(unverified, width, "warn", _INDENT)
        if changes := session.changes:
            rows += wrapped(repr(changes), width, first=_INDENT)
        spent = _since(self._before, session.usage)
        self._before = session.usage
        facts = [] if changes else ["no changes"]
        if session.replayed:
            facts.append("replayed")
        glued = " · ".join([*facts, spending(spent)]).replace(" ", "\xa0").replace("·\xa0", "· ")
        parts = wrapped(glued, width, "dim", _INDENT)  # so a row breaks only between facts
        return rows + [[(style, text.replace("\xa0", " ")) for style, text in row] for row in parts]


def subject(call: ToolCall) -> str:
    """Summarise a call in one line. Code is shown without its imports and comments."""
    first = call.arguments.get("code") or next(iter(call.arguments.values()), "")
    lines = [line.strip() for line in str(first)[:1000].splitlines() if line.strip()]
    telling = [x for x in lines if not x.startswith(("import ", "from ", "#"))] or lines
    return " ".join(x if x.endswith(tuple(":,([{")) else f"{x};" for x in telling).rstrip(";")


def call_row(call: ToolCall, result: str, is_error: bool, width: int) -> Line:
    """Return the row that shows a finished tool call and its outcome."""
    is_understood = call.name == "python" and width < _NARROW
    name = "" if is_understood else shortened(call.name, max(width // 3, 6)) + "  "
    room = max(min(width, _WIDEST_ROW) - columns(name) - 7, 8)
    about = shortened(subject(call), room)
    came = shortened(_outcome(result, is_error), room)
    about = shortened(about, max(room - columns(came), room * (2 if is_error else 3) // 5))
    return [
        ("bad", "  ✗ ") if is_error else ("good", "  ✓ "),
        ("bold", name),
        ("", about),
        ("bad" if is_error else "dim", f" → {shortened(came, room - columns(about))}"),
    ]


def _outcome(result: str, is_error: bool) -> str:
    lines = [line for line in result.splitlines() if line.strip()]
    changes = [found[1].replace(":", "", 1) for x in lines if (found := _CHANGE.fullmatch(x))]
    said = [line for line in lines if not _CHANGE.fullmatch(line)]
    if is_error:
        errors = (line for line in reversed(said) if re.match(r"[\w.]*(Error|Timeout)\b", line))
        return next(errors, said[-1] if said else "failed")
    if len(said) > 1:
        said = [counted(len(said), "line")]
    return "; ".join(said + changes).replace("(no output)", "done") or "done"


def spending(usage: Usage) -> str:
    """Format the requests, tokens and cost of some usage."""
    cost = usage.cost
    tokens = usage.input_tokens + usage.output_tokens
    if not usage.requests:
        return "no requests"
    if cost is None:
        price = "cost unknown"
    elif 0 < cost < 0.1:
        price = f"${cost:.4f}"
    else:
        price = f"${cost:.2f}"
    return f"{counted(usage.requests, 'request')} · {counted(tokens, 'token')} · {price}"


def _since(before: Usage, now: Usage) -> Usage:
    return Usage(
        requests=now.requests - before.requests,
        input_tokens=now.input_tokens - before.input_tokens,
        output_tokens=now.output_tokens - before.output_tokens,
        cost=None if now.cost is None else now.cost - (before.cost or 0),
    )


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


def session_html(shown: Session, *, troubles: bool = True) -> str:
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
    code = _code_html(record) if record else ""
    return f"<div>{rows_html(answer + caveats)}{code}{rows_html(receipt)}</div>"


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


def rows_html(lines: Iterable[Line]) -> str:
    """Render rows as HTML. All text is escaped, so none of it can be markup."""
    text = "\n".join("".join(_span(*span) for span in line) for line in lines)
    return f'<pre style="{_BLOCK}">{text}</pre>' if text else ""


def link_html(url: str) -> str:
    """Render a link to one of our servers. It is not redacted, as the user needs its token."""
    return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer">{escape(url)}</a>'


def _code_html(record: Record) -> str:
    steps = [step for step in record.steps if isinstance(step, CodeStep)]
    lines = []
    for step in steps:
        note = f"# {step.note}" if step.note else ""
        parts = ("dim", note), ("code", step.code), ("bad", step.rest), ("dim", step.output)
        lines += [[part] for part in (*parts, ("bad", step.error)) if part[1]] + [[]]
    summary = f'<summary style="cursor:pointer">Code, {counted(len(steps), "step")}</summary>'
    return f"<details>{summary}{rows_html(lines[:-1])}</details>" if steps else ""


def _span(style: str, text: str) -> str:
    return f'<span style="{_STYLES[style]}">{_escaped(text)}</span>' if style else _escaped(text)


def _escaped(text: str) -> str:
    return escape(clean(text))
