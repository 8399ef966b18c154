"""Show a session: its events as rows of styled text, and its last turn as HTML."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from html import escape
from typing import TYPE_CHECKING, Any

from .._agent.session import Internals
from .._core.messages import Event, ToolCall, Usage
from .._tools.python import CodeStep
from .._workspace import tables
from .._workspace.changes import counted
from .markdown import changes_html, markdown_html, table_html, text_html, without_maths
from .rendering import UNLIMITED, Line, Markdown, clean, columns, shortened, wrapped

if TYPE_CHECKING:
    from .._agent.conversation import Record
    from .._agent.session import Session
    from .._permissions.approval import Approval

_NARROW = 50
_WIDEST_ROW = 120
_INDENT = ("", "  ")


class Transcript:
    """Turns a session's events into rows, while it is used as a context manager.

    After each event `write` is given the rows that it finished, if any. `partial`, `activity` and
    `running` then say what is under way, for a front that can redraw. Only with `warns` does it
    show the notices that also reach the caller as warnings.
    """

    def __init__(
        self,
        session: Session,
        write: Callable[[list[Line]], object],
        width: Callable[[], int] = lambda: UNLIMITED,
        *,
        styled: bool = True,
        warns: bool = False,
    ) -> None:
        self.activity = ""
        self._session = session
        self._write = write
        self._width = width
        self._warns = warns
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
            return self._with_gap("text", self._markdown.feed(event.text))
        unstreamed = event.text if kind == "reply" and not self._has_streamed else ""
        rows = self._with_gap("text", self._markdown.feed(unstreamed)) + self._end_text()
        if kind != "notice":  # any other event ends the reply
            self._has_streamed = False
        if kind == "turn_start":
            self._steps_seen = 0
        elif kind == "request":
            self.activity = "Waiting for the model"
            rows += self._with_gap("user", self._delivered(width))
        elif kind == "tool_start" and event.call:
            self.activity = f"{event.call.name}  {subject(event.call)}"
            self.running = event.call
        elif kind == "tool_end" and event.call:
            self.running = None
            step = code_step(Internals(self._session).conversation.history.head, event.call)
            row = call_row(event.call, event.text, event.is_error, width, step)
            rows += self._with_gap("calls", [row])
        elif kind == "retry":
            rows += wrapped(f"Starting the reply again: {event.text}", width, "warn", _INDENT)
        elif kind == "notice" and (self._warns or not event.is_error):
            rows += wrapped(event.text, width, "warn" if event.is_error else "dim", _INDENT)
        elif kind == "turn_end":
            self.activity = ""
            cut_off = self.running
            self.running = None
            if cut_off:
                rows += self._with_gap("calls", [call_row(cut_off, "stopped", True, width)])
            rows += self._with_gap("value", self._value())
            rows += self._with_gap("receipt", self._receipt(width))
        return rows

    def _end_text(self) -> list[Line]:
        return self._with_gap("text", self._markdown.finish())

    def _with_gap(self, kind: str, rows: list[Line]) -> list[Line]:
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

    def _value(self) -> list[Line]:
        """Return rows for the turn's value if it is a table. They are never wrapped."""
        frame = _frame_of(Internals(self._session).conversation.history.head)
        return [] if frame is None else [[("", x)] for x in clean(repr(frame)).split("\n")]

    def _receipt(self, width: int) -> list[Line]:
        session = self._session
        rows = []
        if session.unverified:
            rows += wrapped(_unverified(session), width, "warn", _INDENT)
        if changes := session.changes:
            rows += wrapped(repr(changes), width, first=_INDENT)
        spent = _since(self._before, session.usage)
        self._before = session.usage
        facts = [] if changes else ["no changes"]
        if session.replayed:
            facts.append("replayed")
        facts += _spending_facts(spent)
        # With no-break spaces inside the facts, a row breaks only between them.
        joined = "\xa0· ".join(fact.replace(" ", "\xa0") for fact in facts)
        parts = wrapped(joined, width, "dim", _INDENT)
        return rows + [[(style, text.replace("\xa0", " ")) for style, text in row] for row in parts]


def subject(call: ToolCall) -> str:
    """Summarise a call in one line. Code is shown without its imports and comments."""
    first = call.arguments.get("code") or next(iter(call.arguments.values()), "")
    lines = [line.strip() for line in str(first)[:1000].splitlines() if line.strip()]
    telling = [x for x in lines if not x.startswith(("import ", "from ", "#"))] or lines
    return " ".join(x if x.endswith(tuple(":,([{")) else f"{x};" for x in telling).rstrip(";")


def code_step(record: Record | None, call: ToolCall) -> CodeStep | None:
    """Return a turn's record of the code that a call ran, if it has one."""
    steps = reversed(record.steps) if record else ()
    return next((x for x in steps if isinstance(x, CodeStep) and x.call_id == call.id), None)


