"""All that one turn did, and going back and forth over turns."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from ..._core.errors import ConfigError
from ..._core.risk import Risk, effects_of
from ..._system import settings
from ..changes import Changes
from ..libraries import database_of, query
from ..reach import reached
from . import process, watch
from .report import NOT_RESTORED, Item, Report
from .variables import Variables

if TYPE_CHECKING:
    from .files import Files

_FORMAT, _VERSION = "peterlite-checkpoint", 1
_GONE = "it went with the process that ran the turn"
_BEYOND_UNDO = ("network", "install", "process")


def _budget(key: str) -> float:
    return float(settings.current()["undo"][key]) * 2**20


class Checkpoint:
    """`folder` holds saved file contents; without one, they go with the process."""

    def __init__(self, workspace: dict[str, Any], *, project: Path, folder: Path | None) -> None:
        self._workspace, self._project, self._folder = workspace, project, folder
        self.denied: list[Any] = []
        self.note = ""
        self._variables, self._process = Variables(workspace), process.Process()
        self._file_part: Files | None = None
        self._earlier: dict[str, list[str]] = {}  # names changed in a process that has ended
        self._notes: dict[str, None] = {}
        self._lock, self._steps, self._open = threading.RLock(), count(), 0
        self._budgets: dict[str, float] = {}

    def _room(self, key: str = "memory_mb") -> float:
        if key not in self._budgets:
            self._budgets[key] = _budget(key)
        return self._budgets[key]

    @property
    def _files(self) -> Files:
        if self._file_part is None:
            from .files import Files

            self._file_part = Files(self._project, self._folder, self._room("disk_mb"))
        return self._file_part

    @contextlib.contextmanager
    def step(self, code: str | None, risk: Risk, names: Iterable[str] = ()) -> Iterator[None]:
        """Wraps one tool call. Steps can nest, and can be open on several threads."""
        effects, scan = effects_of(risk), None
        with self._lock:
            self._variables.resume()
            number, state = next(self._steps), process.read() if code else None
            watched = watch.Watch(self._workspace, code, risk, names, self._room())
            if any(effect.native or effect.category == "process" for effect in effects):
                from .native import Scan

                scan = Scan(self._files, _path_hints(self._workspace, code or "", risk))
                if not scan.is_whole:
                    self._notes["The project has too many files to check them all."] = None
            for effect in effects:
                if effect.category in _BEYOND_UNDO and effect.text:
                    self._notes[f"Beyond undo: it {effect.text}."] = None
            self._open += 1
        token = watch.current.set(watched)
        try:
            yield
        finally:
            watch.current.reset(token)
            with self._lock:
                self._open -= 1
                watched.close()
                if watched.bindings or watched.mutated or watched.lost:
                    self._variables.add(watched, number)
                    if watched.mutated:
                        self._variables.settle(self._room())
                if state:
                    self._process.add(state)
                if scan:
                    scan.close()
                if self._file_part and not self._open:
                    self._file_part.settle(everything=not watch.reads_only(risk))

    def before_file(self, path: str, *, tree: bool = False) -> None:
        """`path` is about to change. With `tree`, so is all that is in it."""
        with self._lock:
            self._files.before(path, tree=tree)

    def finish(self) -> None:
        with self._lock:
            if self._variables.entries:
                self._variables.finish(self._room())
            if self._file_part and not self._open:
                self._file_part.settle()

    @property
    def changes(self) -> Changes:
        changes = Changes(denied=self.denied, note=self.note)
        with self._lock:
            for verb, names in self._earlier.items():
                getattr(changes, verb).extend(names)
            self._variables.describe(changes)
            changes._verbs = self._file_part.verbs() if self._file_part else {}
        changes.files = list(changes._verbs)
        return changes

    def stored(self) -> dict[str, Any]:
        changes = self.changes
        with self._lock:
            return {
                "format": _FORMAT,
                "version": _VERSION,
                "files": self._file_part.stored() if self._file_part else [],
                "objects": {verb: getattr(changes, verb) for verb in Changes.VERBS},
                "notes": list(self._notes),
            }

    @classmethod
    def from_stored(
        cls, data: Any, workspace: dict[str, Any], *, project: Path, folder: Path | None
    ) -> Checkpoint:
        made = cls(workspace, project=project, folder=folder)
        try:
            if (data["format"], data["version"]) != (_FORMAT, _VERSION):
                raise ConfigError("This checkpoint was stored by a newer peterlite. Upgrade it.")
            made._earlier = {verb: list(data["objects"][verb]) for verb in Changes.VERBS}
            made._notes = dict.fromkeys(data["notes"])
            if data["files"]:
                made._files.load(data["files"])
        except (KeyError, TypeError) as error:
            raise ConfigError(f"A stored checkpoint is damaged: {error!r}.") from None
        return made

    def _restore(self, forward: bool, force: bool, assumed: dict[Any, Any] | None) -> list[Item]:
        with self._lock:
            self.finish()
            gone = [name for names in self._earlier.values() for name in names]
            items = [Item(name, "object", NOT_RESTORED, _GONE) for name in gone]
            items += self._variables.restore(
                forward=forward, force=force, assumed=assumed, budget=self._room()
            )
            if self._file_part:
                items += self._file_part.restore(forward=forward, force=force, assumed=assumed)
            # After the files, since the working directory may be among them.
            return [*items, *self._process.restore(forward=forward, force=force, assumed=assumed)]


def _path_hints(workspace: dict[str, Any], code: str, risk: Risk) -> Iterator[str]:
    for effect in effects_of(risk):
        yield from (effect.path, effect.command)
    yield code
    for name in reached(watch.words(code), workspace):
        obj = workspace.get(name)
        for each in obj[:100] if type(obj) is list else [obj]:
            if isinstance(each, PurePath) or (isinstance(each, str) and len(each) < 1000):
                yield os.fspath(each)
        if database_of(obj) == "sqlite3":
            with contextlib.suppress(Exception):
                yield from [row[2] for row in query(obj, "PRAGMA database_list")]


def restore(
    checkpoints: Sequence[Checkpoint], *, forward: bool, force: bool, preview: bool
) -> Report:
    """Undo these turns, given newest first; or redo them, given oldest first."""
    assumed: dict[Any, Any] | None = {} if preview else None
    items = [item for each in checkpoints for item in each._restore(forward, force, assumed)]
    notes = {} if forward else {note: None for each in checkpoints for note in each._notes}
    return Report(items, preview=preview, notes=list(notes))


def foreseen(workspace: dict[str, Any], code: str | None, risk: Risk) -> list[str]:
    """What is known beforehand not to be restorable. Each phrase completes "It ..."."""
    found: list[str] = []
    if code and (names := watch.exposed(workspace, code, risk)):
        taken = watch.snapshot(workspace, code, names, _budget("memory_mb"), "dry")
        for name, keys in taken.holders(taken.blind).items():
            found.append(
                f"may change {name}, which cannot be undone: {taken.blind[keys[0]].reason}"
            )
    for effect in effects_of(risk):
        if effect.category in ("file_write", "file_delete") and effect.path:
            if ".git" in effect.path.split(os.sep):
                found.append("changes .git, which cannot be undone")
            elif os.path.isfile(effect.path) and os.path.getsize(effect.path) > _budget("disk_mb"):
                name = os.path.basename(effect.path)
                found.append(f"changes {name}, which is too large to undo (undo.disk_mb)")
        elif effect.category == "process":
            found.append("starts a process, whose effects can be undone only in part")
    return list(dict.fromkeys(found))
