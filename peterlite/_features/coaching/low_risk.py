"""A `require` rule urges the model on, so it may name only what is below risk level 3."""

from __future__ import annotations

from fnmatch import fnmatchcase

from ..._analysis import tables
from ..._analysis.paths import named_effect
from ..._core.errors import UsageError
from ..._permissions.assess import scene
from ..._permissions.rules import Pattern, parse

_LOW = ("read", "object_write", "file_write", "network", "session", "unlisted")


def require_low_risk(text: str) -> None:
    """Raise UsageError if a `require` pattern can match an action of risk level 3 or more.

    Such a rule urges the model to act, so it may name only what is safe.
    """
    pattern = parse(text)
    for value in pattern.values:
        if risky := _risky(pattern, value):
            raise UsageError(
                f"A require rule may name only what is below risk level 3, and {text} can mean "
                f"{risky}. Name a safer action, or name it in full, as in fn:json.dump."
            )


def _risky(pattern: Pattern, value: str) -> str | None:
    if pattern.kind == "fn":
        return _risky_function(value)
    if pattern.kind == "category":
        is_low = value in _LOW
    elif pattern.kind == "path":
        effect = named_effect("read" if pattern.tool == "read" else "write", value, scene())
        is_low = effect.level < 3
    elif pattern.kind == "sh":
        from ..._analysis.shell import classify_shell

        is_low = classify_shell(value.rstrip("* "), scene()).level < 3
    elif pattern.kind == "sql":
        is_low = value.lower() in ("select", "with", "explain", "insert", "create")
    else:
        is_low = pattern.kind != "secret" and int(value) < 3
    return None if is_low else "something at that level or above"


def _risky_function(value: str) -> str | None:
    listed = {**tables.table("methods"), **tables.table("functions"), value: tables.find(value)}
    for name, entry in listed.items():
        if entry and fnmatchcase(f".{name}", f"*.{value}"):
            # What deletes or starts a process gets its level from its arguments.
            is_open = "delete" in entry.traits or entry.traits.get("special") == "shell"
            if entry.level >= 3 or is_open:
                return name
    return None
