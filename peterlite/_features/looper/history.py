"""From a work's entries to the messages that its model reads."""

from __future__ import annotations

import json
from collections import deque
from dataclasses import replace

from ..._core.messages import Message, ToolCall
from .records import Entry

MAX_CHARACTERS = 400_000
RESUMED_LINE = "A restart cut this off. Going on with it."
RESUMED_NOTE = (
    "The program restarted while this was being handled, and some steps may have taken effect. "
    "Check what is already done before you repeat anything, then go on."
)
SHORTENED_NOTE = (
    "The oldest messages of this conversation are left out for lack of room. If an answer depends "
    "on them, say so and ask, and do not guess."
)
_UNKNOWN = "The result of this call was not recorded. It may or may not have taken effect."
_LEFT_OUT = "[left out to save space]"


def error_text(code: str, message: str) -> str:
    return json.dumps({"error": {"code": code, "message": message}}, ensure_ascii=False)


def is_input(entry: Entry) -> bool:
    """Whether it asks for an answer: a user's message, or the line that a resume adds."""
    return entry["role"] == "user" or "resumed" in entry


def is_reply(entry: Entry) -> bool:
    """Whether the model said it here, and it is no copy for another thread that asked."""
    return entry["role"] == "assistant" and "copy" not in entry


def history(entries: list[Entry]) -> list[Message]:
    """A reply follows the last message its request read, so a later one still looks unanswered."""
    inputs = deque(filter(is_input, entries))
    results: dict[str, list[Entry]] = {}
    for entry in entries:
        results.setdefault(entry.get("reply", ""), []).append(entry)
    messages: list[Message] = []
    for entry in entries:
        if is_reply(entry):
            while inputs and inputs[0]["place"] <= entry["read"]:
                messages.append(_input(inputs.popleft()))
            if messages:  # the message it answered may be too old to have been read
                messages += _step(entry, results.get(entry["id"], []))
    return messages + [_input(entry) for entry in inputs]


def _input(entry: Entry) -> Message:
    return Message("user", RESUMED_NOTE if "resumed" in entry else entry["text"])


def _step(reply: Entry, entries: list[Entry]) -> list[Message]:
    """A reply with a result for each call. Calls that never ran are left out."""
    calls = [ToolCall(**call) for call in reply.get("calls", ())]
    results = [
        (entry["output"], entry["state"] != "done") for entry in entries if "output" in entry
    ]
    # With no line about skipped calls, the one after the last result may have been running.
    began = next((len(calls) - e["skipped"] for e in entries if "skipped" in e), len(results) + 1)
    ran = tuple(calls[:began])
    results += [(error_text("outcome_unknown", _UNKNOWN), True)] * len(ran)
    if not (ran or reply["text"]):
        return []
    opaque = reply.get("opaque") if len(ran) == len(calls) else None
    return [Message("assistant", reply["text"], tool_calls=ran, opaque=opaque)] + [
        Message("tool", text, call_id=call.id, is_error=is_error)
        for call, (text, is_error) in zip(ran, results, strict=False)
    ]


def size(messages: list[Message]) -> int:
    return sum(len(m.text) + sum(len(str(c.arguments)) for c in m.tool_calls) for m in messages)


def fitted(messages: list[Message], limit: int) -> list[Message]:
    """Drop the oldest exchanges but for the last two, then the oldest arguments and results."""
    over, first = size(messages) - limit, 0
    is_user = [message.role == "user" for message in messages]
    starts = [at for at in range(len(messages)) if is_user[at] and not (at and is_user[at - 1])]
    for start in starts[1:-1]:
        if over > 0:
            over, first = over - size(messages[first:start]), start
    kept = messages[first:]
    for at, message in enumerate(kept):
        if over > 0 and (message.tool_calls or message.role == "tool"):
            calls = tuple(replace(call, arguments={}) for call in message.tool_calls)
            text = message.text if calls else min(message.text, _LEFT_OUT, key=len)
            kept[at] = replace(message, text=text, tool_calls=calls)
            over -= size([message]) - size([kept[at]])
    return kept
