"""Save and restore SQLite tables with ordinary statements, inside a savepoint.

A savepoint nests in the user's own transaction, which is so neither committed nor rolled back.
"""

from __future__ import annotations

import contextlib
import hashlib
import marshal
import os
import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ...connections import query, quoted
from . import TOO_LARGE, CannotRestore, Key, Saved, content_of

_BATCH = 10_000  # rows
_GROWTH = 4  # times its pages' size, which a table can take in memory while it is restored
_COUNTERS = "sqlite_sequence"  # of AUTOINCREMENT; SQLite makes it, and it cannot be dropped
_STORED_PRAGMAS = ("user_version", "application_id")


@contextlib.contextmanager
def connected(connection: Any, path: str) -> Iterator[Any]:
    """Use `connection` if it still works, and otherwise open `path` for the block."""
    if is_usable(connection):
        factory, connection.text_factory = connection.text_factory, _text
        try:
            yield connection
        finally:
            connection.text_factory = factory
    elif os.path.isfile(path):
        with contextlib.closing(sqlite3.connect(path)) as own, connected(own, path):
            yield own
    else:
        raise CannotRestore("the connection is closed, or belongs to another thread")


def is_usable(connection: Any) -> bool:
    """Tell whether a connection is open, and may be used on this thread."""
    try:
        connection.cursor().close()
    except (sqlite3.Error, AttributeError):
        return False
    return True


def path_of(connection: Any) -> str:
    """Return the database's file, or "" if it is in memory."""
    file = query(connection, "PRAGMA database_list").fetchall()[0][2]
    return os.path.realpath(os.fsdecode(file)) if file else ""


def in_transaction(connection: Any) -> bool:
    """Tell whether the connection has a transaction open."""
    return bool(connection.in_transaction)


def mark_transaction(connection: Any) -> object:
    """Set a savepoint in the open transaction. Full-text indexes then write what they hold back."""
    if not connection.in_transaction:
        return None
    try:
        query(connection, "SAVEPOINT peterlite_step")
    except sqlite3.OperationalError:  # a statement that writes has rows yet to be fetched
        return None
    return True


def is_still_open(connection: Any, mark: object) -> bool:
    """Release the savepoint, which is gone if its transaction has ended."""
    try:
        query(connection, "RELEASE peterlite_step")
    except sqlite3.OperationalError:
        return False
    return True


def end_if_empty(connection: Any, writes: tuple[int, ...]) -> None:
    """End a transaction that Python began for a statement that failed or changed nothing.

    Reading in it would keep the connection from seeing later commits, or keep others from making
    them. `writes` are the counters from before it began.
    """
    is_implicit = connection.in_transaction and connection.isolation_level is not None
    if is_implicit and own_writes(connection) == writes and not is_being_read(connection):
        connection.rollback()


def attached(connection: Any) -> set[str]:
    """Return the names of the databases that the connection can use."""
    return {"temp", *_schemas(connection)}


def unrestorable(connection: Any) -> dict[str, object]:
    """Return nothing: SQLite keeps comments and counters in tables, which are restored."""
    return {}


def caveat(connection: Any) -> str:
    """Say what a step could do to the database that cannot be undone, or return ""."""
    return "a transaction is open, and a commit is final" if connection.in_transaction else ""


def settings(connection: Any) -> object:
    """Return a value that differs once the connection is closed or set up otherwise."""
    if not is_usable(connection):
        return False
    return connection.isolation_level, _pragma(connection, "main", "foreign_keys")


def own_writes(connection: Any) -> tuple[int, ...]:
    """Return counters that change when this connection changes a row or a definition."""
    pragmas = ("schema_version", *_STORED_PRAGMAS)
    versions = [_pragma(connection, s, name) for s in _schemas(connection) for name in pragmas]
    return connection.total_changes, *filter(None, versions)


def others_commits(connection: Any) -> int:
    """Return a counter that changes when another connection commits."""
    return _pragma(connection, "main", "data_version")


def is_being_read(connection: Any) -> bool:
    """Tell whether a cursor is partway through its rows, which a change of pragma could abort."""
    try:  # SQLite refuses to remove a collation while a statement is active
        connection.create_collation("peterlite_probe", min)
        connection.create_collation("peterlite_probe", None)
    except sqlite3.OperationalError:
        return True
    return False


