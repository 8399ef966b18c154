"""Run one of the host's tools. Whatever goes wrong comes back to the model with a code."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..._core.errors import RefusedError, ReplayError, UsageError, expect, unknown
from ..._core.messages import ToolCall
from ..._core.replay import CassetteCursor, recorded_result
from ..._core.schema import Mismatch
from ..._core.tools import Outcome, Tool, checked_arguments, failure, tool
from ..._system.secrets import redact
from .history import error_text

MAX_OUTPUT = 30_000


def as_tools(given: Any) -> dict[str, Tool]:
    """Return the given functions and Tools as Tools by name. Refuse any that declares a risk."""
    if given is None:
        return {}
    items = [given] if callable(given) else given
    is_list = isinstance(items, Iterable) and not isinstance(items, str | Mapping)
    expect("tools", given, is_list, "a list of functions and Tools")
    tools: dict[str, Tool] = {}
    for item in items:
        made = item if isinstance(item, Tool) else tool(item)
        if made.risk != 0:
            raise UsageError(
                f"The tool {made.name} declares a risk, and a looper has nobody to ask. "
                "Pass it with risk=0, and ask inside the function if you need to."
            )
        if tools.setdefault(made.name, made) is not made:
            raise UsageError(f"Two tools are named {made.name}. Rename one: tool(f, name=...).")
    return tools


def perform(
    call: ToolCall,
    tools: Mapping[str, Tool],
    bookmark: CassetteCursor | None,
    report_error: Callable[[BaseException], None],
) -> Outcome:
    """Run a call and return its outcome, or take the outcome from the cassette if it is there."""
    is_recorded = call.name in tools and tools[call.name].recorded
    # A recorded result serves even if its tool has gone.
    if (note := recorded_result(bookmark, call, required=is_recorded)) is None:
        outcome = _run_tool(call, tools, report_error)
        outcome.text = _capped(redact(outcome.text))
        if not (bookmark and is_recorded):
            return outcome
        note = {"text": outcome.text}
        if outcome.is_error:
            note["error"] = code_of(outcome)
        bookmark.remember("result", call, note)
    text = note["text"]
    return failure(note["error"], text) if "error" in note else Outcome(text, {"value": text})


def code_of(outcome: Outcome) -> str:
    """Return an outcome's error code, or "done" if it succeeded."""
    return str(outcome.evidence.get("error", "failed")) if outcome.is_error else "done"


def _run_tool(
    call: ToolCall, tools: Mapping[str, Tool], report_error: Callable[[BaseException], None]
) -> Outcome:
    try:
        if call.name not in tools:
            raise RefusedError(unknown("tool", call.name, tools), "unknown_tool")
        if call.error:
            raise Mismatch(call.error)
        found = tools[call.name]
        result = found.function(**checked_arguments(found, copy.deepcopy(call.arguments)))
        if isinstance(result, Outcome):
            return result
        text = result if isinstance(result, str) else _as_text(result)
        return Outcome(text, {"value": text})
    except ReplayError:
        raise
    except Mismatch as problem:
        code, message = "invalid", f"Nothing was run. {problem}"
    except RefusedError as refusal:
        code, message = refusal.code or "failed", str(refusal)
    except (Exception, SystemExit) as error:
        report_error(error)  # only the host gets the details: the chat may hold strangers
        code, message = "failed", "The tool failed."
    return failure(code, error_text(code, message))


def _as_text(result: object) -> str:
    try:
        return json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return str(result)


def _capped(text: str) -> str:
    over, half = len(text) - MAX_OUTPUT, MAX_OUTPUT // 2
    return f"{text[:half]}\n[{over:,} characters left out]\n{text[-half:]}" if over > 0 else text
