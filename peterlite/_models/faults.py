"""What a server's error means: its message, and whether and when to try again."""

from __future__ import annotations

import contextlib
import json
import re
import time
from collections.abc import Mapping
from typing import Any

from .._core.depth import read_json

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
