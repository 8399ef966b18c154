"""Keep secrets out of every request, and out of what a model streams back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._core.events import Event
from .._core.messages import Message, Reply, carried, carry
from .._core.model import Model, Request
from . import secrets


def stream(model: Model, request: Request) -> Iterator[Any]:
    secrets.remember_environment()
    held, kind = secrets.Stream(), "text"
    item: Any
    for item in model.stream(_cleaned(request)):
        is_delta = isinstance(item, Event) and item.type in ("text", "thinking")
        if not (is_delta and item.type == kind) and (rest := held.flush()):
            yield Event(kind, rest)
        if is_delta:
            kind, item.text = item.type, held.feed(item.text)
            if not item.text:
                continue
        elif isinstance(item, Reply) and (text := secrets.redact(item.text)) is not item.text:
            item = replace(item, text=text)
        yield item


def _cleaned(request: Request) -> Request:
    """A long history is searched once, and again only when another secret becomes known."""
    if not (request.messages and secrets.known()):
        return request
    done, (known, messages, system) = carried(request.messages, "shield", _nothing_cleaned)
    if known != secrets.known():
        done, (known, messages, system) = 0, _nothing_cleaned()
    for message in request.messages[done:]:
        text = secrets.redact(message.text)
        calls = tuple(
            replace(call, arguments=secrets.redact_json(call.arguments))
            for call in message.tool_calls
        )
        is_clean = text is message.text and calls == message.tool_calls
        messages.append(message if is_clean else replace(message, text=text, tool_calls=calls))
    if request.system not in system:
        system = {request.system: secrets.redact(request.system)}
    request, given = (
        replace(request, messages=tuple(messages), system=system[request.system]),
        request,
    )
    carry(given.messages, "shield", (known, messages, system))
    return request


def _nothing_cleaned() -> tuple[int, list[Message], dict[str, str]]:
    return secrets.known(), [], {}
