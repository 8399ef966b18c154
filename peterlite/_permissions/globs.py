"""Path patterns in rules, matched against real, resolved paths."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Callable

from .._system.wildcards import ANYTHING, BELOW, FOLDERS, STAR, matcher

_WILD = re.compile(r"[*?\[]")
_PIECES = re.compile(r"\*\*/|/\*\*$|\*\*|\*|\?|\[!?[\w.-]+\]|.", re.DOTALL)
_MEANINGS = {"**/": FOLDERS, "/**": BELOW, "**": ANYTHING, "*": STAR, "?": "[^/]"}
_FLAGS = re.IGNORECASE if sys.platform in ("win32", "darwin") else 0


def matches(pattern: str, path: str, project: str, *, strict: bool, whole_tree: bool) -> bool:
    """Whether `path`, or a folder above it, fits.

    A `strict` rule, one that denies or asks, reaches further: a pattern tied to no folder holds
    outside the project too, and with `whole_tree` so does a folder above what the pattern names.
    """
    pattern, path = _slashed(os.path.expanduser(pattern)), _slashed(path)
    if "/" not in pattern.rstrip("/") and pattern not in (".", ".."):
        if strict and matches(f"./{pattern}", path, project, strict=True, whole_tree=whole_tree):
            return True
        pattern = f"**/{pattern}"
    parts = pattern.rstrip("/").split("/")
    fixed = next((place for place, part in enumerate(parts) if _WILD.search(part)), len(parts))
    rest = "/".join(parts[fixed:])
    if strict and pattern.startswith("**"):
        return bool(_matcher(rest)(path))
    written = os.path.join(project, "/".join(parts[:fixed]) + "/" if fixed else "")
    # The folder may be a link: what it leads to is covered, and so is the link itself.
    for base in {os.path.realpath(written), os.path.normpath(written)}:
        base = _slashed(base).rstrip("/")
        if strict and whole_tree and _matcher("", path.rstrip("/"))(base):
            return True
        if _matcher(f"/{rest}" if rest else "", base)(path):
            return True
    return False


def escaped(path: str) -> str:
    """A pattern for this path, in which no character is a wildcard or ends the rule."""
    return re.sub(r"[*\[\]()]", "?", _slashed(path))


@functools.lru_cache(maxsize=512)
def _matcher(pattern: str, base: str = "") -> Callable[[str], object]:
    pieces = (
        _MEANINGS.get(piece) or (re.escape(piece) if len(piece) == 1 else _one_of(piece))
        for piece in _PIECES.findall(re.sub(r"(\*\*/)+|(\*\*)\*+", r"\1\2", pattern))
    )
    return matcher([re.escape(base), *pieces, BELOW], _FLAGS)


def _one_of(piece: str) -> str:
    try:
        return re.compile(piece.replace("[!", "[^/").replace("--", "-")).pattern
    except re.error:  # a range that runs backwards
        return re.escape(piece)


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")
