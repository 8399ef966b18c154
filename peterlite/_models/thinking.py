"""From the thinking level that was asked for to one that the model has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._core.model import THINKING_LEVELS

_BUDGETS = dict(zip(THINKING_LEVELS, (0, 1024, 2048, 8192, 16384, 24576, 32768), strict=True))


def levels(facts: Mapping[str, Any]) -> tuple[str, ...] | None:
    """The levels a model has, lowest first; None if that is not known."""
    if "reasons" not in facts:
        return None
    graded = THINKING_LEVELS[1:] if "budget" in facts else ("high",) * ("toggle" in facts)
    known = {*(facts.get("efforts") or graded), *(("off",) * ("toggle" in facts))}
    return tuple(level for level in THINKING_LEVELS if level in known)


def clamp(level: str | None, known: tuple[str, ...] | None) -> str | None:
    """The nearest known level. Asking for a little thinking never switches it off."""
    if level is None or known is None:
        return level
    rank = THINKING_LEVELS.index
    allowed = [other for other in known if other != "off" or level == "off"]
    return min(allowed, key=lambda other: abs(rank(other) - rank(level)), default=None)


def effort(level: str | None, facts: Mapping[str, Any]) -> str | None:
    """The level as OpenAI's APIs spell it."""
    level = clamp(level, levels(facts))
    return "none" if level == "off" else level


def budget(level: str, facts: Mapping[str, Any]) -> int:
    """The level in tokens, for a model that takes those."""
    least, most = facts.get("budget") or (None, None)
    return int(min(max(_BUDGETS[level], least or 0), most or _BUDGETS["max"]))