def set_read_only(connection: Any, is_on: bool) -> bool:
    """Have the connection refuse writes, or allow them. Returns how it was."""
    was = bool(_pragma(connection, "main", "query_only"))
    query(connection, f"PRAGMA query_only = {int(is_on)}")
    return was


def obstacle(connection: Any, room: float) -> str:
    """Say why the tables cannot be saved in `room` bytes, or return ""."""
    sizes = (
        _pragma(connection, schema, "page_count") * _pragma(connection, schema, "page_size")
        for schema in _schemas(connection)
    )
    return f"{TOO_LARGE} (undo.memory_mb)" if sum(sizes) * _GROWTH > room else ""


def catalog(connection: Any) -> dict[Key, str]:
    """Return the definition of each table, index, view and trigger, and the stored pragmas."""
    found: dict[Key, str] = {}
    for schema in _schemas(connection):
        listing = f"SELECT type, name, sql FROM {quoted(schema)}.sqlite_master WHERE sql NOTNULL"
        for kind, name, sql in query(connection, listing).fetchall():
            if name == _COUNTERS or not name.startswith("sqlite_"):
                found[kind, schema, name] = sql
        for name in _STORED_PRAGMAS:
            if value := _pragma(connection, schema, name):
                found["pragma", schema, name] = str(value)
    return found


def read(connection: Any, key: Key, definition: str, *, save: bool) -> Saved:
    """Return the state of one thing, and with `save` a copy of its rows."""
    # A virtual table keeps its rows in ordinary ones.
    if key[0] != "table" or _is_virtual(definition):
        return Saved(definition, rows=[])
    hasher, batches, length = hashlib.sha256(), [], 0
    cursor = _select(connection, key)
    while rows := cursor.fetchmany(_BATCH):
        hasher.update(batch := marshal.dumps(rows, 2))  # later versions tell shared values apart
        length += len(rows)
        if save:
            batches.append(batch)
    return Saved(
        definition, hasher.digest(), batches if save else None, sum(map(len, batches)), length
    )


def rows_gone(connection: Any, key: Key, saved: Saved) -> int:
    """Count the saved rows that a table no longer has as they were."""
    old = (row for batch in saved.rows for row in marshal.loads(batch))
    now = _select(connection, key)
    (length,) = query(connection, f"SELECT count(*) FROM {quoted(*key[1:])}").fetchall()[0]
    # When rows go, a copy or a VACUUM numbers the others anew.
    first = int(length != saved.length and _columns(connection, key)[0][0] == "_rowid_")
    # Not hash(row), since hash(-1) equals hash(-2).
    before, after = (Counter(hash(repr(row[first:])) for row in rows) for rows in (old, now))
    return (before - after).total()


def restore(connection: Any, wanted: Mapping[Key, Saved | None]) -> None:
    """Put all these back or, raising, none. None is a thing that must not exist."""
    was_deferring = _pragma(connection, "main", "defer_foreign_keys")
    query(connection, "SAVEPOINT peterlite_undo")
    try:
        query(connection, "PRAGMA defer_foreign_keys = 1")
        _rewrite(connection, wanted)
        query(connection, "RELEASE peterlite_undo")
    except BaseException:
        if connection.in_transaction:  # a full disk can have ended it
            query(connection, "ROLLBACK TO peterlite_undo")
            query(connection, "RELEASE peterlite_undo")
        raise
    finally:
        query(connection, f"PRAGMA defer_foreign_keys = {was_deferring}")
    if any(map(_is_virtual, catalog(connection).values())):
        # A virtual table caches what its own tables hold, until the schema is loaded anew.
        query(connection, "PRAGMA writable_schema = RESET")


