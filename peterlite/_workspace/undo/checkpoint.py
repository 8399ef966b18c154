"""All that one turn did, and going back and forth over turns."""

from __future__ import annotations

import contextlib
import io
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._core.errors import ConfigError
from ..._core.risk import Risk, effects_of
from ..._system import settings
from ..changes import Changes
from ..libraries import PUBLIC_ONLY, library_of
from ..timeouts import uninterrupted
from . import process
from .exposure import exposed, reads_only
from .report import NOT_RESTORED, Item, Move, Report
from .variables import Variables
from .watch import Watch, current, open_steps

if TYPE_CHECKING:
    from .files import Files, State
    from .native import Scan

_FORMAT, _VERSION = "peterlite-checkpoint", 1
_GONE = "it went with the process or the child that ran the turn"
_BEYOND_UNDO = ("network", "install", "process")
_MB = 2**20


class Checkpoint:
    """`folder` holds saved file contents; without one, they go with the process."""

    def __init__(self, workspace: dict[str, Any], *, project: Path, folder: Path | None) -> None:
        self._workspace, self._project, self._folder = workspace, project, folder
        self.denied: list[Any] = []
        self.note = ""  # for the receipt
        self.notes: dict[str, None] = {}  # for the report: what lies beyond any undo
        # Of `parallel()`: the members' variables go back with this turn. Their files are its own.
        self.members: list[Checkpoint] = []
        self.on_file: Callable[[dict[str, Any]], object] | None = None  # before each is changed
        self._limits = settings.current()["undo"]
        self._variables = Variables(workspace, self._limits["memory_mb"] * _MB)
        self.process = process.Process()
        self._file_part: Files | None = None
        self._elsewhere: dict[str, list[str]] = {}  # by verb, names changed in another process
        self._lock, self._steps, self._open = threading.RLock(), count(), 0

    @property
    def _files(self) -> Files:
        if self._file_part is None:
            from .files import Files

            self._file_part = Files(self._project, self._folder, self._limits["disk_mb"] * _MB)
            self._file_part.on_note = self.on_file
        return self._file_part

    @contextlib.contextmanager
    def step(self, code: str | None, risk: Risk, names: Iterable[str] = ()) -> Iterator[None]:
        """Wraps one tool call. Steps can nest, and can be open on several threads."""
        is_reading, effects = reads_only(risk), effects_of(risk)
        with self._lock:
            self._variables.resume()
            if self._file_part and not self._open and not is_reading:
                self._file_part.resume()
            number, state = next(self._steps), process.read()
            watched = Watch(self._workspace, code, risk, names, self._limits["memory_mb"] * _MB)
            watched.covers_children = not self.members  # whose own checkpoints do
            for effect in effects:
                if effect.category in _BEYOND_UNDO and effect.text:
                    self._note(f"Undo may not cover this: it {effect.text}.")
            is_native = any(effect.native or effect.category == "process" for effect in effects)
            scan = self._scan(code or "", risk) if is_native else None
            self._open += 1
        token = current.set(watched)
        try:
            yield
        finally:
            current.reset(token)
            with contextlib.nullcontext() if is_reading else uninterrupted(), self._lock:
                self._open -= 1
                watched.compare()
                if watched.bindings or watched.mutated or watched.lost:
                    self._variables.add(watched, number)
                self.notes |= watched.notes
                self.process.add(state, number)
                if self._file_part:
                    _flush(map(self._workspace.get, [*watched.bindings, *watched.lost]))
                if scan:
                    scan.close()
                if self._file_part and not self._open:
                    self._file_part.settle(everything=not is_reading)

    def _note(self, text: str) -> None:
        """What a child does, its ancestors' undo cannot take back either."""
        self.notes[text] = None
        for step in open_steps():
            step.notes[text] = None

    def _scan(self, code: str, risk: Risk) -> Scan:
        from .native import Scan, path_hints

        scan = Scan(self._files, path_hints(self._workspace, code, risk))
        if not scan.is_whole:
            self.notes["The project has too many files to check them all."] = None
        return scan

    def before_file(self, path: str, *, tree: bool = False) -> None:
        """`path` is about to change. With `tree`, so is all that is in it."""
        with self._lock:
            self._files.before(path, tree=tree)

    def changed_files(self) -> list[tuple[str, State, State, bytes | None]]:
        """In a worker: each path, its states before and after, and what it held."""
        self.finish()
        return [
            (path, old, new, copy.read_bytes() if copy else None)
            for path, (old, new) in self._files.changed().items()
            for copy in [old.type == "file" and self._files.store.find(old.content)]
        ]

    def adopt_file(self, path: str, old: State, new: State, content: bytes | None) -> None:
        """One of a worker's `changed_files`. It can be undone if this machine sees it too."""
        from .files import glimpse

        with self._lock:
            if not (glimpse(path).matches(new) and os.path.isdir(os.path.dirname(path))):
                self.notes[f"Undo does not cover this: a worker changed {path}."] = None
                return
            if content is not None:
                self._files.store.keep_bytes(content)
            self._files.note(path, old)

    def adopt_names(self, changes: dict[str, list[str]]) -> None:
        """What a step did to a worker's variables, for the receipt."""
        for verb, names in changes.items():
            listed = self._elsewhere.setdefault(verb, [])
            listed += [name for name in names if name not in listed]

    def finish(self) -> None:
        with self._lock:
            self._variables.finish()
            if self._file_part and not self._open:
                self._file_part.settle()

    @property
    def changes(self) -> Changes:
        changes = Changes(denied=self.denied, note=self.note)
        with self._lock:
            for verb, names in self._elsewhere.items():
                getattr(changes, verb).extend(names)
            for each in (self, *self.members):
                each._variables.describe(changes)
            changes._state = self.process.changed()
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
                "notes": list(self.notes),
            }

    @classmethod
    def from_stored(
        cls,
        data: Any,
        workspace: dict[str, Any],
        *,
        project: Path,
        folder: Path | None,
        later: Sequence[Any] = (),
    ) -> Checkpoint:
        """`later` is what `on_file` was given after `data` was stored, if it ever was."""
        made = cls(workspace, project=project, folder=folder)
        data = made.stored() if data is None else data
        try:
            if (data["format"], data["version"]) != (_FORMAT, _VERSION):
                raise ConfigError("This checkpoint was stored by a newer peterlite. Upgrade it.")
            made._elsewhere = {verb: list(data["objects"][verb]) for verb in Changes.VERBS}
            made.notes = dict.fromkeys(data["notes"])
            if not all(type(x) is str for x in chain(made.notes, *made._elsewhere.values())):
                raise TypeError("a name or note is not text")
            if files := [*data["files"], *later]:
                made._files.load(files)
        except (KeyError, TypeError) as error:
            raise ConfigError(f"A stored checkpoint is damaged: {error!r}.") from None
        return made

    def _restore(self, move: Move) -> None:
        with self._lock:
            self.finish()
            gone = [name for names in self._elsewhere.values() for name in names]
            move.add(Item(name, "object", NOT_RESTORED, _GONE) for name in gone)
            for each in (*self.members, self):
                move.add(each._variables.restore(move))
            if self._file_part:
                from .putback import PutBack

                move.add(PutBack(self._file_part, move).run())
            move.add(self.process.restore(move))  # the working directory may be among the files


