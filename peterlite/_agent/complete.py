"""`complete`: one request to a model, with no agent around it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._core.errors import UsageError, choose, expect, warn
from .._core.loop import ReplayContext
from .._core.messages import UNFINISHED, Message, Reply
from .._core.model import Model, Request
from .._models.choose import name_if_chosen, resolve
from .._replay.send import send
from .._system import secrets, settings
from .._tools import Selection
from .gate import current_gate, require_literal_prompt
from .returns import StructuredOutput

_FORMS = "a Message, a Reply, or a dict such as {'role': 'user', 'content': 'Hello'}"


def complete(
    prompt_or_messages: str | Sequence[Message | Reply | Mapping[str, str]],
    *,
    model: Model | str | None = None,
    system: str | None = None,
    tools: Any = None,
    returns: Any = None,
    **misspelled: Any,
) -> Reply:
    """Send one request, through any open cassette. Tool calls are returned, not run.

    With `returns`, a type or a JSON Schema, the reply's `value` is the answer in that shape.
    """
    for name in misspelled:
        choose("option", name, ("model", "system", "tools", "returns"))
    expect("system", system, isinstance(system, str | None), "a string")
    messages, selection = _messages(prompt_or_messages), Selection(() if tools is None else tools)
    if selection.words or selection.sources:
        raise UsageError(
            "complete() has no built-in tools, presets or servers. Pass functions or Tools; "
            "for an MCP server, pass server.list_tools()."
        )
    output = None if returns is None else StructuredOutput(returns)
    settings.current()  # if the policy cannot be read, nothing runs, whatever the model
    gate = current_gate()  # agent code pays for its own requests
    chosen = gate.options.model if gate and model is None else resolve(model)
    require_literal_prompt(system, *(message.text for message in messages))
    secrets.remember_environment()
    replay_context = ReplayContext()
    ask = {
        "prompt": messages[-1].text,
        "purpose": "complete",
        "before": [_matched(message) for message in messages[:-1]],
        "images": _pictures(messages[-1]),
        "system": system,
        "tools": selection.signature(),
        "returns": output.schema if output else None,
    }
    replay_context.begin(ask, name_if_chosen(chosen))
    request = Request(messages, system=system or "", tools=tuple(selection.own.values()))
    if output:
        system = f"{request.system}\n\n{output.instruction}".lstrip()
        request = replace(request, system=system, schema=output.schema)
    if gate:
        gate.meter.admit()
    for item in send(chosen, request, replay_context):
        if isinstance(item, Reply):
            reply = item
        elif item.type == "notice" and item.is_error:
            warn(item.text)
    if gate:
        gate.meter.charge(request, reply)
        gate.environment.count(reply)
    if output and not reply.tool_calls:
        given = "\n".join([system or "", *(message.text for message in messages)])
        return replace(reply, value=output.read(reply, given))
    if reply.stop in UNFINISHED:
        warn(UNFINISHED[reply.stop])
    return reply


def _messages(given: Any) -> tuple[Message, ...]:
    items = [Message("user", given)] if isinstance(given, str) else given
    expect("The prompt", given, isinstance(items, list | tuple), "a string or a list of messages")
    if not items or (isinstance(given, str) and not given.strip()):
        raise UsageError("The prompt is empty. Pass a string or a list of messages.")
    return tuple(map(_message, items))


def _message(item: Any) -> Message:
    if isinstance(item, Mapping) and item.keys() in ({"role", "content"}, {"role", "text"}):
        if item["role"] == "system":
            raise UsageError("Pass the system text as system=, not as a message.")
        return Message(item["role"], item.get("content", item.get("text")))
    expect("Each message", item, isinstance(item, Message | Reply), _FORMS)
    return item.message if isinstance(item, Reply) else item


def _matched(message: Message) -> list[Any]:
    return [
        message.role,
        message.text,
        *([c.name, c.arguments] for c in message.tool_calls),
        *_pictures(message),
    ]


def _pictures(message: Message) -> list[str]:
    import hashlib

    return [hashlib.sha256(image.data).hexdigest()[:16] for image in message.images]
