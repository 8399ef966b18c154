"""Google's Gemini API."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from .._core.messages import Event, Message, Reply, Stop, ToolCall
from .._core.model import Request
from . import encoding, faults
from .decoding import Decoder, EventParser, Parts, new_call_id, read_call, require_text, usage_of
from .encoding import (
    MessageContext,
    Target,
    base64,
    dumps,
    encode_each,
    not_blank,
    pictures_apart,
    present,
    schema_without_notes,
    turns,
)

API = "gemini"
_UNSIGNED = "skip_thought_signature_validator"  # Google's word for a call that another model made
_LEVELS = ("low", "medium", "high")
_STOPS: dict[str, Stop] = {"STOP": "end", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_REFUSALS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
# The space keeps results in a turn of their own, which must answer the calls one for one.
_OPENINGS = {
    "user": b'{"role":"user","parts":[',
    "tool": b'{"role":"user", "parts":[',
    "assistant": b'{"role":"model","parts":[',
}


def path(target: Target) -> str:
    """Return the path of a request."""
    model = target.id if "/" in target.id else f"models/{target.id}"
    return f"/{quote(model)}:streamGenerateContent?alt=sse"


def encode(request: Request, target: Target) -> bytes:
    """Return the JSON body of a request."""
    functions = [
        {
            "name": tool.name,
            "description": tool.description,
            "parametersJsonSchema": schema_without_notes(tool.parameters),
        }
        for tool in request.tools
    ]
    fields = {
        "systemInstruction": {"parts": [{"text": request.system}]} if request.system else None,
        "tools": [{"functionDeclarations": functions}] if functions else None,
        "generationConfig": present(
            maxOutputTokens=request.max_tokens,
            temperature=target.temperature,
            thinkingConfig=_thinking(request.thinking, target),
            responseMimeType=None if request.schema is None else "application/json",
            responseJsonSchema=None
            if request.schema is None
            else schema_without_notes(request.schema),
        ),
    }
    history = pictures_apart(request.messages)
    contents = turns(history, encode_each(history, target, _parts), _OPENINGS)
    return target.body(fields, "contents", contents)


def _thinking(level: str | None, target: Target) -> dict[str, Any] | None:
    known = encoding.thinking_levels(target.facts)
    level = encoding.clamp_thinking(level, _LEVELS if known is None else known)
    if level is None:
        return None
    if "budget" not in target.facts:
        return {"includeThoughts": True, "thinkingLevel": level.replace("off", "minimal").upper()}
    if level == "off":
        return {"thinkingBudget": 0}
    return {
        "includeThoughts": True,
        "thinkingBudget": encoding.thinking_budget(level, target.facts),
    }


def _parts(message: Message, step: MessageContext) -> bytes:
    if message.role == "tool":
        given = [own.get("id") for _, own in step.parts(step.asked, API)]
        result = present(
            id=message.call_id if message.call_id in given else None,  # Vertex refuses other ids
            name=step.call_name(message.call_id),
            response={"error" if message.is_error else "output": message.text},
        )
        return dumps({"functionResponse": result})
    parts: list[Any] = [
        {"inlineData": {"mimeType": image.media_type, "data": base64(image)}}
        for image in message.images
    ]
    is_signed = any(own.get("signature") for _, own in step.parts(message, API))
    for part, own in step.parts(message, API):
        signature = own.get("signature")
        if isinstance(part, ToolCall):
            if not (is_signed or step.target.id.startswith("gemini-2")):
                signature, is_signed = _UNSIGNED, True
            call = present(id=own.get("id"), name=part.name, args=part.arguments)
            parts.append(present(functionCall=call, thoughtSignature=signature))
        elif part is None:
            parts.append(own["part"])
        elif part or signature:
            parts.append(present(text=part, thoughtSignature=signature))
    return dumps(parts or [{"text": not_blank("")}])[1:-1]


def decoder(model: str) -> Decoder:
    """Return a decoder for one response."""
    return _GeminiDecoder(model)


class _EventsOrArray(EventParser):
    """Reads server-sent events, or the JSON array sent when a gateway drops `alt=sse`."""

    def __init__(self) -> None:
        super().__init__()
        self._first = b""
        self._array: list[bytes] = []

    def feed(self, chunk: bytes) -> list[str]:
        self._first = self._first or chunk.lstrip()[:1]
        if self._first != b"[":
            return super().feed(chunk)
        self._array.append(chunk)
        return []

    def close(self) -> list[str]:
        if not self._array:
            return super().close()
        try:
            return [json.dumps(event) for event in json.loads(b"".join(self._array))]
        except (ValueError, RecursionError):
            raise faults.ended_early() from None


class _GeminiDecoder(Decoder):
    """Reads a Gemini stream to its end, since events can follow a finish reason."""

    def __init__(self, model: str) -> None:
        super().__init__(model, _EventsOrArray())
        self._parts = Parts(API, model)
        self._counts: dict[str, int] = {}
        self._stop: Stop | None = None
        self._token: str | None = None

    def resume(self, earlier: _GeminiDecoder) -> None:
        self._parts = copy.deepcopy(earlier._parts)  # this request may fail and be made again

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        for name, count in (event.get("usageMetadata") or {}).items():
            if name.endswith("TokenCount"):
                self._counts[name] = int(count or 0)
        if (event.get("promptFeedback") or {}).get("blockReason"):
            self._stop = "refusal"
        for candidate in (event.get("candidates") or ())[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                yield from self._take_part(part)
            self._token = candidate.get("continuationToken") or self._token
            if reason := candidate.get("finishReason"):
                if reason == "CONTINUATION" and self._token:
                    self.continuation = {"continuationToken": self._token}
                if reason.startswith("MALFORMED"):
                    raise faults.Fault(f"the model wrote a broken reply: {reason}", retry=True)
                is_refusal = reason.endswith(_REFUSALS)
                self._stop = "refusal" if is_refusal else _STOPS.get(reason, "other")

    def _take_part(self, part: dict[str, Any]) -> Iterator[Event]:
        signature, text = part.get("thoughtSignature"), part.get("text")
        if call := part.get("functionCall"):
            call_id, arguments = str(call.get("id") or new_call_id()), json.dumps(call.get("args"))
            own = present(id=call.get("id"), signature=signature)
            self._parts.call(read_call(call_id, str(call["name"]), [arguments]), own)
        elif text is not None and not part.get("thought"):
            self._parts.text(require_text(text), present(signature=signature))
        elif signature:
            self._parts.own({"part": part, "signature": True})
        if text:
            yield Event("thinking" if part.get("thought") else "text", text)

    def is_complete(self) -> bool:
        return self._stop is not None

    def reply(self) -> Reply:
        def total(*names: str) -> int:
            return sum(self._counts.get(f"{name}TokenCount", 0) for name in names)

        counts = total("prompt", "toolUsePrompt"), total("candidates", "thoughts")
        return self._parts.reply(usage_of(*counts, total("cachedContent")), self._stop or "end")
