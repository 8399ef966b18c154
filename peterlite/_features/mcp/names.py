"""Servers and tools as Python and the model see them: identifiers, and one-line signatures."""

from __future__ import annotations

import json
import keyword
import os
import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlsplit

from .protocol import part

_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_SUMMARY, _MAX_CHOICES = 100, 8
_LAUNCHERS = re.compile(r"npx|uvx?|pipx|bunx?|node|deno|docker|run|exec|python[\d.]*|py|stdio|-.*")


def of_server(name: str) -> str:
    """Return a server's name as a Python identifier."""
    return identifier(name, 32)


def of_tool(server: str, name: str) -> str:
    """Return a tool's name as a Python identifier that fits after the server's prefix."""
    return identifier(name, room(server))


def prefix(server: str) -> str:
    """Return what the full name of each of a server's tools starts with."""
    return f"mcp__{server}__"


def room(server: str) -> int:
    """Return what the prefix leaves of the 64 characters that a tool's name may have."""
    return 64 - len(prefix(server))


def guess(command: Sequence[str], url: str) -> str:
    """Guess a server's name from its command or URL.

    `npx -y @a/server-files@2` is `files`, and `https://mcp.example.com/` is `example`.
    """
    words = [os.path.basename(word).lower().removesuffix(".exe") for word in command]
    words = [word for word in words if not _LAUNCHERS.fullmatch(word)]
    words = words or (urlsplit(url).hostname or "").split(".")
    for word in words[: 1 if command else None]:
        parts = re.split(r"[\W_]+", re.sub(r"[@=].*|\.\w+$", "", word))
        if name := "_".join(p for p in parts if p not in ("mcp", "server", "www", "api", "")):
            return name if name[0].isalpha() else "server"
    return "server"


def identifier(name: str, limit: int = 64) -> str:
    """Make an identifier with no `__`, which separates the parts of `mcp__server__tool`."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    text = re.sub(r"[^A-Za-z0-9]+", "_", "".join(letters)).strip("_")
    text = text if text[:1].isalpha() else f"n{text}"
    if len(text) > limit or (text == "n" and name != "n"):  # what is left may not be unique
        mark = zlib.crc32(name.encode(errors="replace")) >> 16
        text = f"{text[: limit - 5].rstrip('_')}_{mark:04x}"
    return f"{text}_" if keyword.iskeyword(text) else text


def identifiers(names: Iterable[str], limit: int = 64) -> dict[str, str]:
    """Map identifiers to names. A valid name keeps its spelling; others that clash get numbers."""
    names, found = list(names), dict[str, str]()
    for name in sorted(names, key=lambda name: (identifier(name, limit) != name, name)):
        wanted = (identifier(f"{name}_{n}" if n > 1 else name, limit) for n in range(1, 10**6))
        found[next(text for text in wanted if text not in found)] = name
    back = {name: text for text, name in found.items()}
    return {back[name]: name for name in names}


def keywords(schema: Any) -> dict[str, str]:
    """Map a Python spelling to each parameter name that Python cannot spell, such as `from`."""
    names = part(schema, "properties")
    odd = (name for name in names if keyword.iskeyword(name) or not name.isidentifier())
    return {text: name for text, name in identifiers(odd).items() if text not in names}


def catalog(server: str, entries: dict[str, Any], budget: int) -> list[str]:
    """List a server's tools for the prompt: signatures within `budget` characters, then names."""
    lines, rest = [], []
    for name, entry in entries.items():
        line = signature(name, entry)
        budget -= len(line)
        if budget >= 0:
            lines.append(line)
        else:
            rest.append(name)
    heading = (
        f"The MCP server {server} has these functions. Call peter.mcp.{server}.NAME(...) in Python "
        "with keyword arguments (? is optional); NAME.help() there gives the details of one."
    )
    if rest:
        lines.append(f"Also: {', '.join(rest)}")
    return [heading, *lines]


def signature(name: str, entry: dict[str, Any]) -> str:
    """Return a tool's signature and summary on one line."""
    schema = entry["inputSchema"]
    spelled = {theirs: ours for ours, theirs in keywords(schema).items()}
    returns = f" -> {_type(output, output)}" if (output := part(entry, "outputSchema")) else ""
    summary = re.split(
        r"(?<=[.!?])\s+(?=[A-Z])|\n\s*\n", str(entry.get("description") or "").strip()
    )
    words = " ".join(summary[0].split())
    if len(words) > _SUMMARY:
        words = f"{words[:_SUMMARY]}..."
    remark = f"  # {words}" if words else ""
    return f"{name}({_fields(schema, schema, 0, spelled)}){returns}{remark}"


def _fields(schema: Any, root: Any, depth: int, spelled: dict[str, str]) -> str:
    required = schema.get("required") if isinstance(schema.get("required"), list) else []
    fields = []
    for name, inner in part(schema, "properties").items():
        mark = "" if name in required else "?"
        fields.append(f"{spelled.get(name, name)}{mark}: {_type(inner, root, depth + 1)}")
    return ", ".join(fields)


def _type(schema: Any, root: Any, depth: int = 0) -> str:
    schema = part(schema)
    if isinstance(schema.get("$ref"), str):
        schema = part(root, *schema["$ref"].split("/")[1:])
    kind = schema.get("type")
    choices = [schema["const"]] if "const" in schema else schema.get("enum")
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
