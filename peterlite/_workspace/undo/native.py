"""Writes that no audit event announces: copy the likely targets first, and scan afterwards."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from ..._core.risk import Risk, effects_of
from ..._system.places import FOLDER, home
from ..libraries import database_of, query
from ..reach import reached
from .exposure import words
from .files import ABSENT, TOO_LARGE, Files, State, below, glimpse, modified, size_of

_SCANNED = 200_000  # paths
_NAMED = 2_000  # files copied because the code names them or their folder
_OTHERS, _OTHERS_BYTES = 200, 8 * 2**20  # the most recently changed of the rest
_IGNORED = frozenset({FOLDER, "__pycache__", ".ipynb_checkpoints"})
_UNENTERED = frozenset({".git", ".hg", "node_modules"})
_UNSCANNED = "what was in it was not saved"
_TOO_LATE = "it was changed by native code or another process before a copy was taken"
_SQLITE_SIDE_FILES = ("", "-wal", "-journal")


def path_hints(workspace: dict[str, Any], code: str, risk: Risk) -> Iterator[str]:
    """The code, its commands, and the values within its reach that may name a file."""
    for effect in effects_of(risk):
        yield from (effect.path, effect.command)
    yield code
    for name in reached(words(code), workspace):
        obj = workspace.get(name)
        for each in obj[:100] if type(obj) is list else [obj]:
            if isinstance(each, PurePath) or (isinstance(each, str) and len(each) < 1000):
                yield os.fspath(each)
        if database_of(obj) == "sqlite3":
            with contextlib.suppress(Exception):
                yield from [row[2] for row in query(obj, "PRAGMA database_list")]


def _candidates(texts: Iterable[str]) -> Iterator[str]:
    """What in these pieces of code, commands and values could be a path."""
    for text in texts:
        quoted = [a or b for a, b in re.findall(r"'([^'\n]+)'|\"([^\"\n]+)\"", text)]
        for word in dict.fromkeys([text, *quoted, *re.findall(r"[\w.~/\\*-]+", text)]):
            if len(word) < 1000 and "\0" not in word and word.strip("/\\*~"):
                word = os.path.expanduser(word)
                yield from islice(glob.iglob(word), _NAMED) if "*" in word else [word]


class Scan:
    def __init__(self, files: Files, texts: Iterable[str]) -> None:
        self._files = files
        files.follow_moves()
        self._known = set(files.entries)
        named = dict.fromkeys(map(os.path.realpath, islice(_candidates(texts), 10 * _NAMED)))
        self._named = [path + end for path in named for end in _SQLITE_SIDE_FILES]
        self._before, self.is_whole = self._scan()
        self._drafts: dict[str, Path] = {}
        inside = (p for p in named if p.startswith(files.project + os.sep) and os.path.isdir(p))
        likely = [*self._named, *(p for folder in inside for p in islice(below(folder), _NAMED))]
        self._copy(likely, _NAMED, files.store.limit)
        rest = [path for path, state in self._before.items() if state.type == "file"]
        rest.sort(key=lambda path: -modified(self._before[path]))
        self._copy(rest, _OTHERS, min(_OTHERS_BYTES, files.store.limit))

    def _copy(self, paths: list[str], most: int, room: float) -> None:
        for path in paths:
            state = self._before.get(path, ABSENT)
            wanted = state.type == "file" and path not in self._drafts
            if wanted and most and size_of(state) <= room and ".git" not in path.split(os.sep):
                with contextlib.suppress(OSError):
                    self._drafts[path] = self._files.store.draft(path)
                most, room = most - 1, room - size_of(state)

    def _scan(self) -> tuple[dict[str, State], bool]:
        """The project and the named paths. A folder that was listed is there with a separator."""
        found = {path: glimpse(path) for path in self._named}
        project = self._files.project
        # A home folder's hidden ones belong to other programs, which write all the time.
        is_home, pending = home().is_relative_to(project), [project]
        for folder in pending:
            if len(found) > _SCANNED:
                return found, False
            name = os.path.basename(folder)
            is_foreign = name in _UNENTERED or (is_home and name[:1] == ".")
            try:
                if folder != project and (is_foreign or _is_apart(folder)):
                    continue
                names = os.listdir(folder)
            except OSError:
                continue
            prefix = os.path.join(folder, "")
            found[prefix] = State("other")
            for name in names:
                if name not in _IGNORED:
                    state = found[prefix + name] = glimpse(prefix + name)
                    if state.type == "folder":
                        pending.append(prefix + name)
        return found, True

    def close(self) -> None:
        before, (after, _), entries = self._before, self._scan(), self._files.entries
        self._files.follow_moves()
        announced = entries.keys() - self._known
        differing = {path for path, _ in before.items() ^ after.items()}
        try:
            for path in sorted({*differing, *announced, *self._drafts}):
                old = before.get(path) or self._unseen(path)
                if old is None or path.endswith(os.sep):
                    continue
                if path in announced:  # perhaps only after native code had been at it
                    if not old.matches(entries[path][0]):
                        entries[path][0] = self._saved(path, old)
                elif old != glimpse(path) or self._rewritten(path, old):
                    self._files.note(path, old if path in entries else self._saved(path, old))
        finally:
            for draft in self._drafts.values():
                draft.unlink(missing_ok=True)

    def _unseen(self, path: str) -> State | None:
        """Absent, if the first scan would have met it; otherwise there is no telling."""
        parent = os.path.dirname(path)
        if os.path.join(parent, "") in self._before:
            return ABSENT
        was = self._before.get(parent) or (self._unseen(parent) if parent != path else None)
        return ABSENT if was and was.type != "folder" else None

    def _rewritten(self, path: str, old: State) -> bool:
        """Within one tick of the clock, a write leaves the time as it was."""
        if path not in self._drafts or size_of(old) > 2**16:
            return False
        try:
            return self._drafts[path].read_bytes() != Path(path).read_bytes()
        except OSError:
            return False

    def _saved(self, path: str, old: State) -> State:
        is_unlisted = old.type == "folder" and os.path.join(path, "") not in self._before
        if is_unlisted and glimpse(path).type != "folder":
            return old._replace(lost=_UNSCANNED)
        if old.type != "file":
            return old
        with contextlib.suppress(OSError, KeyError):
            return old._replace(content=self._files.store.keep(self._drafts[path]))
        return old._replace(lost=TOO_LARGE if size_of(old) > self._files.store.limit else _TOO_LATE)


def _is_apart(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "pyvenv.cfg")) or folder in ("/proc", "/sys", "/dev")
