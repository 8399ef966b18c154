"""The file helpers: `peter.read`, `write`, `edit`, `grep`, `find` and `ls`.

Searches follow .gitignore without needing git, and say what they left out and why.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..._analysis.paths import PathContext, file_effect, inside
from ..._core.errors import UsageError
from ..._core.risk import Effect
from ..._system import files, places
from ..._system.files import NotTextError
from ..._system.globs import compile_glob, without_braces
from ..._workspace.changes import some
from .. import basic, gated
from ..gated import (
    checked_count,
    checked_path,
    checked_text,
    encoding_keyword,
    note,
    on_path,
    through_gate,
)

MAX_CHARACTERS = 20_000_000


def read(path: object, offset: int, limit: int | None, encoding: str | None) -> str:
    """Do the work of `peter.read`."""
    lines = {
        "offset": checked_count("offset", offset),
        "limit": None if limit is None else checked_count("limit", limit),
        **encoding_keyword(encoding),
    }
    return through_gate(_read, on_path("read"), "read", path=checked_path("path", path), **lines)


def write(path: object, content: str, encoding: str | None) -> None:
    """Do the work of `peter.write`."""
    arguments = {"path": checked_path("path", path), "content": checked_text("content", content)}
    through_gate(basic.write, on_path("write"), "write", **arguments, **encoding_keyword(encoding))


def edit(path: object, old: str, new: str, encoding: str | None) -> None:
    """Do the work of `peter.edit`."""
    if not (old := checked_text("old", old)):
        raise UsageError("`old` is empty. Give the text to replace, or use peter.write.")
    arguments = {"path": checked_path("path", path), "old": old, "new": checked_text("new", new)}
    through_gate(
        basic.edit, on_path("write", "read"), "edit", **arguments, **encoding_keyword(encoding)
    )


def _read(path: str, offset: int, limit: int | None, encoding: str | None = None) -> str:
    """Return all that was asked for, or raise. A text cut short might be written back."""
    parts, room = [], MAX_CHARACTERS
    with basic.open_text(path, encoding) as file:
        for _ in islice(basic.lines_of(file), offset - 1):
            pass
        for line in islice(iter(lambda: file.readline(room + 1), ""), limit):
            parts.append(line)
            if (room := room - len(line)) < 0:
                raise UsageError(
                    f"That is over {MAX_CHARACTERS:,} characters of {path}. "
                    "Read a part with offset= and limit=, or use open()."
                )
    return "".join(parts)


_LONGEST_PATTERN = 1000  # characters of a line, which can take quadratic time to read


class IgnorePattern(NamedTuple):
    """One line of a .gitignore file."""

    folder: str  # of its file, with a separator at the end
    matches: Callable[[str], object]
    negated: bool
    folders_only: bool


def patterns_of(folder: str, name: str = ".gitignore") -> Iterator[IgnorePattern]:
    """Yield the patterns in a folder's ignore file."""
    try:
        data = files.read_regular(os.path.join(folder, name))
    except OSError:
        return
    for line in data.decode("utf-8-sig", "surrogateescape").splitlines():
        if len(line) > _LONGEST_PATTERN:
            continue
        line = re.sub(r"(?<!\\) +$", "", line)
        if line and not line.startswith("#"):
            try:
                matches = compile_glob(line.removeprefix("!").removesuffix("/"))
            except re.error:  # git, too, lets a broken pattern match nothing
                continue
            yield IgnorePattern(os.path.join(folder, ""), matches, line[0] == "!", line[-1] == "/")


def inherited_patterns(folder: str, project: str) -> list[IgnorePattern]:
    """List the patterns from above `folder`, up to the top of its repository or project."""
    above = [folder]
    while not os.path.exists(os.path.join(above[-1], ".git")):
        if os.path.dirname(above[-1]) == above[-1]:
            above = above[: above.index(project) + 1] if project in above else [folder]
            break
        above.append(os.path.dirname(above[-1]))
    excluded = patterns_of(above[-1], os.path.join(".git", "info", "exclude"))
    return [*excluded, *(found for one in reversed(above[1:]) for found in patterns_of(one))]


def is_ignored(path: str, is_folder: bool, patterns: list[IgnorePattern]) -> bool:
    """Tell whether the patterns ignore a path. The last one that matches decides."""
    for pattern in reversed(patterns):
        relative = path[len(pattern.folder) :].replace(os.sep, "/")
        if (is_folder or not pattern.folders_only) and pattern.matches(relative):
            return not pattern.negated
    return False


