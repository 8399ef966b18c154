"""Record all that one turn did, and undo or redo turns."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._core.errors import ConfigError
from ..._core.risk import Risk, effects_of, reads_only
from ..._system import settings
from ..._system.audit import CHANGES, NATIVE, host_listeners
from ..changes import Changes
from ..connections import would_lose_result
from ..introspection import PUBLIC_ONLY, library_of
from ..timeouts import uninterrupted
from .process import ProcessChanges
from .reach import exposed
from .report import CONFLICT, NOT_RESTORED, Item, Move, Report, unchecked
from .step import Conditions, ObservedStep
from .variables import Variables
from .watch import current, open_watches

if TYPE_CHECKING:
    from .databases.tracking import DatabaseChange
    from .files import Files, PathState

_FORMAT, _VERSION = "peterlite-checkpoint", 1
_GONE = "it went with the process or the child that ran the turn"
_BEYOND_UNDO = ("network", "install", "process")
_MB = 2**20
_REST_OF_PROJECT = "the rest of the project"
_LEFT_RUNNING = "a program that was left running"
_UNNAMED = ("a database in memory", "object")
_stepping: weakref.WeakKeyDictionary[Checkpoint, None] = weakref.WeakKeyDictionary()


class Checkpoint:
    """Records one turn's changes. Copies of files go in `folder`, or else last until exit."""

    def __init__(self, workspace: dict[str, Any], *, project: Path, folder: Path | None) -> None:
        self._workspace, self._project, self._folder = workspace, project, folder
        self.denied: list[Any] = []
        self.note = ""  # for the receipt
        self.notes: dict[str, None] = {}  # for the report: what lies beyond any undo
        # Of `parallel()`: the members' variables go back with this turn. Their files are its own.
        self.members: list[Checkpoint] = []
        self.announced: set[str] = set()  # paths that its running code was about to change
        self.on_file: Callable[[dict[str, Any]], object] | None = None  # before each is changed
        self._limits = settings.current()["undo"]
        self.variables = Variables(workspace, self._limits["memory_mb"] * _MB)
        self.process = ProcessChanges()
        self._file_part: Files | None = None
        self._elsewhere: dict[str, list[str]] = {}  # by verb, names changed in another process
        self._databases_elsewhere: list[str] = []
        self._unchecked: dict[str, str] = {}  # why, for what has no entry of its own
        self.is_unfinished = False  # its last undo failed in part, and can be tried again
        self._open: list[ObservedStep] = []
        self._connections: dict[int, tuple[Any, list[str]]] = {}  # that its steps have reached
        self._last_stored: dict[str, set[str]] = {}
        self._lock, self._steps = threading.RLock(), count()

    @property
    def _files(self) -> Files:
        if self._file_part is None:
            from .files import Files

            self._file_part = Files(self._project, self._folder, self._limits["disk_mb"] * _MB)
            self._file_part.on_note = self.on_file
        return self._file_part

    @contextlib.contextmanager
    def step(
        self,
        code: str | None,
        risk: Risk,
        names: Iterable[str] = (),
        conditions: Conditions | None = None,
        ancestors: Sequence[Checkpoint] = (),
    ) -> Iterator[ObservedStep]:
        """Wrap one tool call. Steps can nest, and can be open on several threads.

        `ancestors` are the checkpoints of the turns that this one is inside.
        """
        with self._lock:
            self.variables.resume()
            if self._file_part and not self._open and not reads_only(risk):
                self._file_part.resume()
            for effect in effects_of(risk):
                is_unknown_call = effect.category == "unlisted" and effect.function[:1].isalpha()
                if effect.text and (effect.category in _BEYOND_UNDO or is_unknown_call):
                    self._note(f"Undo may not cover this: it {effect.text}.")
            conditions, limits = conditions or Conditions(), self._limits
            step = ObservedStep(
                self._workspace, code, risk, names, conditions, limits, self._get_files
            )
            step.watch.covers_children = not self.members  # whose own checkpoints do
            # What an earlier step made of a connection, such as an ORM's session, can hide it.
            if step.watch.has_unchecked():
                for connection, holders in self._connections.values():
                    step.watch_connection(connection, holders)
            self._connections |= step.watch.connections
            changes = self.variables.databases.values()
            step.open_transactions = {
                id(c.connection) for c in changes if c.is_agents_transaction()
            }
            step.enclosing = [each for turn in (self, *ancestors) for each in turn._open]
            number = next(self._steps)
            self._open.append(step)
            _stepping[self] = None
        if not step.is_reading:
            for ancestor in ancestors:
                ancestor._watch_connections(step)
        token = current.set(step.watch)
        try:
            yield step
        finally:
            current.reset(token)
            with uninterrupted(), self._lock:
                try:
                    self._add(step, number)
                finally:
                    self._open.remove(step)
                if not self._open:
                    _stepping.pop(self, None)
                    if self._file_part:
                        host_listeners.discard(self._file_part.note_host_write)
                        self._file_part.record_final_states(after_step=True)
                if self._file_part:
                    for ancestor in ancestors:
                        ancestor._adopt_scanned(step, self._files)

    def _watch_connections(self, child_step: ObservedStep) -> None:
        with self._lock:
            if self._open:
                for connection, names in child_step.watch.connections.values():
                    self._open[0].watch_connection(connection, names)

    def _adopt_scanned(self, child_step: ObservedStep, theirs: Files) -> None:
        """Take over what a child's scan found. Announced changes reach every ancestor at once."""
        with self._lock:
            for path in theirs.entries.keys() & set(child_step.native_writes):
                self._files.note(path, theirs.entries[path][0])
            for path in theirs.unattributed - self._files.entries.keys():
                self._files.note_unattributed(path, theirs.entries[path][0])

    def _get_files(self) -> Files:
        return self._files

    def _add(self, step: ObservedStep, number: int) -> None:
        """Make what a step did part of the turn."""
        watch, variables = step.watch, self.variables
        step.compare()
        if watch.bindings or watch.mutated or watch.lost:
            variables.add(watch, number)
        self.notes |= watch.notes
        for outer in step.enclosing:
            outer.inner_writes.update(step.native_writes)
        self.process.add(step.process_before, number, watch.code)
        if not step.is_scan_whole:
            self._unchecked[_REST_OF_PROJECT] = "it has too many files to check them all"
        if any(program.poll() is None for program in step.programs):
            self._unchecked[_LEFT_RUNNING] = "what it writes after its step is not seen"
        if self._file_part:
            self._file_part.disturbed |= step.others_wrote & step.written
        for change in step.database_changes:
            self._add_database(change)

    def _add_database(self, change: DatabaseChange) -> None:
        with self._lock:
            key = change.path or id(change.connection)
            if earlier := self.variables.databases.get(key):
                earlier.extend(change)
            else:
                self.variables.databases[key] = change
            self.variables.fit_budget()

    def _note(self, text: str) -> None:
        """Note something that undo cannot take back, here and in the steps that enclose this."""
        self.notes[text] = None
        for step in open_watches():
            step.notes[text] = None

    def observe(self, kind: str, target: Any) -> None:
        """Record an action that the code is about to take, as `_system/audit.py` lists it."""
        with self._lock:
            if kind == "read":
                for step in self._open:
                    step.read.add(target)
            elif kind in NATIVE:
                from .scan import native_targets

                if (paths := native_targets(kind, target)) is not None:
                    self.announced.update(paths)
                    for step in self._open:
                        step.before_native_write(paths)
            elif kind == "started":
                for step in self._open:
                    step.programs.append(target)
            elif kind == "setenv_in_import":
                for step in self._open:
                    step.set_by_imports.add(target)
            elif kind == "database" and self._open:
                self._open[0].before_database(*target)
                self._open[0].wrote_through_relation |= all(part is None for part in target)
            elif kind == "may_write" and any(step.is_database(target) for step in self._open):
                return
            elif kind in CHANGES:
                self.before_file(target, tree=kind == "delete")

    def before_file(self, path: str, *, tree: bool = False) -> None:
        """Save `path`, which is about to change. With `tree`, also save all that is in it."""
        with self._lock:
            self.announced.add(path)
            for step in self._open:
                step.note_files()
                step.written.add(path)
                if step.watch.is_background:
                    host_listeners.add(self._files.note_host_write)
            self._files.before(path, tree=tree)

    def unsaved_file(self, path: str, *, tree: bool = False) -> tuple[str, str] | None:
        """Return a file of which `before_file` could keep no copy, and why."""
        with self._lock:
            return self._file_part.unsaved(path, tree=tree) if self._file_part else None

    def try_copy(self, path: str) -> str:
        """Say why no copy of a file can be kept, or return ""."""
        with self._lock:
            return "" if path in self._files.entries else self._files.read(path, save=True).lost

    def written_files(self) -> list[str]:
        """List the files that the turn has written, even if just as they were."""
        with self._lock:
            if not (files := self._file_part):
                return []
            own = ((p, entry) for p, entry in files.entries.items() if p not in files.unattributed)
            return [p for p, (old, new) in own if old.stamp != new.stamp or not old.matches(new)]

    @property
    def has_written(self) -> bool:
        """Whether the turn may have written to a file or a database."""
        return bool(self._file_part or self.variables.databases)

    def scratch_files(self) -> list[str]:
        """List the paths that the turn has created and deleted again."""
        with self._lock:
            entries = self._file_part.entries.items() if self._file_part else ()
            gone = (path for path, (old, new) in entries if old.type == new.type == "absent")
            return [path for path in gone if path in self.announced]

    def created_files(self) -> list[str]:
        """List the paths that the turn is known to have created."""
        with self._lock:
            files = self._files
            new = (path for path, (old, _) in files.changed().items() if old.type == "absent")
            return [path for path in new if path not in files.unattributed]

    def written_databases(self) -> list[str]:
        """List the database files that the turn has changed through their engine."""
        with self._lock:
            return [change.path for change in self.variables.databases.values() if change.path]

    def changed_files(self) -> list[tuple[str, PathState, PathState, bytes | None]]:
        """List, for a worker's parent, each path with its two states and its old content."""
        self.finish()
        found = []
        for path, (old, new) in self._files.changed().items():
            if path not in self._files.unattributed:
                copy = self._files.store.find(old.content) if old.type == "file" else None
                found.append((path, old, new, copy.read_bytes() if copy else None))
        return found

    def adopt_file(self, path: str, old: PathState, new: PathState, content: bytes | None) -> None:
        """Add one of a worker's `changed_files`, which can be undone if this machine sees it."""
        from .files import glimpse

        with self._lock:
            if not (glimpse(path).matches(new) and os.path.isdir(os.path.dirname(path))):
                self.notes[f"Undo does not cover this: a worker changed {path}."] = None
                return
            if content is not None:
                self._files.store.keep_bytes(content)
            self._files.note(path, old)

    def adopt_names(self, changes: dict[str, list[str]]) -> None:
        """Add to the receipt what a step did to a worker's variables."""
        for verb, names in changes.items():
            listed = self._elsewhere.setdefault(verb, [])
            listed += [name for name in names if name not in listed]

    def finish(self) -> None:
        """Record the final states, by which a later change is known as a conflict."""
        with uninterrupted(), self._lock:
            self.variables.finish()
            self._connections = {}
            if self._file_part and not self._open:
                self._file_part.record_final_states()

    @property
    def changes(self) -> Changes:
        """The receipt of the turn so far."""
        changes = Changes(denied=self.denied, note=self.note)
        with self._lock:
            for verb, names in self._elsewhere.items():
                getattr(changes, verb).extend(names)
            for each in (self, *self.members):
                each.variables.describe(changes)
            changes._state = self.process.changed()
            changes._verbs = self._file_part.verbs() if self._file_part else {}
            changes._details |= self._file_part.line_counts() if self._file_part else {}
            changes.others += self._file_part.others() if self._file_part else []
            changes._verbs |= dict.fromkeys(self._databases_elsewhere, "written")
            changes._reasons |= self._unchecked
            changes.unchecked += self._unchecked
            for change in self.variables.databases.values():
                self._describe_database(change, changes)
        changes.files = list(changes._verbs)
        return changes

    def _describe_database(self, change: DatabaseChange, changes: Changes) -> None:
        for name, kind in self._database_names(change):
            if change.why_unchecked:
                changes.add_unchecked(name, change.why_unchecked)
            elif kind == "file":
                changes._verbs.setdefault(name, "written")
                changes._details[name] = change.summary
            elif change.is_certain and name not in (*changes.created, *changes.mutated):
                changes.mutated.append(name)
                changes._details[name] = change.summary or change.remains

    def _database_names(self, change: DatabaseChange) -> list[tuple[str, str]]:
        """Name a database by the variables that lead to it, and by its file."""
        # A name that the turn made is dealt with as a variable, if the database has another.
        made = {name for name, entry in self.variables.entries.items() if entry.verb}
        older = [name for name in change.names if name not in made]
        names = [(name, "object") for name in (older if older or change.path else change.names)]
        if (change.path and change.is_certain) or not names:
            names.append((self._files.shown(change.path), "file") if change.path else _UNNAMED)
        return names

    def only_what_remains(self, report: Report) -> Checkpoint:
        """Return a checkpoint that lists only what undo could not restore."""
        left = Checkpoint({}, project=self._project, folder=self._folder)
        left.denied = list(self.denied)
        left._unchecked = {i.name: i.reason for i in report.items if i.outcome == NOT_RESTORED}
        left._unchecked |= {name: self.changes._reasons[name] for name in self.changes.unchecked}
        return left

    def stored(self, files: list[dict[str, Any]] | None = None) -> dict[str, Any]:
        """Return the checkpoint as JSON data, for a stored session: with all `files`, or these."""
        changes = self.changes
        with self._lock:
            if files is None:
                files = self._file_part.stored() if self._file_part else []
            databases = self.variables.databases.values()
            optional = {
                "unchecked": changes._reasons,
                "databases": [
                    self._files.shown(each.path)
                    for each in databases
                    if each.path and not self._is_new(each)
                ]
                + self._databases_elsewhere,
                "unfinished": self.is_unfinished,
            }
            return {
                "format": _FORMAT,
                "version": _VERSION,
                "files": files,
                "objects": {verb: getattr(changes, verb) for verb in Changes.VERBS},
                "notes": list(self.notes),
                **{key: value for key, value in optional.items() if value},
            }

    def newly_stored(self) -> dict[str, Any]:
        """Return what `stored` has gained since this was last called. `with_additions` joins it."""
        with self._lock:
            data = self.stored(files=self._file_part.newly_stored() if self._file_part else [])
            told = self._last_stored
            self._last_stored = {"notes": set(data["notes"])}
            self._last_stored |= {verb: set(names) for verb, names in data["objects"].items()}
        data["notes"] = [note for note in data["notes"] if note not in told.get("notes", ())]
        for verb, names in data["objects"].items():
            data["objects"][verb] = [name for name in names if name not in told.get(verb, ())]
        return data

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
        """Load a stored checkpoint. `later` is what `on_file` was given after it was stored."""
        made = cls(workspace, project=project, folder=folder)
        data = made.stored() if data is None else data
        try:
            if (data["format"], data["version"]) != (_FORMAT, _VERSION):
                raise ConfigError("This checkpoint was stored by a newer peterlite. Upgrade it.")
            made._elsewhere = {verb: list(data["objects"][verb]) for verb in Changes.VERBS}
            made.notes = dict.fromkeys(data["notes"])
            made._unchecked = dict(data.get("unchecked", {}))
            made._databases_elsewhere = list(data.get("databases", ()))
            made.is_unfinished = bool(data.get("unfinished"))
            texts = (made.notes, made._databases_elsewhere, *made._unchecked.items())
            if not all(type(x) is str for x in chain(*texts, *made._elsewhere.values())):
                raise TypeError("a name or note is not text")
            if files := [*data["files"], *later]:
                made._files.load(files)
        except (KeyError, TypeError, ValueError) as error:
            raise ConfigError(f"A stored checkpoint is damaged: {error!r}.") from None
        return made

    def _restore(self, move: Move) -> None:
        with self._lock:
            self.finish()
            gone = [name for names in self._elsewhere.values() for name in names]
            move.add(Item(name, "object", NOT_RESTORED, _GONE) for name in gone)
            move.add(Item(name, "file", NOT_RESTORED, _GONE) for name in self._databases_elsewhere)
            move.add(
                Item(n, "object", NOT_RESTORED, unchecked(why))
                for n, why in self._unchecked.items()
            )
            move.unchecked += self._unchecked
            for each in (*self.members, self):
                move.add(each.variables.restore(move))
            databases = [
                c for c in self.variables.databases.values() if c.is_undone == move.forward
            ]
            new = list(filter(self._is_new, databases))
            if not move.forward:
                for change in new:
                    self._close_new_database(change, move)
            if self._file_part:
                from .restore_files import FileRestorer

                move.add(FileRestorer(self._file_part, move).run())
            older = [change for change in databases if change not in new]
            for change in older if move.forward else reversed(older):
                outcome = change.restore(move)
                move.add(Item(*name, *outcome) for name in self._database_names(change))
                if change.why_unchecked:
                    move.unchecked += [name for name, _ in self._database_names(change)]
            move.add(self.process.restore(move))  # the working directory may be among the files
            if not move.preview:
                self.is_unfinished = move.can_retry and not move.forward

    def _is_new(self, change: DatabaseChange) -> bool:
        """Tell whether the turn made the database's file, which then comes and goes whole."""
        entry = self._files.entries.get(change.path)
        return entry is not None and entry[0].type == "absent"

    def _close_new_database(self, change: DatabaseChange, move: Move) -> None:
        """If only the agent has written to it, close the agent's connection so that it can go."""
        files = self._files
        if files.moved.get(change.path) is False:
            return
        outcome, reason = change.restore(move, closes=True)
        if outcome == CONFLICT:
            move.add([Item(files.shown(change.path), "file", outcome, reason)])
        elif outcome != NOT_RESTORED and not move.preview:
            files.entries[change.path][1] = files.read(change.path)
            files.disturbed.discard(change.path)


