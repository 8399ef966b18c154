"""Find the database tables whose rows an agent has replaced, for `collisions.py`."""

from __future__ import annotations

import ast
import contextlib
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .._analysis.names import tree_of, words
from .._analysis.sql import emptied_tables
from .._core.risk import Effect
from .._system.patches import default_connection, duckdb_lock
from .._workspace.connections import database_of
from .._workspace.introspection import is_a
from .._workspace.overlay import ANCESTORS
from .._workspace.undo.databases import duckdb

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
_LOADING_METHODS = re.compile(r"execute(script)?|sql|register|create_view|to_view|to_sql")
_FETCHES = re.compile(r"\b(\w+)\.(?:fetch\w*|df|pl|arrow)\(")
_USES_DEFAULT = re.compile(r"\bduckdb\.(?:sql|execute|query|register|from_df)\(")
_ROW_WRITES = ("insert", "update", "delete", "*")


class TableName(NamedTuple):
    """A table or a view. Its database is a path, an address, or a variable and its object's id."""

    database: str
    connection: int
    name: str


def emptied_by(source: Any, sql: str, workspace: dict[str, Any] | None) -> list[TableName]:
    """List the tables that a statement replaces, if other agents can reach their database."""
    names = emptied_tables(sql) if _MAY_EMPTY.search(sql) else set()
    if not names:
        return []
    database = _variable_of(source, workspace) or _location_of(source)
    return [TableName(*database, name) for name in names] if database else []


def replaced(turn: Turn, databases: set[str], effects: list[Effect]) -> set[TableName]:
    """Return the lasting tables that a turn has replaced."""
    tables = turn.seen_actions.tables | _replaced_in_code(turn, databases, effects)
    temporary = _TEMPORARY_TABLE.findall("\n".join(turn.record.code).lower()) if tables else ()
    return {table for table in tables if table.name not in temporary}


def reused(turn: Turn) -> set[TableName]:
    """Return what one step loaded into a shared database, and a later step named again.

    Another child can put its own data under that name in between.
    """
    loaded: set[TableName] = set()
    found: set[TableName] = set()
    for step in turn.record.code_steps:
        if not (loaded or _LOADING_METHODS.search(step.code)):  # then it need not be parsed
            continue
        nodes = list(ast.walk(tree_of(step.code)))
        calls = (node for node in nodes if isinstance(node, ast.Call))
        new = {table for call in calls for table in _loaded_by(call, turn.workspace)}
        texts = (str(node.value).lower() for node in nodes if isinstance(node, ast.Constant))
        named = set(words(" ".join(texts))) if loaded else set()
        found.update(table for table in loaded - new if table.name in named)
        loaded |= new
    return found


def with_results_left(turn: Turn) -> Iterator[tuple[str, int]]:
    """Yield the shared DuckDB connections on which a step left a result for a later one."""
    for step in turn.record.code_steps:
        if ".execute(" in step.code:
            continue
        for name in _FETCHES.findall(step.code):
            source = turn.workspace.get(name)
            if database_of(source) == "duckdb" and (found := _variable_of(source, turn.workspace)):
                yield found


def _loaded_by(call: ast.Call, workspace: dict[str, Any]) -> list[TableName]:
    """List the tables that a call makes through a shared connection itself, not a cursor."""
    method = getattr(call.func, "attr", "")
    if not _LOADING_METHODS.fullmatch(method) or "cursor()" in (callee := ast.unparse(call.func)):
        return []
    code = ast.unparse(call).replace("\\n", " ")
    names = [name.lower() for pattern in _LOADS for name in re.findall(pattern, code)]
    databases = _shared_databases(code if method == "to_sql" else f"{callee}(", workspace)
    return [TableName(*database, name) for database in databases for name in names]


def _shared_databases(code: str, workspace: dict[str, Any]) -> list[tuple[str, int]]:
    """List the connections and engines that code uses, and that other agents can have too."""
    used: list[Any] = [workspace.get(name) for name in words(code)]
    used += [obj.connection for obj in used if is_a(obj, "sqlite3", "Cursor")]
    if _USES_DEFAULT.search(code) and "duckdb" in sys.modules:
        used.append(default_connection())
    sources = (obj for obj in used if database_of(obj) or is_a(obj, "sqlalchemy", "Engine"))
    return list(filter(None, (_variable_of(obj, workspace) for obj in sources)))


def _replaced_in_code(turn: Turn, databases: set[str], effects: list[Effect]) -> set[TableName]:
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
    return {TableName(*name, table) for name in names for table in tables}


def _variable_of(source: Any, workspace: dict[str, Any] | None) -> tuple[str, int] | None:
    """Return the name and id of a connection or an engine that other agents can have too.

    A worker shares none, and gives no `workspace`.
    """
    if isinstance(source, str) or workspace is None:
        return None
    if database_of(source) == "duckdb" and source is default_connection():
        return "DuckDB's default database", id(source)
    shared = workspace[ANCESTORS][0] if ANCESTORS in workspace else workspace
    return next(((name, id(obj)) for name, obj in shared.copy().items() if obj is source), None)


def _location_of(source: Any) -> tuple[str, int] | None:
    """Return a database's path or address, or None if it is in memory."""
    with contextlib.suppress(Exception):  # then the statement fails too
        if database_of(source) == "duckdb":
            with duckdb_lock, source.cursor() as cursor:  # it may be streaming a result
                source = duckdb.path_of(cursor)
    return (source, 0) if source and isinstance(source, str) else None
