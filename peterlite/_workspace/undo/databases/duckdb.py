"""Save DuckDB tables as Parquet files, and restore them in a transaction of our own."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...._system.audit import unobserved
from ...._system.patches import duckdb_lock
from ...connections import quoted
from ..files import folder_until_exit
from . import TOO_LARGE, CannotRestore, Key, Saved, content_of

_IN_TRANSACTION = "a transaction is open, and DuckDB cannot undo a part of one"
_ORDER = ("schema", "type", "sequence", "table", "index", "view", "macro")  # of creating
# Parquet would round values of these types, and text loses nothing.
_SAVED_AS_TEXT = ("HUGEINT", "INTERVAL", "TIME WITH", "TIME_NS")
# Other statements, such as EXECUTE, can change a table that they do not name.
_NAMING = {"SELECT", "INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "ALTER", "DROP"}
_NAMING |= {"COPY", "TRANSACTION", "ATTACH", "DETACH", "CREATE_FUNC", "SET", "PRAGMA", "CALL"}
_NAMING |= {"VARIABLE_SET"}
_CATALOG = """
SELECT 'table', database_name, schema_name, table_name, sql FROM duckdb_tables() WHERE NOT internal
UNION ALL SELECT 'view', database_name, schema_name, view_name, sql FROM duckdb_views()
    WHERE NOT internal
UNION ALL SELECT 'index', database_name, schema_name, index_name, sql FROM duckdb_indexes()
UNION ALL SELECT 'sequence', database_name, schema_name, sequence_name, sql FROM duckdb_sequences()
UNION ALL SELECT 'schema', database_name, NULL, schema_name, '' FROM duckdb_schemas()
    WHERE NOT internal
UNION ALL SELECT 'type', database_name, schema_name, type_name, '' FROM duckdb_types()
    WHERE NOT internal
UNION ALL SELECT 'macro', database_name, schema_name, function_name, '' FROM duckdb_functions()
    WHERE NOT internal AND function_type LIKE '%macro'
"""
_UNRESTORABLE = """
SELECT 'the setting ' || name, value FROM duckdb_settings()
UNION ALL SELECT 'SQL variables', list((name, value) ORDER BY name)::VARCHAR FROM duckdb_variables()
UNION ALL SELECT concat_ws('.', 'the next number of ' || database_name, schema_name, sequence_name),
    last_value::VARCHAR FROM duckdb_sequences()
UNION ALL SELECT concat_ws('.', 'the comment on ' || db, schema_name, name), comment FROM (
    SELECT database_name AS db, schema_name, table_name AS name, comment FROM duckdb_tables()
    UNION ALL SELECT database_name, schema_name, view_name, comment FROM duckdb_views()
        WHERE NOT internal
    UNION ALL SELECT database_name, schema_name, index_name, comment FROM duckdb_indexes()
    UNION ALL SELECT database_name, schema_name, sequence_name, comment FROM duckdb_sequences()
    UNION ALL SELECT database_name, schema_name, type_name, comment FROM duckdb_types()
        WHERE NOT internal
    UNION ALL SELECT database_name, schema_name, function_name, comment FROM duckdb_functions()
        WHERE NOT internal
    UNION ALL SELECT database_name, schema_name, table_name || '.' || column_name, comment
        FROM duckdb_columns() WHERE NOT internal
)
"""
_folder = functools.cache(lambda: folder_until_exit("tables"))


class _ParquetCopy:
    """A table's rows in a temporary file, which lasts as long as this object."""

    def __init__(self) -> None:
        self._path = _folder() / f"{os.urandom(8).hex()}.parquet"
        weakref.finalize(self, _remove, self._path, os.getpid())

    def __str__(self) -> str:
        return "'" + str(self._path).replace("'", "''") + "'"


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # not a forked child
        with unobserved():  # the collector may call this during a step
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def connected(connection: Any, path: str) -> Iterator[Any]:
    """Use `connection` if it still works, and otherwise open `path` for the block."""
    with duckdb_lock:
        if settings(connection):
            yield connection
        elif os.path.isfile(path):
            with sys.modules["duckdb"].connect(path) as own:
                yield own
        else:
            raise CannotRestore("the connection is closed")


def settings(connection: Any) -> bool:
    """Tell whether the connection is open. To ask more would discard its pending result."""
    try:
        with duckdb_lock:
            connection.extract_statements("")
    except (sys.modules["duckdb"].ConnectionException, AttributeError):
        return False
    return True


def only_reads(connection: Any, sql: str) -> bool:
    """Tell, with the engine's own parser, whether `sql` leaves the database as it is."""
    try:
        with duckdb_lock:
            statements = connection.extract_statements(sql)
    except sys.modules["duckdb"].Error:
        return True  # it will not run
    kinds = {statement.type.name for statement in statements}
    return kinds <= {"SELECT", "LOAD"} and "nextval" not in sql.lower()


def names_its_tables(connection: Any, sql: str) -> bool:
    """Tell whether each table that `sql` changes has its name in it, letter for letter."""
    kinds = {statement.type.name for statement in connection.extract_statements(sql)}
    return kinds <= _NAMING and "cascade" not in sql.lower() and '""' not in sql


def path_of(connection: Any) -> str:
    """Return the database's file, or "" if it is in memory."""
    listing = "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
    path = _rows(connection, listing)[0][0]
    return os.path.realpath(path) if path and os.path.isfile(path) else ""


def in_transaction(connection: Any) -> bool:
    """Tell whether the connection has a transaction open: two queries then share its number."""
    return bool(
        _rows(connection, "SELECT txid_current()") == _rows(connection, "SELECT txid_current()")
    )


def mark_transaction(connection: Any) -> object:
    """Return the number of the open transaction, or None if there is none."""
    return _rows(connection, "SELECT txid_current()") if in_transaction(connection) else None


