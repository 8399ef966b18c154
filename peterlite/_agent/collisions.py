"""Find the files and database tables that more than one agent has written.

Teams, sub-agents and runs that overlap all compare the `places` of their `Writes`.
"""

from __future__ import annotations

import ast
import contextlib
import os
import re
import weakref
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from .._analysis.names import tree_of, words
from .._analysis.paths import shown_path
from .._core.concurrency import process_lock
from .._core.risk import Effect
from .._system.files import version
from .._system.patches import duckdb_lock
from .._workspace.changes import some
from .._workspace.connections import database_of
from .._workspace.introspection import is_a
from .._workspace.overlay import ANCESTORS

if TYPE_CHECKING:
    from .turn import Turn

_TEMPORARY_TABLE = re.compile(r"temp(?:orary)?\s+table\s+(?:if\s+not\s+exists\s+)?(\w+)")
_MAY_EMPTY = re.compile(r"(?i)\b(?:drop|replace|truncate|delete)\b")
# Ways in which a call, as `ast.unparse` writes it, puts data under a name.
_LOADS = (
    r"(?i)\bcreate\s+(?:or\s+replace\s+)?(?:temp\w*\s+)?(?:table|view)\s+(?!if\s)(\w+)[\s(]",
    r"(?i)\bif\s+not\s+exists\s+(\w+)\s+as\b",  # without AS, it is for all to add rows to
    r"\.(?:register|create_view|to_view)\('(\w+)'",
    r"\.to_sql\('(\w+)'.*'replace'",
)
_LOADING_METHODS = (
    "execute",
    "executescript",
    "sql",
    "register",
    "create_view",
    "to_view",
    "to_sql",
)
_USES_DEFAULT = re.compile(r"\bduckdb\.(?:sql|execute|query|register|from_df)\(")
_ROW_WRITES = ("insert", "update", "delete", "*")

_lock = process_lock()
_started: weakref.WeakSet[Writes] = weakref.WeakSet()  # and unfinished


class WrittenPlace(NamedTuple):
    """A file or a table. `connection` is the id of the one by which a database is shared."""

    name: str
    connection: int = 0


class _TableName(NamedTuple):
    """A table or a view. Its database is a path, an address, or a variable and its object's id."""

    database: str
    connection: int
    name: str


@dataclass
class SeenActions:
    """Holds what an agent's own code was seen to do, which a comparison cannot tell."""

    files: set[str] = field(default_factory=set)  # written by native code or a worker
    databases: set[str] = field(default_factory=set)  # the files of those that it opened
    tables: set[_TableName] = field(default_factory=set)  # replaced
    seeds: set[int] = field(default_factory=set)

    def observe(self, kind: str, target: Any, workspace: dict[str, Any]) -> None:
        """Take one of the actions that `_system/audit.py` lists."""
        if kind == "wrote":
            self.files.add(target)
        elif kind == "open_database":
            self.databases.add(target[1])
        elif kind == "fixed_seed":
            self.seeds.add(target)
        elif kind == "query" and _MAY_EMPTY.search(target[1]):
            from .._analysis.sql import emptied_tables

            source, sql = target
            for name in emptied_tables(sql):
                if database := _variable_of(source, workspace) or _location_of(source):
                    self.tables.add(_TableName(*database, name))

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
    reused = _tables_reused(turn) if turn.parent and turn.runs_here else set()
    if not (checkpoint.has_written or seen.files or seen.tables or reused):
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
    for database, connection, name in sorted(reused | _tables_replaced(turn, databases, effects)):
        table = WrittenPlace(f"table {name} of {_shown(turn, database)}", connection)
        places[table] = len(turn.acts)
    return places


def _its_own(turn: Turn, files: set[str], effects: list[Effect]) -> set[str]:
    """Drop the files of others, which show too if a turn's were found by comparing the folder."""
    if not any(effect.native or effect.category == "process" for effect in effects):
        return files
    targets = {e.path for e in effects if e.category in ("file_write", "file_delete") and e.path}
    targets |= turn.checkpoint.announced | turn.seen_actions.files
    calls = (call for message in turn.record.messages for call in message.tool_calls)
    said = str([*(call.arguments for call in calls), *(effect.command for effect in effects)])
    return {path for path in files if path in targets or os.path.basename(path) in said}


