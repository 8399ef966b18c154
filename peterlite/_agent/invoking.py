"""Call a tool that the gate has let through, and turn what it gives into an Outcome."""

from __future__ import annotations

import json
import sys
from itertools import islice
from typing import TYPE_CHECKING, Any

from .._core.errors import RefusedError, ReplayError, is_ours
from .._core.messages import Image
from .._core.replay import recorded_result
from .._core.tools import Outcome, Tool, failure
from .._system import secrets
from .._workspace import privacy
from .._workspace.execute import show
from .._workspace.libraries import database_of
from .._workspace.reach import used_by
from .._workspace.tables import in_full
from .._workspace.undo.watch import open_steps
from .checks import CheckedCall
from .toolbox import BUILT_IN

if TYPE_CHECKING:
    from .._tools.gated import ToolContext
    from .turn import Turn

_SEARCHED = 2000  # objects


def recorded(
    turn: Turn, site: ToolContext, judged: CheckedCall, *, as_json: bool
) -> dict[str, Any]:
    """Return a call's result from the cassette, or run the call and record it.

    For code (`as_json`), a live result keeps the secrets that the cassette's copy loses.
    """
    call, bookmark = judged.call, turn.trail.bookmark
    if (note := recorded_result(bookmark, call, required=True)) is None:
        earlier = len(site.remarks)
        outcome = run(turn, judged, as_json=as_json)
        site.images += outcome.images
        is_for_code = as_json and not outcome.is_error
        text = (
            secrets.redact_within_json(outcome.text)
            if is_for_code
            else secrets.redact(outcome.text)
        )
        found = {"text": text, **outcome.evidence}
        note = {
            name: found[name] for name in ("text", "error", "code") if found.get(name) is not None
        }
        if remarks := site.remarks[earlier:]:
            note["texts"] = [secrets.redact(remark) for remark in remarks]
        if bookmark:
            bookmark.remember("result", call, note)
        return {**note, "text": outcome.text} if is_for_code else note
    site.remarks += note.get("texts", ())
    is_data = as_json and call.name.count("__") > 1  # an MCP tool's, rather than a page of help
    if is_data and not note.get("error") and (mark := secrets.MARK.search(note.get("text", ""))):
        turn.caveat = (
            f"The recorded result of {call.name} has {mark[0]} in place of a secret, and so has "
            "what the code makes of it. If you need the value, run without the cassette."
        )
    return note


def is_users(tool: Tool) -> bool:
    """Tell whether a tool is a function of the user's that runs on replay too."""
    code = getattr(tool.function, "__code__", None)
    return not (tool.recorded or (code and is_ours(code.co_filename)))


def cover(turn: Turn, judged: CheckedCall) -> str | None:
    """Return the names that a user's tool can change, as code for its checkpoint to read.

    Steps that enclose a sub-agent are told here, since no overlay keeps a tool from their objects.
    """
    tool = judged.tool
    if not is_users(tool):
        return None
    for step in open_steps():
        for name in used_by(tool.function, step.workspace):
            obj = step.workspace.get(name)
            step.cover(name, obj, [obj])
    if turn.parent and turn.overlay:
        return None
    return "\n".join(used_by(tool.function, turn.workspace)) or None


def connections(judged: CheckedCall) -> list[Any]:
    """List the database connections that a user's tool holds, in a variable or not."""
    function = judged.tool.function
    if not is_users(judged.tool) or not {"sqlite3", "duckdb"} & sys.modules.keys():
        return []
    from .._workspace.undo.graph import walk
    from .._workspace.undo.kinds import Kinds

    return [obj for obj, _ in islice(walk([function], Kinds({})), _SEARCHED) if database_of(obj)]


def run(turn: Turn, judged: CheckedCall, *, as_json: bool = False) -> Outcome:
    """Call a tool's function, and turn its result or error into an Outcome."""
    try:
        result = judged.tool.function(**judged.arguments)
    except ReplayError:
        raise
    except (Exception, SystemExit) as error:
        kind = type(error).__name__
        is_built_in = judged.tool in BUILT_IN.values()
        text = (
            turn.schema_filter.error(error)
            if turn.schema_filter and not is_built_in
            else f"{kind}: {error}"
        )
        outcome = failure(kind, str(error) if as_json else text)
        outcome.evidence |= {"code": error.code} if isinstance(error, RefusedError) else {}
        return outcome
    if isinstance(result, Image):
        if not judged.tool.recorded:
            turn.conversation.inputs.note_picture("image", result)
        return Outcome("(an image)", {}, images=() if turn.schema_filter else (result,))
    if isinstance(result, Outcome) and not as_json:
        return result
    if turn.schema_filter and privacy.in_code.get() and not as_json:  # agent code chose this tool
        result = turn.schema_filter.outline(result)
    text = json.dumps(result, default=repr) if as_json else _as_text(result)
    if not as_json and (table := in_full(result)) is not None:
        return Outcome(table, {"value": text, "shown": table})
    return Outcome(text, {"value": text})


def _as_text(result: object) -> str:
    if isinstance(result, str):
        return result
    try:
        return json.dumps(result, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return show(result)