def is_still_open(connection: Any, mark: object) -> bool:
    """Tell whether the transaction of that number is open."""
    return mark_transaction(connection) == mark


def attached(connection: Any) -> set[str]:
    """Return the names of the databases that the connection can use."""
    return {name for (name,) in _rows(connection, "SELECT database_name FROM duckdb_databases()")}


def unrestorable(connection: Any) -> dict[str, object]:
    """Return the settings, comments and positions of sequences, each by a name for reports."""
    return dict(_rows(connection, _UNRESTORABLE))


def caveat(connection: Any) -> str:
    """Say what a step could do to the database that cannot be undone, or return ""."""
    for (definition,) in _rows(connection, "SELECT sql FROM duckdb_tables()"):
        if " REFERENCES " in definition or " GENERATED ALWAYS " in definition:
            return "undo may fail for tables that have foreign keys or generated columns"
    return ""


def obstacle(connection: Any, room: float) -> str:
    """Say why the tables cannot be saved in `room` bytes, or return ""."""
    if in_transaction(connection):  # an error of ours would abort it
        return _IN_TRANSACTION
    if not _rows(connection, "SELECT current_setting('enable_external_access')")[0][0]:
        return "the connection may not write the files that would hold its tables"
    cells = _rows(connection, "SELECT sum(estimated_size * column_count) FROM duckdb_tables()")
    return f"{TOO_LARGE} (undo.disk_mb)" if (cells[0][0] or 0) * 4 > room else ""


def catalog(connection: Any) -> dict[Key, str]:
    """Return the definition of each thing in the database; "" where DuckDB does not give it."""
    return {tuple(filter(None, row[:4])): row[4] or "" for row in _rows(connection, _CATALOG)}


def read(connection: Any, key: Key, definition: str, *, save: bool) -> Saved:
    """Return the state of one thing, and with `save` a copy of its rows."""
    if key[0] == "macro":
        listing = "SELECT parameters, macro_definition FROM duckdb_functions() WHERE NOT internal"
        found = connection.sql(f"{listing} AND function_name = ?", params=[key[-1]]).fetchall()
        return Saved(definition, found, [])
    if key[0] != "table":
        return Saved(definition, rows=[])
    table, copy = quoted(*key[1:]), None
    # The text of a time depends on the connection's time zone.
    row = "_row" if "WITH TIME ZONE" in definition else "_row::VARCHAR"
    digest = _rows(connection, f"SELECT count(*), sum(hash({row})) FROM {table} AS _row")
    if save:
        copy = _ParquetCopy()
        connection.sql(f"COPY ({_as_saved(connection, table)}) TO {copy}")
    return Saved(definition, digest[0], copy, length=digest[0][0])


def _as_saved(connection: Any, table: str) -> str:
    """Return a query for a table's rows in the types that Parquet keeps exactly."""
    columns = (
        quoted(name) + ("::VARCHAR" if any(one in kind for one in _SAVED_AS_TEXT) else "")
        for name, kind, *_ in _rows(connection, f"DESCRIBE {table}")
    )
    return f"SELECT {', '.join(columns)} FROM {table}"


def rows_gone(connection: Any, key: Key, saved: Saved) -> int:
    """Count the saved rows that a table no longer has as they were."""
    now = _as_saved(connection, quoted(*key[1:]))
    return int(
        _rows(connection, f"SELECT count(*) FROM (FROM {saved.rows} EXCEPT ALL {now})")[0][0]
    )


def restore(connection: Any, wanted: Mapping[Key, Saved | None]) -> None:
    """Put all these back or, raising, none. None is a thing that must not exist."""
    if in_transaction(connection):
        raise CannotRestore(f"{_IN_TRANSACTION}; end it, then undo again", may_pass=True)
    connection.execute("BEGIN")
    try:
        _rewrite(connection, wanted)
    except BaseException:
        connection.execute("ROLLBACK")
        raise
    connection.execute("COMMIT")


def _rewrite(connection: Any, wanted: Mapping[Key, Saved | None]) -> None:
    now = catalog(connection)
    # Dropping a table drops its indexes.
    target = {
        key: Saved(sql) for key, sql in now.items() if key[0] == "index" and key not in wanted
    }
    target |= {key: saved for key, saved in wanted.items() if saved}
    # A sequence's definition holds its next number, and tables that use it keep it from going.
    for key in sorted(wanted.keys() & now.keys(), key=lambda key: -_ORDER.index(key[0])):
        if key not in target or (target[key].definition != now[key] and key[0] != "sequence"):
            connection.execute(f"DROP {key[0]} IF EXISTS {quoted(*key[1:])}")
    existing, home = catalog(connection), _rows(connection, "SELECT current_database()")[0][0]
    for key in sorted(target, key=lambda key: _ORDER.index(key[0])):
        saved, name = target[key], quoted(*key[1:])
        if key not in existing:
            if key[1] not in (home, "temp") or not (saved.definition or key[0] == "schema"):
                raise CannotRestore(f"the {key[0]} {key[-1]} cannot be made again")
            connection.execute(saved.definition or f"CREATE SCHEMA {name}")
        if key[0] == "table":
            connection.execute(f"DELETE FROM {name}")
            connection.execute(f"INSERT INTO {name} SELECT * FROM read_parquet({saved.rows})")
        if content_of(read(connection, key, saved.definition, save=False)) != saved.content:
            raise CannotRestore(f"{key[-1]} did not come out as it was, so nothing was changed")


def _rows(connection: Any, sql: str) -> list[Any]:
    """Run a query. With `execute`, it would replace a result that the code has yet to fetch."""
    with duckdb_lock:
        return list(connection.sql(sql).fetchall())
