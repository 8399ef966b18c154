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
        elif isinstance(item, Reply) and (text := secrets.redact_known(item.text)) is not item.text:
            item = replace(item, text=text)
        yield item


def _cleaned(request: Request) -> Request:
    """A long history is searched once, and again only when another secret becomes known."""
    if not request.messages:
        return request
    done, (known, changed, system) = carried(request.messages, "shield", _nothing_cleaned)
    if known != secrets.known():
        done, (known, changed, system) = 0, _nothing_cleaned()
    for place, message in enumerate(request.messages[done:], done):
        if (clean := _redacted(message)) is not message:
            changed[place] = clean
    if request.system not in system:
        system = {request.system: secrets.redact(request.system)}
    given = request.messages
    if changed or system[request.system] != request.system:
        messages = tuple(changed.get(place, message) for place, message in enumerate(given))
        request = replace(request, messages=messages, system=system[request.system])
    carry(given, "shield", (known, changed, system))
    return request


def _redacted(message: Message) -> Message:
    """The message itself, if it holds no secret."""
    redact = secrets.redact_known if message.role == "assistant" else secrets.redact
    text, given = redact(message.text), [call.arguments for call in message.tool_calls]
    arguments = given and secrets.redact_json(given)
    if text is message.text and arguments == given:
        return message
    pairs = zip(message.tool_calls, arguments, strict=True)
    return replace(message, text=text, tool_calls=tuple(replace(c, arguments=a) for c, a in pairs))


def _nothing_cleaned() -> tuple[int, dict[int, Message], dict[str, str]]:
    return secrets.known(), {}, {}
