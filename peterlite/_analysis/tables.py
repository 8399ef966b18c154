"""The tables of known calls, and the rules that add to them."""

from __future__ import annotations

from .._core.extensions import Spec


class RiskRule(Spec):
    def __init__(self, function: str, level: int, *, category: str | None = None) -> None:
        self.function, self.level, self.category = function, level, category
