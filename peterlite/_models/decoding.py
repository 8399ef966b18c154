"""What the codecs share in reading a reply."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any, Protocol

from .._core.events import Event
from .._core.messages import Reply, Stop, ToolCall, parse_call
from .._core.usage import Usage
from . import faults
from .sse import EventParser

MAX_REPLY_BYTES = 256 * 1024 * 1024
_BACKLOG = 64  # events in one read: listeners have fallen behind, so deltas reach them joined
_decode = json.JSONDecoder().decode
_UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)


class Framing(Protocol):
    """Cuts a body into JSON texts. `stray` keeps what was not framed, such as an error page."""

    stray: bytes

    def feed(self, chunk: bytes) -> list[str]:
        """Return the JSON texts that this chunk completes."""

    def close(self) -> list[str]:
        """Return the JSON texts that are left at the end of the body."""


class Decoder:
    """Turns a stream of JSON events into deltas and one reply. Subclasses know the API."""

    def __init__(self, model: str, framing: Framing | None = None) -> None:
        self.model = model
        self.done = False  # the API's own end marker has been seen
        self.max_tokens: int | None = None  # the limit that was asked for
        self.cache_write_tokens = 0  # these have a price of their own
        self.continuation: dict[str, Any] = {}  # request fields that ask for the rest of the reply
        self._parser = framing or EventParser()
        self._size = 0

    def feed(self, chunk: bytes) -> Iterator[Event]:
        """Read a chunk of the body, and yield its deltas."""
        self._size += len(chunk)
        if self._size > MAX_REPLY_BYTES:
            raise faults.Fault(f"the reply is over {MAX_REPLY_BYTES >> 20} MB")
        payloads = self._parser.feed(chunk)
        events = self._events(payloads)
        return _joined(events) if len(payloads) > _BACKLOG else events

    def close(self) -> Iterator[Event | Reply]:
        """Yield the last deltas and the reply. Raise a Fault if the reply is incomplete."""
        if not self.done:
            yield from self._events(self._parser.close())
        stray = self._parser.stray
        # Vertex appends an error without framing it, even after a finish reason.
        if self.is_complete() and (self.done or not stray.startswith(b"{")):
            yield self.reply()
        elif stray.startswith((b"{", b"[", b"<")):
            raise faults.from_response(200, {}, stray)
        else:
            raise faults.ended_early()

    def resume(self, earlier: Any) -> None:
        """Start from what `earlier`, a decoder that ended with a `continuation`, has read."""
        raise NotImplementedError

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        """Read one JSON event, and yield its deltas."""
        raise NotImplementedError

    def is_complete(self) -> bool:
        """Tell whether the stream has held the whole reply."""
        raise NotImplementedError

    def reply(self) -> Reply:
        """Build the reply from the events that were read."""
        raise NotImplementedError

    def _events(self, payloads: list[str]) -> Iterator[Event]:
        for payload in payloads:
            if payload.strip() == "[DONE]":
                self.done = True
            elif payload and not self.done:
                try:
                    event = _decode(payload)
                    if event.get("error"):
                        raise faults.from_stream(event)
                    yield from self.take(event)
                except _UNREADABLE:
                    problem = f"the stream holds a cut or unreadable event: {payload[:200]!r}"
                    raise faults.Fault(problem, retry=True) from None


def _joined(events: Iterator[Event]) -> Iterator[Event]:
    for kind, run in groupby(events, attrgetter("type")):
        if kind in ("text", "thinking"):
            yield Event(kind, "".join([event.text for event in run]))
        else:
            yield from run


class Parts:
    """A reply's texts, calls and signed blocks, in the order that they must go back in."""

    def __init__(self, api: str, model: str) -> None:
        self._api, self._model = api, model
        self._texts: list[str] = []
        self._calls: list[ToolCall] = []
        self._layout: list[list[Any]] = []

    def text(self, text: str, attached: Mapping[str, Any] | None = None) -> None:
        """Add text, with any fields that the API attached to it."""
        self._texts.append(text)
        last = self._layout[-1] if self._layout else None
        if last and last[0] == "text" and not (last[2] or attached):
            last[1] += len(text)
        elif text or attached:
            self._layout.append(["text", len(text), attached or {}])

    def call(self, call: ToolCall, attached: Mapping[str, Any] | None = None) -> None:
        """Add a tool call, with any fields that the API attached to it."""
        self._calls.append(call)
        self._layout.append(["call", 0, attached or {}])

    def own(self, block: Mapping[str, Any]) -> None:
        """Add a block that only the API reads, such as signed reasoning."""
        self._layout.append(["own", 0, block])

    def reply(self, usage: Usage, stop: Stop, *, always_back: bool = False) -> Reply:
        """Build the reply. What is attached goes back with calls only, unless `always_back`."""
        needed = (self._calls or always_back) and any(attached for _, _, attached in self._layout)
        return Reply(
            "".join(self._texts),
            tool_calls=tuple(self._calls),
            usage=usage,
            stop="tool_calls" if self._calls and stop == "end" else stop,
            opaque={"model": self._model, self._api: self._layout} if needed else None,
        )


def read_call(call_id: str, name: str, pieces: Sequence[str], *, cut_off: bool = False) -> ToolCall:
    """Build a call from the streamed pieces of its arguments, allowing for what gateways do.

    They send `{}` first, repeat all so far in each piece or in the last, or encode the JSON twice.
    """
    pieces = [piece for piece in pieces if piece]
    joined = "".join(pieces)
    call = parse_call(call_id, name, joined, cut_off=cut_off)
    if call.error is None:
        return call
    values = _json_values(joined)
    filled = [value for value in values if value != {}] or values
    if filled and all(value == filled[0] for value in filled):
        text = filled[0] if isinstance(filled[0], str) else json.dumps(filled[0])
    elif len(pieces) > 1 and pieces[-1].startswith(pieces[0]) and not (values or cut_off):
        text = pieces[-1]
    else:
        return call
    mended = parse_call(call_id, name, text, cut_off=cut_off)
    return call if mended.error else mended


def _json_values(text: str) -> list[Any]:
    """Return the JSON values that `text` consists of, or none if it holds anything else."""
    values = []
    try:
        while text := text.lstrip():
            value, end = json.JSONDecoder().raw_decode(text)
            values.append(value)
            text = text[end:]
    except (ValueError, RecursionError):
        return []
    return values


def require_text(value: object) -> str:
    """Return a string from an event. Any other value makes the event unreadable."""
    if not isinstance(value, str):
        raise TypeError("expected a string")
    return value


def usage_of(input_tokens: Any, output_tokens: Any, cached: Any = 0) -> Usage:
    """Return the usage of one request. A missing count is 0."""
    return Usage(
        requests=1,
        input_tokens=int(input_tokens or 0),
        output_tokens=int(output_tokens or 0),
        cache_read_tokens=int(cached or 0),
    )


def alternatives(token: Mapping[str, Any]) -> dict[str, float]:
    """Return one entry of `Reply.logprobs`: the token written, then the other likely ones."""
    found: dict[str, float] = {}
    for entry in (token, *(token.get("top_logprobs") or ())):
        if entry.get("logprob") is not None:
            found.setdefault(str(entry["token"]), float(entry["logprob"]))
    return found


def new_call_id() -> str:
    """Make a random id for a call that came without one."""
    return f"call_{os.urandom(6).hex()}"
