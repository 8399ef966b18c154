"""Put a turn's files back. Nothing is overwritten or removed before a copy of it is kept."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Callable, Collection

from ..._system.files import replace, with_retries
from .files import ABSENT, UNKNOWN, Files, PathState, glimpse, is_being_written, is_in_use, size_of
from .report import (
    CHANGED_SINCE,
    CONFLICT,
    LEFT_ALONE,
    NOT_RESTORED,
    NOT_THE_AGENTS,
    REMOVED,
    RESTORED,
    UNCHANGED,
    Item,
    Move,
)

_EVICTED = "its saved copy is gone from the undo store, which keeps at most undo.disk_mb"
_IN_USE = "it is open, so its bytes are left alone; close it, then undo again"
_IN_LOG = "the change is in a SQLite log, which cannot go back without its database"
_CUT_OFF = "a call that was cut off changed it, and someone may have since; it is kept"
_OVERRIDE = "; force=True overrides that"
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_BLOCK = 2**20


class _PathSettled(Exception):
    """Ends the work on one path early. Its arguments are the outcome and the reason."""


class FileRestorer:
    """Puts back all of a turn's files, or `only` these."""

    def __init__(self, files: Files, move: Move, only: Collection[str] | None = None) -> None:
        self._files, self._move = files, move
        self._entries = {
            path: entry
            for path, entry in files.changed().items()
            if _is_due(files, path, move) and (only is None or path in only)
        }
        self._left_alone = (
            [] if move.force or move.forward else sorted(files.unattributed & {*self._entries})
        )
        for path in self._left_alone:
            del self._entries[path]
        self._targets = {path: entry[move.forward] for path, entry in self._entries.items()}
        self._outcomes: dict[str, tuple[str, str]] = {}
        self._unsaved: dict[str, str] = {}  # why a target's content is not to be had
        self._orphan = ""  # a deleted path that cannot be brought back
        self._made: set[str] = set()  # folders, for the sake of a file that was moved back

    def run(self) -> list[Item]:
        """Restore the paths, and return the outcome for each."""
        targets, store = self._targets, self._files.store
        store.pinned = {state.content for state in targets.values()}
        self._move_back()
        for path, target in targets.items():
            is_gone = target.type == "file" and not (target.lost or store.find(target.content))
            if path not in self._outcomes and (target.lost or is_gone):
                self._unsaved[path] = target.lost or _EVICTED
        self._orphan = next((p for p in self._unsaved if self._now(p, read=False) == ABSENT), "")
        # What is in the way goes first, from the inside out; then the rest, from the outside in.
        for step, paths in ((self._clear, reversed(targets)), (self._make, iter(targets))):
            for path in paths:
                if path not in self._outcomes:
                    self._attempt(step, path)
        for path, target in reversed(targets.items()):  # last, since a folder may be read-only
            if target.type == "folder" and self._outcomes[path][0] == RESTORED:
                self._attempt(self._set_mode, path)
        store.pinned = set()
        self._outcomes |= dict.fromkeys(self._left_alone, (LEFT_ALONE, NOT_THE_AGENTS))
        listed = (*targets, *self._left_alone)
        return [Item(self._files.shown(path), "file", *self._outcomes[path]) for path in listed]

    def _attempt(self, step: Callable[[str, PathState], None], path: str) -> None:
        try:
            step(path, self._targets[path])
        except _PathSettled as kept:
            self._outcomes[path] = kept.args
        except OSError as error:
            self._move.can_retry = True
            self._outcomes[path] = (NOT_RESTORED, f"{error.strerror or error}; undo again to retry")

    def _now(self, path: str, *, read: bool = True) -> PathState:
        if ("file", path) in self._move.assumed:
            return PathState(*self._move.assumed["file", path])
        if not _is_direct(path):
            return ABSENT
        return self._files.read(path) if read else glimpse(path)

    def _done(self, path: str, target: PathState) -> None:
        self._outcomes[path] = (REMOVED if target == ABSENT else RESTORED, "")
        if self._move.preview:
            self._move.assumed["file", path] = target
        else:
            self._files.disturbed.discard(path)
            self._files.moved[path] = self._move.forward

    def _move_back(self) -> None:
        """Rename back the files that were only renamed, which need no copy."""
        leaving = {
            entry[not self._move.forward].stamp: path
            for path, entry in self._entries.items()
            if self._targets[path] == ABSENT
        }
        for path, target in self._targets.items():
            source = leaving.pop(target.stamp, "") if target.type == "file" else ""
            if not (source and _is_direct(path) and self._now(path, read=False) == ABSENT):
                continue
            if self._now(source).matches(target) and not is_in_use(source):
                with contextlib.suppress(OSError):
                    if not self._move.preview:
                        self._make_parents(path)
                        os.rename(source, path)
                    self._done(source, ABSENT)
                    self._done(path, target)

    def _make_parents(self, path: str) -> None:
        if not os.path.lexists(parent := os.path.dirname(path)):
            self._make_parents(parent)
            os.mkdir(parent)
            self._made.add(parent)

    def _clear(self, path: str, target: PathState) -> None:
        now = ABSENT if path in self._made else self._now(path)
        self._check(path, now, target)
        readable = now
        if not self._move.preview and now.type == "file":
            now = self._files.read(path, save=True)
            self._files.store.pinned.add(now.content)
        if now.lost and not self._move.force:
            self._move.can_force = True
            self._move.can_retry |= bool(readable.content)  # it was the disk that failed
            raise _PathSettled(NOT_RESTORED, f"it is kept, since {now.lost}{_OVERRIDE}")
        if not self._move.preview:
            self._entries[path][not self._move.forward] = now  # the way back loses nothing
            if now.type == "folder" and target.type != "folder":
                shutil.rmtree(os.path.join(path, "__pycache__"), ignore_errors=True)
                with_retries(os.rmdir, path)
            elif now.type not in ("absent", "folder") and target.type in ("absent", "folder"):
                with_retries(os.unlink, path)
        if target == ABSENT:
            self._done(path, target)

    def _check(self, path: str, now: PathState, target: PathState) -> None:
        """Raise if the path is to stay as it is, or needs nothing more."""
        force, is_held = self._move.force, self._move.holds(self._files.shown(path), "file")
        is_log = path.endswith("-wal") and any(map(size_of, self._entries[path]))
        if is_log and os.path.isfile(path[:-4]) and path[:-4] not in self._files.changed():
            raise _PathSettled(NOT_RESTORED, _IN_LOG)
        if now.matches(target) and not is_held:
            raise _PathSettled(UNCHANGED, "")
        if now.type != "folder" and is_in_use(path):
            self._move.can_retry = self._move.can_force = True
            raise _PathSettled(NOT_RESTORED, _IN_USE)
        expected = self._entries[path][not self._move.forward]
        if not force and (is_held or not now.matches(expected) or path in self._files.disturbed):
            raise _PathSettled(
                CONFLICT, _CUT_OFF + _OVERRIDE if expected == UNKNOWN else CHANGED_SINCE
            )
        if now.type == "file" and now._replace(mode=target.mode).matches(target):
            self._set_mode(path, target)
            self._done(path, target)
            raise _PathSettled(RESTORED, "")
        if path in self._unsaved:
            raise _PathSettled(NOT_RESTORED, self._unsaved[path])
        if self._orphan and now.type == "file" and target == ABSENT and not force:
            self._move.can_force = True
            gone = self._files.shown(self._orphan)
            raise _PathSettled(
                NOT_RESTORED, f"it is kept, as it may be all that is left of {gone}{_OVERRIDE}"
            )
        if now.type == "folder" and target.type != "folder":
            inside = (os.path.join(path, name) for name in _listed(path) if name != "__pycache__")
            if any(self._now(each, read=False) != ABSENT for each in inside):
                raise _PathSettled(CONFLICT, "it holds files that are kept")

    def _make(self, path: str, target: PathState) -> None:
        if not self._move.preview:
            if not _is_direct(path):
                raise _PathSettled(CONFLICT, "a folder on its path has become a link")
            self._make_parents(path)
            if target.type == "folder":
                os.makedirs(path, exist_ok=True)
                self._set_mode(path, target._replace(mode=target.mode | 0o700))
            elif _is_shared(path, target, is_left_open=path in self._files.left_open):
                self._overwrite(path, target)
            else:
                self._replace(path, target)
        self._done(path, target)

    def _replace(self, path: str, target: PathState) -> None:
        """Write a draft beside the path and rename it, so that the change is atomic."""
        folder, name = os.path.split(path)
        draft = os.path.join(folder, f".{name[:100]}.peterlite-undo")  # the same on a retry
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
        try:
            if target.type == "link":
                os.symlink(target.content, draft)
            else:
                self._write(os.open(draft, _NEW_FILE, 0o600), target)
                with contextlib.suppress(OSError, AttributeError):  # only root may, on POSIX
                    owner = os.lstat(path)
                    os.chown(draft, owner.st_uid, owner.st_gid)
                os.chmod(draft, target.mode)
            replace(draft, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)

    def _overwrite(self, path: str, target: PathState) -> None:
        """Write in place, once the room for it is secured."""
        if not os.access(path, os.W_OK):
            os.chmod(path, 0o600)
        size = os.path.getsize(path)
        needed = os.path.getsize(self._files.store.folder / target.content)
        with open(path, "ab", buffering=0) as file:
            try:
                while (missing := needed - file.tell()) > 0:
                    file.write(bytes(min(missing, _BLOCK)))
            except BaseException:
                file.truncate(size)
                raise
        self._write(os.open(path, os.O_WRONLY | getattr(os, "O_BINARY", 0)), target)
        self._set_mode(path, target)

    def _write(self, descriptor: int, target: PathState) -> None:
        saved = self._files.store.folder / target.content
        with open(descriptor, "wb") as file, open(saved, "rb") as source:
            shutil.copyfileobj(source, file, _BLOCK)
            file.truncate()
            file.flush()
            os.fsync(descriptor)

    def _set_mode(self, path: str, target: PathState) -> None:
        if not self._move.preview and glimpse(path).mode != target.mode:
            os.chmod(path, target.mode)


def _is_due(files: Files, path: str, move: Move) -> bool:
    """Tell whether a path has yet to go this way. Another's change is redone only if undone."""
    if path in files.moved:
        return files.moved[path] != move.forward
    return not (move.forward and path in files.unattributed)


def _listed(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _is_direct(path: str) -> bool:
    return os.path.realpath(os.path.dirname(path)) == os.path.dirname(path)


def _is_shared(path: str, target: PathState, *, is_left_open: bool) -> bool:
    """Tell whether a new file would not do: a hard link or the user's handle would keep the old.

    A handle that the agent left open should keep the old, since closing it may write once more.
    """
    now = glimpse(path)
    if not (now.type == target.type == "file" and now.stamp.split()[0] == target.stamp.split()[0]):
        return False
    is_fixed = not os.access(os.path.dirname(path), os.W_OK)
    return is_fixed or os.stat(path).st_nlink > 1 or (is_being_written(path) and not is_left_open)
