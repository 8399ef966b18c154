"""Find writes that no audit event announces, and tell the step's own from other programs'."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from ..._analysis.names import words
from ..._core.risk import Effect, Risk, effects_of
from ..._system.audit import resolved
from ..._system.places import FOLDER, home
from ..introspection import reached
from .files import (
    ABSENT,
    TOO_LARGE,
    Files,
    PathState,
    below,
    database_file,
    glimpse,
    is_database_open_here,
    modified,
    size_of,
)

_SCANNED = 200_000  # paths
_NAMED = 2_000  # files copied because the code names them or their folder
_OTHERS = 2_000  # the most recently changed of the rest
_IN_MEMORY = 8 * 2**20  # bytes of copies that need no draft on disk
_LONGEST_PATH, _LONGEST_SCRIPT = 1000, 2**17
_SCRIPTS = (".py", ".sh", ".r", ".js", ".pl", ".rb", ".sql", ".ps1", ".bat")
_IGNORED = frozenset({FOLDER, "__pycache__", ".ipynb_checkpoints"})
_UNENTERED = frozenset({".git", ".hg", "node_modules"})
_LEAVE_CONTENT = ("mkdir", "rmdir", "touch", "chmod", "chown", "chgrp")  # of a folder
_UNSCANNED = "what was in it was not saved"
_TOO_LATE = "it was changed by native code or another process before a copy was taken"
_MAY_WRITE_FILES = re.compile(r"(?i)\b(?:copy|export|attach)\b")
_QUOTED = re.compile(r"'([^'\n]+)'|\"([^\"\n]+)\"")


def named_paths(workspace: dict[str, Any], code: str, risk: Risk, *, any_word: bool) -> list[str]:
    """List the paths that the code, its commands and scripts, and the values in its reach name.

    Without `any_word`, only text with a dot or a slash in it counts.
    """
    effects = effects_of(risk)
    texts = [*_quoted(code), *(text for e in effects for text in (e.path, e.command) if text)]
    for name in reached(words(code), workspace):
        obj = workspace.get(name)
        for each in obj[:100] if type(obj) is list else [obj]:
            if isinstance(each, PurePath) or (isinstance(each, str) and len(each) < _LONGEST_PATH):
                texts.append(os.fspath(each))
    if not any_word:
        texts = [text for text in texts if re.search(r"[/\\]|\.[^\W\d]", text)]
    paths = list(islice(_paths(texts), 10 * _NAMED))
    if any(effect.category == "process" for effect in effects):
        for script in [path for path in paths if path.lower().endswith(_SCRIPTS)][:20]:
            if 0 < size_of(glimpse(script)) < _LONGEST_SCRIPT:
                with contextlib.suppress(OSError):
                    text = Path(script).read_text("utf-8", "replace")
                    paths += _paths(_quoted(text) if script.endswith(".py") else text.split("\n"))
    return list(dict.fromkeys(paths))


def native_targets(kind: str, target: Any) -> list[str] | None:
    """List the paths that a program, SQL or a writer of datasets is known to change.

    It takes an action as `_system/audit.py` reports it. None is for one that changes no file.
    """
    if kind == "fill":
        return [target]
    if kind == "sql" and not _MAY_WRITE_FILES.search(target):
        return None
    from ..._analysis.classify import classify_shell
    from ..._analysis.paths import PathContext
    from ..._analysis.sql import sql_effects

    text, folder = target if kind == "process" else (target, os.getcwd())
    here = PathContext(folder, str(home()), folder)
    is_sql = kind == "sql"
    effects = list(sql_effects(text, here) if is_sql else effects_of(classify_shell(text, here)))
    if not any(effect.level > 1 for effect in effects):
        return None
    return [effect.path for effect in effects if _changes_content(effect)]


def _changes_content(effect: Effect) -> bool:
    """Tell whether an effect changes a known path. To make a folder that exists does not."""
    if effect.command.partition(" ")[0] in _LEAVE_CONTENT and os.path.isdir(effect.path):
        return False
    return os.path.isabs(effect.path) and effect.category in ("file_write", "file_delete")


def _quoted(code: str) -> list[str]:
    return [single or double for single, double in _QUOTED.findall(code)]


def _paths(texts: Iterable[str]) -> Iterator[str]:
    """Resolve each text, and each word in it, as a path or a pattern."""
    pieces = (
        p for text in texts for p in (text, *_quoted(text), *re.findall(r"[\w.~/\\*-]+", text))
    )
    for word in dict.fromkeys(pieces):
        if len(word) < _LONGEST_PATH and "\0" not in word and word.strip("/\\*~."):
            word = os.path.expanduser(word)
            found = islice(glob.iglob(word), _NAMED) if "*" in word else [word]
            for path in found:  # a link is named, and so is what it leads to
                yield from (resolved(path), resolved(path, follow=False))


class Scan:
    """Looks at the `named` paths, and with `whole_project` at all others, before and after a step.

    Only a step that may write natively has the project scanned, and can own what is found.
    """

    def __init__(self, files: Files, named: list[str], *, whole_project: bool) -> None:
        self._files, self.whole_project = files, whole_project
        files.follow_moves()
        self._known = set(files.entries)
        self._named = dict.fromkeys(path for path in named if path != files.project)
        self._before, self.is_whole = self._scan()
        self._copies: dict[str, Path | bytes] = {}
        self._room_in_memory = _IN_MEMORY
        self._room: float = files.store.limit  # for copies of what is named
        if not whole_project:
            self._copy(list(self._named), _NAMED, _IN_MEMORY)
            return
        self._room = self._copy(self._with_contents(self._named), _NAMED, self._room)
        rest = [path for path, state in self._before.items() if state.type == "file"]
        rest.sort(key=lambda path: -modified(self._before[path]))
        self._copy(rest, _OTHERS, min(self._room_in_memory, files.store.limit))

    def add(self, paths: Iterable[str]) -> None:
        """Take paths that the running code is about to change, as if it had named them."""
        new = [path for path in paths if path not in self._named and path != self._files.project]
        for path in new:
            self._named[path] = None
            if path not in self._before:
                self._before[path] = self._unseen(path) or glimpse(path)
        as_before = [p for p in self._with_contents(new) if self._before.get(p) == glimpse(p)]
        self._room = self._copy(as_before, _NAMED, self._room)

    def _with_contents(self, paths: Collection[str]) -> list[str]:
        """List these paths, and then what is in those that are folders of the project."""
        start = self._files.project + os.sep
        inside = (path for path in paths if path.startswith(start) and os.path.isdir(path))
        return [*paths, *(p for folder in inside for p in islice(below(folder), _NAMED))]

    def _copy(self, paths: list[str], most: int, room: float) -> float:
        """Copy the `most` first files that fit in `room` bytes, and return the room left."""
        for path in paths:
            state = self._before.get(path, ABSENT)
            size, is_wanted = size_of(state), state.type == "file" and path not in self._copies
            if not (is_wanted and most and size <= room) or ".git" in path.split(os.sep):
                continue
            if is_database_open_here(path):
                continue
            with contextlib.suppress(OSError):
                if size <= self._room_in_memory:
                    self._copies[path] = Path(path).read_bytes()
                    self._room_in_memory -= size
                else:
                    self._copies[path] = self._files.store.draft(path)
            most, room = most - 1, room - size
        return room

    def _scan(self) -> tuple[dict[str, PathState], bool]:
        """Return each path's state. A folder that was listed is there again with a separator."""
        found = {path: glimpse(path) for path in self._named}
        project = self._files.project
        pending = [project] if self.whole_project else []
        # A home folder's hidden ones belong to other programs, which write all the time.
        is_home = self.whole_project and home().is_relative_to(project)
        for folder in pending:
            if len(found) > _SCANNED:
                return found, False
            name = os.path.basename(folder)
            is_foreign = name in _UNENTERED or (is_home and name[:1] == ".")
            try:
                if folder != project and (is_foreign or _is_excluded(folder)):
                    continue
                names = os.listdir(folder)
            except OSError:
                continue
            prefix = os.path.join(folder, "")
            found[prefix] = PathState("other")
            for name in names:
                if name not in _IGNORED:
                    state = found[prefix + name] = glimpse(prefix + name)
                    if state.type == "folder":
                        pending.append(prefix + name)
        return found, True

    def close(self, only_read: set[str], is_ignored: Callable[[str], bool]) -> list[str]:
        """Note what has changed, and return the paths that are the step's own doing.

        Ignored are those of another session, and databases that are watched as such.
        """
        files, before, (after, _) = self._files, self._before, self._scan()
        files.follow_moves()
        announced = (files.entries.keys() - self._known) | files.touched
        differing = {path for path, _ in before.items() ^ after.items()}
        own = []
        try:
            for path in sorted({*differing, *announced, *self._copies}):
                old = before.get(path) or self._unseen(path)
                if old is None or path.endswith(os.sep) or is_ignored(database_file(path)):
                    continue
                is_tied = self._is_named(path) and path not in only_read
                if path in announced:  # perhaps only after native code had been at it
                    is_first = path in files.entries and path not in self._known
                    if is_first and self.whole_project and not old.matches(files.entries[path][0]):
                        files.entries[path][0] = self._saved(path, old)
                elif old == glimpse(path) and not self._rewritten(path, old):
                    continue
                elif is_tied:
                    files.note(path, self._saved(path, old))
                    own.append(path)
                else:
                    files.note_unattributed(path, self._saved(path, old))
        finally:
            for copy in self._copies.values():
                if isinstance(copy, Path):
                    copy.unlink(missing_ok=True)
        return own

    @functools.cached_property
    def _stems(self) -> set[str]:
        """The named files that the step has removed, without their suffixes."""
        files = (path for path in self._named if self._before[path].type == "file")
        return {_without_suffixes(path) for path in files if not os.path.lexists(path)}

    def _is_named(self, path: str) -> bool:
        """Tell whether the step names `path`, a folder that holds it, or a path in a new folder."""
        if not self.whole_project:
            return False
        is_new = self._before.get(path, ABSENT) == ABSENT and os.path.isdir(path)
        if is_new and any(named.startswith(path + os.sep) for named in self._named):
            return True
        if self._before.get(path, ABSENT) == ABSENT and _without_suffixes(path) in self._stems:
            return True  # as gzip names what takes a file's place
        path = database_file(path)
        while path not in self._named:
            path = os.path.dirname(path)
            if not path.startswith(self._files.project + os.sep):
                return False
        return True

    def _unseen(self, path: str) -> PathState | None:
        """Return ABSENT if the first scan would have met it; otherwise there is no telling."""
        parent = os.path.dirname(path)
        if os.path.join(parent, "") in self._before:
            return ABSENT
        was = self._before.get(parent) or (self._unseen(parent) if parent != path else None)
        return ABSENT if was and was.type != "folder" else None

    def _rewritten(self, path: str, old: PathState) -> bool:
        """Tell whether a small file's bytes differ. A quick write can leave its time as it was."""
        copy = self._copies.get(path)
        if not isinstance(copy, bytes) or size_of(old) > 2**16 or is_database_open_here(path):
            return False
        try:
            return copy != Path(path).read_bytes()
        except OSError:
            return False

    def _saved(self, path: str, old: PathState) -> PathState:
        is_unlisted = old.type == "folder" and os.path.join(path, "") not in self._before
        if is_unlisted and glimpse(path).type != "folder":
            return old._replace(lost=_UNSCANNED)
        if old.type != "file":
            return old
        store = self._files.store
        with contextlib.suppress(OSError, KeyError):
            copy = self._copies[path]
            content = store.keep_bytes(copy) if isinstance(copy, bytes) else store.keep(copy)
            return old._replace(content=content)
        return old._replace(lost=TOO_LARGE if size_of(old) > store.limit else _TOO_LATE)


def _without_suffixes(path: str) -> str:
    return re.sub(r"(?<=[^/\\.])(\.[A-Za-z]\w*)+$", "", path)


def _is_excluded(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, "pyvenv.cfg")) or folder in ("/proc", "/sys", "/dev")
