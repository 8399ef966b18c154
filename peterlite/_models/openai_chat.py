"""OpenAI's Chat Completions API, as its many compatible servers really speak it."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._core.errors import is_number
from .._core.messages import Event, Message, Reply, Stop, ToolCall, Usage
from .._core.model import Request
from . import encoding, faults
from .decoding import Decoder, alternatives, new_call_id, read_call, usage_of
from .encoding import (
    MessageContext,
    Target,
    data_url,
    digest,
    dumps,
    encode_each,
    pictures_apart,
    present,
)

API = "openai-chat"
_LONGEST_ID = 40
_BRIDGE = b'{"role":"assistant","content":"I have the results."}'
_STOPS: dict[str, Stop] = {
    "": "end",
    "stop": "end",
    "eos": "end",
    "eos_token": "end",
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_calls": "end",  # whether there are calls is read from the calls themselves
    "function_call": "end",
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
_ABORTED = ("error", "abort", "insufficient_system_resource")


def path(target: Target) -> str:
    """Return the path of a request."""
    return "/chat/completions"


def encode(request: Request, target: Target) -> bytes:
    """Return the JSON body of a request."""
    quirks = target.quirks
    limit_field = quirks.get("max_tokens_field") or target.facts.get("max_tokens_field")
    asks_for_usage = target.facts.get("stream_options", not quirks.get("mistral"))
    fields = {
        "model": target.id,
        "stream": True,
        "stream_options": {"include_usage": True} if asks_for_usage else None,
        limit_field or "max_tokens": request.max_tokens,
        "temperature": target.temperature,
        "tools": [{"type": "function", "function": tool.schema} for tool in request.tools] or None,
        **_thinking(request, target),
    }
    if request.logprobs:
        fields.update(logprobs=True, top_logprobs=request.logprobs)
    if request.schema is not None:
        from .encoding import schema_for_openai

        shape = schema_for_openai(request.schema)
        fields["response_format"] = {"type": "json_schema", "json_schema": shape}
    is_cached = target.id.startswith(quirks.get("cached_on_request", ()))
    if request.tools and is_cached and target.facts.get("cache", True):
        fields["cache_control"] = {"type": "ephemeral"}
    history = pictures_apart(request.messages)
    messages = encode_each(history, target, _message)
    if quirks.get("mistral"):  # it refuses a user's message straight after a tool's
        for at in range(len(history) - 1, 0, -1):
            if (history[at - 1].role, history[at].role) == ("tool", "user"):
                messages.insert(at, _BRIDGE)
    if request.system:
        messages.insert(0, _system(request.system))
    return target.body(fields, "messages", messages)


@functools.lru_cache(maxsize=1)  # it is the same at every step
def _system(text: str) -> bytes:
    return dumps({"role": "system", "content": text})


def _thinking(request: Request, target: Target) -> dict[str, Any]:
    effort, style = (
        encoding.thinking_effort(request.thinking, target.facts),
        target.quirks.get("thinking"),
    )
    if effort is None:
        return {}
    on = effort != "none"
    is_graded = "efforts" in target.facts or "reasons" not in target.facts
    graded = {"reasoning_effort": effort if on and is_graded else None}
    if style == "openrouter":
        return {"reasoning": {"effort": effort}}
    if style == "deepseek":
        return {"thinking": {"type": "enabled" if on else "disabled"}, **graded}
    if style == "together":
        return {"reasoning": {"enabled": on}, **graded}
    if style == "template":
        return {"chat_template_kwargs": {"enable_thinking": on}}
    return {"reasoning_effort": effort}


def _message(message: Message, step: MessageContext) -> bytes:
    fields: dict[str, Any] = {"role": message.role, "content": message.text}
    own = step.target.opaque(message, API) or {}
    if message.role == "tool":
        fields["tool_call_id"] = _id(message.call_id or "", step)
    elif message.images:
        shown = [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in message.images]
        said = [{"type": "text", "text": message.text}] if message.text else []
        fields["content"] = [*said, *shown]
    elif message.role == "assistant":
        if not message.text:
            fields["content"] = None if message.tool_calls else "(empty)"
        if step.target.quirks.get("thinking") == "deepseek":
            fields["reasoning_content"] = ""  # required, also on what another model wrote
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                "id": _id(call.id, step),
                "type": "function",
                "function": {"name": call.name, "arguments": dumps(call.arguments).decode()},
                **own.get("calls", {}).get(call.id, {}),
            }
            for call in message.tool_calls
        ]
    return dumps({**fields, **own.get("fields", {})})


def _id(call_id: str, step: MessageContext) -> str:
    if step.target.quirks.get("mistral"):  # nine letters or digits
        unique = step.call_id(call_id)
        return unique if len(unique) == 9 and unique.isalnum() else digest(unique)[:9]
    # Some models read their own ids, so those go back unchanged unless they are too long.
    return call_id if len(call_id) <= _LONGEST_ID else step.call_id(call_id)


def decoder(model: str) -> Decoder:
    """Return a decoder for one response."""
    return _ChatDecoder(model)


class _StreamedCall:
    """The fragments of one tool call, as they arrive."""

    def __init__(self, index: int | None) -> None:
        self.index, self.id, self.name = index, "", ""
        self.arguments: list[str] = []
        self.extra: Any = None  # where Gemini puts its signature

    def read(self, *, cut_off: bool = False) -> ToolCall:
        """Build the call from its fragments so far."""
        return read_call(self.id or new_call_id(), self.name, self.arguments, cut_off=cut_off)

    def is_whole(self) -> bool:
        """Tell whether the arguments so far can be read."""
        return any(self.arguments) and self.read().error is None


class _ChatDecoder(Decoder):
    """Reads a stream of Chat Completions, allowing for the slips of compatible servers."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._text: list[str] = []
        self._calls: list[_StreamedCall] = []
        self._reasoning: list[str] = []
        self._details: dict[tuple[Any, Any], dict[str, Any]] = {}
        self._usage = Usage(requests=1)
        self._logprobs: list[dict[str, float]] = []
        self._finish = ""
        self._refused = False
        self._closed_by_usage = False

    def take(self, event: dict[str, Any]) -> Iterator[Event]:
        usage = event.get("usage") or (event.get("x_groq") or {}).get("usage")
        if usage:
            self._usage = _usage(usage)  # some servers repeat it: the last one counts
            written = (usage.get("prompt_tokens_details") or {}).get("cache_write_tokens")
            self.cache_write_tokens = int(written or 0)
        choices = event.get("choices")
        self._closed_by_usage = bool(usage) and not choices
        if not choices:
            return
        if choices[0].get("finish_reason") in _ABORTED:
            raise faults.Fault(f"the server gave up: {choices[0]['finish_reason']}", retry=True)
        self._finish = choices[0].get("finish_reason") or self._finish
        if logprobs := choices[0].get("logprobs"):
            self._logprobs += map(alternatives, logprobs.get("content") or ())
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
        arguments = function.get("arguments") or ""
        if not isinstance(arguments, str):
            arguments = dumps(arguments).decode()
        call = next((call for call in reversed(self._calls) if call.index == index), None)
        if call is None or _starts_another(call, call_id, name, arguments):
            call = _StreamedCall(index)
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        call.extra = call.extra or fragment.get("extra_content")
        call.arguments.append(arguments)

    def is_complete(self) -> bool:
        # A few servers send no finish reason. Only a closing usage event and [DONE] excuse that.
        return bool(self._finish) or (self.done and self._closed_by_usage)

    def reply(self) -> Reply:
        stop = "refusal" if self._refused else _STOPS.get(str(self._finish), "other")
        joined = _rejoined(self._calls)
        calls = tuple(call.read(cut_off=stop != "end" and call is joined[-1]) for call in joined)
        fields: dict[str, Any] = {}
        if calls and self._reasoning:
            fields["reasoning_content"] = "".join(self._reasoning)
        if calls and self._details:
            fields["reasoning_details"] = list(self._details.values())
        pairs = zip(calls, joined, strict=True)
        extras = {call.id: {"extra_content": raw.extra} for call, raw in pairs if raw.extra}
        own = present(fields=fields or None, calls=extras or None)
        return Reply(
            "".join(self._text),
            tool_calls=calls,
            usage=self._usage,
            stop="tool_calls" if calls and stop == "end" else stop,
            model=self.model,
            logprobs=tuple(self._logprobs),
            opaque={"model": self.model, API: own} if own else None,
        )


