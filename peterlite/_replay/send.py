"""Send a request to a model, without secrets, unless a cassette has the answer.

Every request passes here: an agent's, a summary's, a decision's, a coach's or a router's.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._core.depth import MAX_DEPTH, is_too_deep
from .._core.errors import ProviderError
from .._core.events import Event
from .._core.messages import Message, Reply, ToolCall, carried, carry
from .._core.model import Model, Request
from .._core.replay import ReplayContext
from .._system import secrets
from .active import intercept


def send(model: Model, request: Request, trail: ReplayContext) -> Iterator[Event | Reply]:
    """Yield events, then exactly one Reply, from the cassette or from the model."""
    yield from intercept(model, trail, lambda: _ask(model, request))
    trail.steps += 1
    trail.results, trail.step_began = [], time.time()


def _ask(model: Model, request: Request) -> Iterator[Event | Reply]:
    reply = None
    for item in stream_without_secrets(model, request):
        if isinstance(item, Event):
            yield item
        elif isinstance(item, Reply):
            reply = item
        else:
            raise ProviderError(
                f"{model.name} yielded a {type(item).__name__}. "
                "A model's stream() yields Events, then one Reply."
            )
    if reply is None:
        raise ProviderError(f"{model.name} ended without a Reply. Its stream() must yield one.")
    yield _completed(reply, model)


def _completed(reply: Reply, model: Model) -> Reply:
    """Fill in what a model of the user's own may have left out."""
    if reply.opaque and is_too_deep(reply.opaque):
        raise ProviderError(f"{model.name} sent JSON nested over {MAX_DEPTH} deep. Try again.")
    if reply.stop == "refusal":  # the provider withdrew this reply, so its calls must not run
        reply = replace(reply, tool_calls=(), opaque=None)
    fields: dict[str, Any] = {
        "tool_calls": tuple(map(_usable, reply.tool_calls)),
        "usage": reply.usage if reply.usage.requests else replace(reply.usage, requests=1),
        "stop": "tool_calls" if reply.tool_calls and reply.stop == "end" else reply.stop,
        "model": reply.model or model.name,
    }
    return reply if fields.items() <= vars(reply).items() else replace(reply, **fields)


def _usable(call: ToolCall) -> ToolCall:
    if is_too_deep(call.arguments):
        return ToolCall(call.id, call.name, error=f"The arguments nest over {MAX_DEPTH} deep.")
    return call


def stream_without_secrets(model: Model, request: Request) -> Iterator[Any]:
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
