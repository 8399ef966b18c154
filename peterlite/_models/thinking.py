"""From the thinking level that was asked for to one that the model has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core.model import THINKING_LEVELS

_BUDGETS = dict(zip(THINKING_LEVELS, (0, 1024, 2048, 8192, 16384, 24576, 32768), strict=True))


def levels(facts: Mapping[str, Any]) -> tuple[str, ...] | None:
    """Return a model's thinking levels, lowest first, or None if they are not known."""
    if "reasons" not in facts:
        return None
    known = set(facts.get("efforts") or ())
    if not known and "budget" in facts:
        known.update(THINKING_LEVELS[1:])
    if "toggle" in facts:
        known = (known or {"high"}) | {"off"}
    return tuple(level for level in THINKING_LEVELS if level in known)


def clamp(level: str | None, known: tuple[str, ...] | None) -> str | None:
    """Return the nearest known level. Asking for a little thinking never switches it off."""
    if level is None or known is None:
        return level
    rank = THINKING_LEVELS.index
    allowed = [other for other in known if other != "off" or level == "off"]
    return min(allowed, key=lambda other: abs(rank(other) - rank(level)), default=None)


def effort(level: str | None, facts: Mapping[str, Any]) -> str | None:
    """Return the thinking level as OpenAI's APIs spell it."""
    level = clamp(level, levels(facts))
    return "none" if level == "off" else level


def budget(level: str, facts: Mapping[str, Any]) -> int:
    """Return the thinking level in tokens, for a model that takes a budget."""
    least, most = facts.get("budget") or (None, None)
    return int(min(max(_BUDGETS[level], least or 0), most or _BUDGETS["max"]))
