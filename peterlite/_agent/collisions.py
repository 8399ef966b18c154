"""Find the files and database tables that more than one agent has written.

Teams, sub-agents and runs that overlap all compare what `places_written` names.
"""

from __future__ import annotations

import os
import re
import weakref
from typing import TYPE_CHECKING

from .._analysis.paths import shown_path
from .._core.concurrency import process_lock
from .._core.risk import Effect
from .._workspace.changes import some
from .._workspace.overlay import ANCESTORS

if TYPE_CHECKING:
    from .turn import Turn

_TEMPORARY_TABLE = re.compile(r"temp(?:orary)?\s+table\s+(?:if\s+not\s+exists\s+)?(\w+)")
_ROW_WRITES = ("insert", "update", "delete", "*")

_lock = process_lock()
_started: weakref.WeakSet[Writes] = weakref.WeakSet()  # and unfinished


class Writes:
    """Keeps all that a turn has written, also if deleted since, and tells the runs that overlap."""

    def __init__(self) -> None:
        self.places: dict[str, None] = {}
        self._by_others: set[str] = set()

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
        self.places |= dict.fromkeys(places_written(turn))
        if self.places and not turn.parent:
            with _lock:
                for run in set(_started) - {self}:
                    run._by_others.update(self.places)

    def caveat(self) -> str:
        """Return a sentence on the places that both have written, or ""."""
        both = sorted(self._by_others.intersection(self.places))
        if not both:
            return ""
        return f"Another run wrote {some(both)} meanwhile, so the work of one may be lost."


def places_written(turn: Turn) -> list[str]:
    """Name the files that a turn has written, and the database tables that it has replaced."""
    checkpoint = turn.checkpoint
    if not (checkpoint.has_written or turn.workers_files):
        return []
    effects = [effect for act in turn.acts for effect in act.effects]
    files = {*checkpoint.written_files(), *turn.workers_files}
    if not turn.runs_alone:  # another may come between the writing and deleting of a file
        files.update(path for path in checkpoint.scratch_files() if not path.endswith("lock"))
    databases = {*checkpoint.written_databases(), *(turn.workers_databases & files)}
    # An engine keeps the writes of all, unless its file is made anew.
    deleted = {effect.path for effect in effects if effect.category == "file_delete"}
    files = (files - databases) | (databases & deleted)
    if not turn.runs_alone:
        files = _its_own(turn, files, effects)
    names = [_shown(turn, path) for path in sorted(files) if not os.path.isdir(path)]
    return names + _tables_replaced(turn, databases, effects)


def _its_own(turn: Turn, files: set[str], effects: list[Effect]) -> set[str]:
    """Drop the files of others, which show too if a turn's were found by comparing the folder."""
    if not any(effect.native or effect.category == "process" for effect in effects):
        return files
    targets = {e.path for e in effects if e.category in ("file_write", "file_delete") and e.path}
    targets |= turn.checkpoint.announced
    calls = (call for message in turn.record.messages for call in message.tool_calls)
    said = str([*(call.arguments for call in calls), *(effect.command for effect in effects)])
    return {path for path in files if path in targets or os.path.basename(path) in said}


def _tables_replaced(turn: Turn, databases: set[str], effects: list[Effect]) -> list[str]:
    """Name the tables that a turn's code replaced, with the databases that it changed.

    It takes the code to tell: in the rows, a replacement looks like an update.
    """
    changes = turn.checkpoint.variables.databases.values()
    tables = {effect.emptied for effect in effects if effect.emptied}
    if not tables:
        return []
    # On threads, the changes that a child sees include those of the others.
    only_replaces = all(effect.emptied for effect in effects if effect.sql in _ROW_WRITES)
    if "*" in tables and only_replaces and turn.runs_alone:
        tables |= {key[-1].lower() for one in changes for key in one.other if key[0] == "table"}
    tables -= {"*", *_TEMPORARY_TABLE.findall("\n".join(turn.record.code).lower())}
    names = {_shown(turn, path) for path in databases}
    shared = {**turn.workspace.get(ANCESTORS, [{}])[0], **turn.workspace}
    for change in (one for one in changes if not one.path):  # in memory
        names.update(name for name, obj in shared.items() if obj is change.connection)
    return [f"table {table} of {' or '.join(sorted(names))}" for table in sorted(tables) if names]


def _shown(turn: Turn, path: str) -> str:
    return shown_path(path, str(turn.conversation.project)).replace(os.sep, "/")
