"""Tool calls that travel in the text of a reply.

Many local servers put the tools in the prompt but do not parse the model's calls, and their chat
templates drop the calls of earlier replies: `stream_with_text_calls` keeps those as text.
A model with no tool calling at all is asked for fenced blocks, by `through_fences`.
"""

from __future__ import annotations

import ast
import contextlib
import json
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from .._core.concurrency import parse_python
from .._core.messages import Event, Message, Reply, ToolCall, parse_call
from .._core.model import Request
from .._core.tools import Tool
from .decoding import new_call_id

# The id says how a call arrived, so that a stored session still knows.
_ID_PREFIX = "text_"
_REPAIRS = 100
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)

_QUOTE = re.compile(
    r"^[ \t]*(?P<fence>`{3,}|~{3,})[^`\n]*\n.*?(?:^[ \t]*(?P=fence)[`~\s]*?$|\Z)"
    r"|```.*?(?:```|\Z)|`[^`\n]+`"
    r"""|(?P<mark>["'`])<\w+>\s*[\[{<].*?</\w+>(?P=mark)"""
    r"|<(?P<element>pre|code)>.*?</(?P=element)>"
    r"|^[ \t]*>[^\n]*"
    r"|^\r?(?:\n(?: {4}|\t)[^\n]*)+",  # an indented block
    re.DOTALL | re.MULTILINE,
)
_TAG = r"(?i:tool_?calls?|function_calls?)"
_MARKED = (
    rf"(?P<tag><{_TAG}>(?:\s*```json)?|<\|(?:python_tag|tool_call|tool_call_start)\|>"
    r"|\[TOOL_CALLS\])|(?P<xml>(?=<function=|<invoke name=))"
)
_BARE = r"""(?=(?:\[\s*)?\{\s*["']|\[\w+\()"""
# A syntax of the model's own making: a name amid punctuation, up to the brace of its arguments.
_INVENTED = re.compile(
    r"""[^\w\s"'`{]{0,3}(?:functions\.)?(?P<name>\w[\w-]*)[^\w\n{"'`]{0,4}\s*"""
    r"""(?=\{\s*["'](?P<key>[\w-]+)["']\s*:)"""
)
_UNMARKED = rf"(?:(?P<invented>(?={_INVENTED.pattern}))|{_BARE})"
_START = re.compile(rf"{_MARKED}|^[ \t]*{_UNMARKED}", re.MULTILINE)
_NEXT = re.compile(rf"[\s,;]*(?:{_MARKED}|{_UNMARKED})")
_INVENTED_END = re.compile(r"(?:\s*[\])>])*(?:</\w+>|[^\w\n])*$", re.MULTILINE)
_CLOSING = re.compile(rf"(?:```\s*)?(?:</{_TAG}>|</tools>|<\|tool_call_end\|>)")
_TAG_END = re.compile(rf"\s*{_CLOSING.pattern}")
_WHOLE_FENCE = re.compile(r"\s*```(?i:json|xml|tool_call)?[ \t]*\r?\n(.*?)\n\s*```", re.DOTALL)
# Each is a call, and one of its arguments.
_XML_FORMS = (
    (r"<function=([^>\s]+)>(.*?)</function>", r"<parameter=([^>\s]+)>(.*?)(?:</parameter>|\Z)"),
    (r'<invoke name="([^"]+)">(.*?)</invoke>', r'<parameter name="([^"]+)">(.*?)</parameter>'),
    (
        r"([\w-]+)\s*(<arg_key>.*?)(?=</tool_call>)",
        r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>",
    ),
)
_ARGUMENTS = ("arguments", "parameters", "args", "input")
_NAMED_JSON = re.compile(r"\s*([\w-]+)(?:\[ARGS\])?(?=\{)")
_NAMES_TOOL = re.compile(r"[^\n]{0,60}?\s*.name.:\s*.([\w-]+).,\s*.arguments")
_OPENS_CALL = re.compile(r"\s*(?:[\[{]|<function=|<invoke )")
# The quote that ended a string too early. What follows it may have passed for the next key.
_BARE_QUOTE = re.compile(r'(?<!\\)"(?:,\s*(?:"[^"]*")?)?\Z')
# Models put real line breaks in the strings that hold their code.
_read_json = json.JSONDecoder(strict=False).raw_decode


class _FoundCalls(NamedTuple):
    """Calls, and where they end in the text."""

    calls: list[ToolCall]
    end: int


