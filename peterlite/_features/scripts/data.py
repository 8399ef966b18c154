"""Read and write the block under a `coach(...)` statement. It holds JSON, and is never run."""

from __future__ import annotations

import ast
import json
from types import FrameType
from typing import Any

from ..._core.errors import UsageError, warn
from ..._core.schema import read_json
from .block import ScriptBlock, digest, labelled, read_label
from .calls import require_renewable, resolved
from .intercept import document_of
from .layout import Document, PlacedStatement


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
