"""Amazon Bedrock's ConverseStream API."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from .._core.events import Event
from .._core.messages import Message, Reply, Stop, ToolCall
from .._core.model import Request
from . import faults, thinking
from .anthropic import EFFORTS, OPENINGS, STOPS, claude_options, will_go_on
from .decoding import Decoder, Parts, new_call_id, read_call, require_text, usage_of
from .encoding import (
    Step,
    Target,
    base64,
    dumps,
    encode_each,
    not_blank,
    pictures_apart,
    present,
    turns,
)
from .eventstream import FrameParser
from .fenced import as_text
from .shapes import for_claude

API = "bedrock-converse"
_CACHE_POINT = {"cachePoint": {"type": "default"}}
_STOPS: dict[str, Stop] = STOPS | {"guardrail_intervened": "refusal", "content_filtered": "refusal"}


def path(target: Target) -> str:
    """Return the path of a request."""
    return f"/model/{quote(target.id, safe='')}/converse-stream"


def encode(request: Request, target: Target) -> bytes:
    """Return the JSON body of a request."""
    is_claude = "claude" in target.id
    caches = is_claude and "claude-3" not in target.id  # most others refuse a cache point
    caches = caches and target.facts.get("cache", True)
    limit, own_fields = request.max_tokens, None
    if is_claude:
        limit, reasoning, effort = claude_options(request, target, API)
        own_fields = present(thinking=reasoning, output_config=present(effort=effort))
    else:
        known = thinking.levels(target.facts)
        levels = EFFORTS if known is None else tuple(one for one in known if one in EFFORTS)
        effort = thinking.clamp(request.thinking, levels)  # Converse has no "none" or "minimal"
    specs = (
        present(name=t.name, description=t.description or None, inputSchema={"json": t.parameters})
        for t in request.tools
    )
    tools = [{"toolSpec": spec} for spec in specs]
    shape = None
    if request.schema is not None:
        schema = {"name": "answer", "schema": json.dumps(for_claude(request.schema))}
        shape = {"type": "json_schema", "structure": {"jsonSchema": schema}}
    system: list[Any] = [{"text": request.system}]
    if caches:
        system.append(_CACHE_POINT)
    fields = {
        "system": system if request.system else None,
        "inferenceConfig": present(maxTokens=limit, temperature=target.temperature),
        "toolConfig": {"tools": tools} if tools else None,
        "outputConfig": present(textFormat=shape, effort=None if is_claude else effort),
        "additionalModelRequestFields": own_fields,
    }
    history = request.messages
    if not tools and any(message.tool_calls for message in history):
        history = as_text(history)  # calls are refused where no tool is declared
    takes_images_in_results = any(family in target.id for family in ("claude", "nova", "llama"))
    arranged = pictures_apart(history, only_failed=takes_images_in_results)
    blocks = encode_each(arranged, target, _blocks)
    if caches and will_go_on(request):
        blocks[-1] += b"," + dumps(_CACHE_POINT)
    return target.body(fields, "messages", turns(arranged, blocks, OPENINGS))


def _blocks(message: Message, step: Step) -> bytes:
    blocks: list[Any] = [
        {"image": {"format": i.media_type.partition("/")[2], "source": {"bytes": base64(i)}}}
        for i in message.images
    ]
    said = {"text": not_blank(message.text)}
    if message.role == "tool":
        has_status = message.is_error and ("claude" in step.target.id or "nova" in step.target.id)
        result = present(
            toolUseId=step.call_id(message.call_id),
            content=[said, *blocks],
            status="error" if has_status else None,
        )
        return dumps({"toolResult": result})
    for part, own in step.parts(message, API):
        if isinstance(part, ToolCall):
            use = {"toolUseId": step.call_id(part.id), "name": part.name, "input": part.arguments}
            blocks.append({"toolUse": use})
        elif part is None or part.strip():
            blocks.append({"reasoningContent": own} if part is None else {"text": part})
    return dumps(blocks or [said])[1:-1]


def decoder(model: str) -> Decoder:
    """Return a decoder for one response."""
    return _ConverseDecoder(model)


class _ConverseDecoder(Decoder):
    """Reads a stream of the ConverseStream API."""

    def __init__(self, model: str) -> None:
        super().__init__(model, FrameParser())
        self._pieces: dict[int, dict[str, list[str]]] = {}  # block: field: its pieces
        self._uses: dict[int, dict[str, Any]] = {}
        self._usage = usage_of(0, 0)
        self._stop = ""

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        [(kind, body)] = event.items()
        if kind == "contentBlockDelta":
            pieces, delta = self._pieces.setdefault(body["contentBlockIndex"], {}), body["delta"]
            if text := delta.get("text"):
                pieces.setdefault("answer", []).append(require_text(text))
                yield Event("text", text)
            fields = delta.get("reasoningContent") or delta.get("toolUse") or {}
            for name, piece in fields.items():
                pieces.setdefault(name, []).append(require_text(piece))
                if name == "text" and piece:
                    yield Event("thinking", piece)
        elif kind == "contentBlockStart" and "toolUse" in body["start"]:
            self._uses[body["contentBlockIndex"]] = dict(body["start"]["toolUse"])
            self._pieces.setdefault(body["contentBlockIndex"], {})
        elif kind == "messageStop":
            self._stop = body["stopReason"]
            if self._stop.startswith("malformed"):
                raise faults.Fault(f"the model wrote a broken reply: {self._stop}", retry=True)
        elif kind == "metadata" and (usage := body.get("usage")):
            cached = int(usage.get("cacheReadInputTokens") or 0)
            self.cache_write_tokens = int(usage.get("cacheWriteInputTokens") or 0)
            whole = int(usage["inputTokens"]) + cached + self.cache_write_tokens
            self._usage = usage_of(whole, usage.get("outputTokens"), cached)

    def is_complete(self) -> bool:
        return bool(self._stop)

    def reply(self) -> Reply:
        parts, stop = Parts(API, self.model), _STOPS.get(self._stop, "other")
        for index, pieces in self._pieces.items():
            block = {name: "".join(some) for name, some in pieces.items()}
            use = self._uses.get(index)
            if use and use.get("type") != "server_tool_use":
                call_id, name = str(use.get("toolUseId") or new_call_id()), str(use.get("name"))
                cut_off = stop != "end" and index == max(self._pieces)
                parts.call(read_call(call_id, name, pieces.get("input", ()), cut_off=cut_off))
            elif "redactedContent" in block:
                parts.own({"redactedContent": block["redactedContent"]})
            elif "signature" in block:
                signed = {"text": block.get("text", ""), "signature": block["signature"]}
                parts.own({"reasoningText": signed})
            parts.text(block.get("answer", ""))
        return parts.reply(self._usage, stop)