def _flush(objects: Iterable[Any]) -> None:
    """What a file left open has yet to write would otherwise land on top of an undo."""
    for obj in objects:
        if type(obj) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                if obj.seekable():  # a pipe could block
                    obj.flush()


def restore(
    checkpoints: Sequence[Checkpoint], *, forward: bool, force: bool, preview: bool
) -> Report:
    """Undo these turns, given newest first; or redo them, given oldest first."""
    move = Move(forward=forward, force=force, preview=preview)
    for each in checkpoints:
        each._restore(move)
    notes = {} if forward else {note: None for each in checkpoints for note in each.notes}
    return Report(move.items, preview=preview, notes=list(notes))


def foreseen(workspace: dict[str, Any], code: str | None, risk: Risk) -> list[str]:
    """What is known beforehand not to be restorable. Each phrase completes "It ..."."""
    reasons: dict[str, str] = {}
    limits = settings.current()["undo"]
    if code and (names := exposed(workspace, code, risk)):
        from .graph import Snapshot

        taken = Snapshot(workspace, limits["memory_mb"] * _MB, "dry")
        taken.add_reach(code, names)
        # The native parts of a fitted model are replaced, not changed; they are checked afterwards.
        feared = [k for k, blind in taken.blind.items() if library_of(blind.obj) not in PUBLIC_ONLY]
        reasons = {n: taken.blind[keys[0]].reason for n, keys in taken.holders(feared).items()}
    found = [f"may change {n}, which cannot be undone: {why}" for n, why in reasons.items()]
    for name in {effect.name: None for effect in effects_of(risk) if effect.level > 1}:
        if name in workspace and name not in reasons:
            from .memory import weigh

            if sum(weigh(workspace, [workspace[name]]).values()) > limits["memory_mb"] * _MB:
                found.append(f"changes {name}, which is too large to undo in full (undo.memory_mb)")
    for effect in effects_of(risk):
        if effect.category in ("file_write", "file_delete") and effect.path:
            if ".git" in effect.path.split(os.sep):
                found.append("changes .git, which cannot be undone")
            elif (
                os.path.isfile(effect.path)
                and os.path.getsize(effect.path) > limits["disk_mb"] * _MB
            ):
                name = os.path.basename(effect.path)
                found.append(f"changes {name}, which is too large to undo (undo.disk_mb)")
        elif effect.category == "process":
            found.append("starts a process, whose effects can be undone only in part")
    return list(dict.fromkeys(found))
