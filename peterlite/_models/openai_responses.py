"""OpenAI's Responses API, used without state: nothing is stored, and each request is whole."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._core.messages import Event, Message, Reply, Stop, ToolCall
from .._core.model import Request
from . import encoding, faults
from .decoding import Decoder, Parts, new_call_id, read_call, require_text, usage_of
from .encoding import MessageContext, Target, data_url, dumps, encode_each, present

API = "openai-responses"
_INCOMPLETE: dict[Any, Stop] = {"max_output_tokens": "length", "content_filter": "refusal"}
_THOUGHTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")


def path(target: Target) -> str:
    """Return the path of a request."""
    return "/responses"


def encode(request: Request, target: Target) -> bytes:
    """Return the JSON body of a request."""
    effort = encoding.thinking_effort(request.thinking, target.facts)
    summary = "auto" if effort != "none" and target.facts.get("summary", True) else None
    fields: dict[str, Any] = {
        "model": target.id,
        "stream": True,
        "store": False,
        "instructions": request.system or None,
        "max_output_tokens": request.max_tokens,
        "temperature": target.temperature,
        "include": ["reasoning.encrypted_content"] if target.facts.get("reasons", True) else None,
        "reasoning": present(effort=effort, summary=summary) if effort else None,
        # Strict, the default, would make every optional argument required.
        "tools": [{"type": "function", **t.schema, "strict": False} for t in request.tools] or None,
    }
    if request.schema is not None:
        from .encoding import schema_for_openai

        fields["text"] = {"format": {"type": "json_schema", **schema_for_openai(request.schema)}}
    return target.body(fields, "input", encode_each(request.messages, target, _items))


def _items(message: Message, step: MessageContext) -> bytes:
    if message.role != "assistant":
        shown = [
            {"type": "input_image", "image_url": data_url(image), "detail": "auto"}
            for image in message.images
        ]
        content = [{"type": "input_text", "text": message.text}, *shown]
        if message.role == "user":
            return dumps({"type": "message", "role": "user", "content": content})
        result = {"type": "function_call_output", "call_id": step.call_id(message.call_id)}
        return dumps({**result, "output": content if shown else message.text})
    items = []
    for part, own in step.parts(message, API):
        if isinstance(part, ToolCall):
            call = {"type": "function_call", "call_id": step.call_id(part.id), "name": part.name}
            items.append({**call, "arguments": dumps(part.arguments).decode(), **own})
        elif part is None:
            items.append(own)
        elif part or not message.tool_calls:
            items.append(_said(part, **own))
    return dumps(items)[1:-1]


def _said(text: str, **fields: Any) -> dict[str, Any]:
    return {"type": "message", "role": "assistant", "content": text, **fields}


def decoder(model: str) -> Decoder:
    """Return a decoder for one response."""
    return _ResponsesDecoder(model)


class _ResponsesDecoder(Decoder):
    """Reads a Responses stream by its finished items.

    Some servers end with an empty `output`, or change the items' ids.
    """

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._streamed: list[str] = []
        self._listed = 0  # characters in finished messages
        self._follows_commentary = False
        self._items: list[dict[str, Any]] = []
        self._begun: list[dict[str, Any]] = []  # calls
        self._stop: Stop | None = None
        self._usage = usage_of(0, 0)

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            if text := require_text(event["delta"]):
                yield from self._say(text)
        elif kind in _THOUGHTS:
            yield Event("thinking", str(event["delta"]))
        elif kind == "response.output_item.added" and event["item"]["type"] == "function_call":
            self._begun.append(event["item"])
        elif kind == "response.output_item.done":
            yield from self._finish(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            yield from self._end(event["response"], kind)
        elif kind == "error":
            raise faults.from_stream({"error": event})

    def _finish(self, item: dict[str, Any]) -> Iterator[Event]:
        self._items.append(item)
        if item["type"] == "message":
            text = _text(item)
            self._listed += len(text)
            missing = min(self._listed - sum(map(len, self._streamed)), len(text))
            if missing > 0:  # it came without deltas
                yield from self._say(text[-missing:])
            self._follows_commentary = item.get("phase") == "commentary"

    def _say(self, text: str) -> Iterator[Event]:
        if self._follows_commentary:
            self._follows_commentary = False
            yield Event("text", "\n\n")
        self._streamed.append(text)
        yield Event("text", text)

    def _end(self, response: dict[str, Any], kind: str) -> Iterator[Event]:
        if kind == "response.failed":
            raise faults.from_stream({"error": response.get("error") or "the response failed"})
        finished = [item["type"] for item in self._items]
        for item in response.get("output") or ():
            if item["type"] in finished:
                finished.remove(item["type"])
            else:
                yield from self._finish(item)
        usage = response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        counts = usage.get("input_tokens"), usage.get("output_tokens"), details.get("cached_tokens")
        self._usage = usage_of(*counts)
        self.cache_write_tokens = int(details.get("cache_write_tokens") or 0)
        if kind == "response.incomplete" or response.get("status") == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self._stop = _INCOMPLETE.get(reason, "other")
        else:  # llama.cpp and Ollama call a reply that hit the limit complete
            at_limit = self.max_tokens and self._usage.output_tokens >= self.max_tokens
            self._stop = "length" if at_limit else "end"
        self.done = True

    def is_complete(self) -> bool:
        return self._stop is not None

    def reply(self) -> Reply:
        parts, stop, text = Parts(API, self.model), self._stop or "end", "".join(self._streamed)
        finished = sum(item["type"] == "function_call" for item in self._items)
        items = self._items + [{**item, "status": "incomplete"} for item in self._begun[finished:]]
        has_calls = any(item["type"] == "function_call" for item in items)
        messages = [item for item in items if item["type"] == "message"]
        for item in items:
            if item["type"] == "message":
                length = len(_text(item))
                said, text = text[:length], text[length:]
                if item.get("phase") == "commentary" and item is not messages[-1]:
                    parts.own(_said(said, phase="commentary"))  # it goes back, but is no answer
                else:
                    parts.text(said, present(phase=item.get("phase")))
                if any(part.get("type") == "refusal" for part in item.get("content") or ()):
                    stop = "refusal"
            elif item["type"] == "function_call":
                is_last = item is items[-1]
                cut_off = item.get("status") == "incomplete" or (stop != "end" and is_last)
                call_id, name = str(item.get("call_id") or new_call_id()), str(item.get("name"))
                call = read_call(call_id, name, [str(item.get("arguments") or "")], cut_off=cut_off)
                parts.call(call, present(namespace=item.get("namespace")))
            elif (
                item["type"] == "reasoning"
                and has_calls
                and (item.get("encrypted_content") or item.get("content"))
            ):
                parts.own({"summary": [], **{n: item[n] for n in _REASONING_FIELDS if item.get(n)}})
        parts.text(text)
        return parts.reply(self._usage, stop, always_back=True)


def _text(message: dict[str, Any]) -> str:
    return "".join(p.get("text") or p.get("refusal") or "" for p in message.get("content") or ())
