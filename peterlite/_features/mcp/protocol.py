"""What both ends of MCP agree on: versions, metadata and the headers that mirror a request."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator
from typing import Any

from ... import __version__

STATELESS = "2026-07-28"
HANDSHAKES = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
HEADER_MISMATCH, BAD_VERSION = -32020, -32022
META = "io.modelcontextprotocol/"
INFO = {"name": "peterlite", "version": __version__}
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")


def part(value: Any, *keys: str) -> dict[str, Any]:
    """Return the object at this path in a message, or an empty one if it is anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def stated_version(message: Any) -> Any:
    """Return the version that a stateless request names, or None after a handshake."""
    return part(message, "params", "_meta").get(META + "protocolVersion")


def to_header(value: Any) -> str:
    """Write a value as a header, in base64 unless it is plain ASCII."""
    text = value if isinstance(value, str) else json.dumps(value)
    is_plain = text.isascii() and text.isprintable() and text == text.strip()
    if is_plain and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="


def from_header(text: str) -> str:
    """Read a header that `to_header` wrote."""
    found = _ENCODED.fullmatch(text)
    try:
        return base64.b64decode(found[1]).decode() if found else text
    except ValueError:
        return text


def mirrored(message: dict[str, Any], schema: Any = None) -> dict[str, Any]:
    """Return the headers that a stateless request must carry, with their plain values."""
    values = {"mcp-protocol-version": stated_version(message), "mcp-method": message["method"]}
    if message["method"] == "tools/call":
        values["mcp-name"] = part(message, "params").get("name")
        for name, (*parents, key), _ in _marked(schema):
            values[f"mcp-param-{name}"] = part(message, "params", "arguments", *parents).get(key)
    return {name: value for name, value in values.items() if value is not None}


def has_sound_headers(schema: Any) -> bool:
    """Tell whether a tool's `x-mcp-header` marks are valid, as they must be over HTTP."""
    marked = list(_marked(schema))
    names = {str(name).lower() for name, _, _ in marked}
    return len(names) == json.dumps(schema).count('"x-mcp-header":') and all(
        isinstance(name, str)
        and HEADER_NAME.fullmatch(name)
        and inner.get("type") not in ("number", "object", "array")
        for name, _, inner in marked
    )


def _marked(schema: Any, *path: str) -> Iterator[tuple[Any, tuple[str, ...], dict[str, Any]]]:
    for key, inner in part(schema, "properties").items():
        if "x-mcp-header" in part(inner):
            yield inner["x-mcp-header"], (*path, key), inner
        yield from _marked(inner, *path, key)