def _starts_another(call: _StreamedCall, call_id: str, name: str, arguments: str) -> bool:
    """Tell whether a fragment with the index of `call` begins a new call.

    Some servers give every call the same index, or none, and some give no id.
    """
    if not (name and call.name) or (call_id and call_id == call.id):
        return False
    if name != call.name:
        return True
    if arguments and not any(call.arguments):
        return False
    if call_id:
        return True
    so_far = call.read().arguments
    is_repeat = so_far == read_call("", name, [arguments]).arguments and bool(arguments)
    return bool(so_far) and not is_repeat


def _rejoined(calls: list[_StreamedCall]) -> list[_StreamedCall]:
    """Join the parts of a call that came with a new id or index on each fragment."""
    joined = calls[:1]
    for call in calls[1:]:
        last = joined[-1]
        is_fragment = any(call.arguments) and not call.read().arguments
        if not call.name or (call.name == last.name and is_fragment and not last.is_whole()):
            last.arguments += call.arguments
        else:
            joined.append(call)
    return joined


def _usage(usage: dict[str, Any]) -> Usage:
    prompt, output = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    reasoning = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
    if usage.get("total_tokens") == prompt + output + reasoning:
        output += reasoning  # xAI counts reasoning apart
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    cached = cached or usage.get("cached_tokens") or usage.get("cache_read_input_tokens")
    billed = usage.get("cost")  # what OpenRouter charged
    counted = usage_of(prompt, output, cached)
    return replace(counted, cost=billed) if is_number(billed) else counted
