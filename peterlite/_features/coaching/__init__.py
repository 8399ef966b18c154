"""Harnesses: `tailor` makes one from parts, and `coach` improves one by trying a task."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .parts import Coaching, Never, Require, Review, Rules
from .tailoring import tailor

__all__ = ["Coaching", "Never", "Require", "Review", "Rules", "coach", "tailor"]

if TYPE_CHECKING:
    from .call import coach
else:

    def __getattr__(name: str) -> object:
        if name != "coach":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .call import coach

        return coach