def ignores_all(folder: str, patterns: list[IgnorePattern]) -> bool:
    """Tell whether git ignores `folder`, a folder above it, or a file of any name in it."""
    if is_ignored(os.path.join(folder, "\0"), False, [*patterns, *patterns_of(folder)]):
        return True
    for place in map(str, (folder, *Path(folder).parents)):
        above = [pattern for pattern in patterns if place.startswith(pattern.folder)]
        if is_ignored(place, True, above):
            return True
    return False


T = TypeVar("T")
_Patterns = list[IgnorePattern] | None  # None where no ignore file counts
MAX_LINE = 300  # characters of a line that matches
_IGNORED = "Left out, because git ignores them (ignored=True includes them)"
_BINARY = "Not searched, because they are binary or UTF-16"
_UNDECODED = (
    "Not searched in full, because they are in another encoding (search each with encoding=)"
)
_UNREADABLE = "Left out, because they cannot be read"
_LINKED = "Links to folders, which are searched only when named"
_TOO_LONG = f"Lines of which only the first {basic.LONGEST_LINE:,} characters were searched"
_CUT = f"Matching lines that were cut to {MAX_LINE} characters"


def grep(
    pattern: str,
    path: object,
    glob: str,
    any_case: bool,
    literal: bool,
    ignored: bool,
    limit: int,
    encoding: str | None,
) -> list[tuple[str, int, str]]:
    """Do the work of `peter.grep`."""
    pattern = checked_text("pattern", pattern)
    if literal:
        pattern = re.escape(pattern)
    return through_gate(
        _grep,
        _search_effects,
        "grep",
        pattern=f"(?i){pattern}" if any_case else pattern,
        path=checked_path("path", path),
        glob=checked_path("glob", glob),
        ignored=bool(ignored),
        limit=checked_count("limit", limit),
        **encoding_keyword(encoding),
    )


def find(glob: str, path: object, ignored: bool, limit: int) -> list[str]:
    """Do the work of `peter.find`."""
    more = {
        "glob": checked_path("glob", glob),
        "ignored": bool(ignored),
        "limit": checked_count("limit", limit),
    }
    return through_gate(_find, _search_effects, "find", path=checked_path("path", path), **more)


def ls(path: object, ignored: bool, limit: int) -> list[str]:
    """Do the work of `peter.ls`."""
    more = {"ignored": bool(ignored), "limit": checked_count("limit", limit)}
    return through_gate(_ls, on_path("read"), "ls", path=checked_path("path", path), **more)


def _search_effects(path_context: PathContext, path: str, glob: str, **_: object) -> list[Effect]:
    """List a search's reads: of its path, and of the linked folders that its glob names."""
    folders = [path, *_linked_folders(os.path.expanduser(path), glob)]
    return [effect for folder in folders for effect in on_path("read")(path_context, folder)]


def _linked_folders(top: str, glob: str) -> list[str]:
    """List the links among the folders that a glob names, and those on the way to them."""
    named = (_folder_named(f"{one}/").rstrip("/") for one in without_braces(glob))
    steps = {
        str(top / step) for one in named for step in (Path(one), *Path(one).parents) if step.name
    }
    return sorted(one for one in steps if os.path.islink(one) and os.path.isdir(one))


def _grep(
    pattern: str, path: str, glob: str, ignored: bool, limit: int, encoding: str | None = None
) -> list[tuple[str, int, str]]:
    try:
        regex = re.compile(pattern)
    except re.error as error:
        raise UsageError(
            f"The pattern is wrong: {error}. For plain text, pass literal=True."
        ) from None
    skipped = _Skipped()
    if os.path.isfile(os.path.expanduser(path)):
        return skipped.reported(_first(limit, _matches(regex, path, encoding, skipped)))
    walk = _Walk(path, ignored, skipped)

    def everywhere() -> Iterator[tuple[str, int, str]]:
        has_files = False
        for shown, file in walk.files(glob):
            has_files = True
            if not walk.may_open(file):
                continue
            try:
                yield from _matches(regex, shown, encoding, skipped)
            except NotTextError as error:
                skipped.add(_BINARY if error.is_binary else _UNDECODED, shown)
            except OSError:
                skipped.add(_UNREADABLE, shown)
        if not has_files and glob != "*":
            note(f"No file was searched, because the glob {glob!r} matches none.")

    return skipped.reported(_first(limit, everywhere()))


