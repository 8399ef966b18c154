"""Keep secrets out of every request, and out of what a model streams back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._core.events import Event
from .._core.messages import Message, Reply
from .._core.model import Model, Request
from . import secrets


def stream(model: Model, request: Request) -> Iterator[Any]:
    secrets.remember_environment()
    if secrets.known():
        messages = tuple(map(_cleaned, request.messages))
        request = replace(request, messages=messages, system=secrets.redact(request.system))
    held, kind = secrets.Stream(), "text"
    item: Any
    for item in model.stream(request):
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


def _cleaned(message: Message) -> Message:
    """Noted on the message, so that a long history is searched once and not at every step."""
    known, note = secrets.known(), message.__dict__.get("_cleaned")
    if note is None or note[0] != known:
        text = secrets.redact(message.text)
        note = known, None if text is message.text else replace(message, text=text)
        message.__dict__["_cleaned"] = note
    return note[1] or message