def _rewrite(connection: Any, wanted: Mapping[Key, Saved | None]) -> None:
    now = catalog(connection)
    # Foreign keys can carry a change into other tables, so those are kept as they are.
    has_keys = _pragma(connection, "main", "foreign_keys")
    target = {
        key: read(connection, key, sql, save=True)
        for key, sql in now.items()
        if key not in wanted and (has_keys or key[0] != "table" or key[2] == _COUNTERS)
    }
    target |= {key: saved for key, saved in wanted.items() if saved}
    outdated = [
        k for k in wanted if k in now and (k not in target or target[k].definition != now[k])
    ]
    # A trigger would fire for the rows that are put back.
    for key in dict.fromkeys([*(key for key in now if key[0] == "trigger"), *outdated]):
        _drop(connection, key)
    tables = sorted((key for key in target if key[0] == "table"), key=lambda k: k[2] == _COUNTERS)
    _create(connection, {key: target[key] for key in tables})
    for _ in range(len(tables) + 1):  # a cascade can undo what an earlier round put back
        differing = [key for key in tables if not _is_as(connection, key, target[key])]
        if not differing:
            break
        for key in differing:
            _refill(connection, key, target[key])
    else:
        raise CannotRestore("its tables did not come out as they were, so nothing was changed")
    _create(connection, target)


def _is_as(connection: Any, key: Key, saved: Saved) -> bool:
    return content_of(read(connection, key, saved.definition, save=False)) == saved.content


def _drop(connection: Any, key: Key) -> None:
    kind, schema, name = key
    if kind == "pragma":
        query(connection, f"PRAGMA {quoted(schema)}.{name} = 0")
    elif name == _COUNTERS:
        query(connection, f"DELETE FROM {quoted(schema, name)}")
    else:
        query(connection, f"DROP {kind} IF EXISTS {quoted(schema, name)}")


def _create(connection: Any, things: Mapping[Key, Saved]) -> None:
    """Make those that do not exist. A virtual table goes first, since it makes its own tables."""
    existing = catalog(connection)
    order = sorted(things, key=lambda k: (not _is_virtual(things[k].definition), k[0] == "trigger"))
    for key in order:
        (kind, schema, name), sql = key, things[key].definition
        if key in existing or name == _COUNTERS:
            continue
        if kind == "pragma":
            sql = f"PRAGMA {quoted(schema)}.{name} = {int(sql)}"
        elif schema != "main":  # the stored text has the bare name after its kind
            start, word, rest = sql.partition(f" {kind.upper()} ")
            sql = f"{start}{word}{quoted(schema)}.{rest}"
        query(connection, sql)
        if _is_virtual(sql):
            existing = catalog(connection)


def _refill(connection: Any, key: Key, saved: Saved) -> None:
    """Delete and insert only the rows that differ. If only a type differs, replace them all."""
    table, (columns, identity) = quoted(*key[1:]), _columns(connection, key)
    rows = {row for batch in saved.rows for row in marshal.loads(batch)}
    present = set(_select(connection, key))
    extra, missing = (present - rows, rows - present) if present != rows else (present, rows)
    places = [columns.index(column) for column in identity]
    condition = " AND ".join(f"{column} = ?" for column in identity)
    cursor = connection.cursor()
    cursor.executemany(
        f"DELETE FROM {table} WHERE {condition}", ([row[n] for n in places] for row in extra)
    )
    marks = ", ".join("?" * len(columns))
    cursor.executemany(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", missing)


def _select(connection: Any, key: Key) -> Any:
    columns, identity = _columns(connection, key)
    # The plus hides a column's declared type, so that no converter of the user's applies.
    values = ", ".join(f"+{column}" for column in columns)
    order = ", ".join(identity)
    return query(connection, f"SELECT {values} FROM {quoted(*key[1:])} ORDER BY {order}")


def _columns(connection: Any, key: Key) -> tuple[list[str], list[str]]:
    """Return the columns that can be written, and those of them that identify a row."""
    _, schema, name = key
    info = query(connection, f"PRAGMA {quoted(schema)}.table_info({quoted(name)})").fetchall()
    columns = [quoted(row[1]) for row in info]
    try:
        query(connection, f"SELECT _rowid_ FROM {quoted(schema, name)} LIMIT 0")
    except sqlite3.OperationalError:  # WITHOUT ROWID
        return columns, [quoted(row[1]) for row in info if row[5]]
    return ["_rowid_", *columns], ["_rowid_"]


def _schemas(connection: Any) -> list[str]:
    return [row[1] for row in query(connection, "PRAGMA database_list").fetchall()]


def _pragma(connection: Any, schema: str, name: str) -> int:
    return int(query(connection, f"PRAGMA {quoted(schema)}.{name}").fetchall()[0][0])


def _is_virtual(definition: str) -> bool:
    return definition.startswith("CREATE VIRTUAL")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