def _matches(
    regex: re.Pattern[str], path: str, encoding: str | None, skipped: _Skipped
) -> Iterator[tuple[str, int, str]]:
    is_agents = gated.current() is not None
    earlier = basic.EarlierLines()
    with basic.open_text(path, encoding) as file:
        for number, whole in enumerate(basic.lines_of(file), 1):
            line = whole.rstrip("\n")
            if len(line) >= basic.LONGEST_LINE:
                skipped.add(_TOO_LONG, f"{path}:{number}")
            if found := regex.search(line):
                if is_agents:  # before cutting, which could split a secret
                    line = earlier.redact(line)
                    found = regex.search(line) or found
                if len(line) > MAX_LINE:
                    skipped.add(_CUT, f"{path}:{number}")
                    line = _around(line, found.start())
                yield path, number, line
            earlier.add(whole)


def _around(line: str, position: int) -> str:
    """Cut a long line to the part around a position."""
    start = max(0, min(position - MAX_LINE // 3, len(line) - MAX_LINE))
    before = "..." if start else ""
    after = "..." if start + MAX_LINE < len(line) else ""
    return before + line[start : start + MAX_LINE] + after


def _find(glob: str, path: str, ignored: bool, limit: int) -> list[str]:
    skipped = _Skipped()
    found = _first(limit, (shown for shown, _ in _Walk(path, ignored, skipped).files(glob)))
    if not found and re.search(r"[,;|\\]", re.sub(r"\{.*\}", "", glob)):
        note("No file matches. In a glob, write / between folders, and *.{csv,xlsx} for several.")
    return skipped.reported(found)


def _ls(path: str, ignored: bool, limit: int) -> list[str]:
    skipped = _Skipped()
    return skipped.reported(_first(limit, _Walk(path, ignored, skipped).names()))


def _first(limit: int, found: Iterable[T]) -> list[T]:
    kept = list(islice(found, limit + 1))
    if len(kept) > limit:
        note(f"These are only the first {limit:,}. Narrow the search, or raise limit=.")
    return kept[:limit]


def _matcher(glob: str) -> Callable[[str], object]:
    if os.path.isabs(glob) or glob.startswith(("~", "../")):
        raise UsageError("A glob is relative. Give the folder apart: peter.find('*.csv', folder).")
    if glob.endswith("/"):  # a folder stands for all that is in it
        glob += "**"
    try:
        return compile_glob(glob[1:] if glob.startswith("./") else glob)
    except re.error as error:
        raise UsageError(f"The glob {glob!r} is wrong: {error}.") from None


class _Skipped:
    """What one search left out, by reason."""

    def __init__(self) -> None:
        self.protected = 0  # only counted, since even a name can be protected
        self._paths: dict[str, list[str]] = {}

    def add(self, reason: str, path: str) -> None:
        """Note that a path was left out."""
        self._paths.setdefault(reason, []).append(path)

    def reported(self, found: T) -> T:
        """Note what was left out, and return `found`."""
        for reason, paths in self._paths.items():
            note(f"{reason}: {some(paths)}.")
        if self.protected:
            note(f"Files left out, because they are protected: {self.protected:,}.")
        return found


class _Walk:
    """Goes through a folder in order of name. A link to a folder is followed only if it is named.

    A folder is named if it is the path, or starts the glob. Its files count even if git ignores
    them, and if git ignores the folder itself, it is searched whole.
    """

    def __init__(self, path: str, ignored: bool, skipped: _Skipped) -> None:
        self._top = os.path.realpath(os.path.expanduser(path))
        self._approved = [self._top]  # and where the links that are followed lead
        os.scandir(os.path.expanduser(path)).close()  # for its error
        self._prefix = "" if path == "." else os.path.join(path, "").replace(os.sep, "/")
        self._tool_context, self._skipped, self._with_git = gated.current(), skipped, ignored
        project = str(places.project_root())
        patterns = inherited_patterns(self._top, project)
        takes_all = ignored or (self._top != project and ignores_all(self._top, patterns))
        self._patterns = None if takes_all else patterns
        self._is_named = path != "." and self._top != project

    def names(self) -> Iterator[str]:
        """Yield the names in the folder itself."""
        for entry, patterns in self._entries(self._top, self._patterns):
            if _is_ignored(entry, patterns) and not (self._is_named and entry.is_file()):
                self._skip(_IGNORED, entry.path)
            elif self._may_name(entry.path):
                yield f"{entry.name}/" if os.path.isdir(entry) else entry.name

    def files(self, glob: str) -> Iterator[tuple[str, str]]:
        """Yield the path to show and the full path of each file that matches."""
        globs = without_braces(glob)
        globs += [f"{one}/" for one in globs if self._is_folder(one)]  # for all that is in it
        self._with_git |= any(one.startswith(".git/") for one in globs)
        matchers = [_matcher(one) for one in globs]
        named = [_folder_named(one) for one in globs]
        links = set(map(os.path.normpath, _linked_folders(self._top, glob)))
        self._approved += map(os.path.realpath, links)
        pending = self._entries(self._top, self._patterns)[::-1]
        last = []  # ignored files, whose logs could otherwise use up a search's limit
        while pending:
            entry, patterns = pending.pop()
            relative, is_folder = self._relative(entry.path), os.path.isdir(entry)
            is_named = any(folder.startswith(f"{relative}/") for folder in named)
            if is_folder:
                is_wanted = is_named or relative.startswith(tuple(named))
            else:
                stem, suffix = os.path.splitext(relative)
                spellings = {relative, stem + suffix.lower()}
                is_wanted = any(matches(one) for matches in matchers for one in spellings)
                is_named = self._is_named or relative.startswith(tuple(filter(None, named)))
            if not is_wanted:
                continue
            if _is_ignored(entry, patterns) and not is_named:
                self._skip(_IGNORED, entry.path)
            elif is_folder and entry.is_symlink() and entry.path not in links:
                self._skip(_LINKED, entry.path)
            elif is_folder:
                if is_named and ignores_all(entry.path, patterns or []):
                    patterns = None
                pending += self._entries(entry.path, patterns)[::-1]
            elif not os.path.isfile(entry):
                self._skip(_UNREADABLE, entry.path)
            elif not self._may_name(entry.path):
                continue
            elif _is_ignored(entry, patterns):
                last.append((self._prefix + relative, entry.path))
            else:
                yield self._prefix + relative, entry.path
        yield from last

    def _is_folder(self, glob: str) -> bool:
        return glob[-1:] not in "/" and os.path.isdir(os.path.join(self._top, glob))

    def may_open(self, path: str) -> bool:
        """Tell whether a file may be searched.

        Approval for a folder covers neither its secrets nor what its links lead to outside it.
        """
        if self._tool_context is None:
            return True
        real, path_context = os.path.realpath(path), self._tool_context.path_context
        if any(file_effect("read", one, path_context).secret for one in {path, real}):
            return self._counted(False)
        return self._counted(any(inside(real, x) for x in (*self._approved, path_context.project)))

    def _entries(
        self, folder: str, patterns: _Patterns
    ) -> list[tuple[os.DirEntry[str], _Patterns]]:
        """List a folder's entries, each with the ignore patterns that hold for it."""
        try:
            with os.scandir(folder) as scan:
                found = sorted(scan, key=lambda entry: entry.name)
        except OSError:
            self._skip(_UNREADABLE, folder)
            return []
        if patterns is not None:
            patterns = [*patterns, *patterns_of(folder)]
        return [(entry, patterns) for entry in found if entry.name != ".git" or self._with_git]

    def _relative(self, path: str) -> str:
        return path[len(os.path.join(self._top, "")) :].replace(os.sep, "/")

    def _skip(self, reason: str, path: str) -> None:
        if self._may_name(path):
            shown = self._prefix + self._relative(path)
            self._skipped.add(reason, f"{shown}/" if os.path.isdir(path) else shown)

    def _may_name(self, path: str) -> bool:
        context = self._tool_context
        if context is None:
            return True
        is_linked = len(self._approved) > 1 or os.path.islink(path)
        both = {path, os.path.realpath(path)} if is_linked else {path}
        return self._counted(
            all(context.lets(file_effect("read", p, context.path_context)) for p in both)
        )

    def _counted(self, is_allowed: bool) -> bool:
        """Return `is_allowed`, counting the file as protected if it is false."""
        if not is_allowed:
            self._skipped.protected += 1
        return is_allowed


def _is_ignored(entry: os.DirEntry[str], patterns: _Patterns) -> bool:
    return is_ignored(entry.path, entry.is_dir(follow_symlinks=False), patterns or [])


def _folder_named(glob: str) -> str:
    """Return the folder that a glob names before its first wildcard, such as `data/`, or ""."""
    plain = re.split(r"[*?[\\]", glob.removeprefix("./"))[0]
    return plain[: plain.rfind("/") + 1]
