"""Match a glob that has been translated to regular expressions, however many stars it has."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

STAR, FOLDERS, ANYTHING, SOMETHING, BELOW = "[^/]*", "(?:.*/)?", ".*", ".+", "(?:/.*)?"
_STRETCHING = (STAR, FOLDERS, ANYTHING, SOMETHING, BELOW)
_FEW = 3  # each stretching piece multiplies the ways that one expression may have to try


def matcher(pieces: Sequence[str], flags: int = 0) -> Callable[[str], object]:
    """Return a matcher for a glob given as regular expressions, which many stars cannot stall.

    Each piece is one of the constants above, or matches in only one way. May raise `re.error`.
    """
    flags |= re.DOTALL
    if sum(piece in _STRETCHING for piece in pieces) <= _FEW:
        return re.compile("".join(pieces), flags).fullmatch
    compiled = [re.compile(piece, flags) for piece in pieces]

    def matches(text: str) -> bool:
        reached = {0}
        for piece in compiled:
            reached = _ends(piece, text, reached)
        return len(text) in reached

    return matches


def _ends(piece: re.Pattern[str], text: str, starts: set[int]) -> set[int]:
    ends: set[int] = set()
    for start in starts:
        if longest := piece.match(text, start):
            untried = set(range(start, longest.end() + 1)) - ends
            ends.update(end for end in untried if piece.fullmatch(text, start, end))
    return ends