def stream_with_text_calls(
    stream: Callable[[Request], Iterable[Event | Reply]], request: Request
) -> Iterator[Event | Reply]:
    """Send `request`, and turn calls in the reply's text into tool calls."""
    sent = request
    if any(call.id.startswith(_ID_PREFIX) for m in request.messages for call in m.tool_calls):
        sent = replace(request, messages=_history_as_text(request.messages))
    for item in stream(sent):
        yield parse_text_calls(item, request) if isinstance(item, Reply) else item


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


def parse_text_calls(reply: Reply, request: Request) -> Reply:
    """Take the first run of calls. What follows was written before any result, and is dropped."""
    if reply.stop == "refusal" or reply.tool_calls or not request.tools:
        return reply
    fenced = _WHOLE_FENCE.match(reply.text)
    text = fenced[1] if fenced and not reply.text[fenced.end() :].strip() else reply.text
    if reply.stop == "end":  # nothing was cut off, though a server may keep this tag back
        text += "</tool_call>"
    quotes = [quote.span() for quote in _QUOTE.finditer(text)]
    position = 0
    for start in _START.finditer(text):
        if start.start() < position or any(begin <= start.start() < end for begin, end in quotes):
            continue
        found = _calls_at(start, request.tools)
        if found is None:
            continue
        position, calls = found.end, found.calls
        if not calls or (not calls[0].error and _was_given(text[start.end() : position], request)):
            continue
        while found and (following := _NEXT.match(text, found.end)):
            found = _calls_at(following, request.tools)
            if found:
                calls += found.calls
        stop = "tool_calls" if reply.stop == "end" else reply.stop
        before = text[: start.start()].strip()
        return replace(reply, text=before, tool_calls=_distinct(calls), stop=stop)
    return reply


def _was_given(written: str, request: Request) -> bool:
    """Tell whether the model only repeats a call that it read in a prompt or in the data."""
    call = "".join(_CLOSING.sub("", written).split())
    given = (message.text for message in request.messages if message.role != "assistant")
    return any(call in "".join(text.split()) for text in given)


def _distinct(calls: list[ToolCall]) -> tuple[ToolCall, ...]:
    """Drop repeats: a model that waits in vain for its result writes the call again."""
    by_content = {repr((call.name, call.arguments, call.error)): call for call in calls}
    return tuple(by_content.values())


def _calls_at(start: re.Match[str], tools: Sequence[Tool]) -> _FoundCalls | None:
    """Read what begins at `start`. It has no calls if it is a value of some other kind."""
    text = start.string
    position = len(text) - len(text[start.end() :].lstrip())
    if start["invented"] is not None:
        return _invented_call(text, position, tools)
    found = (
        _xml_call(text, position, tools)
        or _python_calls(text, position)
        or _json_calls(text, position)
        or _invented_call(text, position, tools)
    )
    # With no tag, only the name of a real tool tells a call from an answer in JSON.
    names = {tool.name for tool in tools}
    if found and not start["tag"]:
        is_call = all(call.name in names for call in found.calls)
        return found if is_call else _FoundCalls([], found.end)
    if found and found.calls:
        closing = _TAG_END.match(text, found.end)
        return _FoundCalls(found.calls, closing.end() if closing else found.end)
    named = _NAMES_TOOL.match(text, position)
    if (named and named[1] in names) or (start["tag"] and _OPENS_CALL.match(text, position)):
        return _unreadable_call(text, position, tools[0].name)
    return None


def _unreadable_call(text: str, position: int, name: str) -> _FoundCalls:
    """Return the rest of the text as a call that goes back to the model as an error."""
    received = _CLOSING.split(text[position:])[0].strip()[:200]
    problem = f'It is not JSON with a "name" and "arguments", or is cut off: {received}'
    return _FoundCalls([ToolCall(_new_id(), name, error=problem)], len(text))


def _invented_call(text: str, position: int, tools: Sequence[Tool]) -> _FoundCalls | None:
    """Read a call such as `@python[{"code": ...}]`.

    It must name a real tool, begin with one of that tool's parameters, and end its line.
    """
    head = _INVENTED.match(text, position)
    parameters = {tool.name: tool.parameters.get("properties", {}) for tool in tools}
    if head is None or head["key"] not in parameters.get(head["name"], ()):
        return None
    try:
        arguments, end = _read_value(text, head.end())
    except _UNREADABLE:
        return _unreadable_call(text, position, head["name"])
    closing = _INVENTED_END.match(text, end)
    return _FoundCalls([_call(head["name"], arguments)], closing.end()) if closing else None


