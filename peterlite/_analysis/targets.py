"""Find the files that a word of a shell command stands for.

The guard cannot see into a child process, so a target that cannot be found counts as any file.
"""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase

from .._core.risk import Effect
from .paths import Action, PathContext, named_effect, resolve
from .words import COMPUTED

# The path "*" stands for any file. Every rule that denies or asks about the action covers it.
ANY_TARGET: dict[Action, Effect] = {
    "read": Effect(0, "read", "reads files that cannot be known beforehand", path="*"),
    "write": Effect(3, "file_write", "writes files that cannot be known beforehand", path="*"),
    "delete": Effect(
        4,
        "file_delete",
        "deletes files that cannot be known beforehand, and could be anywhere",
        path="*",
        alarm="delete_outside",
    ),
}
_TOO_MANY_READS = Effect(3, "secret", "reads too many files to check", path="*", secret="*")
_WILDCARD = re.compile(r"[*?\[]")
_OTHER_HOME = re.compile(r"~[\w+-][\w.-]*(/|$)")  # ~name, ~+ and ~-
_MOST_MATCHES = 2000
_MOST_LISTED = 200_000  # names, for all the globs of one command
_MOST_NAMED = 50  # matches of one glob that get a finding of their own


class TooManyFilesError(Exception):
    """A glob matches, or has to search, more files than are checked."""


class Targets:
    """Expands the words of one command, within one budget."""

    def __init__(self) -> None:
        self._listed = 0

    def effects(self, action: Action, word: str, scene: PathContext) -> list[Effect]:
        """Return the effects of doing `action` to the files that `word` names."""
        if COMPUTED in word or _OTHER_HOME.match(word):
            return [ANY_TARGET[action]]
        fixed = _WILDCARD.split(word)[0]
        if fixed == word:
            return [named_effect(action, word, scene)]
        folder, start = os.path.split(fixed)
        if action == "delete" and word[len(fixed) :] in ("*", "**/*") and start in ("", "."):
            return [named_effect(action, os.path.join(folder or ".", ""), scene)]  # all in it
        written = named_effect(action, word, scene)
        if action == "read" and "**" in word:
            return [written, named_effect(action, os.path.join(folder, "**"), scene)]
        try:
            paths = self._matches(resolve(folder or ".", scene), start + word[len(fixed) :])
        except TooManyFilesError:
            return [written, _TOO_MANY_READS if action == "read" else ANY_TARGET[action]]
        found = [named_effect(action, path, scene) for path in paths]
        for index, effect in enumerate(found[_MOST_NAMED:], _MOST_NAMED):
            if (effect.level, effect.alarm) == (written.level, written.alarm):
                found[index] = effect._replace(text=written.text)
        return [*found, written]

    def _matches(self, folder: str, pattern: str) -> list[str]:
        """Return a glob's matches in any letter case. After `**`, hidden names match too."""
        found, parts = [folder], pattern.split("/")
        for part in parts:
            if part == "**":
                for parent in found:  # which grows as it is read
                    entries = self._entries(parent)
                    found += [one.path for one in entries if one.is_dir(follow_symlinks=False)]
            elif _WILDCARD.search(part) or "**" in parts:
                sees_hidden = part.startswith(".") or "**" in parts
                found = [
                    entry.path
                    for parent in found
                    for entry in self._entries(parent)
                    if _fits(entry.name, part) and (sees_hidden or entry.name[0] != ".")
                ]
            else:
                found = [os.path.join(parent, part) for parent in found]
        if len(found) > _MOST_MATCHES:
            raise TooManyFilesError
        return sorted(found)

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        if self._listed > _MOST_LISTED:
            raise TooManyFilesError
        try:
            entries = list(os.scandir(folder))
        except OSError:
            return []
        self._listed += len(entries)
        return entries


def _fits(name: str, pattern: str) -> bool:
    """Match a name to a glob. Brackets match any character: fnmatch and shells differ on them."""
    pattern = re.sub(r"\[[!^]?\]?(\[:\w+:\]|[^][])*\]", "?", pattern)
    return fnmatchcase(name.lower(), pattern.lower())
