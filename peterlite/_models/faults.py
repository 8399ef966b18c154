"""Read a server's error, and find a form of the request that the server accepts.

A `Fault` says whether to try again, and which parts of the request the server refuses. A part is an
option, or one image, reply, result, piece of reasoning or tool's schema. `RefusalSearch` leaves out
the parts that the error points to, fewest first, and then those that it may mean. The model
remembers what was left out of the request that succeeded, and `mended` leaves it out of later ones.
The stored history never changes.
"""

from __future__ import annotations

import contextlib
import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

from .._core.messages import Event, Image, Message
from .._core.model import Request
from .._core.schema import read_json
from .._core.tools import Tool
from .._system import secrets
from . import encoding

_TRANSIENT_STATUSES = (408, 409, 425, 429)
# Patterns are compiled on first use: most runs meet no error.
_TRANSIENT_KINDS = (
    "overloaded|api_error|server_error|timeout|tool_use_failed"
    "|internalServer|serviceUnavailable|modelStreamError|_unavailable"
)
_THROTTLED = "rate_limit|throttling|slow_down"
_OUT_OF_MONEY = (
    r"insufficient_quota|spend(ing)?[ _](limit|cap)|credit balance|usage_limit|usage_not_included"
)
_OVERFLOW = (
    r"(prompt|input|messages) (is )?too long|maximum (context|prompt) length|input tokens exceeded"
    r"|exceed(s|ed)? (the |this )?(model's |available |maximum |max )*(context|token limit)"
    r"|input token count.*exceeds|context.length.exceeded|too many input tokens"
    r"|reduce the length of the messages|greater than the context length|request_too_large"
    r"|too large for model|longer than the (model's context|maximum model) length"
    r"|context length of only|must have less than \d+ tokens|exceed the configured limit"
)
_NOT_HAD = r"(not (supported|enabled|available|permitted|allowed)|unsupported|unavailable)"
_LACKS = r"(does not|doesn't) support|unsupported( parameter| value)?:?|unrecognized [a-z ]+:"
# How servers name each kind of `RequestPart`, in the order in which to try without them.
_REFUSALS = {
    "responses": r"/v1/responses",
    "tools": r"does not support (tools|tool (use|call)|function call)|requires --jinja"
    r"|roles must alternate|(unrecognized|unknown)[a-z ]+: \W?tools\b"
    r"|enable-auto-tool-choice|no endpoints found that support tool|doesn't support tool use"
    rf"|(tools?|tool (use|calling)|function calling)\W* (is|are) {_NOT_HAD}",
    "images": rf"({_LACKS}|that support) \W?(the )?(image(?! (format|type))|vision|multi.?modal)"
    rf"|image(s| input|_url)\W* (is|are) (only supported|{_NOT_HAD})|not a multimodal"
    r"|missing data required for image|unknown variant .image_url",
    "image": r"image.{0,60}(dimension|exceed|too large|format|invalid|decod|pars|not valid)"
    r"|(invalid|process|decode|load|unsupported|too many|at most \d+)\W(\w+ )?image",
    "result": r"content_filter|content management policy|invalid_prompt|content exists risk"
    r"|data_inspection_failed|was flagged",
    "reasoning": r"invalid.{1,3}signature.{1,8}thinking|invalid_encrypted_content"
    r"|thinking.{1,40}blocks.{1,60}cannot be modified|(corrupted|invalid) thought signature",
    "system": rf"(system|developer) (role|message|prompt|instruction)s? (is |are )?{_NOT_HAD}"
    rf"|({_LACKS}) \W?system",
    "cache": r"cache_control|cache.?point|prompt caching",
    "summary": r"reasoning.summar",
    "temperature": r"temperature",
    "stream_options": r"stream_options",
    "max_tokens_field": r"use \W?max_completion_tokens",
    "output": r"max\w*tokens.{0,80}(>|maximum|at most|less than|range|limit)"
    r"|maximum tokens.{0,40}exceeds",
    "tool_schema": r"input_?schema|schema for function|function_declarations|function.parameters",
    "thinking": rf"({_LACKS}) (parameter )?\W?(thinking|reasoning)"
    rf"|(thinking|reasoning)[\w.]*( level)?\W* (is )?{_NOT_HAD}"
    r"|reasoning[_.]effort|reasoning is mandatory",
    "schema": r"response_format|json_schema|output_config\.format|text\.format|structured output"
    r"|outputConfig|response.?mime.?type",
    "logprobs": r"logprobs",
}
_NAMED_BY_CODE = ("reasoning", "result")  # the rest are read from the message: a body may echo us


