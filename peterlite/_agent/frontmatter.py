"""Markdown with YAML front matter: the part of YAML that skills, agents and templates use.

Every scalar stays a string. Like the agents that such files are written for, this takes
`description: Use when: ...`, which YAML itself rejects.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from .._core.errors import ConfigError
from .discovery import text_of

_DEEPEST = 20
_FENCED = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"""["']?([\w$][\w .$/-]*?)["']?[ \t]*:(?:[ \t]+(.*))?""")
_BLOCK = re.compile(r"([|>])[-+\d]{0,2}[ \t]*(#.*)?")
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^']|'')*'"""
_ESCAPE = re.compile(r"\\(x[\da-fA-F]{2}|u[\da-fA-F]{4}|U000[\da-fA-F]{5}|.)")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "_": "\xa0", " ": " ", '"': '"', "/": "/", "\\": "\\"}


def read(path: Path) -> tuple[dict[str, Any], str]:
    """Return a file's fields, and the text after them. A ConfigError names the file."""
    try:
        return split(text_of(path))
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None


def split(text: str) -> tuple[dict[str, Any], str]:
    """Return the fields of a text's front matter, and the text after it."""
    if found := _FENCED.match(text):
        return _mapping(found[1].split("\n")), text[found.end() :].strip()
    if re.match(r"\s*---[ \t]*\n", text):
        raise ValueError("the front matter never ends. Close it with a line of ---.")
    return {}, text.strip()


def words(value: Any) -> list[str]:
    """Read a list, written as one or with commas or spaces: `Read, Bash(git add:*)`."""
    text = ", ".join(value) if isinstance(value, list) else str(value or "")
    return re.findall(r"(?:[^\s,(]|\([^)]*\))+", text)


def _mapping(lines: list[str], depth: int = 0) -> dict[str, Any]:
    if depth > _DEEPEST:
        raise ValueError(f"the front matter nests over {_DEEPEST} deep.")
    entries: dict[str, list[str]] = {}
    below: list[str] | None = None
    margin = None
    for line in lines:
        plain = line.strip()
        indent = len(line) - len(line.lstrip())
        key = _KEY.fullmatch(plain) if margin is None or indent <= margin else None
        if key:
            below = entries[key[1]] = [key[2] or ""]
            margin = indent
        elif plain.startswith("#") and indent <= (margin or 0):
            continue
        elif below is not None:
            below.append(line)
        elif plain and not plain.startswith("#"):
            raise ValueError(f"the front matter should be `key: value` lines, not {plain[:40]!r}.")
    return {key: _value(first, rest, depth) for key, (first, *rest) in entries.items()}


def _value(first: str, rest: list[str], depth: int) -> Any:
    if block := _BLOCK.fullmatch(first):
        margin = min((len(s) - len(s.lstrip()) for s in rest if s.strip()), default=0)
        text = "\n".join(line[margin:].rstrip() for line in rest).strip("\n")
        if block[1] == ">":  # lines that are indented further keep their breaks
            text = re.sub(r"(?m)^(\S.*)\n(\n*)(?=\S)", lambda m: m[1] + (m[2] or " "), text)
        return text
    if first[:1] in ("", "#"):
        first, said = "", [s.strip() for s in rest if s.strip() and s.strip()[0] != "#"]
        if said and said[0].startswith("- "):
            return [_scalar(item) for item in re.split(r"(?m)^- +", "\n".join(said))[1:]]
        if said and re.match(r"[\w.-]+:( |$)", said[0]):
            return _mapping(rest, depth + 1)
    text = "\n".join(line.strip() for line in (first, *rest)).strip()
    if flow := re.fullmatch(rf"\[((?:{_QUOTED}|[^][\"'])*)\](\s+#.*)?", text):
        return [_scalar(item) for item in re.findall(rf"{_QUOTED}|[^,\s][^,]*", flow[1])]
    return _scalar(text)


def _scalar(text: str) -> str:
    quoted = re.fullmatch(rf"(?s)({_QUOTED})(?:\s+#.*)?", text := text.strip())
    if not quoted:
        if text[:1] in ('"', "'") and not re.match(f"(?s){_QUOTED}", text):
            raise ValueError(f"the quote that opens {text[:40]!r} is never closed.")
        return _folded(re.sub(r"(?m)(^|[ \t]+)#.*", "", text).strip())
    if text[0] == "'":
        return _folded(quoted[1][1:-1]).replace("''", "'")
    joined = re.sub(r"(?s)\\(.)", lambda m: "" if m[1] == "\n" else m[0], quoted[1][1:-1])
    text = _ESCAPE.sub(_unescaped, _folded(joined))
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins pairs


def _unescaped(found: re.Match[str]) -> str:
    code = found[1]
    return chr(int(code[1:], 16)) if code[1:] else _ESCAPED.get(code, found[0])


def _folded(text: str) -> str:
    return re.sub(r"\n(\n*)", lambda found: found[1] or " ", text)
