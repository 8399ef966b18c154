"""Ollama's own API. Unlike its OpenAI one, it can be told never to cut a prompt short."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._core.messages import Event, Message, Reply, Stop
from .._core.model import Request
from . import encoding, faults
from .decoding import (
    KEPT_STRAY_BYTES,
    MAX_EVENT_BYTES,
    Decoder,
    Parts,
    alternatives,
    new_call_id,
    read_call,
    require_text,
    usage_of,
)
from .encoding import MessageContext, Target, base64, dumps, encode_each, present

API = "ollama"
SHOW_PATH = "/api/show"
# The server's default of a few thousand tokens is too little, and a model's all fills the memory.
DEFAULT_WINDOW = 32768
_STOPS: dict[str, Stop] = {"stop": "end", "length": "length"}


def path(target: Target) -> str:
    """Return the path of a request."""
    return "/api/chat"


def facts_from(shown: dict[str, Any], model_id: str) -> dict[str, Any]:
    """Return a row like the catalog's, from the answer to /api/show."""
    info, facts = shown.get("model_info") or {}, dict[str, Any]()
    trained = info.get(f"{info.get('general.architecture')}.context_length")
    trained = trained or next((n for key, n in info.items() if key.endswith(".context_length")), 0)
    stated = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
    wanted = stated[1] if stated else os.environ.get("OLLAMA_CONTEXT_LENGTH", "")
    if trained or stated:
        usual = trained if shown.get("remote_host") else DEFAULT_WINDOW  # not on this machine
        window = int(wanted) if wanted.isdecimal() and int(wanted) else usual
        facts["window"] = min(window, int(trained or window))
    if (able := shown.get("capabilities")) is not None:
        facts.update(tools="tools" in able, images="vision" in able, reasons="thinking" in able)
        if facts["reasons"]:
            graded = "gpt-oss" in model_id
            facts.update({"efforts": ["low", "medium", "high"]} if graded else {"toggle": True})
    return facts


def encode(request: Request, target: Target) -> bytes:
    """Return the JSON body of a request."""
    level = encoding.clamp_thinking(request.thinking, encoding.thinking_levels(target.facts))
    fields = {
        "model": target.id,
        "stream": True,
        "truncate": False,
        "shift": False,
        "options": present(
            num_ctx=target.facts.get("window"),
            num_predict=request.max_tokens,
            temperature=target.temperature,
        ),
        "think": level if level is None or "efforts" in target.facts else level != "off",
        "format": request.schema,
        "tools": [{"type": "function", "function": tool.schema} for tool in request.tools] or None,
    }
    if request.logprobs:
        fields.update(logprobs=True, top_logprobs=request.logprobs)
    system = [dumps({"role": "system", "content": request.system})] if request.system else []
    return target.body(fields, "messages", system + encode_each(request.messages, target, _message))


def _message(message: Message, step: MessageContext) -> bytes:
    calls = [
        {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.tool_calls
    ]
    own = [own for part, own in step.parts(message, API) if part is None]
    fields = present(
        role=message.role,
        content=message.text,
        thinking=own[0]["thinking"] if own else None,
        images=[base64(image) for image in message.images] or None,
        tool_calls=calls or None,
        tool_call_id=message.call_id,
        tool_name=step.call_name(message.call_id) if message.role == "tool" else None,
    )
    return dumps(fields)


def decoder(model: str) -> Decoder:
    """Return a decoder for one response."""
    return _OllamaDecoder(model)


class _JsonLineParser:
    """Cuts a body into JSON texts, one a line."""

    def __init__(self) -> None:
        self.stray = b""
        self._held = bytearray()

    def feed(self, chunk: bytes) -> list[str]:
        self._held += chunk
        if b"\n" not in chunk:
            if len(self._held) > MAX_EVENT_BYTES:
                raise faults.Fault(f"one line of the stream is over {MAX_EVENT_BYTES >> 20} MB")
            return []
        *lines, self._held = self._held.split(b"\n")
        if self.stray or lines[0].startswith(b"<"):
            self.stray = (self.stray + b"\n".join(lines))[:KEPT_STRAY_BYTES]
            return []
        return [line.decode("utf-8", "replace").strip() for line in lines]

    def close(self) -> list[str]:
        return self.feed(b"\n")


class _OllamaDecoder(Decoder):
    """Reads a stream of Ollama's chat API."""

    def __init__(self, model: str) -> None:
        super().__init__(model, _JsonLineParser())
        self._parts = Parts(API, model)
        self._thoughts: list[str] = []
        self._logprobs: list[dict[str, float]] = []
        self._usage = usage_of(0, 0)
        self._stop: Stop | None = None

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        message = event.get("message") or {}
        if thought := message.get("thinking"):
            self._thoughts.append(require_text(thought))
            yield Event("thinking", thought)
        if text := message.get("content"):
            self._parts.text(require_text(text))
            yield Event("text", text)
        for call in message.get("tool_calls") or ():
            call_id, name = str(call.get("id") or new_call_id()), str(call["function"]["name"])
            arguments = json.dumps(call["function"].get("arguments"))
            self._parts.call(read_call(call_id, name, [arguments]))
        self._logprobs += map(alternatives, event.get("logprobs") or ())
        if event.get("done"):
            self._usage = usage_of(event.get("prompt_eval_count"), event.get("eval_count"))
            self._stop = _STOPS.get(event.get("done_reason") or "stop", "other")
            self.done = True

    def is_complete(self) -> bool:
        return self._stop is not None

    def reply(self) -> Reply:
        if self._thoughts:
            self._parts.own({"thinking": "".join(self._thoughts)})
        reply = self._parts.reply(self._usage, self._stop or "end")
        return replace(reply, logprobs=tuple(self._logprobs))