class Fault(Exception):
    """One failed attempt. `wait` is the delay in seconds that the server asked for.

    `is_rejection` says that the server objects to something in the request, and `refuses` lists
    the kinds of part that its words point to.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retry: bool = False,
        wait: float | None = None,
        body: str = "",
    ) -> None:
        super().__init__(message)
        self.status, self.wait, self.body = status, wait, body
        said = f"{message} {body[:2000]}"
        # A rate limit also speaks of too many tokens, and an outage may quote anything.
        about_request = status is not None and status not in (401, 403, 429, 502, 503, 504, 529)
        # A gateway's moderation has this status, and so has Bedrock's refusal of prompt caching.
        if status == 403 and any(_says(_REFUSALS[kind], said) for kind in ("result", "cache")):
            about_request = True
        self.overflow = about_request and _says(_OVERFLOW, said)
        self.refuses = [
            feature
            for feature, pattern in _REFUSALS.items()
            if about_request and not self.overflow
            if _says(pattern, said if feature in _NAMED_BY_CODE else message)
        ]
        is_unpaid = _says(_OUT_OF_MONEY, said)
        self.is_rejection = status in (400, 413, 422) and not (self.overflow or is_unpaid)
        self.retry = retry and not (self.overflow or self.refuses or is_unpaid)


def _says(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def ended_early() -> Fault:
    """Return the fault for a stream that stopped before its reply was complete."""
    return Fault("the stream ended before the reply was complete", retry=True)


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> Fault:
    """Return the fault in a response that is not a stream."""
    text = body.decode("utf-8", "replace")
    message = message_in(text)
    if status == 200:
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            return from_stream({"error": read_json(text)["error"]})
        return Fault(f"the response is not an event stream: {message}", status=status, body=text)
    delay = re.search(r'"retryDelay":\s*"(\d+(?:\.\d+)?)s"', text)  # Gemini's way
    wait = float(delay[1]) if delay else _retry_after(headers)
    retry = {"true": True, "false": False}.get(
        headers.get("x-should-retry", ""), _is_transient(status)
    )
    return Fault(message or "no message", status=status, retry=retry, wait=wait, body=text)


def from_stream(payload: dict[str, Any]) -> Fault:
    """Return the fault for an error that arrived inside a stream, after status 200."""
    error = payload.get("error")
    details = error if isinstance(error, dict) else {}
    code, body = details.get("code"), json.dumps(payload)
    kind = f"{details.get('type')} {code}"
    if isinstance(code, int) and 400 <= code < 600:
        return Fault(_message(payload), status=code, retry=_is_transient(code), body=body)
    if _says(_THROTTLED, kind):
        return Fault(_message(payload), status=429, retry=True, body=body)
    return Fault(_message(payload), status=200, retry=_says(_TRANSIENT_KINDS, kind), body=body)


def message_in(text: str) -> str:
    """Extract the message from the body of an error, which may be JSON or HTML."""
    try:
        return _message(read_json(text))
    except ValueError:
        return " ".join(re.sub(r"<[^<>]*>", " ", text).split())[:300]  # often an HTML page


def _is_transient(status: int) -> bool:
    return status in _TRANSIENT_STATUSES or (status >= 500 and status != 501)


def _message(body: Any) -> str:
    if isinstance(body, list):
        return "; ".join(_message(item) for item in body)
    if isinstance(body, dict):
        names = ("message", "Message", "error", "detail", "msg")
        # Where both are there, a string under "error" is only the kind of error.
        inner = body["error"] if isinstance(body.get("error"), dict) else None
        inner = inner or next((body[name] for name in names if body.get(name)), None)
        field = f"{body['loc']}: " if "loc" in body else ""  # only this says what pydantic refuses
        return json.dumps(body)[:300] if inner is None else field + _message(inner)
    return str(body)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "").strip()):
            return float(headers[name]) * scale
    if "retry-after" not in headers:
        return None
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(headers["retry-after"])
    return max(mktime_tz(date) - time.time(), 0.0) if date and date[0] <= 9999 else None


_NOTICES = {
    "tools": "has no tool calling; using fenced code",
    "images": "takes no images; it is told that they were left out",
    "system": "takes no system prompt; it is put before the first message",
    "cache": "refuses the marks for prompt caching",
    "logprobs": "gives no log-probabilities",
    "summary": "gives no summaries of its reasoning",
    "thinking": "refuses that thinking level; using its default",
    "temperature": "refuses that temperature; using its default",
    "schema": "refuses the schema as structured output; it is put in the instructions",
    "stream_options": "refuses the option that asks for token counts",
    "max_tokens_field": "wants its output limit as max_completion_tokens",
    "output": "refuses that output limit; using the highest that it takes",
    "reasoning": "refuses its earlier reasoning; going on without it",
    "tool_schema": "refuses a tool's schema; it gets a simpler one, and the rest in words",
    "image": "refuses an image; it is told that the image was left out",
    "result": "refuses a tool's result; it is told that the result was left out",
    "reply": "refuses one of its earlier replies; it is told that the reply was left out",
}
# An answer that was written without these deserves a warning.
_LOSSES = ("images", "image", "result", "reply")
# What a refusal may mean when it names nothing, the least loss first.
_SUSPECTS = ("logprobs", "thinking", "temperature", "schema", "reasoning", "tool_schema", "image")
# Fields that peterlite adds unasked, and that a strict server may refuse without naming them.
_OWN_FIELDS = ("max_tokens_field", "cache", "stream_options")
_NO_IMAGES = "[An image was left out here: this model cannot see images.]"
_NO_IMAGE = "[An image was left out here: the provider refused it as too large, damaged or unfit.]"
_NO_RESULT = "[The result was left out: the provider refused its content. Show less of it.]"
_NO_REPLY = "[This reply was left out: the provider refused its content.]"
_LEAST_OUTPUT = 256  # a smaller number in an error is not the model's limit


class RequestPart(NamedTuple):
    """Something that a request can do without. `which` tells it from others of its kind."""

    kind: str
    which: Any = None


class RefusalSearch:
    """The attempts at one request, each of which leaves out other parts.

    `options` names the kinds of part that the model adds to the request, such as its temperature.
    """

    def __init__(self, request: Request, known: Set[RequestPart], options: Set[str]) -> None:
        self._request, self._options = request, options
        self._settled = set(known)
        self._trial: set[RequestPart] = set()
        self._untried: list[set[RequestPart]] = []
        self._complaint: list[str] | None = None
        self._reasons: dict[RequestPart, str] = {}

    @property
    def left_out(self) -> set[RequestPart]:
        """The parts to leave out of the next attempt."""
        return self._settled | self._trial

    def advance(self, fault: Fault) -> bool:
        """Choose what to leave out after `fault`. Return False if nothing is left to try."""
        if not (fault.refuses or fault.is_rejection):
            return False
        if fault.refuses != self._complaint:  # so the last trial has settled the last complaint
            self._settled, self._complaint = self.left_out, fault.refuses
            self._untried = self._trials(fault)
            self._reasons |= {part: str(fault) for trial in self._untried for part in trial}
        if not self._untried:
            return False
        self._trial = self._untried.pop(0)
        return True

    def conclude(self, model: str, remembered: set[RequestPart]) -> Iterator[Event]:
        """Add what the accepted attempt left out to `remembered`, and tell of what is new."""
        new = self.left_out - remembered
        remembered |= new
        for kind, reason in sorted({part.kind: self._reasons.get(part) for part in new}.items()):
            text = f"{model} {_NOTICES[kind]}."
            if reason:
                text += f" The server said: {secrets.redact(reason)[:300]}"
            yield Event("notice", text, is_error=kind in _LOSSES)

    def _trials(self, fault: Fault) -> list[set[RequestPart]]:
        candidates = [trial for kind in fault.refuses for trial in self._choices(kind, fault)]
        if fault.is_rejection:
            fields = [trial for kind in _OWN_FIELDS for trial in self._choices(kind, fault)]
            guessed = [trial for kind in _SUSPECTS for trial in self._choices(kind, fault)]
            candidates += fields + guessed
            # Each group goes alone first, so that token counts and caching are not lost in vain.
            candidates += [set().union(*group) for group in (fields, guessed, fields + guessed)]
        trials: list[set[RequestPart]] = []
        for trial in candidates + self._last_resorts(fault):
            if (new := trial - self._settled) and new not in trials:
                trials.append(new)
        return trials

    def _last_resorts(self, fault: Fault) -> list[set[RequestPart]]:
        """List the ways to send a request as plain text, or else without the steps' content."""
        messages, trials = self._request.messages, []
        if fault.is_rejection:
            trials += self._choices("tools", fault)
        if fault.is_rejection or "result" in fault.refuses:
            trials += self._choices("result", fault)
            trials += _latest([message for message in messages if message.role != "user"])
        return trials

    def _choices(self, kind: str, fault: Fault) -> list[set[RequestPart]]:
        """List the ways to leave out parts of one kind, fewest first."""
        request = self._request
        if kind == "image":
            return _image_choices(request.messages, fault)
        if kind == "reasoning":
            return [{_reasoning(message) for message in request.messages if message.opaque}]
        if kind == "result":
            return _latest([message for message in request.messages if message.role == "tool"])
        if kind == "tool_schema":
            odd = [tool for tool in request.tools if not encoding.is_plain_schema(tool.parameters)]
            likeliest = [tool for tool in odd if encoding.has_odd_root(tool.parameters)]
            every = request.tools if kind in fault.refuses else ()
            return [set(map(_tool_schema, tools)) for tools in (likeliest, odd, every)]
        if kind == "output":
            stated = re.findall(r"(?<![\w.-])(\d+(?:,\d{3})*)\b( \(exclusive)?", str(fault))
            numbers = (int(n.replace(",", "")) - (1 if is_over else 0) for n, is_over in stated)
            limit = min((n for n in numbers if _LEAST_OUTPUT <= n < 10**7), default=None)
            return [{RequestPart(kind, limit)}] if limit else []
        if kind == "thinking":
            return [{RequestPart(kind, request.thinking)}] if request.thinking else []
        return [{RequestPart(kind)}] if kind in self._options | features(request) else []


