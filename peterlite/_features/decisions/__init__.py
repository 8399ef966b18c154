"""Ask one question about many inputs: `decide` gives probabilities, and `extract` typed values."""

from .answers import Decision, Decisions
from .deciding import decide
from .extraction import Extractions, extract

__all__ = ["Decision", "Decisions", "Extractions", "decide", "extract"]
