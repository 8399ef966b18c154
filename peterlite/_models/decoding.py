"""What the codecs share in reading a reply: server-sent events, calls, usage and reasoning tags."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import Any, Protocol

from .._core.messages import Event, Reply, Stop, ToolCall, Usage, parse_call
from .._core.model import Request
from . import faults
from .faults import Fault

MAX_EVENT_BYTES = 32 * 1024 * 1024
KEPT_STRAY_BYTES = 4096


class EventParser:
    """Cuts server-sent events into their `data` payloads, however the bytes are chunked.

    Event names are dropped: every API repeats them in its JSON, and some gateways omit them.
    """

    def __init__(self) -> None:
        self.stray = b""  # lines that are not SSE, such as an error page sent with status 200
        self._partial: list[bytes] = []
        self._data: list[str] = []
        self._held = 0
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[str]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        self._held += len(chunk)
        if self._held > MAX_EVENT_BYTES:
            raise Fault(f"one event of the stream is over {MAX_EVENT_BYTES >> 20} MB")
        self._partial.append(chunk)
        if b"\n" not in chunk:
            return []
        whole, _, rest = b"".join(self._partial).rpartition(b"\n")
        self._partial = [rest]
        payloads = []
        for line in whole.decode("utf-8-sig", "replace").split("\n"):
            if line.startswith("data:"):
                self._data.append(line[5:].removeprefix(" "))
            elif not line:
                if self._data:
                    payloads.append("\n".join(self._data))
                self._data, self._held = [], len(rest)
            elif not line.startswith((":", "event:", "id:", "retry:")):
                self.stray = (self.stray + f"{line}\n".encode())[:KEPT_STRAY_BYTES]
        return payloads

    def close(self) -> list[str]:
        """Return the last event, which may lack its blank line."""
        return self.feed(b"\n\n\n")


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


# Tokens of chat templates. Some templates write the opening one themselves, in the prompt.
_TOKENS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<seed:think>": "</seed:think>"}
# Some models reason in these unasked, but a prompt may also ask for them.
_WORDS = {f"<{word}>": f"</{word}>" for word in ("thinking", "thought", "reasoning")}
_TAGS = _TOKENS | _WORDS
_SENTENCE_GOES_ON = re.compile(r"""[ \t]+[a-z(]|[.,;:)`'"]""")


class ReasoningFilter:
    """Moves one model's tagged reasoning from its text to `thinking` events."""

    def __init__(self) -> None:
        self._unopened: str | None = None  # the tag that its last reply closed but never opened

    def apply(self, items: Iterable[Event | Reply], request: Request) -> Iterator[Event | Reply]:
        """Pass a reply's events on. They are sorted as they come, and the whole text decides."""
        stream = _ReasoningSplitter(self._unopened)
        for item in items:
            if isinstance(item, Reply):
                thought, answer = _split(item, request)
                opening = _opening(item.text)
                self._unopened = _lone_closing(item.text, request) if not opening else None
                if stream.has_tags or answer != item.text:
                    yield from stream.correct(thought, answer)
                    item = replace(item, text=answer)
                else:
                    yield from stream.flush()
            elif item.type == "text":
                yield from stream.feed(item)
                continue
            elif item.type == "retry":
                stream = _ReasoningSplitter(self._unopened)
            yield item


class _ReasoningSplitter:
    """Sorts the pieces of one reply, and holds back what may be the start of a tag."""

    def __init__(self, closing: str | None) -> None:
        self.has_tags = closing is not None
        self._closing = closing
        self._place = "start"  # then "thought", "after thought" and "answer"
        self._held = ""
        self._shown: list[str] = []
        self._has_thought = False

    def feed(self, event: Event) -> Iterator[Event]:
        if self._place == "answer":  # nearly every event
            self._shown.append(event.text)
            yield event
            return
        self._held += event.text
        if self._place == "start":
            self._begin()
        if self._place == "thought":
            yield from self._think()
        if self._place == "after thought" and self._held.strip():
            self._place, self._held = "answer", self._held.lstrip()
        if self._place == "answer":
            yield from self.flush()

    def flush(self) -> Iterator[Event]:
        """Pass on what is held back, as text."""
        text, self._held = self._held, ""
        if text:
            self._shown.append(text)
            yield Event("text", text)

    def correct(self, thought: str, answer: str) -> Iterator[Event]:
        """Yield what makes the events so far add up to this thought and answer."""
        shown = "".join(self._shown)
        if not answer.startswith(shown):
            yield Event("retry", "the model's reasoning arrived as text")
            shown, self._has_thought = "", False
        if thought and not self._has_thought:
            yield Event("thinking", thought)
        if answer != shown:
            yield Event("text", answer[len(shown) :])

    def _begin(self) -> None:
        start = self._held.lstrip()
        if opening := _opening(start):
            self._held, self._closing, self.has_tags = start[len(opening) :], _TAGS[opening], True
        elif any(tag.startswith(start) for tag in _TAGS):
            return
        self._place = "thought" if self._closing else "answer"

    def _think(self) -> Iterator[Event]:
        assert self._closing
        thought, closed, rest = self._held.partition(self._closing)
        if closed:
            self._place = "after thought"
        else:
            starts = range(max(len(thought) - len(self._closing), 0), len(thought) + 1)
            cut = next(at for at in starts if self._closing.startswith(thought[at:]))
            thought, rest = thought[:cut], thought[cut:]
        self._held = rest
        if thought:
            self._has_thought = True
            yield Event("thinking", thought)


def _split(reply: Reply, request: Request) -> tuple[str, str]:
    """Return a reply's reasoning and its answer. One that only speaks of tags is all answer."""
    text = reply.text
    opening = _opening(text)
    if opening is None:
        closing = _lone_closing(text, request)
        thought, _, answer = text.partition(closing) if closing else ("", "", text)
        return thought, answer.lstrip() if closing else answer
    inside, closing = text.lstrip()[len(opening) :], _TAGS[opening]
    is_own_line = inside.startswith(("\n", "\r\n"))
    if _is_mentioned(opening, request) and (opening in _WORDS or not is_own_line):
        return "", text
    ends = [found.start() for found in re.finditer(re.escape(closing), inside)]
    real = [end for end in ends if not _is_spoken_of(inside[:end], inside[end + len(closing) :])]
    if not real and _SENTENCE_GOES_ON.match(inside):
        return "", text
    if ends:
        end = (real or ends)[0]
        return inside[:end], inside[end + len(closing) :].lstrip()
    is_all_thought = reply.stop != "end" or (is_own_line and opening in _TOKENS)
    return (inside, "") if is_all_thought else ("", text)


def _opening(text: str) -> str | None:
    start = text.lstrip()
    return next((tag for tag in _TAGS if start.startswith(tag)), None)


def _lone_closing(text: str, request: Request) -> str | None:
    """Find a closing tag that ends reasoning which the chat template had opened."""
    for opening, closing in _TOKENS.items():
        before, found, after = text.partition(closing)
        if not found or opening in before or _is_spoken_of(before, after):
            continue
        line = before.rpartition("\n")[2] + after.partition("\n")[0]
        if not (line.strip() and _is_mentioned(closing, request)):
            return closing
    return None


def _is_spoken_of(before: str, after: str) -> bool:
    """Tell whether a tag between these texts is in code, in quotes or inside a sentence."""
    line = before.rpartition("\n")[2]
    if before.count("```") % 2 or line.count("`") % 2 or line.startswith("    "):
        return True
    if re.search(r"(?:[\w,:][ \t]|[(=])[\"']?$", line[-4:]):
        return True
    is_after_sentence = before.rstrip().endswith((".", "!", "?"))
    return bool(_SENTENCE_GOES_ON.match(after)) and not is_after_sentence


def _is_mentioned(tag: str, request: Request) -> bool:
    given = (message.text for message in request.messages if message.role != "assistant")
    return any(tag in text for text in (request.system, *given))