def features(request: Request) -> set[str]:
    """Name the abilities of a model that the request calls for."""
    used = {
        "images": any(message.images for message in request.messages),
        "schema": request.schema is not None,
        "logprobs": request.logprobs,
        "summary": request.thinking,
        "system": request.system or request.tools,
    }
    return {feature for feature, is_used in used.items() if is_used}


def revised_facts(facts: Mapping[str, Any], left_out: Set[RequestPart]) -> dict[str, Any]:
    """Return what is known of a model, corrected by what it has refused."""
    known = dict(facts)
    for kind, which in left_out:
        if kind == "output":
            known[kind] = min(which, known.get(kind, which))
        elif kind == "max_tokens_field":
            known[kind] = "max_completion_tokens"
        elif which is None:
            known[kind] = False
    return known


def mended(request: Request, facts: Mapping[str, Any], left_out: Set[RequestPart]) -> Request:
    """Return the request without the parts left out, and without what the `revised` facts deny."""
    kinds = {part.kind for part in left_out}
    changes: dict[str, Any] = {}
    if RequestPart("thinking", request.thinking) in left_out:
        changes["thinking"] = None
    if not facts.get("logprobs", True):
        changes["logprobs"] = 0
    if request.schema is not None and not facts.get("schema", True):
        system = f"{request.system}\n\n{encoding.schema_as_instruction(request.schema)}".lstrip()
        changes.update(schema=None, system=system)
    if "tool_schema" in kinds:
        changes["tools"] = tuple(_mended_tool(tool, left_out) for tool in request.tools)
    sees = facts.get("images", True)
    if not sees or kinds & {"image", "reasoning", "result", "reply"}:
        changes["messages"] = tuple(_mended_message(m, left_out, sees) for m in request.messages)
    return replace(request, **changes) if changes else request


