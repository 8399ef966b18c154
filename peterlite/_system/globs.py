"""Match paths to globs, in a time that many stars cannot blow up."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from .._core.errors import UsageError

STAR, FOLDERS, ANYTHING, SOMETHING, BELOW = "[^/]*", "(?:.*/)?", ".*", ".+", "(?:/.*)?"
_STRETCHING = (STAR, FOLDERS, ANYTHING, SOMETHING, BELOW)
_FEW = 3  # each stretching piece multiplies the ways that one expression may have to try
_MOST_GLOBS = 1000
_PART = re.compile(r"(?<![^/])\*\*+(?:/|$)|\*+|\[[!^]?\]?[^]/]*\]|\\.|.", re.DOTALL)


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


def compile_glob(glob: str) -> Callable[[str], object]:
    """Return a matcher of relative paths. With no slash, a glob matches at any depth."""
    anywhere = "" if "/" in glob else FOLDERS
    return matcher([anywhere, *map(_translated, _PART.finditer(glob.removeprefix("/")))])


def _translated(found: re.Match[str]) -> str:
    """Translate one part of a glob to a piece for `matcher`."""
    part = found[0]
    if part.startswith("*"):
        is_whole = len(part) > 1 and found.string[: found.start()][-1:] in ("", "/")
        if part.endswith("/"):
            return FOLDERS
        return SOMETHING if is_whole and found.end() == len(found.string) else STAR
    if len(part) > 2:
        negation = "^" if part[1] in "!^" else ""
        members = part[1:-1][len(negation) :]
        ranges = "-".join(map(re.escape, members.split("-")))
        return f"(?!/)[{negation}{ranges}]"
    return "[^/]" if part == "?" else re.escape(part[-1])


def without_braces(glob: str, most: int = _MOST_GLOBS) -> list[str]:
    """Expand a glob such as `*.{py,R}` into one glob for each choice."""
    pending = [glob]
    done: list[str] = []
    while pending:
        glob = pending.pop()
        if braces := re.search(r"\{([^{},]*,[^{}]*)\}", glob):
            before, after = glob[: braces.start()], glob[braces.end() :]
            pending += [before + choice.strip() + after for choice in braces[1].split(",")]
        else:
            done.append(glob)
        if len(pending) + len(done) > most:
            raise UsageError(f"The braces stand for over {most:,} globs. Use * or [abc].")
    return done
