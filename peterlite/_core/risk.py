"""How much is at stake in one tool call."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Risk:
    """`level` runs from 0 (reads only) to 4 (critical); `findings` say why, in plain words."""

    level: int
    categories: frozenset[str] = frozenset()
    findings: tuple[str, ...] = ()