def call_row(
    call: ToolCall, result: str, is_error: bool, width: int, step: CodeStep | None = None
) -> Line:
    """Return the row that shows a finished tool call and its outcome."""
    if step:  # the user may have edited the code
        call = ToolCall(call.id, call.name, {"code": f"{step.code}\n{step.rest}"})
    is_understood = call.name == "python" and width < _NARROW
    name = "" if is_understood else shortened(call.name, max(width // 3, 6)) + "  "
    room = max(min(width, _WIDEST_ROW) - columns(name) - 7, 8)
    about = shortened(subject(call), room)
    came = shortened(_outcome(result, is_error, step), room)
    about = shortened(about, max(room - columns(came), room * (2 if is_error else 3) // 5))
    return [
        ("bad", "  ✗ ") if is_error else ("good", "  ✓ "),
        ("bold", name),
        ("", about),
        ("bad" if is_error else "dim", f" → {shortened(came, room - columns(about))}"),
    ]


def _outcome(result: str, is_error: bool, step: CodeStep | None) -> str:
    """Summarise a call's result: its error, or else its output and what it changed."""
    lines = result.strip().splitlines()
    if is_error:
        return (step and step.error) or (lines[-1] if lines else "failed")
    said = step.output.strip().splitlines() if step else lines
    if len(said) > 1:
        said = [counted(len(lines), "line")]
    if step:
        said += [f"{verb} {', '.join(names)}" for verb, names in step.changes.items()]
    return "; ".join(said) or "done"


def _unverified(session: Session) -> str:
    return f"Unverified: nothing that ran supports {', '.join(session.unverified)}."


def _frame_of(record: Record | None) -> Any:
    """Return a turn's value as a pandas or polars frame, or None if it is no table."""
    value: Any = record.value if record else None
    if tables.is_series(value):
        return value.to_frame()
    return value if tables.is_frame(value) else None


def spending(usage: Usage) -> str:
    """Format the requests, tokens and cost of some usage."""
    return " · ".join(_spending_facts(usage))


def _spending_facts(usage: Usage) -> list[str]:
    cost = usage.cost
    tokens = usage.input_tokens + usage.output_tokens
    if not usage.requests:
        return ["no requests"]
    if cost is None:
        price = "cost unknown"
    elif 0 < cost < 0.1:
        price = f"${cost:.4f}"
    else:
        price = f"${cost:.2f}"
    return [counted(usage.requests, "request"), counted(tokens, "token"), price]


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
_BLOCK = "white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere;margin:.4em 0"
_SHOWN_MEMBERS = 20


def session_html(shown: Session, *, troubles: bool = True) -> str:
    """Render the last turn as HTML: its answer, table, folded code, receipt and cost."""
    record = Internals(shown).conversation.history.head
    parts = []
    if record and record.reply:
        parts.append(markdown_html(clean(record.reply.text), marked=shown.unverified))
    if record and record.children:
        parts.append(_members_html(shown.children))
    if (frame := _frame_of(record)) is not None:
        parts.append(clean(frame._repr_html_() or rows_html([[("", repr(frame))]])))
    trouble = str(shown.pending or "") if shown.status == "waiting" else shown.reason
    caveats: list[Line] = []
    if troubles and trouble:  # which names any unverified numbers
        caveats.append([("warn", trouble)])
    elif shown.unverified:
        caveats.append([("warn", _unverified(shown))])
    if record and record.withheld_because:
        caveats.append([("warn", record.withheld_because)])
    facts: list[str] = [] if shown.status == "idle" else [shown.status]
    if shown.replayed:
        facts.append("replayed")
    facts += [shown.model, counted(shown.turns, "turn"), spending(shown.usage)]
    parts += [rows_html(caveats), _code_html(record) if record else ""]
    if changes := shown.changes:
        parts.append(changes_html(changes))
    else:
        facts.insert(0, "no changes")
    parts.append(rows_html([[("dim", " · ".join(facts))]]))
    return without_maths("".join(parts))


def approval_html(approval: Approval) -> str:
    """Render what a question is about, with the changes of a tried step as tables."""
    markup = rows_html([[("", str(replace(approval, changes=None)))]])
    if approval.changes is not None:
        markup += rows_html([[("bold", "It was tried and put back. A yes makes these changes:")]])
        markup += changes_html(approval.changes)
    return markup


def _members_html(members: dict[Any, Session]) -> str:
    rows = []
    for key, member in list(members.items())[:_SHOWN_MEMBERS]:
        record = Internals(member).conversation.history.head
        answer = record.reply.text if record and record.reply else ""
        said = answer if member.status == "idle" and answer else member.reason or ""
        rows.append([text_html(str(key)), member.status, escape(shortened(said, 90))])
    if len(members) > _SHOWN_MEMBERS:
        rows.append([f"and {len(members) - _SHOWN_MEMBERS:,} more"])
    return table_html(["Member", "Status", "Answer"], rows)


def rows_html(lines: Iterable[Line]) -> str:
    """Render rows as HTML. All text is escaped, so none of it can be markup."""
    text = "\n".join("".join(_span(*span) for span in line) for line in lines)
    return f'<pre style="{_BLOCK}">{text}</pre>' if text else ""


def link_html(url: str) -> str:
    """Render a link to one of our servers. It is not redacted, as the user needs its token."""
    return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer">{escape(url)}</a>'


def _code_html(record: Record) -> str:
    steps = record.code_steps
    lines = []
    for step in steps:
        note = f"# {step.note}" if step.note else ""
        parts = ("dim", note), ("code", step.code), ("bad", step.rest), ("dim", step.output)
        lines += [[part] for part in (*parts, ("bad", step.error)) if part[1]] + [[]]
    summary = f'<summary style="cursor:pointer">Code, {counted(len(steps), "step")}</summary>'
    return f"<details>{summary}{rows_html(lines[:-1])}</details>" if steps else ""


def _span(style: str, text: str) -> str:
    return f'<span style="{_STYLES[style]}">{text_html(text)}</span>' if style else text_html(text)
