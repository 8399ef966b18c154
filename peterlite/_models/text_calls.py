"""Read tool calls that a server left in the text of a reply, and send them back as text.

Many local servers put the tools in the prompt but do not parse the model's calls. Their chat
templates also drop the calls of earlier replies, so those must travel in the text too.
"""

from __future__ import annotations

import ast
import contextlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from .._core.events import Event
from .._core.messages import Message, Reply, ToolCall, parse_call
from .._core.model import Request
from .._core.tools import Tool

# The id says how a call arrived, so that a stored session still knows.
_ID_PREFIX = "text_"
_REPAIRS = 100

_QUOTE = re.compile(r"(`{3,}).*?(?:\1|\Z)|`[^`\n]+`|^[ \t]*>[^\n]*", re.DOTALL | re.MULTILINE)
_START = re.compile(
    r"(?P<tag><tool_call>|<\|python_tag\|>|<\|tool_call\|>|\[TOOL_CALLS\])"
    r"|(?P<xml><function=)"
    r"|^[ \t]*(?=\[?\s*\{\s*[\"'](?:name|type|function)[\"'])",
    re.MULTILINE,
)
_TAG_END = re.compile(r"\s*</tool_call>")
_WHOLE_FENCE = re.compile(r"\s*```(?:json|xml|tool_call)?[ \t]*\r?\n(.*)\n\s*```\s*", re.DOTALL)
_XML_CALL = re.compile(r"\s*<function=([^>\s]+)>(.*?)</function>", re.DOTALL)
_XML_PARAMETER = re.compile(r"<parameter=([^>\s]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_NAMED_JSON = re.compile(r"\s*([\w-]+)(?:\[ARGS\])?(?=\{)")
_OPENS_CALL = re.compile(r"\s*(?:[\[{]|<function=)")
# Models put real line breaks in the strings that hold their code.
_read_json = json.JSONDecoder(strict=False).raw_decode


class _Found(NamedTuple):
    """Calls, and where they end in the text."""

    calls: list[ToolCall]
    end: int


def with_text_calls(
    stream: Callable[[Request], Iterable[Event | Reply]], request: Request
) -> Iterator[Event | Reply]:
    """Send `request`, and turn calls in the reply's text into tool calls."""
    sent = request
    if any(call.id.startswith(_ID_PREFIX) for m in request.messages for call in m.tool_calls):
        sent = replace(request, messages=_history_as_text(request.messages))
    for item in stream(sent):
        if isinstance(item, Reply) and request.tools and not item.tool_calls:
            item = _with_calls(item, request)
        yield item


def _history_as_text(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Write each call that arrived as text, and its result, as chat templates write them."""
    written: list[Message] = []
    for message in messages:
        if any(call.id.startswith(_ID_PREFIX) for call in message.tool_calls):
            text = "\n".join([message.text, *map(_call_as_text, message.tool_calls)])
            message = Message("assistant", text.strip())
        elif (message.call_id or "").startswith(_ID_PREFIX):
            text = f"<tool_response>\n{message.text}\n</tool_response>"
            message = Message("user", text, images=message.images)
        # Many chat templates insist that roles alternate.
        if written and written[-1].role == message.role == "user":
            before = written.pop()
            text = f"{before.text}\n{message.text}"
            message = Message("user", text, images=before.images + message.images)
        written.append(message)
    return tuple(written)


def _call_as_text(call: ToolCall) -> str:
    fields = json.dumps({"name": call.name, "arguments": call.arguments}, ensure_ascii=False)
    return f"<tool_call>\n{fields}\n</tool_call>"


def _with_calls(reply: Reply, request: Request) -> Reply:
    """Take the first run of calls. What follows was written before any result, and is dropped."""
    if reply.stop == "refusal":
        return reply
    fenced = _WHOLE_FENCE.fullmatch(reply.text)
    text = fenced[1] if fenced else reply.text
    quotes = [quote.span() for quote in _QUOTE.finditer(text)]
    for start in _START.finditer(text):
        if any(begin <= start.start() < end for begin, end in quotes):
            continue
        found = _calls_at(start, request.tools)
        if found is None or _was_given(text[start.start() : found.end], request.messages):
            continue
        calls = found.calls
        while found and (following := _next_start(text, found.end)):
            found = _calls_at(following, request.tools)
            calls += found.calls if found else []
        stop = "tool_calls" if reply.stop == "end" else reply.stop
        before = text[: start.start()].strip()
        return replace(reply, text=before, tool_calls=_distinct(calls), stop=stop)
    return reply


def _next_start(text: str, position: int) -> re.Match[str] | None:
    """Find a call that follows with only white space before it."""
    start = _START.search(text, position)
    return start if start and not text[position : start.start()].strip() else None


def _was_given(written: str, messages: Sequence[Message]) -> bool:
    """Tell whether the model only repeats a call that it read in a prompt or in the data."""
    words = written.strip()
    return any(words in message.text for message in messages if message.role != "assistant")


def _distinct(calls: list[ToolCall]) -> tuple[ToolCall, ...]:
    """Drop repeats: a model that waits in vain for its result writes the call again."""
    by_content = {repr((call.name, call.arguments, call.error)): call for call in calls}
    return tuple(by_content.values())


def _calls_at(start: re.Match[str], tools: Sequence[Tool]) -> _Found | None:
    """Read the calls that begin at `start`. None if it is only text that looks like one."""
    text = start.string
    position = start.start() if start["xml"] else start.end()
    found = _xml_call(text, position, tools) or _json_calls(text, position)
    if found and not start["tag"]:
        # With no tag, only the name of a real tool tells a call from an answer in JSON.
        names = {tool.name for tool in tools}
        return found if all(call.name in names for call in found.calls) else None
    if found:
        closing = _TAG_END.match(text, found.end)
        return _Found(found.calls, closing.end() if closing else found.end)
    if start["tag"] and _OPENS_CALL.match(text, position):
        received = text[position:].strip()[:200]
        problem = f'It is not JSON with a "name" and "arguments", or is cut off: {received}'
        return _Found([ToolCall(_new_id(), tools[0].name, error=problem)], len(text))
    return None


def _xml_call(text: str, position: int, tools: Sequence[Tool]) -> _Found | None:
    """Read `<function=NAME>`, with `<parameter=NAME>` elements or JSON inside."""
    found = _XML_CALL.match(text, position)
    if found is None:
        return None
    name, body = found.groups()
    if body.lstrip().startswith("{"):
        return _Found([parse_call(_new_id(), name, body)], found.end())
    schemas: Any = next((t.parameters.get("properties", {}) for t in tools if t.name == name), {})
    arguments = {
        key: _typed(value, schemas.get(key, {})) for key, value in _XML_PARAMETER.findall(body)
    }
    return _Found([_call(name, arguments)], found.end())


def _typed(value: str, schema: Any) -> Any:
    """Read a parameter's text as the type that the tool declares."""
    if "string" in str([schema.get("type"), schema.get("anyOf")]):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _json_calls(text: str, position: int) -> _Found | None:
    """Read one object, a list of them, or a name followed by its arguments."""
    named = _NAMED_JSON.match(text, position)
    begin = named.end() if named else len(text) - len(text[position:].lstrip())
    try:
        value, end = _read_value(text, begin)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    if named:
        return _Found([_call(named[1], value)], end)
    calls = []
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict) and isinstance(item.get("function"), dict):
            item = item["function"]
        if not (isinstance(item, dict) and isinstance(item.get("name"), str)):
            return None
        if "description" in item:  # a tool's definition
            return None
        arguments = item.get("arguments", item.get("parameters"))
        if arguments is None and len(item) > 1:
            return None
        calls.append(_call(item["name"], arguments))
    return _Found(calls, end) if calls else None


def _read_value(text: str, begin: int) -> tuple[Any, int]:
    """Read JSON, or the Python literal that a template's own examples lead a model to write."""
    with contextlib.suppress(ValueError):
        return _read_json(text, begin)
    written, closing, _ = text[begin:].partition("</tool_call>")
    written = written.rstrip()
    if closing:  # so nothing was cut off
        with contextlib.suppress(ValueError):
            return _read_repaired(written), begin + len(written)
    return ast.literal_eval(written), begin + len(written)


def _read_repaired(written: str) -> Any:
    """Read JSON despite small models' two usual slips: a bare quote in code, and a lost brace."""
    for _ in range(_REPAIRS):
        try:
            return json.loads(written, strict=False)
        except json.JSONDecodeError as error:
            before, rest = written[: error.pos].rstrip(), written[error.pos :]
            if not rest and before.endswith(('"', "}")):
                written += "}"
            elif before.endswith('"'):
                quote = len(before) - 1
                written = f"{written[:quote]}\\{written[quote:]}"
            else:
                raise
    raise ValueError("too many slips")


def _call(name: str, arguments: Any) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=repr)
    return parse_call(_new_id(), name, text)


def _new_id() -> str:
    return _ID_PREFIX + os.urandom(6).hex()