def _tables_replaced(turn: Turn, databases: set[str], effects: list[Effect]) -> set[_TableName]:
    """Return the lasting tables that a turn has replaced."""
    tables = turn.seen_actions.tables | _tables_in_code(turn, databases, effects)
    temporary = _TEMPORARY_TABLE.findall("\n".join(turn.record.code).lower()) if tables else ()
    return {table for table in tables if table.name not in temporary}


def _tables_reused(turn: Turn) -> set[_TableName]:
    """Return what one step loaded into a shared database, and a later step named again.

    Another child can put its own data under that name in between.
    """
    loaded: set[_TableName] = set()
    found: set[_TableName] = set()
    for step in turn.record.code_steps:
        nodes = list(ast.walk(tree_of(step.code)))
        calls = (node for node in nodes if isinstance(node, ast.Call))
        new = {table for call in calls for table in _loaded_by(call, turn.workspace)}
        texts = (str(node.value).lower() for node in nodes if isinstance(node, ast.Constant))
        named = set(words(" ".join(texts))) if loaded else set()
        found.update(table for table in loaded - new if table.name in named)
        loaded |= new
    return found


def _loaded_by(call: ast.Call, workspace: dict[str, Any]) -> list[_TableName]:
    """List the tables that a call makes through a shared connection itself, not a cursor."""
    method = getattr(call.func, "attr", "")
    if method not in _LOADING_METHODS or "cursor()" in (callee := ast.unparse(call.func)):
        return []
    code = ast.unparse(call).replace("\\n", " ")
    names = [name.lower() for pattern in _LOADS for name in re.findall(pattern, code)]
    databases = _shared_databases(code if method == "to_sql" else f"{callee}(", workspace)
    return [_TableName(*database, name) for database in databases for name in names]


def _shared_databases(code: str, workspace: dict[str, Any]) -> list[tuple[str, int]]:
    """List the connections and engines that code uses, and that other agents can have too."""
    used = (workspace.get(name) for name in words(code))
    sources = (obj for obj in used if database_of(obj) or is_a(obj, "sqlalchemy", "Engine"))
    default = [("DuckDB's default database", 0)] if _USES_DEFAULT.search(code) else []
    return [*default, *filter(None, (_variable_of(obj, workspace) for obj in sources))]


def _tables_in_code(turn: Turn, databases: set[str], effects: list[Effect]) -> set[_TableName]:
    """Read from a turn's code which tables it replaced, in the SQLite databases that it changed.

    SQLite shows no statement of the user's own connections, and in the rows a replacement looks
    like an update.
    """
    changes = list(turn.checkpoint.variables.databases.values())
    in_duckdb = {one.path for one in changes if database_of(one.connection) == "duckdb"}
    changes = [one for one in changes if database_of(one.connection) != "duckdb"]
    tables = {effect.emptied for effect in effects if effect.emptied}
    # On threads, the changes that a child sees include those of the others.
    only_replaces = all(effect.emptied for effect in effects if effect.sql in _ROW_WRITES)
    if "*" in tables and only_replaces and turn.runs_alone:
        tables |= {key[-1].lower() for one in changes for key in one.other if key[0] == "table"}
    tables.discard("*")
    names = [(path, 0) for path in databases - in_duckdb]
    if tables and not all(one.path for one in changes):  # one is in memory
        names += _shared_databases("\n".join(turn.record.code), turn.workspace)
    return {_TableName(*name, table) for name in names for table in tables}


def _variable_of(source: Any, workspace: dict[str, Any]) -> tuple[str, int] | None:
    """Return the name and id of a connection or an engine that other agents can have too."""
    if isinstance(source, str):
        return None
    shared = workspace[ANCESTORS][0] if ANCESTORS in workspace else workspace
    return next(((name, id(obj)) for name, obj in shared.copy().items() if obj is source), None)


def _location_of(source: Any) -> tuple[str, int] | None:
    """Return a database's path or address, or None if it is in memory."""
    from .._workspace.undo.databases import duckdb

    with contextlib.suppress(Exception):  # then the statement fails too
        if database_of(source) == "duckdb":
            with duckdb_lock, source.cursor() as cursor:  # it may be streaming a result
                source = duckdb.path_of(cursor)
    return (source, 0) if source and isinstance(source, str) else None


def _shown(turn: Turn, path: str) -> str:
    if not os.path.isabs(path):
        return path
    return shown_path(path, str(turn.conversation.project)).replace(os.sep, "/")
