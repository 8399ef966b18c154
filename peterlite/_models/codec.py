"""What every wire API provides, and the JSON helpers they share."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from .._core.events import Event
from .._core.messages import Message, Reply
from .._core.model import Request
from . import faults
from .sse import EventParser

MAX_REPLY_BYTES = 256 * 1024 * 1024

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Codec(Protocol):
    """A module that speaks one API. It sees bytes, never sockets."""

    PATH: str

    def headers(self, key: str | None) -> dict[str, str]: ...

    def encode(self, request: Request, model: str, settings: Mapping[str, Any]) -> bytes:
        """The body. `model` is the full name; `settings` are fields to send as they are."""

    def decoder(self, model: str) -> Decoder: ...


class Decoder:
    """Turns a stream of JSON events into deltas and one reply. Subclasses know the API."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.done = False  # the API's own end marker has been seen
        self._parser = EventParser()
        self._size = 0

    def feed(self, chunk: bytes) -> Iterator[Event]:
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise faults.Fault(f"the reply is over {MAX_REPLY_BYTES >> 20} MB")
        return self._events(self._parser.feed(chunk))

    def close(self) -> Iterator[Event | Reply]:
        """The reply, or a Fault if the stream did not hold all of it."""
        if not self.done:
            yield from self._events(self._parser.close())
        if self.is_complete():
            yield self.reply()
        elif self._parser.stray.startswith((b"{", b"[", b"<")):
            raise faults.from_response(200, {}, self._parser.stray)
        else:
            raise faults.ended_early()

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        raise NotImplementedError

    def is_complete(self) -> bool:
        raise NotImplementedError

    def reply(self) -> Reply:
        raise NotImplementedError

    def _events(self, payloads: list[str]) -> Iterator[Event]:
        for payload in payloads:
            if payload.strip() == "[DONE]":
                self.done = True
            elif payload and not self.done:
                try:
                    event = json.loads(payload)
                    if event.get("error"):
                        raise faults.from_stream(event)
                    yield from self.take(event)
                except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                    problem = f"the stream holds a cut or unreadable event: {payload[:200]!r}"
                    raise faults.Fault(problem, retry=True) from None


def dumps(value: Any) -> bytes:
    return _encode(value).encode("utf-8", "replace")  # servers refuse lone surrogates


def encode_once(message: Message, model: str, encode: Callable[[Message, str], bytes]) -> bytes:
    """Keep a message's bytes on it, so a long history is not encoded again at every step."""
    cached: tuple[Any, str, bytes] | None = message.__dict__.get("_encoded")
    if cached is None or cached[0] is not encode or cached[1] != model:
        cached = message.__dict__["_encoded"] = (encode, model, encode(message, model))
    return cached[2]


def with_messages(fields: Mapping[str, Any], messages: list[bytes]) -> bytes:
    return b'%s,"messages":[%s]}' % (dumps(fields)[:-1], b",".join(messages))


def own_opaque(message: Message, model: str) -> Mapping[str, Any]:
    """Signed reasoning goes back only to the model that wrote it."""
    return message.opaque if message.opaque and message.opaque.get("model") == model else {}


def new_call_id() -> str:
    return f"call_{os.urandom(6).hex()}"