def with_additions(data: Any, later: Sequence[Any], added: Any) -> dict[str, Any]:
    """Join a stored checkpoint, the files noted `later`, and what `newly_stored` then gave."""
    data = data or {"files": [], "notes": [], "objects": {}}
    files = data["files"]
    files += [*later, *added["files"]]
    objects = {v: [*data["objects"].get(v, ()), *names] for v, names in added["objects"].items()}
    return {**added, "files": files, "notes": data["notes"] + added["notes"], "objects": objects}


def tell_other_sessions(path: str, owners: Sequence[Checkpoint]) -> None:
    """Keep the open steps of all other turns from taking a change to `path` for their own."""
    for checkpoint in list(_stepping):
        if checkpoint not in owners:
            for step in list(checkpoint._open):
                step.others_wrote.add(path)


def restore(checkpoints: Sequence[Checkpoint], move: Move) -> Report:
    """Undo these turns, given newest first; or redo them, given oldest first."""
    for each in checkpoints:
        each._restore(move)
    notes = {} if move.forward else {note: None for each in checkpoints for note in each.notes}
    notes |= move.notes
    return Report(move.items, preview=move.preview, notes=list(notes), unchecked=move.unchecked)


def irreversible_effects(workspace: dict[str, Any], code: str | None, risk: Risk) -> dict[str, str]:
    """List what the code may do that undo cannot take back.

    Each key is a phrase that completes "It ...". Its value is the variable concerned, if any.
    """
    found: dict[str, str] = {}
    reasons: dict[str, str] = {}
    limits = settings.current()["undo"]
    if code and (names := exposed(workspace, code, risk)):
        from .graph import ObjectGraph

        graph = ObjectGraph(workspace, limits["memory_mb"] * _MB, "dry")
        graph.add_reach(code, names)
        # The native parts of a fitted model are replaced, not changed; they are checked afterwards.
        feared = [
            k
            for k, unrestorable in graph.unrestorable.items()
            if library_of(unrestorable.obj) not in PUBLIC_ONLY
        ]
        reasons = {
            n: graph.unrestorable[keys[0]].reason for n, keys in graph.holders(feared).items()
        }
        for name, keys in graph.holders(graph.connections).items():
            from .databases.tracking import engine_of, obstacle

            connection = graph.connections[keys[0]]
            # Code that runs SQL of its own discards the result anyway.
            if would_lose_result(connection) and not any(e.sql for e in effects_of(risk)):
                continue
            if why := obstacle(connection, limits):
                reasons[name] = why
            elif why := engine_of(connection).caveat(connection):
                found[f"may change {name}, where {why}"] = name
    found |= {f"may change {n}, which cannot be undone: {why}": n for n, why in reasons.items()}
    for name in {effect.name: None for effect in effects_of(risk) if effect.level > 1}:
        if name in workspace and name not in reasons:
            from .variables import weigh

            if sum(weigh(workspace, [workspace[name]]).values()) > limits["memory_mb"] * _MB:
                found[f"changes {name}, which is too large to undo in full (undo.memory_mb)"] = name
    for effect in effects_of(risk):
        if effect.category in ("file_write", "file_delete") and effect.path:
            if ".git" in effect.path.split(os.sep):
                found["changes .git, which cannot be undone"] = ""
            elif (
                os.path.isfile(effect.path)
                and os.path.getsize(effect.path) > limits["disk_mb"] * _MB
            ):
                name = os.path.basename(effect.path)
                found[f"changes {name}, which is too large to undo (undo.disk_mb)"] = ""
        elif effect.category == "process":
            found["starts a process, whose effects can be undone only in part"] = ""
    return found
