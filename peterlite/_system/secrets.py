"""Values that must never be stored or shown. They become `[secret:NAME]`."""

from __future__ import annotations

import os
import re
import threading
from typing import Any

MIN_LENGTH = 8  # a shorter value would match ordinary text
_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD)$|BEARER_TOKEN")
_SECRET_FIELD = re.compile(r"auth|key|token|secret|password|cookie|sig|^code$", re.IGNORECASE)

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
        if _SECRET_VARIABLE.search(name):
            remember(name, os.environ.get(name, ""))


def redact(text: str) -> str:
    for value, name in _known.items():
        if value in text:
            text = text.replace(value, f"[secret:{name}]")
    return text


def redact_json(value: Any) -> Any:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {redact_json(key): redact_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_json(item) for item in value]
    return value
