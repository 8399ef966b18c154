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
_IGNORES_CASE = sys.platform in ("win32", "darwin")
_MOST_SEARCHED = 20_000  # names below a folder, after which it counts as holding a match


def matches(pattern: str, path: str, project: str, *, strict: bool, whole_tree: bool) -> bool:
    """Tell whether `path`, or a folder above it, fits the pattern.

    A `strict` rule, one that denies or asks, reaches further: it ignores letter case, a pattern
    tied to no folder holds outside the project too, and with `whole_tree` a folder fits if
    something in it does.
    """
    pattern, path = _slashed(os.path.expanduser(pattern)), _slashed(path)
    for reading in _readings(pattern) if strict else [_anywhere(pattern)]:
        base, rest = _split(reading)
        if strict and reading.startswith("**"):
            bases, tail = {""}, rest
        else:
            # The folder may be a link: what it leads to is covered, and so is the link itself.
            written = os.path.join(project, base)
            places = (os.path.realpath(written), os.path.normpath(written))
            bases, tail = {_slashed(one).rstrip("/") for one in places}, f"/{rest}" if rest else ""
        for base in bases:
            fits = _matcher(tail, base, strict)
            if fits(path):
                return True
            if strict and whole_tree:
                if _matcher("", path.rstrip("/"), strict)(base):
                    return True
                if _matcher("", base, strict)(path) and _holds(path, fits):
                    return True
    return False


def escaped(path: str) -> str:
    """Return a pattern for this path, in which no character has a special meaning."""
    return re.sub(r"""[][*(){},;|\\"'`]""", "?", _slashed(path))


def _readings(pattern: str) -> list[str]:
    """List all that the pattern may have been meant to say."""
    found = [pattern, re.sub(r"[][]", "?", pattern), re.sub(r" */ *", "/", pattern)]
    words = [word for word in pattern.split() if word not in ("and", "or")]
    if all(re.search(r"\w", word) and re.search(r"[/*.]", word) for word in words):
        found += words  # a list with only spaces between its paths
    if re.fullmatch(r"\.(?!env$|git$)\w{1,7}", pattern):
        found.append(f"*{pattern}")  # .csv
    if pattern.startswith("/") and not os.path.exists("/" + pattern.split("/")[1]):
        found.append(f".{pattern}")  # as in .gitignore
    found += [f"./{one}" for one in found if "/" not in one.rstrip("/")]
    return [_anywhere(one) for one in dict.fromkeys(found)]


def _anywhere(pattern: str) -> str:
    """Make a pattern with no folder in it fit at any depth."""
    is_bare = "/" not in pattern.rstrip("/") and pattern not in (".", "..", "/")
    return f"**/{pattern}" if is_bare else pattern


def _split(pattern: str) -> tuple[str, str]:
    """Split a pattern into the folders before its first wildcard, and the rest."""
    parts = pattern.rstrip("/").split("/")
    fixed = next((place for place, part in enumerate(parts) if _WILD.search(part)), len(parts))
    return "".join(f"{part}/" for part in parts[:fixed]), "/".join(parts[fixed:])


def _holds(folder: str, fits: Callable[[str], object]) -> bool:
    searched = 0
    for parent, folders, files in os.walk(folder) if not os.path.islink(folder) else ():
        searched += len(folders) + len(files)
        paths = (_slashed(os.path.join(parent, name)) for name in (*folders, *files))
        if searched > _MOST_SEARCHED or any(map(fits, paths)):
            return True
    return False


@functools.lru_cache(maxsize=512)
def _matcher(pattern: str, base: str, strict: bool) -> Callable[[str], object]:
    pieces = (
        _MEANINGS.get(piece) or (re.escape(piece) if len(piece) == 1 else _one_of(piece))
        for piece in _PIECES.findall(re.sub(r"(\*\*/)+|(\*\*)\*+", r"\1\2", pattern))
    )
    flags = re.IGNORECASE if strict or _IGNORES_CASE else 0
    return matcher([re.escape(base), *pieces, BELOW], flags)


def _one_of(piece: str) -> str:
    try:
        return re.compile(piece.replace("[!", "[^/").replace("--", "-")).pattern
    except re.error:  # a range that runs backwards
        return re.escape(piece)


def _slashed(path: str) -> str:
    return path.replace(os.sep, "/")
