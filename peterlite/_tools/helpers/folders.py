"""`peter.grep`, `find` and `ls`. They pass over what git ignores and what may not be read."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from ..._analysis.paths import file_effect, inside
from ..._core.errors import UsageError
from ..._system import places
from ..._system.secrets import redact
from .. import files, gated
from . import ignoring
from .calling import count, on_path, place, text, through_gate
from .notes import note

T = TypeVar("T")
_MOST_GLOBS = 1000
MAX_LINE = 300  # characters of a line that matches


def grep(
    pattern: str, path: object, glob: str, any_case: bool, literal: bool, ignored: bool, limit: int
) -> list[tuple[str, int, str]]:
    pattern = text("pattern", pattern)
    return through_gate(
        _grep,
        on_path("read"),
        "grep",
        pattern="(?i)" * bool(any_case) + (re.escape(pattern) if literal else pattern),
        path=place("path", path),
        glob=place("glob", glob),
        ignored=bool(ignored),
        limit=count("limit", limit),
    )


def find(glob: str, path: object, ignored: bool, limit: int) -> list[str]:
    more = {"glob": place("glob", glob), "ignored": bool(ignored), "limit": count("limit", limit)}
    return through_gate(_find, on_path("read"), "find", path=place("path", path), **more)


def ls(path: object, ignored: bool, limit: int) -> list[str]:
    more = {"ignored": bool(ignored), "limit": count("limit", limit)}
    return through_gate(_ls, on_path("read"), "ls", path=place("path", path), **more)


def _grep(
    pattern: str, path: str, glob: str, ignored: bool, limit: int
) -> list[tuple[str, int, str]]:
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"The pattern is wrong: {error}. For plain text, pass literal=True."
        ) from None
    if os.path.isfile(os.path.expanduser(path)):
        return _first(limit, _matches(regex, path))
    walk = _Walk(path, ignored)

    def everywhere() -> Iterator[tuple[str, int, str]]:
        for shown, file in walk.files(_matcher(glob)):
            if walk.may_open(file):
                try:
                    yield from _matches(regex, shown)
                except (OSError, UsageError):  # not text, or not ours to read
                    continue

    return walk.reported(_first(limit, everywhere()))


def _matches(regex: re.Pattern[str], path: str) -> Iterator[tuple[str, int, str]]:
    is_agents = gated.current() is not None
    with files.open_text(path, "replace") as file:
        for number, line in enumerate(files.lines_of(file), 1):
            found = regex.search(line := line.rstrip("\n"))
            if found and is_agents:  # before cutting, which could split a secret
                found = regex.search(line := redact(line))
            if found:
                start = max(0, min(found.start() - MAX_LINE // 3, len(line) - MAX_LINE))
                more = "..." * (start + MAX_LINE < len(line))
                yield path, number, "..." * bool(start) + line[start : start + MAX_LINE] + more


def _find(glob: str, path: str, ignored: bool, limit: int) -> list[str]:
    walk = _Walk(path, ignored)
    return walk.reported(_first(limit, (shown for shown, _ in walk.files(_matcher(glob)))))


def _ls(path: str, ignored: bool, limit: int) -> list[str]:
    walk = _Walk(path, ignored)
    entries, _ = walk.entries(walk.top, walk.patterns)
    names = (e.name + "/" * os.path.isdir(e) for e in entries if walk.may_name(e.path))
    return walk.reported(_first(limit, names))


def _first(limit: int, found: Iterable[T]) -> list[T]:
    kept = list(islice(found, limit + 1))
    if len(kept) > limit:
        note(f"These are only the first {limit:,}. Narrow the search, or raise limit=.")
    return kept[:limit]


def _matcher(glob: str) -> Callable[[str], object]:
    either = [_one_matcher(one) for one in _without_braces(glob)]
    return either[0] if len(either) == 1 else lambda path: any(one(path) for one in either)


def _without_braces(glob: str) -> list[str]:
    pending, done = [glob], list[str]()
    while pending:
        if braces := re.search(r"\{([^{},]*,[^{}]*)\}", glob := pending.pop()):
            before, after = glob[: braces.start()], glob[braces.end() :]
            pending += [before + choice + after for choice in braces[1].split(",")]
        else:
            done.append(glob)
        if len(pending) + len(done) > _MOST_GLOBS:
            raise UsageError(f"The braces stand for over {_MOST_GLOBS:,} globs. Use * or [abc].")
    return done


def _one_matcher(glob: str) -> Callable[[str], object]:
    if os.path.isabs(glob) or glob.startswith(("~", "../")):
        raise UsageError("A glob is relative. Give the folder apart: peter.find('*.csv', folder).")
    glob += "**" * glob.endswith("/")  # a folder stands for all that is in it
    try:
        return ignoring.compiled(glob[1:] if glob.startswith("./") else glob)
    except re.error as error:
        raise UsageError(f"The glob {glob!r} is wrong: {error}.") from None


class _Walk:
    """In order of name. Links to folders are not followed."""

    def __init__(self, path: str, ignored: bool) -> None:
        self.top = os.path.realpath(os.path.expanduser(path))
        os.scandir(os.path.expanduser(path)).close()  # for its error
        self._prefix = "" if path == "." else os.path.join(path, "").replace(os.sep, "/")
        self._ignored, self._site, self._withheld = ignored, gated.current(), 0
        self.patterns = [] if ignored else ignoring.inherited(self.top, str(places.project_root()))

    def entries(
        self, folder: str, patterns: list[ignoring.Pattern]
    ) -> tuple[list[os.DirEntry[str]], list[ignoring.Pattern]]:
        try:
            with os.scandir(folder) as scan:
                found = sorted(scan, key=lambda entry: entry.name)
        except OSError:
            return [], patterns
        if self._ignored:
            return found, patterns
        patterns = [*patterns, *ignoring.patterns_of(folder)]
        return [
            entry
            for entry in found
            if entry.name != ".git"
            and not ignoring.is_ignored(entry.path, entry.is_dir(follow_symlinks=False), patterns)
        ], patterns

    def files(self, matches: Callable[[str], object]) -> Iterator[tuple[str, str]]:
        """Each as it is shown, and where it is."""
        start = len(os.path.join(self.top, ""))
        entries, patterns = self.entries(self.top, self.patterns)
        pending = [(entry, patterns) for entry in reversed(entries)]
        while pending:
            entry, patterns = pending.pop()
            relative = entry.path[start:].replace(os.sep, "/")
            if entry.is_dir(follow_symlinks=False):
                entries, patterns = self.entries(entry.path, patterns)
                pending += [(inner, patterns) for inner in reversed(entries)]
            elif matches(relative) and os.path.isfile(entry) and self.may_name(entry.path):
                yield self._prefix + relative, entry.path

    def may_name(self, path: str) -> bool:
        site = self._site
        if site is None:
            return True
        both = {path, os.path.realpath(path)} if os.path.islink(path) else {path}
        return self._counted(all(site.lets(file_effect("read", p, site.scene)) for p in both))

    def may_open(self, path: str) -> bool:
        """Consent to search a folder covers neither its secrets nor what its links lead out to."""
        if self._site is None:
            return True
        real, scene = os.path.realpath(path), self._site.scene
        if any(file_effect("read", one, scene).secret for one in {path, real}):
            return self._counted(False)
        return self._counted(inside(real, self.top) or inside(real, scene.project))

    def _counted(self, is_allowed: bool) -> bool:
        self._withheld += not is_allowed
        return is_allowed

    def reported(self, found: T) -> T:
        if self._withheld:
            note(f"Files left out, because they are protected: {self._withheld:,}.")
        return found
