"""Tools for a model without tool calling: calls travel as fenced blocks in its text."""

from __future__ import annotations

import ast
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

from .._core.events import Event
from .._core.messages import Message, Reply, ToolCall, parse_call
from .._core.model import Request
from .._core.parsing import parse_python
from .._core.tools import Tool
from .decoding import new_call_id
from .text_calls import with_calls

_PYTHON = "To use the python tool, end your reply with one ```python block."
_OTHERS = """\
To use one of the tools below, end your reply with a block like this:
```tool
{"name": "NAME", "arguments": {}}
```"""
_RULES = """\
Only the last block of a reply is run; stop after it and wait for its result. \
Your final answer has no such block: quote code there under ```text."""
_RESULT = "Result:"
_RAN_BEFORE = (
    "This block has run before. To run it again, send it with no other text; "
    "to quote it in your answer, use ```text."
)
_OPENING = re.compile(r"[ \t]*(`{3,}|~{3,})[ \t]*([^`\s]*)[^`]*")
_OUTPUT_HEADING = re.compile(r"[\W_]*(?:\w+ ){0,2}(?:result|output)s?[*_]*:", re.IGNORECASE)
_LANGUAGES = {"python": "python", "python3": "python", "py": "python", "tool": "tool"}
# All the names that a block of printed values can hold.
_IN_OUTPUT = frozenset(
    {"print", "np", "array", "nan", "NaN", "inf", "Timestamp", "dtype", "Decimal", "Counter"}
)


def through_fences(
    stream: Callable[[Request], Iterable[Event | Reply]], request: Request
) -> Iterator[Event | Reply]:
    """Send `request` with its tools explained in the system text, and read any call back."""
    plain = replace(
        request,
        system="\n\n".join(filter(None, [request.system, _instructions(request.tools)])),
        messages=as_text(request.messages),
        tools=(),
    )
    for item in stream(plain):
        yield _with_call(item, request) if isinstance(item, Reply) and request.tools else item


def _instructions(tools: tuple[Tool, ...]) -> str:
    if not tools:
        return ""
    others = [json.dumps(tool.schema) for tool in tools if tool.name != "python"]
    lines = [_PYTHON] if len(others) < len(tools) else []
    if others:
        lines += [_OTHERS, *others]
    return "\n".join([*lines, _RULES])


def as_text(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Return the history with its tool calls as fenced blocks, and its results as user text."""
    plain: list[Message] = []
    for message in messages:
        if message.role == "assistant":
            blocks = map(_block, message.tool_calls)
            plain.append(Message("assistant", "\n".join([message.text, *blocks]).strip()))
            continue
        text = f"{_RESULT}\n{message.text}" if message.role == "tool" else message.text
        images = message.images
        if plain and plain[-1].role == "user":  # many chat templates insist that roles alternate
            before = plain.pop()
            text, images = f"{before.text}\n\n{text}", before.images + images
        plain.append(Message("user", text, images=images))
    return tuple(plain)


def _block(call: ToolCall) -> str:
    if call.name == "python":
        language, body = "python", str(call.arguments.get("code", ""))
    else:
        language, body = "tool", json.dumps({"name": call.name, "arguments": call.arguments})
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}"


def _with_call(reply: Reply, request: Request) -> Reply:
    # Code that the model only thought about is not an action.
    thought, closing, text = reply.text.rpartition("</think>")
    found = None if text.lstrip().startswith("<think>") else _last_block(text)
    if found is None:
        return with_calls(reply, request)
    before, language, body, after = found
    if language == "python" and not any(tool.name == "python" for tool in request.tools):
        return reply
    if after is None:
        call = ToolCall(new_call_id(), "python", error="The block was cut off before its end.")
    elif language == "python":
        call = ToolCall(new_call_id(), "python", {"code": body})
    else:
        call = _tool_call(body)
    since = _steps_since(call, request.messages) if (before + (after or "")).strip() else None
    if since == 0:
        return reply  # an answer that quotes the code behind it
    if since:
        call = replace(call, error=_RAN_BEFORE)
    # Text after the block is dropped: it was written before any result existed.
    stop = "tool_calls" if reply.stop == "end" else reply.stop
    return replace(reply, text=(thought + closing + before).strip(), tool_calls=(call,), stop=stop)


def _last_block(text: str) -> tuple[str, str, str, str | None] | None:
    """Find the last block to run, before any output that the model has made up.

    Returns (text before, language, body, text after); `after` is None if the block never closes.
    """
    lines, found, start = text.split("\n"), None, 0
    while start < len(lines):
        end = start
        if found and _OUTPUT_HEADING.match(lines[start]):
            break
        if opening := _OPENING.fullmatch(lines[start]):
            closes = re.compile(rf"\s*{opening[1]}[`~]*\s*").fullmatch
            end = next((n for n in range(start + 1, len(lines)) if closes(lines[n])), len(lines))
            if language := _LANGUAGES.get(opening[2].lower()):
                body = textwrap.dedent("\n".join(lines[start + 1 : end])).rstrip()
                after = "\n".join(lines[end + 1 :]) if end < len(lines) else None
                if found and language == "python" and _is_output(body):
                    break
                if not _is_literal(body, language):
                    found = "\n".join(lines[:start]), language, body, after
            elif found:  # a block of plain text after code stands for its output
                break
        start = end + 1
    return found


def _is_literal(body: str, language: str) -> bool:
    """Tell whether a block only quotes a value, such as the answer."""
    try:
        ast.literal_eval(body)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return False
    return language == "python"


def _is_output(body: str) -> bool:
    """Tell whether a block that follows code is a guess at what that prints: it uses no data."""
    try:
        nodes = list(ast.walk(parse_python(body)))
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return True
    if any(isinstance(node, ast.Import | ast.ImportFrom | ast.FunctionDef) for node in nodes):
        return False
    used = {n.id for n in nodes if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Store)}
    return used <= _IN_OUTPUT


def _tool_call(body: str) -> ToolCall:
    block = parse_call(new_call_id(), "tool", body)
    if block.error:
        return block
    arguments = json.dumps(block.arguments.get("arguments"))
    return parse_call(block.id, str(block.arguments.get("name")), arguments)


def _steps_since(call: ToolCall, messages: tuple[Message, ...]) -> int | None:
    """Count this turn's steps since the same call succeeded; None if it never did."""
    steps = zip(messages[-1::-2], messages[-2::-2], strict=False)
    for count, (result, reply) in enumerate(takewhile(lambda s: s[0].role == "tool", steps)):
        asked = [(c.name, c.arguments) for c in reply.tool_calls]
        if (call.name, call.arguments) in asked and not (result.is_error or call.error):
            return count
    return None
