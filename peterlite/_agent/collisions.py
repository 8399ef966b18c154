"""Find the files and database tables that more than one agent has written.

Teams, sub-agents and runs that overlap all compare the `places` of their `Writes`.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from .._analysis.paths import shown_path
from .._core.concurrency import process_lock
from .._core.risk import Effect
from .._system.files import version
from .._workspace.changes import some

if TYPE_CHECKING:
    from .table_writes import TableName
    from .turn import Turn


_lock = process_lock()
_started: weakref.WeakSet[Writes] = weakref.WeakSet()  # and unfinished


class WrittenPlace(NamedTuple):
    """A file or a table. `connection` is the id of the one by which a database is shared."""

    name: str
    connection: int = 0


@dataclass
class SeenActions:
    """Holds what an agent's own code was seen to do, which a comparison cannot tell."""

    files: set[str] = field(default_factory=set)  # written by native code or a worker
    databases: set[str] = field(default_factory=set)  # the files of those that it opened
    tables: set[TableName] = field(default_factory=set)  # replaced
    seeds: set[int] = field(default_factory=set)

    def observe(self, kind: str, target: Any, workspace: dict[str, Any] | None) -> None:
        """Take one of the actions that `_system/audit.py` lists."""
        if kind == "wrote":
            self.files.add(target)
        elif kind == "open_database":
            self.databases.add(target[1])
        elif kind == "fixed_seed":
            self.seeds.add(target)
        elif kind == "query":
            from .table_writes import emptied_by

            self.tables.update(emptied_by(target[0], target[1], workspace))

    def add(self, other: SeenActions) -> None:
        """Add what a worker has seen."""
        self.files |= other.files
        self.databases |= other.databases
        self.tables |= other.tables
        self.seeds |= other.seeds


class Writes:
    """Keeps all that a turn has written, also if deleted since, and tells the runs that overlap."""

    def __init__(self) -> None:
        self.places: dict[WrittenPlace, object] = {}  # each with a value that a new write changes
        self._by_others: set[WrittenPlace] = set()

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


def _places_written(turn: Turn) -> dict[WrittenPlace, object]:
    """Return the files that a turn has written, and the database tables that it has replaced."""
    checkpoint, seen = turn.checkpoint, turn.seen_actions
    is_child = bool(turn.parent and turn.record.code_steps)
    if not (is_child or checkpoint.has_written or seen.files or seen.tables):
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
    places: dict[WrittenPlace, object] = {
        WrittenPlace(_shown(turn, path)): version(path)
        for path in sorted(files)
        if not os.path.isdir(path)
    }
    return places | dict.fromkeys(_in_databases(turn, databases, effects), len(turn.acts))


def _in_databases(turn: Turn, databases: set[str], effects: list[Effect]) -> Iterator[WrittenPlace]:
    """Yield the tables that a turn has replaced, and what a child left for its later steps."""
    from . import table_writes

    tables = table_writes.replaced(turn, databases, effects)
    if turn.parent and turn.runs_here:
        tables |= table_writes.reused(turn)
        for name, connection in table_writes.with_results_left(turn):
            yield WrittenPlace(f"the result that {name} holds", connection)
    for database, connection, name in sorted(tables):
        yield WrittenPlace(f"table {name} of {_shown(turn, database)}", connection)


def _its_own(turn: Turn, files: set[str], effects: list[Effect]) -> set[str]:
    """Drop the files of others, which show too if a turn's were found by comparing the folder."""
    if not any(effect.native or effect.category == "process" for effect in effects):
        return files
    targets = {e.path for e in effects if e.category in ("file_write", "file_delete") and e.path}
    targets |= turn.checkpoint.announced | turn.seen_actions.files
    calls = (call for message in turn.record.messages for call in message.tool_calls)
    said = str([*(call.arguments for call in calls), *(effect.command for effect in effects)])
    return {path for path in files if path in targets or os.path.basename(path) in said}


def _shown(turn: Turn, path: str) -> str:
    if not os.path.isabs(path):
        return path
    return shown_path(path, str(turn.conversation.project)).replace(os.sep, "/")
