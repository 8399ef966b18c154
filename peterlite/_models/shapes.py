"""JSON Schemas, fitted to what each API's structured output accepts."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any

Schema = Mapping[str, Any]

_STRUCTURE = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const"),
    *("anyOf", "$ref", "$defs", "title", "description"),
}
_NOTES = ("$schema", "$id", "$comment")


def for_openai(schema: Schema) -> dict[str, Any]:
    """Strict where OpenAI can be: it refuses that for optional fields and open-ended objects."""
    fits = []

    def close(node: dict[str, Any]) -> dict[str, Any]:
        node = _closed(node)
        is_object = "properties" in node or "object" in node.get("type", "")
        fits.append(bool(node.keys() & {"type", "anyOf", "$ref"}))
        if is_object:
            fits.append(node.get("additionalProperties") is False)
            fits.append(set(node.get("required", ())) == set(node.get("properties", ())))
        return node

    closed = _rewritten(schema, close)
    return {"name": "answer", "schema": closed if all(fits) else schema, "strict": all(fits)}


def for_claude(schema: Schema) -> Any:
    return _rewritten(schema, _closed)


def without_notes(schema: Schema) -> Any:
    return _rewritten(schema, lambda node: node)


def as_instruction(schema: Schema) -> str:
    return f"Answer with JSON that satisfies this schema, and nothing else: {json.dumps(schema)}"


def _closed(node: dict[str, Any]) -> dict[str, Any]:
    """Objects take no further fields, and limits that cannot be enforced become words."""
    kept = {name: value for name, value in node.items() if name in _STRUCTURE}
    if "properties" in kept:
        kept.setdefault("additionalProperties", False)
    if rest := {name: value for name, value in node.items() if name not in _STRUCTURE}:
        kept["description"] = f"{kept.get('description', '')} {json.dumps(rest)}".strip()
    return kept


def _rewritten(schema: Any, change: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    if isinstance(schema, list):
        return [_rewritten(item, change) for item in schema]
    if not isinstance(schema, Mapping):
        return schema
    node = {name: value for name, value in schema.items() if name not in _NOTES}
    for name in node.keys() & {"properties", "$defs"}:
        node[name] = {key: _rewritten(value, change) for key, value in node[name].items()}
    for name in node.keys() & {"items", "additionalProperties", "anyOf"}:
        node[name] = _rewritten(node[name], change)
    return change(node)
