"""The checkpointers for database connections, and for the objects that lead to them.

Their tables are no part of this: `databases/` watches those through the engine.
"""

from __future__ import annotations

from typing import Any

from ..libraries import database_of, is_a
from .checkpointer import Checkpointer, holder, no_parts, same_items


def connection_kind(obj: Any) -> Checkpointer | None:
    """Return the checkpointer for a connection, a cursor, or SQLAlchemy's objects for SQLite."""
    if library := database_of(obj):
        return _SQLITE if library == "sqlite3" else _DUCKDB
    if is_a(obj, "sqlite3", "Cursor"):
        return _CURSOR
    if is_a(obj, "sqlalchemy.engine", "Engine") and obj.driver == "pysqlite":
        # A connection that a step opens is followed by its file, so one in memory must exist.
        is_file = obj.url.database not in (None, "", ":memory:") and "mode" not in obj.url.query
        return _ENGINE if is_file or _pooled(obj) else None
    if is_a(obj, "sqlalchemy.engine", "Connection") and obj.engine.driver == "pysqlite":
        return _BORROWED
    return None


def setup_of(obj: Any) -> object:
    """Return a value that differs once such an object is closed or set up otherwise."""
    if database_of(obj):
        from .databases.tracking import engine_of

        return engine_of(obj).settings(obj)
    return getattr(obj, "closed", False)


def _borrowed(connection: Any) -> list[Any]:
    is_gone = connection.closed or connection.invalidated
    return [] if is_gone else [connection.connection.dbapi_connection]


def _pooled(engine: Any) -> list[Any]:
    """List the connections in a pool. To borrow one and give it back could roll it back."""
    pool = vars(engine.pool)
    queued = pool["_pool"].queue if "_pool" in pool else ()
    records = [*queued, *pool.get("_all_conns", ()), pool.get("connection")]
    return [one for record in records if (one := getattr(record, "dbapi_connection", None))]


def _factories(connection: Any) -> list[Any]:
    return [connection.row_factory, connection.text_factory]


def _set_factories(connection: Any, state: list[Any]) -> None:
    connection.row_factory, connection.text_factory = state


_SQLITE = Checkpointer(object, _factories, _set_factories, same=same_items)
_DUCKDB = holder(object, no_parts)
_CURSOR = holder(object, lambda cursor: [cursor.connection])
_ENGINE = holder(object, _pooled)
_BORROWED = holder(object, _borrowed)
