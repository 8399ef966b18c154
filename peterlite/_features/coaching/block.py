"""Keep the result of `coach(...)` in the block under it. That holds JSON, and is never run."""

from __future__ import annotations

import ast
import json
from types import FrameType
from typing import Any

from ..._core.errors import UsageError, choose, warn
from ..._core.schema import read_json
from ..scripts.block import ScriptBlock, digest, labelled, read_label
from ..scripts.calls import require_renewable, resolved
from ..scripts.intercept import document_of
from ..scripts.layout import Document, PlacedStatement
from .parts import Coaching, as_data, build
from .runs import CoachRecord, RunSummary, Scores
from .tailoring import HarnessConfig

_FORMAT, _VERSION = "peterlite-coaching", 1


def read_data(caller: FrameType, key: object) -> Any:
    """Return what `write_data` left under the caller's statement, or None if it is stale.

    `key` is JSON: whatever the value depends on besides the text of the statement.
    """
    document = document_of(caller)
    statement = _coach_statement(document, caller)
    found = statement.found if statement else None
    if not (document and found and found.block.kind == "data"):
        return None
    if found.is_stale or found.block.fields.get("given") != digest(key):
        can_skip = document.is_driven or document.may_write
        require_renewable(document, found, "its call or harness changed", can_skip=can_skip)
        return None
    is_replaced = document.overwrites if found.block.is_edited else document.asks_again
    if is_replaced:
        return None
    try:
        return read_json(read_label("Data", found.block.body))
    except ValueError as error:
        raise UsageError(
            f"{found.where()}: this block's data is not JSON ({error}). Mend or delete it."
        ) from None


def write_data(caller: FrameType, key: object, value: object) -> bool:
    """Keep `value` under the caller's statement. False if there is no place, or no consent."""
    document = document_of(caller)
    statement = _coach_statement(document, caller)
    if not (document and document.may_write and statement):
        return False
    if (old := statement.found) and old.block.is_edited and not document.overwrites:
        warn(f"{old.where()}: you edited this block, so it is kept. `run --overwrite` replaces it.")
        return False
    text = json.dumps(value, indent=1, ensure_ascii=False)
    fields = {"kind": "data", "call": statement.signature, "given": digest(key)}
    body = labelled("Data", text, document.layout.file.encoding)
    document.put(statement, ScriptBlock.sealed(document.id_for(statement), fields, body))
    return True


def _coach_statement(document: Document | None, caller: FrameType) -> PlacedStatement | None:
    """Return the caller's statement if it is one call of `coach`. Two cannot share a block."""
    statement = document.statement(caller) if document else None
    if statement is None or statement.within:
        return None
    calls = (node for node in ast.walk(statement.node) if isinstance(node, ast.Call))
    functions = {call: resolved(call.func, caller.f_globals) for call in calls}
    coaching = [c for c, f in functions.items() if getattr(f, "__name__", "") == "coach"]
    return statement if coaching and coaching == statement.links else None


def to_data(result: HarnessConfig) -> dict[str, Any]:
    """Return the JSON that a script's block keeps of a `coach` call."""
    record: CoachRecord = result.record
    return {
        "format": f"{_FORMAT} {_VERSION}",
        "coaching": as_data(result.coaching),
        "runs": [_entry_line(entry) for entry in record.runs],
        "coaches": [_entry_line(entry) for entry in record.coaches],
        "holdout": record.holdout._asdict() if record.holdout else None,
        "quotes": record.quotes,
        "left_out": record.left_out,
        "decision": record.decision,
        "reason": record.reason,
    }


def _entry_line(entry: RunSummary) -> str:
    return ", ".join(f"{name}={value}" for name, value in entry._asdict().items())


def _entry(line: str) -> RunSummary:
    name, outcome, turns, tokens, cost, risk = (p.partition("=")[2] for p in line.split(", "))
    return RunSummary(
        name, outcome, int(turns), int(tokens), None if cost == "None" else float(cost), int(risk)
    )


def from_data(data: Any, start: HarnessConfig, caller: FrameType) -> HarnessConfig:
    """Return `start` with the coaching and the record that a script's block holds."""
    try:
        choose("format", data["format"], [f"{_FORMAT} {_VERSION}"])
        record = CoachRecord(
            decision=data["decision"],
            reason=data["reason"],
            runs=tuple(map(_entry, data["runs"])),
            coaches=tuple(map(_entry, data["coaches"])),
            holdout=Scores(**data["holdout"]) if data["holdout"] else None,
            quotes=tuple(data["quotes"]),
            replayed=True,
            left_out=tuple(data.get("left_out", ())),  # older blocks have none
        )
        return start.coached(build(Coaching, data["coaching"]), record)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{caller.f_code.co_filename}, line {caller.f_lineno}: the block under this call "
            f"cannot be used ({error}). Mend or delete it."
        ) from None
