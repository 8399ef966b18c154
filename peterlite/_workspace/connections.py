"""Recognise a SQLite or DuckDB connection, and query it without disturbing its owner."""

from __future__ import annotations

import sys
from typing import Any

from .._system.patches import duckdb_lock
from .introspection import is_a

_CONNECTIONS = {"sqlite3": "Connection", "duckdb": "DuckDBPyConnection"}


def database_of(obj: object) -> str | None:
    """Return "sqlite3" or "duckdb" for a connection of that library, and otherwise None."""
    return next((name for name, kind in _CONNECTIONS.items() if is_a(obj, name, kind)), None)


def would_lose_result(connection: Any) -> bool:
    """Tell whether a query would discard a result that may be unfetched, as before DuckDB 2."""
    if database_of(connection) != "duckdb":
        return False
    is_old = sys.modules["duckdb"].__version__.startswith(("0.", "1."))
    return is_old and connection.description is not None


def database_tables(
    connection: Any, *, with_views: bool = True
) -> list[tuple[str, tuple[str, ...]]]:
    """List each table and view: its short name, and the parts of its full one."""
    places: list[tuple[str, ...]]
    if database_of(connection) == "sqlite3":
        kinds = "'table', 'view'" if with_views else "'table'"
        listing = f"SELECT name FROM {{}}.sqlite_master WHERE type IN ({kinds}) ORDER BY name"
        places = [
            (schema, name)
            for (schema,) in _texts(connection, "SELECT name FROM pragma_database_list")
            for (name,) in _texts(connection, listing.format(quoted(schema)))
            if not name.startswith("sqlite_")
        ]
    else:
        columns = "table_catalog, table_schema, table_name"
        which = "" if with_views else "WHERE table_type <> 'VIEW'"
        listing = f"SELECT {columns} FROM information_schema.tables {which} ORDER BY ALL"
        places = _texts(connection, listing)
    return [(".".join(place[-2:]).removeprefix("main."), place) for place in places]


def _texts(connection: Any, sql: str) -> list[tuple[str, ...]]:
    rows = query(connection, sql).fetchall()
    return [tuple(x.decode() if isinstance(x, bytes) else x for x in row) for row in rows]


def quoted(*names: str) -> str:
    """Return the parts of a name as one quoted SQL identifier."""
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def query(connection: Any, sql: str) -> Any:
    """Run SQL on a new cursor, which leaves the user's results and row factory alone."""
    with duckdb_lock:
        cursor = connection.cursor()
    if hasattr(cursor, "row_factory"):
        cursor.row_factory = None
    return cursor.execute(sql)
