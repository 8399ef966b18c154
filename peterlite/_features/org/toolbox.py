"""An assistant's tools for one request: those of its slots, each behind the gate."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._agent.desk import Desk
from ..._agent.session import Internals
from ..._core.errors import RefusedError, UsageError
from ..._core.messages import ToolCall
from ..._core.tools import Outcome, Tool, failure
from ..looper.history import error_text
from ..looper.records import new_id
from ..mcp.calls import RemoteTool, prepared, risk_of
from .actor import Actor
from .connections import TOOLS

MAX_TOOLS, MAX_SCHEMA_BYTES, MAX_NAME, MAX_DESCRIPTION = 127, 256 * 1024, 64, 1024


def gated(desk: Callable[[], Desk], inner: Tool, name: str) -> Tool:
    """Return a tool named `name` that runs `inner` through the permission gate."""

    def run(**arguments: Any) -> Outcome:
        gate = desk()
        result = gate.call(ToolCall(new_id(), inner.name, arguments))
        if result.is_error:
            turn = Internals(gate.session).turn
            assert turn
            was_refused = any(one.get("error") == "refused" for one in turn.trail.results)
            return failure("refused" if was_refused else "failed", result.text)
        return Outcome(result.text, {"value": result.text})

    return type(inner)(name, inner.description, inner.parameters, run, recorded=inner.recorded)


def add_slot_tools(actor: Actor, desk: Callable[..., Desk], tools: dict[str, Tool]) -> list[str]:
    """Add the tools of the actor's slots to `tools`. Return a line for each that is left out."""
    room, left_out = MAX_SCHEMA_BYTES, []
    for slot in (row["slot"] for row in actor.slots() if row["interface"] == TOOLS):
        try:
            listed = [_remote(actor, slot, entry) for entry in actor.call(slot, "list")]
        except (RefusedError, UsageError, KeyError, TypeError) as error:
            left_out.append(f"The tools of {slot} are left out. {error}")
            continue
        for name, inner in listed:
            size = len(json.dumps(inner.schema))
            if name in tools:
                left_out.append(f"A second tool named {name} is left out.")
            elif len(tools) >= MAX_TOOLS or size > room:
                left_out.append(f"{name} is left out: there is no room for more tools.")
            else:
                tools[name] = gated(partial(desk, "none", inner), inner, name)
                room -= size
    return left_out


def _remote(actor: Actor, slot: str, entry: dict[str, Any]) -> tuple[str, Tool]:
    """Return a slot's tool: its name for the model, and the Tool as permission rules name it."""

    def run(**arguments: Any) -> Any:
        try:
            checked = prepared({"name": entry["name"], "inputSchema": schema}, arguments)
            result = actor.call(slot, "call", name=entry["name"], arguments=checked)
        except UsageError as error:
            return failure("invalid", error_text("invalid", str(error)))
        except RefusedError as refusal:
            return failure(refusal.code, error_text(refusal.code, str(refusal)))
        return failure("failed", result["output"]) if result.get("failed") else result["output"]

    name = re.sub(r"[^A-Za-z0-9_-]", "_", f"{slot}__{entry['name']}")
    description = entry.get("description", "")[:MAX_DESCRIPTION]
    schema = entry.get("parameters", {"type": "object"})
    risk = risk_of(slot, entry["name"])
    known_as = f"mcp__{name}"[:MAX_NAME]
    return name[:MAX_NAME], RemoteTool(known_as, description, schema, run, risk=risk, recorded=True)
