"""A block of JSON under a statement, for results that are data. It is read, and never run."""

from __future__ import annotations

import json
from types import FrameType
from typing import Any

from .._core.errors import UsageError, warn
from . import hook
from .block import Block, labelled, read_label
from .syntax import digest


def read_data(caller: FrameType, key: object) -> Any:
    """What `write_data` left under the caller's statement, or None if it must be made anew.

    `key` is JSON: whatever the value depends on besides the text of the statement.
    """
    document = hook.document_of(caller)
    statement = document.statement(caller) if document else None
    found = statement.found if statement else None
    if not (document and found and found.block.kind == "data"):
        return None
    is_stale = found.is_stale or found.block.fields.get("given") != digest(key)
    if is_stale or (document.asks_again and (document.overwrites or not found.block.is_edited)):
        return None
    try:
        return json.loads(read_label("Data", found.block.body))
    except ValueError as error:
        raise UsageError(
            f"{found.where()}: this block's data is not JSON ({error}). Mend or delete it."
        ) from None


def write_data(caller: FrameType, key: object, value: object) -> bool:
    """Keep `value` under the caller's statement. False if there is no place, or no consent."""
    document = hook.document_of(caller)
    statement = document.statement(caller) if document and document.may_write else None
    if not (document and statement and statement.links) or statement.within:
        return False
    if (old := statement.found) and old.block.is_edited and not document.overwrites:
        warn(f"{old.where()}: you edited this block, so it is kept. `run --overwrite` replaces it.")
        return False
    text = json.dumps(value, indent=1, ensure_ascii=False)
    fields = {"kind": "data", "call": statement.signature, "given": digest(key)}
    body = labelled("Data", text, document.layout.file.encoding)
    document.put(statement, Block.sealed(document.id_for(statement), fields, body))
    return True
