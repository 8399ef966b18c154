"""The `python` tool: run code in the workspace, and tell the model what happened."""

from __future__ import annotations

import time
from typing import Any

from .._core.budget import Meter
from .._core.errors import ReplayError
from .._core.risk import Risk
from .._core.tools import Outcome, Tool
from .._workspace.execute import Execution, execute, format_error
from .._workspace.inputs import Inputs
from .._workspace.timeouts import Timeout

DEFAULT_TIMEOUT = 3600.0
_LONGEST_TIMEOUT = 7 * 24 * 3600.0  # timers overflow not far above this
_LATE_SECONDS = 0.5
_SHOWN_NAMES = 20
_RISK = Risk(3, frozenset({"dynamic"}), ("runs Python in your process",))
_PARAMETERS = {
    "type": "object",
    "properties": {
        "code": {"type": "string"},
        "note": {
            "type": "string",
            "description": "One line for the user: a choice you made, and why",
        },
        "timeout": {"type": "number", "exclusiveMinimum": 0, "description": "Seconds"},
    },
    "required": ["code"],
    "additionalProperties": False,
}


class Python:
    """One session's interpreter. `ran` is the code that has run so far."""

    def __init__(self, workspace: dict[str, Any], peter: object) -> None:
        self.workspace, self.inputs = workspace, Inputs(workspace)
        self.ran: list[str] = []
        self.meter: Meter | None = None
        self._peter = peter

    def tool(self) -> Tool:
        description = "Run Python in the user's live session. Variables persist between calls."
        return Tool("python", description, _PARAMETERS, self.run, risk=lambda _: _RISK)

    def run(self, code: str, note: str | None = None, timeout: float | None = None) -> Outcome:
        limit = min(timeout or DEFAULT_TIMEOUT, _LONGEST_TIMEOUT)
        if self.meter and self.meter.deadline is not None:
            limit = min(limit, max(self.meter.deadline - time.monotonic(), 0.001))
        done = execute(code, self.workspace, peter=self._peter, timeout=limit)
        self.inputs.note_changes(done.changes)
        if done.ran.strip():
            self.ran.append(done.ran.strip("\n"))
        error, done.error = done.error, None  # its traceback holds on to the user's objects
        parts = [
            done.printed.rstrip("\n"),
            *done.warnings,
            done.value,
            error is not None and _explain(error, done, limit),
            *(f"[{kind}: {_some(names)}]" for kind, names in done.changes.items()),
        ]
        # How much was printed before a stop depends on the machine's speed.
        printed = None if isinstance(error, Timeout) else done.printed
        kind = None if error is None else type(error).__name__
        return Outcome(
            "\n".join(part for part in parts if part) or "(no output)",
            {"printed": printed, "value": done.value, "error": kind},
            is_error=error is not None,
            raises=error if isinstance(error, KeyboardInterrupt | ReplayError) else None,
        )


def _explain(error: BaseException, done: Execution, limit: float) -> str:
    where = format_error(error)
    if isinstance(error, Timeout):
        text = (
            f"{where}\nTimeout: stopped after {limit:.3g} s. What ran before that has taken effect."
        )
        if done.seconds > limit + _LATE_SECONDS:
            text += f" A native call had to finish first, so it ran for {done.seconds:.1f} s."
        return text.strip()
    if isinstance(error, KeyboardInterrupt):
        return f"{where}\nThe user interrupted the code. What ran before that has taken effect."
    if isinstance(error, SystemExit):
        return f"{where}\nThis is the user's process, so exit ends only your code."
    return where


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN_NAMES} more" if len(names) > _SHOWN_NAMES else ""
    return ", ".join(names[:_SHOWN_NAMES]) + more
