"""Which files git would leave out, without needing git."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..._system import files
from ..._system.wildcards import FOLDERS, SOMETHING, STAR, matcher

_LONGEST = 1000  # characters of a line, which can take quadratic time to read
_PART = re.compile(r"(?<![^/])\*\*+(?:/|$)|\*+|\[[!^]?\]?[^]/]*\]|\\.|.", re.DOTALL)


class Pattern(NamedTuple):
    """One line of a .gitignore file."""

    folder: str  # of its file, with a separator at the end
    matches: Callable[[str], object]
    negated: bool
    folders_only: bool


def compiled(glob: str) -> Callable[[str], object]:
    """Return a matcher of relative paths. With no slash, a glob matches at any depth."""
    anywhere = "" if "/" in glob else FOLDERS
    return matcher([anywhere, *map(_translated, _PART.finditer(glob.removeprefix("/")))])


def _translated(found: re.Match[str]) -> str:
    """Translate one part of a glob to a piece for `wildcards.matcher`."""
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


def patterns_of(folder: str, name: str = ".gitignore") -> Iterator[Pattern]:
    """Yield the patterns in a folder's ignore file."""
    try:
        data = files.read_regular(os.path.join(folder, name))
    except OSError:
        return
    for line in data.decode("utf-8-sig", "surrogateescape").splitlines():
        if len(line) > _LONGEST:
            continue
        line = re.sub(r"(?<!\\) +$", "", line)
        if line and not line.startswith("#"):
            try:
                matches = compiled(line.removeprefix("!").removesuffix("/"))
            except re.error:  # git, too, lets a broken pattern match nothing
                continue
            yield Pattern(os.path.join(folder, ""), matches, line[0] == "!", line[-1] == "/")


def inherited(folder: str, project: str) -> list[Pattern]:
    """List the patterns from above `folder`, up to the top of its repository or project."""
    above = [folder]
    while not os.path.exists(os.path.join(above[-1], ".git")):
        if os.path.dirname(above[-1]) == above[-1]:
            above = above[: above.index(project) + 1] if project in above else [folder]
            break
        above.append(os.path.dirname(above[-1]))
    excluded = patterns_of(above[-1], os.path.join(".git", "info", "exclude"))
    return [*excluded, *(found for one in reversed(above[1:]) for found in patterns_of(one))]


def is_ignored(path: str, is_folder: bool, patterns: list[Pattern]) -> bool:
    """Tell whether the patterns ignore a path. The last one that matches decides."""
    for pattern in reversed(patterns):
        relative = path[len(pattern.folder) :].replace(os.sep, "/")
        if (is_folder or not pattern.folders_only) and pattern.matches(relative):
            return not pattern.negated
    return False


def ignores_all(folder: str, patterns: list[Pattern]) -> bool:
    """Tell whether git ignores `folder`, a folder above it, or a file of any name in it."""
    if is_ignored(os.path.join(folder, "\0"), False, [*patterns, *patterns_of(folder)]):
        return True
    for place in map(str, (folder, *Path(folder).parents)):
        above = [pattern for pattern in patterns if place.startswith(pattern.folder)]
        if is_ignored(place, True, above):
            return True
    return False
