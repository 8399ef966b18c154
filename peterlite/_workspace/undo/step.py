"""Observe one tool call: what it does to objects, databases, files and the process."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..._core.risk import Risk, effects_of
from ..._system import audit, places
from ..._system.places import FOLDER
from ..changes import (
    CHANGED_SINCE,
    CONFLICT,
    NOT_RESTORED,
    REMOVED,
    RESTORED,
    UNCHANGED,
    Item,
    Move,
    failed,
    some,
)
from ..introspection import database_of
from .checkpointer import UNSET, same_item
from .watch import OtherThreads, Watch, reads_only, within_reach, words

if TYPE_CHECKING:
    from .databases.tracking import DatabaseChange, DatabaseWatch
    from .files import Files
    from .graph import Snapshot
    from .scan import Scan

_FOLDER, _RANDOM, _NUMPY = "working directory", "random state", "numpy.random state"
_PATH, _UMASK, _LOGGER = "sys.path", "umask", "logger "
_DISABLED_LEVEL = "logging.disable"
_MODULES = "modules"  # the names of those that are loaded, which is no part of a report


def read_process() -> dict[str, Any]:
    """Return each part of the process by its name in reports, and the environment under "$"."""
    state: dict[str, Any] = {"$": places.environment_variables(), _PATH: list(sys.path)}
    state |= {_UMASK: _umask(), _MODULES: list(sys.modules), **_loggers()}
    try:
        state[_FOLDER] = os.getcwd()
    except OSError:
        state[_FOLDER] = None
    return state | random_states()


def random_states() -> dict[str, Any]:
    """Return the state of each shared random generator that is loaded."""
    state = {}
    if hasattr(random := sys.modules.get("random"), "getstate"):
        state[_RANDOM] = random.getstate()  # type: ignore[union-attr]
    numpy: Any = sys.modules.get("numpy.random")
    generator = numpy.get_bit_generator() if hasattr(numpy, "get_bit_generator") else None
    if type(generator).__name__ == "MT19937":
        name, key, *rest = numpy.get_state()
        state[_NUMPY] = (name, key.tobytes(), *rest)
    return state


def _umask() -> int:
    """Return the umask. Setting it for an instant is quicker, but other threads could notice."""
    if threading.active_count() > 1:
        with (
            audit.watching(None),
            contextlib.suppress(OSError, IndexError),
            open("/proc/self/status", "rb") as status,
        ):
            return int(status.read().split(b"Umask:")[1].split()[0], 8)
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _loggers() -> dict[str, Any]:
    """Return the setup of each logger that is not as `logging` makes it, by its name in reports."""
    logging: Any = sys.modules.get("logging")
    if not hasattr(logging, "NullHandler"):  # it is not loaded, or only in part
        return {}
    found = {}
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):
            handlers = tuple((one, one.level, one.formatter) for one in logger.handlers)
            setup = logger.level, handlers, tuple(logger.filters), logger.propagate, logger.disabled
            if setup != _initial_setup(logger):
                found[_LOGGER + logger.name] = setup
    if logging.root.manager.disable:
        found[_DISABLED_LEVEL] = logging.root.manager.disable
    return found


def _initial_setup(logger: Any) -> tuple[Any, ...]:
    logging = sys.modules["logging"]
    return logging.WARNING if logger is logging.root else logging.NOTSET, (), (), True, False


def _set_up_logger(name: str, setup: tuple[Any, ...] | None) -> None:
    logger = sys.modules["logging"].getLogger(name)
    level, handlers, filters, logger.propagate, logger.disabled = setup or _initial_setup(logger)
    logger.setLevel(level)
    logger.filters = list(filters)
    logger.handlers = [handler for handler, _, _ in handlers]
    for handler, handler_level, formatter in handlers:
        handler.setLevel(handler_level)
        handler.setFormatter(formatter)


def _is_set_by_import(name: str, packages: set[str], code: str) -> bool:
    """Tell whether a part is the logger of a package that has just loaded, unnamed by the code."""
    logger = name.removeprefix(_LOGGER)
    is_named = f"'{logger}'" in code or f'"{logger}"' in code
    return name.startswith(_LOGGER) and logger.partition(".")[0] in packages and not is_named


def _flat(state: dict[str, Any]) -> dict[str, Any]:
    variables = {f"${name}": text for name, text in state["$"].items()}
    parts = {name: part for name, part in state.items() if name not in ("$", _MODULES)}
    return parts | variables


def _write_process_part(name: str, value: Any) -> None:
    if name == _FOLDER:
        os.chdir(value)
    elif name == _PATH:
        sys.path[:] = value
    elif name == _UMASK:
        os.umask(value)
    elif name == _DISABLED_LEVEL:
        sys.modules["logging"].disable(value or 0)
    elif name.startswith(_LOGGER):
        _set_up_logger(name.removeprefix(_LOGGER), value)
    elif name == _RANDOM:
        sys.modules["random"].setstate(value)
    elif name == _NUMPY:
        key = sys.modules["numpy"].frombuffer(value[1], "uint32")
        sys.modules["numpy.random"].set_state((value[0], key, *value[2:]))
    elif value is None:
        os.environ.pop(name[1:], None)
    else:
        os.environ[name[1:]] = value


class ProcessChanges:
    """Holds one turn's changes to the process, and puts them back."""

    def __init__(self) -> None:
        self._entries: dict[str, list[Any]] = {}  # name: before, after
        self._steps: dict[str, int] = {}
        self._undone: set[str] = set()

    def add(self, before: dict[str, Any], step: int, code: str) -> None:
        """Record how the process differs from `before`, which was read ahead of the step."""
        if (after := read_process()) == before:
            return
        old, new = _flat(before), _flat(after)
        imported = {name.partition(".")[0] for name in {*after[_MODULES]} - {*before[_MODULES]}}
        for name in {**old, **new}:
            # A generator that this step first imported had no state before.
            is_generator = name in (_RANDOM, _NUMPY)
            if name not in old and (is_generator or _is_set_by_import(name, imported, code)):
                continue
            if old.get(name) != new.get(name):
                entry = self._entries.setdefault(name, [None, None])
                if step <= self._steps.setdefault(name, step):  # it may enclose an earlier one
                    entry[0], self._steps[name] = old.get(name), step
                entry[1] = new.get(name)

    def changed(self) -> list[str]:
        """List the parts that changed, for the receipt. Drawing random numbers is left out."""
        names = (name for name, (old, new) in self._entries.items() if old != new)
        return [name for name in names if name not in (_RANDOM, _NUMPY)]

    def forget_draws(self) -> None:
        """Leave the random generators out of the turn, so that undo does not rewind them."""
        for name in (_RANDOM, _NUMPY):
            self._entries.pop(name, None)

    def repeat(self) -> None:
        """Set each part as the step left it."""
        for name, (_, after) in self._entries.items():
            _write_process_part(name, after)

    def restore(self, move: Move) -> Iterator[Item]:
        """Undo or redo each part, and yield its outcome."""
        present = _flat(read_process()) if self._entries else {}
        for name, entry in self._entries.items():
            if entry[0] != entry[1] and (name in self._undone) == move.forward:
                now = move.assumed.get(("state", name), present.get(name))
                yield Item(name, "state", *self._put_back(name, now, move))

    def _put_back(self, name: str, now: Any, move: Move) -> tuple[str, str]:
        entry = self._entries[name]
        target = entry[move.forward]
        if not move.force and (move.holds(name, "state") or now not in entry):
            return CONFLICT, CHANGED_SINCE
        if move.preview:
            move.assumed["state", name] = target
        else:
            try:
                _write_process_part(name, target)
            except (OSError, TypeError) as error:
                return NOT_RESTORED, str(error)
            self._undone ^= {name}
            if now != target:
                entry[not move.forward] = now
        if now == target:
            return UNCHANGED, ""
        return REMOVED if target is None and name.startswith("$") else RESTORED, ""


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
        images = (
            i for name, held in watch.mutated.items() if name not in watch.apart for i in held
        )
        self._states = [(image, image.kind.save(image.obj)) for image in dict.fromkeys(images)]
        self._bindings = {n: new for n, (_, new) in watch.bindings.items() if n not in watch.apart}
        self._process = ProcessChanges()
        self._process.add(process_before, 0, watch.code)
        self._seen: dict[str, Any] = {}
        self._marks: Snapshot | None = None

    def mark(self, budget: float) -> None:
        """Note the state to which the changes apply, now that the step is taken back."""
        from .graph import Snapshot

        workspace = self._workspace
        self._marks = Snapshot(workspace, budget, "marks")
        self._marks.add_reach(self._code, within_reach(workspace, self._code, None))
        for image, _ in self._states:
            self._marks.add(image.obj)
        names = [*words(self._code), *self._marks.roots, *self._bindings]
        self._seen = {name: workspace.get(name, UNSET) for name in names}

    @property
    def is_outdated(self) -> bool:
        """Whether something that the step used has changed since it ran."""
        assert self._marks
        now = self._workspace
        if not all(same_item(obj, now.get(name, UNSET)) for name, obj in self._seen.items()):
            return True
        return any(image.differs(visibly=True) for image in self._marks.changed().values())

    def apply(self) -> None:
        """Make the changes again, without running any code."""
        for image, state in self._states:
            image.kind.restore(image.obj, state)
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
        self.is_reading = reads_only(risk)
        self.process_before = read_process()
        self.database_changes: list[DatabaseChange] = []
        self.native_writes: list[str] = []  # the step's own, which only the scan found
        self.is_scan_whole = True
        self.set_by_imports: set[str] = set()  # environment variables, which stay as imports do
        self.read: set[str] = set()  # files that it was seen to read
        self.written: set[str] = set()  # or to change
        self.others_wrote: set[str] = set()  # files that another session changed meanwhile
        self.open_transactions: set[int] = set()  # ids of connections in one of the agent's
        self.enclosing: list[ObservedStep] = []  # its turn's open steps, and its ancestors'
        self._known_files: set[str] | None = None  # of the turn, when this step first touched one
        self._databases: dict[object, DatabaseWatch] = {}
        self._database_paths: set[str] = set()
        self._is_compared = False
        self.wrote_through_relation = False  # of DuckDB's, which does not tell its connection
        self._scan = self._begin_scan(code or conditions.code_elsewhere, risk, conditions)
        # A lock would make the writes of the user's own threads fail.
        is_alone = conditions.has_siblings or not any(OtherThreads().user_frames())
        locks = conditions.may_lock and self.is_reading and is_alone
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
            self._database(connection).begin(locks=locks)

    @property
    def has_locks(self) -> bool:
        """Whether a write could have failed only because of us."""
        return self.watch.has_locks or any(each.is_locked for each in self._databases.values())

    def _begin_scan(self, code: str, risk: Risk, conditions: Conditions) -> Scan | None:
        is_native = any(e.native or e.category == "process" for e in effects_of(risk))
        is_unknown = not _UNKNOWN_CODE.isdisjoint(risk.categories) or conditions.is_rated_by_user
        whole_project = is_native or (is_unknown and bool(code))
        if not (whole_project or "(" in code):  # it takes a call to write a file
            return None
        from .scan import Scan, named_paths

        named = named_paths(self._workspace, code, risk, any_word=whole_project)
        if not (named or whole_project):
            return None
        self.note_files()
        scan = Scan(self._files(), named, whole_project=whole_project)
        self.is_scan_whole = scan.is_whole
        return scan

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
            if sql != "":
                known = (w for w in self._databases.values() if w.change.path == source)
                (next(known, None) or self._database(None, source)).before_write(None)
            return
        from .databases import duckdb

        default = sys.modules["duckdb"].default_connection
        default = default() if callable(default) else default
        if source is None and sql is not None and duckdb.only_reads(default, sql):
            sources = []
        elif source is None:
            held = filter(database_of, list(self._workspace.values()))
            reached = (connection for connection, _ in self.watch.connections.values())
            sources = [c for c in (*reached, *held, default) if database_of(c) == "duckdb"]
        elif sql is not None and duckdb.only_reads(source, sql):
            sources = []
        else:
            is_known = source is default or id(source) in self.watch.connections
            # Otherwise it is in memory, and the step's own.
            sources = [source] if is_known or duckdb.path_of(source) else []
        for connection in sources:
            self._database(connection).before_write(sql)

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
        for name in self.set_by_imports & os.environ.keys() if self.set_by_imports else ():
            self.process_before["$"] = {**self.process_before["$"], name: os.environ[name]}
        for each in self._databases.values():
            self._compare_database(each)
        if self.wrote_through_relation and not self.database_changes:
            self.watch.lost["a DuckDB database"] = "no variable leads to its connection"
        if self._scan:
            self.native_writes = self._scan.close(self.read, self._is_accounted_for)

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
            if change.was_rolled_back and self.is_reading and not change.restore(Move())[1]:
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
        new = files.entries.keys() - self._known_files - files.apart
        return new | ((self.written | set(self.native_writes)) & self._known_files)

    def shown_files(self) -> str:
        """Name the files that the call has changed, for the model."""
        shown = (self._files().shown(path) for path in sorted(self._differing_files()))
        return some([path for path in shown if not path.startswith(FOLDER)])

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
        move = Move()
        self.watch.put_back()
        for change in list(self.database_changes):
            if not change.lost and change.restore(move)[1] == "":
                self.database_changes.remove(change)
            elif change.is_undone:  # only what `remains` is left to report
                change.other, change.expected, change.is_undone = {}, {}, False
        if paths := self.changed_files - (self._known_files or set()):
            from .restore_files import FileRestorer

            files = self._files()
            files.settle()
            move.add(FileRestorer(files, move, paths).run())
            files.forget(path for path in paths if path in files.moved)
        state = ProcessChanges()
        state.add(self.process_before, 0, self.watch.code)
        move.add(state.restore(move))
        remains = self.watch.lost or self.database_changes or any(map(failed, move.items))
        return is_whole and not remains
