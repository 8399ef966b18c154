"""Put a turn's files back. Nothing is overwritten or removed before a copy of it is kept."""

from __future__ import annotations

import os
import shutil
from typing import Any

from .files import ABSENT, Files, State, glimpse
from .report import CHANGED_SINCE, CONFLICT, NOT_RESTORED, REMOVED, RESTORED, UNCHANGED, Item

_EVICTED = "its saved copy is gone from the undo store, which keeps at most undo.disk_mb"


class _Kept(Exception):
    """The path stays as it is: the outcome, and why."""


class PutBack:
    """With `assumed`, it only foretells, and notes there how each path would be."""

    def __init__(
        self, files: Files, forward: bool, force: bool, assumed: dict[Any, Any] | None
    ) -> None:
        self._files, self._forward, self._force, self._assumed = files, forward, force, assumed
        self._entries = files.changed()
        self._outcomes: dict[str, tuple[str, str]] = {}

    def run(self) -> list[Item]:
        targets = {path: entry[self._forward] for path, entry in self._entries.items()}
        self._files.store.pinned = {state.content for state in targets.values()}
        self._move_back(targets)
        # What is in the way goes first, from the inside out; then the rest, from the outside in.
        for step, paths in ((self._clear, reversed(targets)), (self._make, iter(targets))):
            for path in paths:
                try:
                    if path not in self._outcomes:
                        step(path, targets[path])
                except _Kept as kept:
                    self._outcomes[path] = kept.args
                except OSError as error:
                    self._outcomes[path] = (NOT_RESTORED, error.strerror or str(error))
        for path, target in reversed(targets.items()):  # last, since a folder may be read-only
            is_made = self._assumed is None and self._outcomes[path][0] == RESTORED
            if is_made and target.type == "folder":
                os.chmod(path, target.mode)
        self._files.store.pinned = set()
        return [Item(self._files.shown(path), "file", *self._outcomes[path]) for path in targets]

    def _now(self, path: str, *, read: bool = True) -> State:
        if self._assumed and ("file", path) in self._assumed:
            return State(*self._assumed["file", path])
        return self._files.read(path) if read else glimpse(path)

    def _done(self, path: str, target: State) -> None:
        self._outcomes[path] = (REMOVED if target == ABSENT else RESTORED, "")
        self._files.disturbed -= {path} if self._assumed is None else set()
        if self._assumed is not None:
            self._assumed["file", path] = target

    def _move_back(self, targets: dict[str, State]) -> None:
        """A file that was only renamed needs no copy, however large it is."""
        leaving = {
            entry[not self._forward].stamp: path
            for path, entry in self._entries.items()
            if targets[path] == ABSENT and entry[not self._forward].lost
        }
        for path, target in targets.items():
            source = leaving.get(target.stamp) if target.lost else None
            if source and self._now(source).matches(target) and self._now(path) == ABSENT:
                try:
                    if self._assumed is None and _is_direct(path):
                        self._make_parents(path)
                        os.rename(source, path)
                    elif self._assumed is None:
                        continue
                except OSError:
                    continue
                self._done(source, ABSENT)
                self._done(path, target)

    def _make_parents(self, path: str) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)

    def _clear(self, path: str, target: State) -> None:
        entry = self._entries[path]
        now = self._now(path) if _is_direct(path) else ABSENT
        if now.matches(target):
            raise _Kept(UNCHANGED, "")
        is_expected = now.matches(entry[not self._forward]) and path not in self._files.disturbed
        # A folder may be there already for the sake of a file that was moved back.
        if not (is_expected or self._force or self._holds_moved(path, now, target)):
            raise _Kept(CONFLICT, CHANGED_SINCE)
        if target.type == "file" and (target.lost or not self._files.store.find(target.content)):
            raise _Kept(NOT_RESTORED, target.lost or _EVICTED)
        if now.type == "folder" and target.type != "folder":
            inside = (os.path.join(path, name) for name in _listed(path) if name != "__pycache__")
            if any(self._now(each, read=False) != ABSENT for each in inside):
                raise _Kept(CONFLICT, "it holds files that are kept")
        if self._assumed is None and now.type == "file":
            now = self._files.read(path, save=True)
        if now.lost and not self._force:
            raise _Kept(NOT_RESTORED, f"it is kept, since {now.lost}; force=True overrides that")
        if self._assumed is None:
            entry[not self._forward] = now  # so that going the other way loses nothing
            if now.type == "folder" and target.type != "folder":
                shutil.rmtree(os.path.join(path, "__pycache__"), ignore_errors=True)
                os.rmdir(path)
            elif now.type not in ("absent", "folder") and not _is_same_file(now, target):
                os.unlink(path)
        if target == ABSENT:
            self._done(path, target)

    def _holds_moved(self, path: str, now: State, target: State) -> bool:
        is_folder = now.type == target.type == "folder"
        return is_folder and any(done.startswith(path + os.sep) for done in self._outcomes)

    def _make(self, path: str, target: State) -> None:
        if self._assumed is None:
            if not _is_direct(path):
                raise _Kept(CONFLICT, "a folder on its path has become a link")
            self._make_parents(path)
            if target.type == "folder":
                os.makedirs(path, exist_ok=True)
                os.chmod(path, target.mode | 0o700)
            elif target.type == "link":
                os.symlink(target.content, path)
            else:
                os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o600))
                if not os.access(path, os.W_OK):
                    os.chmod(path, 0o600)
                shutil.copyfile(self._files.store.folder / target.content, path)
                if glimpse(path).mode != target.mode:
                    os.chmod(path, target.mode)
        self._done(path, target)


def _listed(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _is_direct(path: str) -> bool:
    return os.path.realpath(os.path.dirname(path)) == os.path.dirname(path)


def _is_same_file(now: State, target: State) -> bool:
    """Then it is rewritten in place, so that hard links and open handles see the old content."""
    return now.type == target.type == "file" and now.stamp.split()[0] == target.stamp.split()[0]