def _xml_call(text: str, position: int, tools: Sequence[Tool]) -> _FoundCalls | None:
    """Read a call whose arguments are elements, or JSON inside one element."""
    for call, argument in _XML_FORMS:
        found = re.compile(call, re.DOTALL).match(text, position)
        if found is None:
            continue
        name, body = found.groups()
        if body.lstrip().startswith("{"):
            return _FoundCalls([parse_call(_new_id(), name, body)], found.end())
        types: Any = next((t.parameters.get("properties", {}) for t in tools if t.name == name), {})
        arguments = {
            key: _typed(re.sub(r"\A\r?\n|\r?\n\Z", "", value), types.get(key, {}))
            for key, value in re.findall(argument, body, re.DOTALL)
        }
        return _FoundCalls([_call(name, arguments)], found.end())
    return None


def _python_calls(text: str, position: int) -> _FoundCalls | None:
    """Read `name(key="value")`, or a list of those."""
    if not re.compile(r"\[?\w+\(\w+ ?=").match(text, position):
        return None
    written, calls = _CLOSING.split(text[position:])[0], []
    try:
        value = ast.parse(written, mode="eval").body
        for node in value.elts if isinstance(value, ast.List) else [value]:
            if not isinstance(node, ast.Call) or node.args:
                return None
            arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
            calls.append(_call(ast.unparse(node.func), arguments))
    except _UNREADABLE:
        return None
    return _FoundCalls(calls, position + len(written))


def _typed(value: str, schema: Any) -> Any:
    """Read a parameter's text as the type that the tool declares."""
    if "string" in str([schema.get("type"), schema.get("anyOf")]):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _json_calls(text: str, position: int) -> _FoundCalls | None:
    """Read one object, a list of them, or a name followed by its arguments."""
    named = _NAMED_JSON.match(text, position)
    try:
        value, end = _read_value(text, named.end() if named else position)
    except _UNREADABLE:
        return None
    if named:
        return _FoundCalls([_call(named[1], value)], end)
    if isinstance(value, dict):
        value = value.get("tool_calls", [value])
    calls = list(map(_json_call, value)) if isinstance(value, list) else []
    return _FoundCalls(list(filter(None, calls)) if all(calls) else [], end)


def _json_call(item: Any) -> ToolCall | None:
    if isinstance(item, dict) and isinstance(item.get("function"), dict):
        item = item["function"]
    if not isinstance(item, dict) or "description" in item:  # that is a tool's definition
        return None
    name = item.get("name", item.get("tool"))
    arguments = next((item[key] for key in _ARGUMENTS if key in item), None)
    if not isinstance(name, str) or (arguments is None and item.keys() != {"name"}):
        return None
    return _call(name.removeprefix("functions."), arguments)


def _read_value(text: str, begin: int) -> tuple[Any, int]:
    """Read JSON, or the Python literal that a template's own examples lead a model to write."""
    with contextlib.suppress(ValueError):
        return _read_json(text, begin)
    written, *after = _CLOSING.split(text[begin:], maxsplit=1)
    written = written.rstrip()
    if after:  # so nothing was cut off
        with contextlib.suppress(ValueError):
            return _read_repaired(written), begin + len(written)
        for braces in ("}", "}}"):
            with contextlib.suppress(SyntaxError):
                return ast.literal_eval(written + braces), begin + len(written)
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
            elif quote := _BARE_QUOTE.search(before):
                written = f"{written[: quote.start()]}\\{written[quote.start() :]}"
            else:
                raise
    raise ValueError("too many slips")


def _call(name: str, arguments: Any) -> ToolCall:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=repr)
    return parse_call(_new_id(), name, text)


def _new_id() -> str:
    return _ID_PREFIX + os.urandom(6).hex()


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
        yield (
            _parse_fenced_call(item, request) if isinstance(item, Reply) and request.tools else item
        )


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


def _parse_fenced_call(reply: Reply, request: Request) -> Reply:
    # Code that the model only thought about is not an action.
    thought, closing, text = reply.text.rpartition("</think>")
    found = None if text.lstrip().startswith("<think>") else _last_block(text)
    if found is None:
        return parse_text_calls(reply, request)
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
