"""Values that must never be stored or shown. They become `[secret:NAME]`."""

from __future__ import annotations

import os
import re
import threading
from typing import Any

MIN_LENGTH = 8  # a shorter value would match ordinary text
_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD)$|BEARER_TOKEN")
_SECRET_FIELD = re.compile(r"auth|key|token|secret|password|cookie|sig|^code$", re.IGNORECASE)
# SORT_KEY=customer_id is no secret, and hiding it would break recorded code.
_MAYBE_PLAIN = re.compile(r"(?<!API_)(?<!API)(?<!SECRET_)(?<!ACCESS_)KEY$")
_WORDS = re.compile(r"[a-z]{1,14}(?:[_.-][a-z]{1,14}){0,2}")
_START, _CUT_SHORT = 16, r"\S*?(?:\.\.\.|…)"

_lock = threading.Lock()
_known: dict[str, str] = {}  # value: name, longest first; replaced whole, so readers need no lock


def remember(name: str, value: str) -> None:
    global _known
    value = value.strip()
    if len(value) >= MIN_LENGTH and value not in _known:
        with _lock:
            _known = dict(sorted({**_known, value: name}.items(), key=lambda pair: -len(pair[0])))


def remember_fields(fields: dict[str, str]) -> None:
    """Remember the headers or query parameters that look like credentials."""
    for name, value in fields.items():
        if _SECRET_FIELD.search(name):
            remember(name, re.sub(r"(?i)^(?:bearer|basic|token) +", "", value))


def remember_environment() -> None:
    for name in list(os.environ):
        value = os.environ.get(name, "") if _SECRET_VARIABLE.search(name) else ""
        if value and not (_MAYBE_PLAIN.search(name) and _WORDS.fullmatch(value)):
            remember(name, value)


def clean_environment() -> dict[str, str]:
    """The environment for a child process: ours, less every variable that holds a secret."""
    remember_environment()
    return {name: value for name, value in os.environ.items() if redact(value) == value}


def redact(text: str) -> str:
    for value, name in _known.items():
        if value in text:
            text = text.replace(value, f"[secret:{name}]")
        if len(value) > _START and value[:_START] in text:  # tables print long cells cut short
            text = re.sub(re.escape(value[:_START]) + _CUT_SHORT, f"[secret:{name}]", text)
    return text


def redact_json(value: Any) -> Any:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {redact_json(key): redact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_json(item) for item in value]
    return value
