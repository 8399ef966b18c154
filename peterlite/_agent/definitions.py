"""Agents defined in Markdown, as Claude Code's are."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from .._core.errors import ConfigError, UsageError, unknown
from .._system import misnamed
from . import discovery, frontmatter

_FIELDS = ("model", "tools", "disallowedTools", "skills", "export", "backend")
# Other agents' names for tools. Their search tools only read, so they do not bring Python.
_TOOLS = {
    **dict.fromkeys(("python", "bash", "notebookedit"), "python"),
    **dict.fromkeys(("read", "grep", "glob", "ls"), "read"),
    "write": "write",
    "edit": "edit",
    "multiedit": "edit",
    "ask": "ask",
    "askuserquestion": "ask",
}


def agent_definition(name: str | os.PathLike[str]) -> dict[str, Any]:
    """Read an `Agent`'s keyword arguments from `agents/NAME.md` or a Markdown file's path."""
    if isinstance(name, str) and not name.lower().endswith(".md"):
        known = discovery.named_files("agents", ".md")
        if name not in known:
            discovery.require_trust("agents", ".md", name)
            raise UsageError(unknown("agent", name, known))
        name = known[name]
    fields, text = frontmatter.read(Path(name).expanduser())
    fields = misnamed.respelled(
        fields, _FIELDS, name, allowedTools="tools", deniedTools="disallowedTools"
    )
    given = {key: frontmatter.words(value) for key, value in fields.items() if key in _FIELDS}
    for word in (*given.get("tools", ()), *given.get("disallowedTools", ())):
        if word.lower() not in _TOOLS and (near := misnamed.nearest(word, _TOOLS)):
            raise ConfigError(f"{name}: no tool is named {word}. Did you mean {near}?")
    found: dict[str, Any] = {"system": text}
    found |= {key: given[key] for key in ("skills", "export") if given.get(key)}
    for key in ("model", "backend"):
        if given.get(key) and given[key] != ["inherit"]:
            found[key] = given[key][0]
    # A limited tool, such as Bash(git:*), must not become all of Python.
    allowed = {_TOOLS.get(word.lower()) for word in given.get("tools", ())}
    denied = {_TOOLS.get(w.lower().partition("(")[0]) for w in given.get("disallowedTools", ())}
    if "tools" in given and fields["tools"] not in ("", "*", ["*"]):
        found["tools"] = ["none", *sorted(filter(None, allowed - denied))]
    elif any(denied):
        found["tools"] = [f"-{tool}" for tool in sorted(filter(None, denied))]
    return found
