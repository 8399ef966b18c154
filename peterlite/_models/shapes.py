"""Fit JSON Schemas to what each API accepts, for structured output and for tools."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

Schema = Mapping[str, Any]

_STRUCTURE = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const"),
    *("anyOf", "$ref", "$defs", "title", "description"),
}
_NOTES = ("$schema", "$id", "$comment")
_COMBINATIONS = ("anyOf", "oneOf", "allOf")
_TYPES = ("string", "integer", "number", "boolean", "array", "object")
_USUAL = (
    *("title", "default", "additionalProperties", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum"),
)


def for_openai(schema: Schema) -> dict[str, Any]:
    """Return OpenAI's response format, strict unless a field is optional or an object open."""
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
    """Return the schema with closed objects, and its limits moved to descriptions."""
    return _rewritten(schema, _closed)


def without_notes(schema: Schema) -> Any:
    """Return the schema without `$schema`, `$id` and `$comment`."""
    return _rewritten(schema, lambda node: node)


def as_instruction(schema: Schema) -> str:
    """Ask for the schema in words, for a model without structured output."""
    return f"Answer with JSON that satisfies this schema, and nothing else: {json.dumps(schema)}"


def has_odd_root(schema: Schema) -> bool:
    """Tell whether a tool's schema is more than an object at its top level."""
    return schema.get("type") != "object" or bool(schema.keys() & {*_COMBINATIONS, "not", "$ref"})


def is_plain(schema: Schema) -> bool:
    """Tell whether a tool's schema holds only what APIs usually take."""
    return bool(_simplified(schema, keep=_USUAL) == schema)


def plain(schema: Schema) -> dict[str, Any]:
    """Reduce a tool's schema to names and types. The whole of it goes into the description."""
    properties: dict[str, Any] = {}
    alternatives = [one for name in _COMBINATIONS for one in schema.get(name) or ()]
    for one in (*alternatives, schema):
        if isinstance(one, Mapping) and isinstance(one.get("properties"), Mapping):
            properties.update(one["properties"])
    simple = _simplified({**schema, "type": "object", "properties": properties})
    simple.pop("enum", None)
    return {**simple, "description": f"The arguments must satisfy: {json.dumps(schema)}"}


def _simplified(schema: Any, keep: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(schema, Mapping):
        return {}
    simple = {name: schema[name] for name in ("description", "enum", *keep) if name in schema}
    if isinstance(simple.get("exclusiveMinimum"), bool):  # draft 4
        del simple["exclusiveMinimum"]
    if schema.get("type") in _TYPES:
        simple["type"] = schema["type"]
    if schema.get("type") == "array":
        simple["items"] = _simplified(schema.get("items"), keep)
    if isinstance(schema.get("properties"), Mapping):
        simple["properties"] = {
            name: _simplified(inner, keep)
            for name, inner in schema["properties"].items()
            if re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name)
        }
        if isinstance(schema.get("required"), list):
            simple["required"] = [n for n in schema["required"] if n in simple["properties"]]
    return simple


def _closed(node: dict[str, Any]) -> dict[str, Any]:
    """Forbid further fields in an object, and move unenforceable limits to its description."""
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
