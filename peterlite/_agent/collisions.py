"""Find the files and database tables that more than one agent has written.

Teams, sub-agents and runs that overlap all compare the `places` of their `Writes`.
"""

from __future__ import annotations

import contextlib
import os
import re
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from .._analysis.paths import shown_path
from .._core.concurrency import process_lock
from .._core.risk import Effect
from .._system.files import version
from .._workspace.changes import some
from .._workspace.overlay import ANCESTORS

if TYPE_CHECKING:
    from .turn import Turn

_TEMPORARY_TABLE = re.compile(r"temp(?:orary)?\s+table\s+(?:if\s+not\s+exists\s+)?(\w+)")
_MAY_EMPTY = re.compile(r"(?i)\b(?:drop|replace|truncate|delete)\b")
_ROW_WRITES = ("insert", "update", "delete", "*")

_lock = process_lock()
_started: weakref.WeakSet[Writes] = weakref.WeakSet()  # and unfinished


class Place(NamedTuple):
    """A file or a table. `connection` is the id of the one to a database in memory."""

    name: str
    connection: int = 0


@dataclass
class SeenWrites:
    """Holds what an agent's own code was seen to write, which a comparison cannot tell."""

    files: set[str] = field(default_factory=set)  # by native code or a worker
    databases: set[str] = field(default_factory=set)  # the files of those that it opened
    tables: set[tuple[str, int, str]] = field(default_factory=set)  # database, connection, table

    def observe(self, kind: str, target: Any, workspace: dict[str, Any]) -> None:
        """Take one of the actions that `_system/audit.py` lists."""
        if kind == "wrote":
            self.files.add(target)
        elif kind == "open_database":
            self.databases.add(target[1])
        elif kind == "query" and _MAY_EMPTY.search(target[1]):
            from .._analysis.sql import emptied_tables

            if tables := emptied_tables(target[1]):
                for database, connection in _database_names(target[0], workspace):
                    self.tables.update((database, connection, table) for table in tables)

    def add(self, other: SeenWrites) -> None:
        """Add what a worker has seen."""
        self.files |= other.files
        self.databases |= other.databases
        self.tables |= other.tables


class Writes:
    """Keeps all that a turn has written, also if deleted since, and tells the runs that overlap."""

    def __init__(self) -> None:
        self.places: dict[Place, object] = {}  # each with a value that a new write changes
        self._by_others: set[Place] = set()

    def start(self) -> None:
        """Begin to hear of other runs' writes."""
        with _lock:
            _started.add(self)

    def stop(self) -> None:
        """Hear of them no more."""
        with _lock:
            _started.discard(self)

    def update(self, turn: Turn) -> None:
        """Add what the turn has written so far. A child's writes are told as its parent's."""
        now = _places_written(turn)
        new = [place for place, _ in now.items() - self.places.items()]
        self.places |= now
        if new and not turn.parent:
            with _lock:
                for run in set(_started) - {self}:
                    run._by_others.update(new)

    def caveat(self) -> str:
        """Return a sentence on the places that both have written, or ""."""
        both = sorted(place.name for place in self._by_others.intersection(self.places))
        if not both:
            return ""
        return f"Another run wrote {some(both)} meanwhile, so the work of one may be lost."


def _places_written(turn: Turn) -> dict[Place, object]:
    """Return the files that a turn has written, and the database tables that it has replaced."""
    checkpoint, seen = turn.checkpoint, turn.seen_writes
    if not (checkpoint.has_written or seen.files or seen.tables):
        return {}
    effects = [effect for act in turn.acts for effect in act.effects]
    files = {*checkpoint.written_files(), *seen.files}
    if not turn.runs_alone:  # another may come between the writing and deleting of a file
        files.update(path for path in checkpoint.scratch_files() if not path.endswith("lock"))
    databases = {*checkpoint.written_databases(), *(seen.databases & files)}
    # An engine keeps the writes of all, unless its file is made anew.
    deleted = {effect.path for effect in effects if effect.category == "file_delete"}
    files = (files - databases) | (databases & deleted)
    if not turn.runs_alone:
        files = _its_own(turn, files, effects)
    places: dict[Place, object] = {
        Place(_shown(turn, path)): version(path)
        for path in sorted(files)
        if not os.path.isdir(path)
    }
    tables = seen.tables | _tables_in_code(turn, databases, effects)
    temporary = _TEMPORARY_TABLE.findall("\n".join(turn.record.code).lower()) if tables else ()
    for database, connection, table in sorted(tables):
        if table not in temporary:
            places[Place(f"table {table} of {_shown(turn, database)}", connection)] = len(turn.acts)
    return places


def _its_own(turn: Turn, files: set[str], effects: list[Effect]) -> set[str]:
    """Drop the files of others, which show too if a turn's were found by comparing the folder."""
    if not any(effect.native or effect.category == "process" for effect in effects):
        return files
    targets = {e.path for e in effects if e.category in ("file_write", "file_delete") and e.path}
    targets |= turn.checkpoint.announced | turn.seen_writes.files
    calls = (call for message in turn.record.messages for call in message.tool_calls)
    said = str([*(call.arguments for call in calls), *(effect.command for effect in effects)])
    return {path for path in files if path in targets or os.path.basename(path) in said}


def _tables_in_code(
    turn: Turn, databases: set[str], effects: list[Effect]
) -> set[tuple[str, int, str]]:
    """Read from a turn's code which tables it replaced, in the databases that it changed.

    SQLite shows no statement of the user's own connections, and in the rows a replacement looks
    like an update.
    """
    changes = turn.checkpoint.variables.databases.values()
    tables = {effect.emptied for effect in effects if effect.emptied}
    # On threads, the changes that a child sees include those of the others.
    only_replaces = all(effect.emptied for effect in effects if effect.sql in _ROW_WRITES)
    if "*" in tables and only_replaces and turn.runs_alone:
        tables |= {key[-1].lower() for one in changes for key in one.other if key[0] == "table"}
    tables.discard("*")
    names = [(path, 0) for path in databases]
    for change in (one for one in changes if tables and not one.path):
        names += _variables_of(change.connection, turn.workspace)
    return {(*name, table) for name in names for table in tables}


def _database_names(source: Any, workspace: dict[str, Any]) -> list[tuple[str, int]]:
    """Name a database by its path or address, or by the variables of a DuckDB one in memory."""
    if isinstance(source, str):
        return [(source, 0)]
    from .._workspace.undo.databases import duckdb

    with contextlib.suppress(Exception):  # then the statement fails too
        if path := duckdb.path_of(source):
            return [(path, 0)]
    return _variables_of(source, workspace)


def _variables_of(connection: Any, workspace: dict[str, Any]) -> list[tuple[str, int]]:
    """List the variables that hold a connection which other agents can have too."""
    shared = workspace[ANCESTORS][0] if ANCESTORS in workspace else workspace
    return [(name, id(obj)) for name, obj in shared.copy().items() if obj is connection][:1]


def _shown(turn: Turn, path: str) -> str:
    if not os.path.isabs(path):
        return path
    return shown_path(path, str(turn.conversation.project)).replace(os.sep, "/")
