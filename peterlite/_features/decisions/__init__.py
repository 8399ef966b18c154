"""Typed decisions with probabilities."""

from .answers import Decision
from .deciding import decide
from .many import Decisions

__all__ = ["Decision", "Decisions", "decide"]