def _mended_tool(tool: Tool, left_out: Set[RequestPart]) -> Tool:
    if _tool_schema(tool) not in left_out:
        return tool
    return Tool(tool.name, tool.description, encoding.plain_schema(tool.parameters), tool.function)


def _mended_message(message: Message, left_out: Set[RequestPart], sees: bool) -> Message:
    if _content(message) in left_out:
        calls = tuple(replace(call, arguments={}) for call in message.tool_calls)
        note = _NO_RESULT if message.role == "tool" else _NO_REPLY
        return replace(message, text=note, tool_calls=calls, images=(), opaque=None)
    if message.opaque and _reasoning(message) in left_out:
        return replace(message, opaque=None)
    kept = tuple(one for one in message.images if sees and _image(message, one) not in left_out)
    if len(kept) == len(message.images):
        return message
    note = _NO_IMAGE if sees else _NO_IMAGES
    return replace(message, text=f"{message.text}\n{note}".lstrip(), images=kept)


def _latest(messages: Sequence[Message]) -> list[set[RequestPart]]:
    """List the last message, then twice as many each time: a resumed session's may be older."""
    counts = (2**power for power in range(len(messages).bit_length() + 1))
    return [set(map(_content, messages[-count:])) for count in counts]


def _image_choices(messages: Sequence[Message], fault: Fault) -> list[set[RequestPart]]:
    """List the damaged and oversized images, those of earlier steps, the newest, and all."""
    stated = re.search(r"(\d+) ?(?:pixels|px)|pixels\W+(\d+)", f"{fault} {fault.body}")
    limit = int(stated[1] or stated[2]) if stated else encoding.USUAL_IMAGE_LIMIT
    last_reply = max((n for n, one in enumerate(messages) if one.role == "assistant"), default=0)
    unfit, earlier, newest = set(), set[RequestPart](), set[RequestPart]()
    for position, message in enumerate(messages):
        for image in message.images:
            part, side = _image(message, image), encoding.longest_side(image.data)
            if position < last_reply:
                earlier.add(part)
            else:
                newest.add(part)
            if side is None or side > limit:
                unfit.add(part)
    return [unfit, earlier, newest, earlier | newest]


# A part is known by its content, since compaction and undo move messages about.
def _image(message: Message, image: Image) -> RequestPart:
    return RequestPart("image", hash((message.call_id, message.text, bytes(image.data))))


def _reasoning(message: Message) -> RequestPart:
    return RequestPart("reasoning", hash(repr(message.opaque)))


def _content(message: Message) -> RequestPart:
    calls = tuple(call.id for call in message.tool_calls)
    which = hash((message.role, message.call_id, calls, message.text))
    return RequestPart("result" if message.role == "tool" else "reply", which)


def _tool_schema(tool: Tool) -> RequestPart:
    return RequestPart("tool_schema", tool.name)
