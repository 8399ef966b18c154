"""A server's tools as Python sees them: identifiers, and one-line signatures."""

from __future__ import annotations

import json
import keyword
import re
import unicodedata
import zlib
from collections.abc import Iterable
from typing import Any

from .protocol import part

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_SUMMARY, _MAX_CHOICES = 100, 8


def identifier(name: str, limit: int = 64) -> str:
    """With no `__` in it, since that separates the parts of `mcp__server__tool`."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    text = re.sub(r"[^A-Za-z0-9]+", "_", "".join(letters)).strip("_")
    text = text if text[:1].isalpha() else f"n{text}"
    if len(text) > limit or (text == "n" != name):  # too little of it is left to tell it by
        mark = zlib.crc32(name.encode(errors="replace")) >> 16
        text = f"{text[: limit - 5].rstrip('_')}_{mark:04x}"
    return f"{text}_" if keyword.iskeyword(text) else text


def identifiers(names: Iterable[str], limit: int = 64) -> dict[str, str]:
    """identifier: name. A name that is one already keeps it; others are numbered if they clash."""
    names, found = list(names), dict[str, str]()
    for name in sorted(names, key=lambda name: (identifier(name, limit) != name, name)):
        wanted = (identifier(f"{name}_{n}" if n > 1 else name, limit) for n in range(1, 10**6))
        found[next(text for text in wanted if text not in found)] = name
    back = {name: text for text, name in found.items()}
    return {back[name]: name for name in names}


def keywords(schema: Any) -> dict[str, str]:
    """For the parameters that Python cannot spell, such as `from`: its spelling, and theirs."""
    names = part(schema, "properties")
    odd = (name for name in names if keyword.iskeyword(name) or not name.isidentifier())
    return {text: name for text, name in identifiers(odd).items() if text not in names}


def signature(name: str, entry: dict[str, Any]) -> str:
    schema = entry["inputSchema"]
    spelled = {theirs: ours for ours, theirs in keywords(schema).items()}
    returns = f" -> {_type(output, output)}" if (output := part(entry, "outputSchema")) else ""
    summary = re.split(
        r"(?<=[.!?])\s+(?=[A-Z])|\n\s*\n", str(entry.get("description") or "").strip()
    )
    words = " ".join(summary[0].split())
    remark = f"  # {words[:_SUMMARY]}{'...' * (len(words) > _SUMMARY)}" if words else ""
    return f"{name}({_fields(schema, schema, 0, spelled)}){returns}{remark}"


def _fields(schema: Any, root: Any, depth: int, spelled: dict[str, str]) -> str:
    required = schema.get("required") if isinstance(schema.get("required"), list) else []
    return ", ".join(
        f"{spelled.get(name, name)}{'?' * (name not in required)}: {_type(inner, root, depth + 1)}"
        for name, inner in part(schema, "properties").items()
    )


def _type(schema: Any, root: Any, depth: int = 0) -> str:
    schema = part(schema)
    if isinstance(schema.get("$ref"), str):
        schema = part(root, *schema["$ref"].split("/")[1:])
    kind, choices = (
        schema.get("type"),
        [schema["const"]] if "const" in schema else schema.get("enum"),
    )
    if isinstance(choices, list) and 0 < len(choices) <= _MAX_CHOICES:
        return "|".join(json.dumps(choice, ensure_ascii=False) for choice in choices)
    others = schema.get("anyOf") or schema.get("oneOf")
    if isinstance(kind, list):
        others = [{**schema, "type": one} for one in kind]
    if isinstance(others, list) and depth < 6:
        return "|".join(dict.fromkeys(_type(other, root, depth + 1) for other in others))
    if kind == "array":
        item = _type(schema.get("items"), root, depth + 1) if depth < 4 else "Any"
        return "list" if item == "Any" else f"list[{item}]"
    if kind == "object":
        fields = _fields(schema, root, depth, {}) if depth < 3 else ""
        return f"{{{fields}}}" if fields else "dict"
    return _TYPES.get(str(kind), "Any")
