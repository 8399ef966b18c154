"""What a server's error means: its message, and whether and when to try again."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from typing import Any

_TRANSIENT_STATUSES = (408, 409, 425, 429)
_TRANSIENT_KINDS = re.compile(
    "overloaded|rate_limit|api_error|server_error|timeout|tool_use_failed"
)
_OUT_OF_MONEY = re.compile("insufficient_quota|spend(ing)? limit|credit balance", re.IGNORECASE)
_NO_TOOL_CALLING = re.compile(
    r"does not support (tools|tool (use|call)|function call)|requires --jinja"
    r"|enable-auto-tool-choice|no endpoints found that support tool"
    r"|(tools?|tool (use|calling)|function calling)\W* (is|are) not (supported|enabled)",
    re.IGNORECASE,
)


class Fault(Exception):
    """One failed attempt. `wait` is the delay in seconds that the server asked for."""

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        retry: bool = False,
        wait: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status, self.wait = status, wait
        self.lacks_tool_calling = bool(_NO_TOOL_CALLING.search(message))
        self.retry = retry and not self.lacks_tool_calling


def ended_early() -> Fault:
    return Fault("the stream ended before the reply was complete", retry=True)


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> Fault:
    """The fault in a response that is not a stream."""
    text = body.decode("utf-8", "replace")
    try:
        message = _message(json.loads(text))
    except (ValueError, RecursionError):
        message = " ".join(re.sub(r"<[^<>]*>", " ", text).split())[:300]  # often an HTML page
    if status == 200:
        return Fault(f"the response is not an event stream: {message}", status=status)
    retry = _is_transient(status) and not _OUT_OF_MONEY.search(text)
    return Fault(message or "no message", status=status, retry=retry, wait=_retry_after(headers))


def from_stream(payload: dict[str, Any]) -> Fault:
    """An error that arrived inside a stream, after status 200."""
    error = payload.get("error")
    details = error if isinstance(error, dict) else {}
    code = details.get("code")
    if isinstance(code, int) and 400 <= code < 600:
        return Fault(_message(payload), status=code, retry=_is_transient(code))
    transient = _TRANSIENT_KINDS.search(f"{details.get('type')} {code}")
    return Fault(_message(payload), status=200, retry=bool(transient))


def _is_transient(status: int) -> bool:
    return status in _TRANSIENT_STATUSES or (status >= 500 and status != 501)


def _message(body: Any) -> str:
    if isinstance(body, list):
        return "; ".join(_message(item) for item in body)
    if isinstance(body, dict):
        names = ("message", "error", "detail", "msg")
        # Where both are there, a string under "error" is only the kind of error.
        inner = body["error"] if isinstance(body.get("error"), dict) else None
        inner = inner or next((body[name] for name in names if body.get(name)), None)
        return json.dumps(body)[:300] if inner is None else _message(inner)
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
