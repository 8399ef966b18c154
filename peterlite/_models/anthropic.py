"""Anthropic's Messages API."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from .._core.messages import Event, Image, Message, Reply, Stop, ToolCall
from .._core.model import Request
from . import encoding
from .decoding import Decoder, Parts, new_call_id, read_call, usage_of
from .encoding import (
    MessageContext,
    Target,
    base64,
    dumps,
    encode_each,
    not_blank,
    pictures_apart,
    present,
    turns,
)

API = "anthropic"
# The API requires a limit: ours is the model's own up to a point, and modest if that is unknown.
DEFAULT_MAX_TOKENS, HIGHEST_MAX_TOKENS = 8192, 32000
_LEAST_BUDGET = 1024
EFFORTS = ("low", "medium", "high", "xhigh", "max")
_CACHED = {"cache_control": {"type": "ephemeral"}}
_USER, _ASSISTANT = b'{"role":"user","content":[', b'{"role":"assistant","content":['
OPENINGS = {"user": _USER, "tool": _USER, "assistant": _ASSISTANT}  # roles must alternate
STOPS: dict[str, Stop] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "end",  # whether there are calls is read from the calls themselves
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "refusal",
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


def path(target: Target) -> str:
    """Return the path of a request."""
    return "/v1/messages"


def encode(request: Request, target: Target) -> bytes:
    """Return the JSON body of a request."""
    limit, reasoning, effort = claude_options(request, target, API)
    shape = None
    if request.schema is not None:
        from .encoding import schema_for_claude

        shape = {"type": "json_schema", "schema": schema_for_claude(request.schema)}
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
        for tool in request.tools
    ]
    mark = _CACHED if target.facts.get("cache", True) else {}
    fields = {
        "model": target.id,
        "stream": True,
        "max_tokens": limit,
        "temperature": target.temperature,
        "thinking": reasoning,
        "output_config": present(effort=effort, format=shape),
        "system": [{"type": "text", "text": request.system, **mark}] if request.system else None,
        "tools": tools or None,
    }
    history = pictures_apart(request.messages, only_failed=True)
    blocks = encode_each(history, target, _blocks)
    if mark and will_go_on(request):  # it goes inside the last block, before its closing brace
        blocks[-1] = b"%s,%s" % (blocks[-1][:-1], dumps(_CACHED)[1:])
    return target.body(fields, "messages", turns(history, blocks, OPENINGS))


def will_go_on(request: Request) -> bool:
    """Tell whether later requests are likely, so that paying to cache this one is worthwhile."""
    return bool(request.messages) and (bool(request.tools) or len(request.messages) > 1)


def claude_options(request: Request, target: Target, api: str) -> tuple[int, Any, str | None]:
    """Return the output limit, the `thinking` field and the effort for Claude on any API."""
    facts, level = target.facts, request.thinking
    limit = request.max_tokens or min(facts.get("output", DEFAULT_MAX_TOKENS), HIGHEST_MAX_TOKENS)
    known = encoding.thinking_levels(facts)
    if level is None or known == ():
        return limit, None, None
    if level == "off":
        if known is None or "budget" in facts:
            return limit, None, None
        # The newest models refuse "disabled"; the least effort is as near as they come.
        return (limit, {"type": "disabled"}, None) if "off" in known else (limit, None, known[0])
    if "budget" not in facts or "max" in facts.get("efforts", ()):
        adaptive = {"type": "adaptive", "display": "summarized"}
        return limit, adaptive, encoding.clamp_thinking(level, known or EFFORTS)
    budget = encoding.thinking_budget(level, facts)
    if request.max_tokens is None:
        limit = min(limit + budget, facts.get("output", limit + budget))
    budget = min(budget, max(limit - DEFAULT_MAX_TOKENS, limit // 2))
    if budget < _LEAST_BUDGET or _began_unsigned(request.messages, target, api):
        return limit, None, None
    return limit, {"type": "enabled", "budget_tokens": budget}, None


def _began_unsigned(messages: Sequence[Message], target: Target, api: str) -> bool:
    """Tell whether this turn began without signed reasoning, as after a switch of models.

    Thinking on a budget cannot start in the middle of such a turn.
    """
    first = None
    for message in reversed(messages):
        if message.role == "user":
            break
        first = message
    return first is not None and not target.opaque(first, api)


def image_block(image: Image) -> dict[str, Any]:
    """Return an image as a content block."""
    source = {"type": "base64", "media_type": image.media_type, "data": base64(image)}
    return {"type": "image", "source": source}


def _blocks(message: Message, step: MessageContext) -> bytes:
    blocks: list[Any] = list(map(image_block, message.images))
    said = {"type": "text", "text": not_blank(message.text)}  # blank text is refused
    if message.role == "tool":
        content = [said, *blocks] if blocks else said["text"]
        result = {"type": "tool_result", "tool_use_id": step.call_id(message.call_id)}
        return dumps(present(**result, content=content, is_error=message.is_error or None))
    for part, own in step.parts(message, API):
        if isinstance(part, ToolCall):
            use = {"id": step.call_id(part.id), "name": part.name, "input": part.arguments}
            blocks.append({"type": "tool_use", **use})
        elif part is None or part.strip():
            blocks.append(own if part is None else {"type": "text", "text": part})
    return dumps(blocks or [said])[1:-1]


def decoder(model: str) -> Decoder:
    """Return a decoder for one response."""
    return _MessagesDecoder(model)


class _ContentBlock:
    """The pieces of one content block, as they arrive."""

    def __init__(self, start: dict[str, Any]) -> None:
        self.start, self.type = start, start["type"]
        self.parts: dict[str, list[str]] = {name: [] for name in _DELTA_FIELDS.values()}

    def joined(self, name: str) -> str:
        """Return the whole text of one field."""
        return "".join(self.parts[name])


class _MessagesDecoder(Decoder):
    """Reads a stream of the Messages API."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._blocks: dict[int, _ContentBlock] = {}
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._stop = ""

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        kind = event.get("type")
        if kind == "content_block_delta":
            name = _DELTA_FIELDS.get(event["delta"]["type"])
            if name and (piece := event["delta"][name]):
                self._blocks[event["index"]].parts[name].append(str(piece))
                if name in ("text", "thinking"):
                    yield Event(name, piece)
        elif kind == "content_block_start":
            block = self._blocks[event["index"]] = _ContentBlock(event["content_block"])
            for name in block.parts:
                if piece := block.start.get(name):
                    block.parts[name].append(str(piece))
                    if name in ("text", "thinking"):
                        yield Event(name, piece)
        elif kind == "message_start":
            self._count(event["message"].get("usage"))
        elif kind == "message_delta":
            self._count(event.get("usage"))
            self._stop = str(event["delta"].get("stop_reason") or self._stop)
            details = event["delta"].get("stop_details") or {}
            if why := [
                str(details[key]) for key in ("category", "explanation") if details.get(key)
            ]:
                yield Event("notice", f"{self.model} refused: {': '.join(why)}", is_error=True)
        elif kind == "message_stop":
            self.done = True

    def _count(self, usage: dict[str, Any] | None) -> None:
        """Record token counts. Later ones replace earlier ones, field by field."""
        for name in _COUNTS:
            if usage and usage.get(name) is not None:
                self._counts[name] = int(usage[name])

    def is_complete(self) -> bool:
        return bool(self._stop)

    def reply(self) -> Reply:
        stop, blocks = STOPS.get(self._stop, "other"), list(self._blocks.values())
        parts = Parts(API, self.model)
        for block in blocks:
            if block.type == "tool_use":
                parts.call(_call(block, cut_off=stop != "end" and block is blocks[-1]))
            elif block.type == "redacted_thinking":
                parts.own(block.start)
            elif block.parts["signature"]:
                signed = {name: block.joined(name) for name in ("thinking", "signature")}
                parts.own({"type": "thinking", **signed})
            else:
                parts.text(block.joined("text"))
        fresh, output, cached, self.cache_write_tokens = self._counts.values()
        return parts.reply(usage_of(fresh + cached + self.cache_write_tokens, output, cached), stop)


def _call(block: _ContentBlock, cut_off: bool) -> ToolCall:
    start = block.start
    arguments = block.parts["partial_json"]
    if not arguments and start.get("input"):  # gateways may send the call whole
        arguments = [dumps(start["input"]).decode()]
    call_id = str(start.get("id") or new_call_id())
    return read_call(call_id, str(start.get("name") or ""), arguments, cut_off=cut_off)
