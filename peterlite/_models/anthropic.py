"""Anthropic's Messages API."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from .._core.events import Event
from .._core.messages import Message, Reply, Stop, ToolCall, parse_call
from .._core.model import Request
from .._core.usage import Usage
from .codec import Decoder, dumps, encode_once, new_call_id, own_opaque, with_messages

PATH = "/v1/messages"
DEFAULT_MAX_TOKENS = 8192  # the API requires a limit
_STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "end",  # whether there are calls is read from the calls themselves
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)


def headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}


def encode(request: Request, model: str, settings: Mapping[str, Any]) -> bytes:
    fields: dict[str, Any] = {"stream": True, "max_tokens": DEFAULT_MAX_TOKENS, **settings}
    if request.system:
        fields["system"] = request.system
    if request.tools:
        fields["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
    # Roles must alternate, and tool results count as the user's.
    runs = groupby(request.messages, lambda m: b"assistant" if m.role == "assistant" else b"user")
    messages = [
        b'{"role":"%s","content":[%s]}'
        % (role, b",".join([encode_once(message, model, _blocks) for message in run]))
        for role, run in runs
    ]
    return with_messages({k: v for k, v in fields.items() if v is not None}, messages)


def _blocks(message: Message, model: str) -> bytes:
    text = message.text if message.text.strip() else "(empty)"  # blank text is refused
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": _id(message.call_id), "content": text}
        return dumps({**result, "is_error": True} if message.is_error else result)
    blocks = list(own_opaque(message, model).get("blocks", ()))
    if message.text.strip() or not message.tool_calls:
        blocks.append({"type": "text", "text": text})
    blocks += [
        {"type": "tool_use", "id": _id(call.id), "name": call.name, "input": call.arguments}
        for call in message.tool_calls
    ]
    return dumps(blocks)[1:-1]


def _id(call_id: str | None) -> str:
    """Other providers' ids can hold characters that this API refuses."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id or "")


def decoder(model: str) -> Decoder:
    return _MessagesDecoder(model)


class _Block:
    def __init__(self, start: dict[str, Any]) -> None:
        self.start, self.type = start, start["type"]
        self.parts: dict[str, list[str]] = {name: [] for name in _DELTA_FIELDS.values()}

    def joined(self, name: str) -> str:
        return "".join(self.parts[name])


class _MessagesDecoder(Decoder):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._blocks: dict[int, _Block] = {}
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._stop = ""

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        kind = event.get("type")
        if kind == "content_block_delta":
            name = _DELTA_FIELDS.get(event["delta"]["type"])
            if name:
                yield from self._add(self._blocks[event["index"]], name, event["delta"][name])
        elif kind == "content_block_start":
            block = self._blocks[event["index"]] = _Block(event["content_block"])
            for name in block.parts:
                yield from self._add(block, name, block.start.get(name))
        elif kind == "message_start":
            self._count(event["message"].get("usage"))
        elif kind == "message_delta":
            self._count(event.get("usage"))
            self._stop = str(event["delta"].get("stop_reason") or self._stop)
        elif kind == "message_stop":
            self.done = True

    def _add(self, block: _Block, name: str, piece: str | None) -> Iterator[Event]:
        if piece:
            block.parts[name].append(str(piece))
            if name in ("text", "thinking"):
                yield Event(name, piece)

    def _count(self, usage: dict[str, Any] | None) -> None:
        """Later counts replace earlier ones field by field."""
        for name in _COUNTS:
            if usage and usage.get(name) is not None:
                self._counts[name] = int(usage[name])

    def is_complete(self) -> bool:
        return bool(self._stop)

    def reply(self) -> Reply:
        stop, blocks = _STOPS.get(self._stop, "other"), list(self._blocks.values())
        calls = tuple(
            _call(block, cut_off=stop != "end" and block is blocks[-1])
            for block in blocks
            if block.type == "tool_use"
        )
        signed = [
            block.start
            if block.type == "redacted_thinking"
            else {"type": "thinking", **{n: block.joined(n) for n in ("thinking", "signature")}}
            for block in blocks
            if block.type == "redacted_thinking" or block.parts["signature"]
        ]
        fresh, output, cached, written = self._counts.values()
        return Reply(
            "".join(block.joined("text") for block in blocks),
            tool_calls=calls,
            usage=Usage(
                requests=1,
                input_tokens=fresh + cached + written,
                output_tokens=output,
                cache_read_tokens=cached,
            ),
            stop="tool_calls" if calls and stop == "end" else stop,
            opaque={"model": self.model, "blocks": signed} if calls and signed else None,
        )


def _call(block: _Block, cut_off: bool) -> ToolCall:
    start = block.start
    arguments = block.joined("partial_json")
    if not arguments and start.get("input"):  # gateways may send the call whole
        arguments = dumps(start["input"]).decode()
    call_id = str(start.get("id") or new_call_id())
    return parse_call(call_id, str(start.get("name") or ""), arguments, cut_off=cut_off)
