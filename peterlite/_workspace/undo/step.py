"""Observe one tool call: what it does to objects, databases, files and the process."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..._analysis.names import words
from ..._core.risk import Risk, effects_of, reads_only
from ..._system.patches import default_connection, parent_of
from ..._system.places import FOLDER
from ..changes import some
from ..connections import database_of
from .checkpointer import UNSET, same_item
from .process import ProcessChanges, read_process
from .reach import within_reach
from .report import Move, failed
from .watch import OtherThreads, Watch

if TYPE_CHECKING:
    from .databases.tracking import DatabaseChange, DatabaseWatch
    from .files import Files
    from .graph import ObjectGraph
    from .scan import Scan

_MB = 2**20
_COPIED_BEFORE_LOCKING = 8 * _MB  # of arrays
_UNKNOWN_CODE = frozenset({"process", "unlisted", "dynamic"})


@dataclass
class Conditions:
    """Holds what the caller knows about a step, beyond its code and its risk."""

    may_lock: bool = False  # it can be run again if it turns out to write
    is_rated_by_user: bool = False  # a RiskRule may be why it looks harmless
    is_background: bool = False  # the user's own code runs meanwhile
    has_siblings: bool = False  # other children may be using the same objects
    own: Collection[str] = ()  # the agent's variables
    code_elsewhere: str = ""  # what it has a worker run
    connections: Iterable[Any] = ()  # databases that it can reach without a variable
    outside: dict[str, Any] = field(default_factory=dict)  # and other objects, by a name to show


def _is_duckdb_function(obj: Any) -> bool:
    is_native = type(obj).__name__ in ("builtin_function_or_method", "nb_func")
    return is_native and "duckdb" in str(obj.__module__)


class HeldChanges:
    """Keeps what a step did to objects and the process, while that is taken back."""

    def __init__(self, watch: Watch, process_before: dict[str, Any]) -> None:
        self._workspace, self._code = watch.workspace, watch.code
        self.receipt = watch.receipt()
        snapshots = (
            i
            for name, held in watch.mutated.items()
            if name not in watch.unattributed
            for i in held
        )
        self._states = [
            (snapshot, snapshot.kind.save(snapshot.obj)) for snapshot in dict.fromkeys(snapshots)
        ]
        self._bindings = {
            n: new for n, (_, new) in watch.bindings.items() if n not in watch.unattributed
        }
        self._process = ProcessChanges()
        self._process.add(process_before, 0, watch.code)
        self._seen: dict[str, Any] = {}
        self._marks: ObjectGraph | None = None

    def mark(self, budget: float) -> None:
        """Note the state to which the changes apply, now that the step is taken back."""
        from .graph import ObjectGraph

        workspace = self._workspace
        self._marks = ObjectGraph(workspace, budget, "marks")
        self._marks.add_reach(self._code, within_reach(workspace, self._code, None))
        for snapshot, _ in self._states:
            self._marks.add(snapshot.obj)
        names = [*words(self._code), *self._marks.roots, *self._bindings]
        self._seen = {name: workspace.get(name, UNSET) for name in names}

    @property
    def is_outdated(self) -> bool:
        """Whether something that the step used has changed since it ran."""
        assert self._marks
        now = self._workspace
        if not all(same_item(obj, now.get(name, UNSET)) for name, obj in self._seen.items()):
            return True
        if self._marks.has_changed_unsaved():
            return True
        return any(snapshot.differs(visibly=True) for snapshot in self._marks.changed().values())

    def apply(self) -> None:
        """Make the changes again, without running any code."""
        for snapshot, state in self._states:
            snapshot.kind.restore(snapshot.obj, state)
        for name, obj in self._bindings.items():
            if obj is UNSET:
                self._workspace.pop(name, None)
            else:
                self._workspace[name] = obj
        self._process.repeat()


class ObservedStep:
    """Observes one call from just before it. `compare` finds what it did; `take_back` undoes it."""

    def __init__(
        self,
        workspace: dict[str, Any],
        code: str | None,
        risk: Risk,
        names: Iterable[str],
        conditions: Conditions,
        limits: dict[str, float],
        files: Callable[[], Files],
    ) -> None:
        self._workspace, self._limits, self._files = workspace, limits, files
        self._risk, self.is_reading = risk, reads_only(risk)
        self.process_before = read_process()
        self.database_changes: list[DatabaseChange] = []
        self.native_writes: list[str] = []  # the step's own, which only the scan found
        self.inner_writes: set[str] = set()  # the same, of the helpers that it called
        self.is_scan_whole = True
        self.set_by_imports: set[str] = set()  # environment variables, which stay as imports do
        self.read: set[str] = set()  # files that it was seen to read
        self.written: set[str] = set()  # or to change
        self.programs: list[Any] = []  # the Popen of each that it started
        self.others_wrote: set[str] = set()  # files that another session changed meanwhile
        self.open_transactions: set[int] = set()  # ids of connections in one of the agent's
        self.enclosing: list[ObservedStep] = []  # its turn's open steps, and its ancestors'
        self._known_files: set[str] | None = None  # of the turn, when this step first touched one
        self._databases: dict[object, DatabaseWatch] = {}
        self._database_paths: set[str] = set()
        self._is_compared = False
        self.wrote_through_relation = False  # of DuckDB's, which does not tell its connection
        self._scans: list[Scan] = []
        self._scan_as_foreseen(code or conditions.code_elsewhere, risk, conditions)
        # A lock would make the writes of the user's own threads fail.
        locks = conditions.may_lock and self.is_reading
        if locks and not conditions.has_siblings:
            locks = not any(OtherThreads().user_frames())
        # A copy would not keep a sibling from reading a change before it is put back.
        copied = 0 if conditions.has_siblings else _COPIED_BEFORE_LOCKING
        budget = limits["memory_mb"] * _MB
        self.watch = Watch(
            workspace,
            code,
            risk,
            names,
            budget,
            locks_after=copied if locks else None,
            outside=conditions.outside,
        )
        self.watch.is_background = conditions.is_background
        self.watch.has_siblings, self.watch.own = conditions.has_siblings, conditions.own
        for connection, holders in list(self.watch.connections.values()):
            self.watch_connection(connection, holders, locks=locks)
        for connection in conditions.connections:
            self.watch_connection(connection, [])
        # A function that was imported by name goes around the wrappers that announce a write.
        named = map(workspace.get, self.watch.saved_names) if not self.is_reading else ()
        if any(map(_is_duckdb_function, named)):
            self.before_database(None, None)

    def watch_connection(self, connection: Any, names: list[str], *, locks: bool = False) -> None:
        """Begin to watch a database, unless the step does already."""
        self.watch.connections.setdefault(id(connection), (connection, names))
        if database_of(connection) == "sqlite3" and id(connection) not in self._databases:
            self._database(connection).begin(locks=locks, code=self.watch.code, risk=self._risk)

    @property
    def has_locks(self) -> bool:
        """Whether a write could have failed only because of us."""
        return self.watch.has_locks or any(each.is_locked for each in self._databases.values())

    def _scan_as_foreseen(self, code: str, risk: Risk, conditions: Conditions) -> None:
        is_native = any(e.native or e.category == "process" for e in effects_of(risk))
        is_unknown = not _UNKNOWN_CODE.isdisjoint(risk.categories) or conditions.is_rated_by_user
        whole_project = is_native or (is_unknown and bool(code))
        if whole_project or "(" in code:  # it takes a call to write a file
            from .scan import named_paths

            named = named_paths(self._workspace, code, risk, any_word=whole_project)
            if named or whole_project:
                self._begin_scan(named, whole_project=whole_project)

    def _begin_scan(self, named: list[str], *, whole_project: bool) -> None:
        from .scan import Scan

        self.note_files()
        self._scans.append(Scan(self._files(), named, whole_project=whole_project))
        self.is_scan_whole = self._scans[-1].is_whole

    def before_native_write(self, paths: list[str]) -> None:
        """Watch the project for unannounced changes. Those to `paths` are the step's."""
        if self._is_compared or self.is_reading:
            return
        if self._scans and self._scans[-1].whole_project:
            self._scans[-1].add(paths)
        else:
            self._begin_scan(paths, whole_project=True)

    def note_files(self) -> None:
        """Remember which files the turn's earlier steps changed, before this one adds its own."""
        if self._known_files is None:
            self._known_files = set(self._files().entries)

    def is_database(self, path: str) -> bool:
        """Tell whether changes to this file are followed through its engine."""
        for step in (self, *self.enclosing):
            watched = (each.change.path for each in list(step._databases.values()))
            if path in step._database_paths or path in watched:
                return True
        return False

    def before_database(self, source: Any, sql: str | None) -> None:
        """Note that a connection, or a SQLite file, is about to be changed by `sql`.

        An empty `sql` only says that the file is being opened. No `source` could be any.
        """
        if isinstance(source, str):
            self._database_paths.add(source)
            # A backup replaces its target with no statement to announce it.
            if sql != "" or (".backup(" in self.watch.code and os.path.isfile(source)):
                known = (w for w in self._databases.values() if w.change.path == source)
                (next(known, None) or self._database(None, source)).before_write(None)
            return
        from .databases import duckdb

        default, writer = default_connection(), source
        is_by_cursor = source is not None and parent_of(source) is not source
        if is_by_cursor:
            source = parent_of(source)
        reached = (connection for connection, _ in self.watch.connections.values())
        if source is None and sql is not None and duckdb.only_reads(default, sql):
            sources = []
        elif source is None:
            held = filter(database_of, list(self._workspace.values()))
            sources = [c for c in (*reached, *held, default) if database_of(c) == "duckdb"]
        elif sql is not None and duckdb.only_reads(source, sql):
            sources = []
        else:
            parents = [default, *(parent_of(c) for c in reached if database_of(c) == "duckdb")]
            is_known = id(source) in self.watch.connections or any(source is c for c in parents)
            # Otherwise it is in memory, and the step's own.
            sources = [source] if is_known or duckdb.path_of(writer) else []
        for connection in sources:
            self._database(connection).before_write(sql, is_by_cursor=is_by_cursor)

    def _database(self, connection: Any, path: str = "") -> DatabaseWatch:
        from .databases.tracking import DatabaseWatch

        key = path or id(connection)
        if key not in self._databases:
            self._databases[key] = DatabaseWatch(connection, path, self._limits)
        return self._databases[key]

    def compare(self) -> None:
        """Find what the call did. Only the first call does anything."""
        if self._is_compared:
            return
        self._is_compared = True
        self.watch.compare()
        if self.set_by_imports:
            for name in self.set_by_imports & os.environ.keys():
                self.process_before["$"] = {**self.process_before["$"], name: os.environ[name]}
        for each in self._databases.values():
            self._compare_database(each)
        if self.wrote_through_relation and not self.database_changes:
            self.watch.lost["a DuckDB database"] = "no variable leads to its connection"
        for scan in reversed(self._scans):  # the later one can tell which changes are the step's
            self.native_writes += scan.close(self.read, self._is_accounted_for)

    def _is_accounted_for(self, path: str) -> bool:
        is_another_sessions = path in self.others_wrote and path not in self.written
        return is_another_sessions or self.is_database(path)

    def _compare_database(self, watched: DatabaseWatch) -> None:
        change = watched.change
        _, names = self.watch.connections.get(id(change.connection), (None, None))
        kept = self.watch.new_connections() if names is None and change.path else []
        if change.connection is None:  # SQLite names only the file, to a connection of the step's
            change.connection = next((c for c in kept if watched.is_same_file(c)), None)
        if watched.close(id(change.connection) in self.open_transactions):
            # pandas rolls back when a query fails. Code that only reads must not lose the rows.
            if change.was_rolled_back and self.is_reading and change.try_restore():
                return
            direct = [name for name, obj in self._workspace.items() if obj is change.connection]
            if names is not None or not change.path:
                change.names = dict.fromkeys([*(names or ()), *direct])
            elif not any(connection is change.connection for connection in kept):
                change.connection = None  # holding it would keep the file locked
            self.database_changes.append(change)

    @property
    def changed_files(self) -> set[str]:
        """The paths that the call itself has changed, or was about to."""
        if self._known_files is None:
            return set()
        files = self._files()
        new = files.entries.keys() - self._known_files - files.unattributed
        return new | ((self.written | set(self.native_writes)) & self._known_files)

    def unannounced_changes(self) -> list[str]:
        """List the databases that it changed, and the files that its helpers' programs did."""
        databases = [one.path for one in self.database_changes if one.has_changed_file]
        files = self.inner_writes.intersection(self._differing_files()) if self.inner_writes else ()
        return [*databases, *sorted(files)]

    def shown_files(self) -> str:
        """Name the files that the call has changed, for the model."""
        shown = (self._files().shown(path) for path in sorted(self._differing_files()))
        return some([path for path in shown if path.partition("/")[0] != FOLDER])

    def _differing_files(self) -> list[str]:
        """List those of `changed_files` that are no longer as the turn found them."""
        return [path for path in self.changed_files if self._files().differs(path)]

    @property
    def can_take_back(self) -> bool:
        """Whether all that the call did is saved as it was just before the call."""
        self.compare()
        if self.changed_files & (self._known_files or set()):
            return False
        if any(self._files().entries[path][0].lost for path in self._differing_files()):
            return False
        is_lost = any(change.lost or change.remains for change in self.database_changes)
        return not (self.watch.lost or is_lost)

    @property
    def has_changed_only_objects(self) -> bool:
        """Whether `hold` can keep all that the call did."""
        self.compare()
        return not (self.watch.lost or self.database_changes or self._differing_files())

    def hold(self) -> HeldChanges | None:
        """Take the call back, and keep what it did. Returns None if something of it remains."""
        held = HeldChanges(self.watch, self.process_before)
        if not self.take_back():
            return None
        held.mark(self._limits["memory_mb"] * _MB)
        return held

    def take_back(self) -> bool:
        """Undo the call, as far as it can be. Returns whether nothing of it remains."""
        is_whole = self.can_take_back
        self.watch.put_back()
        for change in list(self.database_changes):
            if not change.lost and change.try_restore():
                self.database_changes.remove(change)
            elif change.is_undone:  # only what `remains` is left to report
                change.other, change.expected, change.is_undone = {}, {}, False
        move = Move()
        if paths := self.changed_files - (self._known_files or set()):
            from .restore_files import FileRestorer

            files = self._files()
            files.record_final_states()
            move.add(FileRestorer(files, move, paths).run())
            files.forget(path for path in paths if path in files.moved)
        state = ProcessChanges()
        state.add(self.process_before, 0, self.watch.code)
        move.add(state.restore(move))
        remains = self.watch.lost or self.database_changes or any(map(failed, move.items))
        return is_whole and not remains
