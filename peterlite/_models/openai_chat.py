"""OpenAI's Chat Completions API, as its many compatible servers really speak it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from .._core.events import Event
from .._core.messages import Message, Reply, Stop, parse_call
from .._core.model import Request
from .._core.usage import Usage
from . import faults
from .codec import Decoder, dumps, encode_once, new_call_id, own_opaque, with_messages

PATH = "/chat/completions"
_STOPS: dict[str, Stop] = {
    "": "end",
    "stop": "end",
    "eos": "end",
    "tool_calls": "end",  # whether there are calls is read from the calls themselves
    "function_call": "end",
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
_ABORTED = ("error", "abort", "insufficient_system_resource")


def headers(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def encode(request: Request, model: str, settings: Mapping[str, Any]) -> bytes:
    fields: dict[str, Any] = {"stream": True, "stream_options": {"include_usage": True}, **settings}
    if request.tools:
        fields["tools"] = [{"type": "function", "function": tool.schema} for tool in request.tools]
    messages = [dumps({"role": "system", "content": request.system})] if request.system else []
    messages += [encode_once(message, model, _message) for message in request.messages]
    return with_messages({k: v for k, v in fields.items() if v is not None}, messages)


def _message(message: Message, model: str) -> bytes:
    fields: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.role == "tool":
        fields["tool_call_id"] = message.call_id
    if message.tool_calls:
        fields["content"] = message.text or None
        fields["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": dumps(call.arguments).decode()},
            }
            for call in message.tool_calls
        ]
    return dumps({**fields, **own_opaque(message, model).get("fields", {})})


def decoder(model: str) -> Decoder:
    return _ChatDecoder(model)


class _Call:
    def __init__(self, index: int | None) -> None:
        self.index, self.id, self.name = index, "", ""
        self.arguments: list[str] = []


class _ChatDecoder(Decoder):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._text: list[str] = []
        self._calls: list[_Call] = []
        self._reasoning: list[str] = []
        self._details: dict[tuple[Any, Any], dict[str, Any]] = {}
        self._usage = Usage(requests=1)
        self._finish = ""
        self._refused = False
        self._closed_by_usage = False

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        usage = event.get("usage") or ("x_groq" in event and (event["x_groq"] or {}).get("usage"))
        if usage:
            self._usage = _usage(usage)  # some servers repeat it: the last one counts
        choices = event.get("choices")
        self._closed_by_usage = bool(usage) and not choices
        if not choices:
            return
        if choices[0].get("finish_reason") in _ABORTED:
            raise faults.Fault(f"the server gave up: {choices[0]['finish_reason']}", retry=True)
        self._finish = choices[0].get("finish_reason") or self._finish
        delta = choices[0].get("delta") or {}
        content = delta.get("content")
        if content and len(delta) == 1 and isinstance(content, str):  # nearly every event
            self._text.append(content)
            yield Event("text", content)
        else:
            yield from self._take_delta(delta)

    def _take_delta(self, delta: dict[str, Any]) -> Iterator[Event]:
        text = delta.get("content") or ""
        thought = delta.get("reasoning_content") or delta.get("reasoning") or ""
        thought = thought or delta.get("reasoning_text") or ""
        if isinstance(text, list):  # Mistral sends parts
            thought += "".join(p.get("text", "") for part in text for p in part.get("thinking", ()))
            text = "".join(part["text"] for part in text if part.get("type") == "text")
        if delta.get("reasoning_content"):
            self._reasoning.append(str(delta["reasoning_content"]))
        for detail in delta.get("reasoning_details") or ():
            self._take_detail(detail)
        for fragment in delta.get("tool_calls") or ():
            self._take_call(fragment)
        self._refused |= bool(delta.get("refusal"))
        text += delta.get("refusal") or ""
        if thought:
            yield Event("thinking", str(thought))
        if text:
            self._text.append(text)
            yield Event("text", text)

    def _take_detail(self, fragment: dict[str, Any]) -> None:
        # A summary and an encrypted item can share an index, and encrypted items come whole.
        key = (fragment.get("type"), fragment.get("data") or fragment.get("index"))
        merged = self._details.setdefault(key, {})
        for name, value in fragment.items():
            if name in ("text", "summary"):
                merged[name] = merged.get(name, "") + (value or "")
            elif value or name not in merged:
                merged[name] = value

    def _take_call(self, fragment: dict[str, Any]) -> None:
        index, function = fragment.get("index"), fragment.get("function") or {}
        call_id, name = str(fragment.get("id") or ""), str(function.get("name") or "")
        call = next((call for call in reversed(self._calls) if call.index == index), None)
        if call is None or (name and call.name and _starts_another(call, call_id)):
            call = _Call(index)
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        arguments = function.get("arguments") or ""
        call.arguments.append(
            arguments if isinstance(arguments, str) else dumps(arguments).decode()
        )

    def is_complete(self) -> bool:
        # A few servers send no finish reason. Only a closing usage event and [DONE] excuse that.
        return bool(self._finish) or (self.done and self._closed_by_usage)

    def reply(self) -> Reply:
        stop = "refusal" if self._refused else _STOPS.get(str(self._finish), "other")
        calls = tuple(
            parse_call(
                call.id or new_call_id(),
                call.name,
                "".join(call.arguments),
                cut_off=stop != "end" and call is self._calls[-1],
            )
            for call in self._calls
        )
        fields: dict[str, Any] = {}
        if calls and self._reasoning:
            fields["reasoning_content"] = "".join(self._reasoning)
        if calls and self._details:
            fields["reasoning_details"] = list(self._details.values())
        return Reply(
            "".join(self._text),
            tool_calls=calls,
            usage=self._usage,
            stop="tool_calls" if calls and stop == "end" else stop,
            opaque={"model": self.model, "fields": fields} if fields else None,
        )


def _starts_another(call: _Call, call_id: str) -> bool:
    """Some servers give every call the same index, or none, and some give no id."""
    if call_id:
        return call_id != call.id
    arguments = "".join(call.arguments)
    return bool(arguments) and parse_call("", "", arguments).error is None


def _usage(usage: dict[str, Any]) -> Usage:
    prompt, output = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    reasoning = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
    if usage.get("total_tokens") == prompt + output + reasoning:
        output += reasoning  # xAI counts reasoning apart
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    cached = cached or usage.get("cached_tokens") or usage.get("cache_read_input_tokens") or 0
    return Usage(
        requests=1, input_tokens=prompt, output_tokens=output, cache_read_tokens=int(cached)
    )
