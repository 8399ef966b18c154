"""Where a looper keeps its records: text under keys, with no transactions."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

from ..._core.errors import ConfigError, RefusedError, expect

if TYPE_CHECKING:
    import sqlite3

_DURABLE = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"


class Store(Protocol):
    """Text stored under keys, with no transactions. A write is atomic and durable on return."""

    def get(self, key: str) -> str | None:
        """Return the value of a key, or None."""

    def set(self, key: str, value: str) -> None:
        """Store a value under a key."""

    def delete(self, key: str) -> None:
        """Delete a key, if it exists."""

    def list(self, prefix: str) -> list[str]:
        """Return the keys that begin with `prefix`."""


def open_store(given: Store | str | os.PathLike[str] | None) -> Store:
    """Return the store for a `store=` argument: a path, None, or the user's own object."""
    if given is None or given == ":memory:":
        return MemoryStore()
    if isinstance(given, str | os.PathLike):
        return SqliteStore(given)
    fits = all(callable(getattr(given, name, None)) for name in ("get", "set", "delete", "list"))
    expect("store", given, fits, "a path, None, or an object with get, set, delete and list")
    return given


class MemoryStore:
    """A store that lasts only as long as the process."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def get(self, key: str) -> str | None:
        return self._values.get(key)

    def set(self, key: str, value: str) -> None:
        self._values[key] = value

    def delete(self, key: str) -> None:
        self._values.pop(key, None)

    def list(self, prefix: str) -> list[str]:
        return [key for key in self._values if key.startswith(prefix)]


def connect(
    path: str | os.PathLike[str], schema: str, *, exclusive: bool = False
) -> sqlite3.Connection:
    """Open a private database whose commits reach the disk. The caller serialises its use."""
    import sqlite3

    connection = None
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        connection = sqlite3.connect(
            path, timeout=0 if exclusive else 5, isolation_level=None, check_same_thread=False
        )
        locking = f"PRAGMA locking_mode={'EXCLUSIVE' if exclusive else 'NORMAL'};"
        connection.executescript(f"{locking} {_DURABLE} {schema}")
    except (OSError, sqlite3.Error) as error:
        if connection:
            connection.close()
        raise ConfigError(
            f"Cannot keep records in {path}: {error}. Name a new file, or one made by peterlite."
        ) from None
    return connection


@contextlib.contextmanager
def storing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a failure of the disk or the database at `path` into a refusal."""
    import sqlite3

    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise RefusedError(
            f"Cannot keep records in {path}: {error}. If the disk is full, make room and retry.",
            "unavailable",
        ) from error


class SqliteStore:
    """A store in one SQLite file. Any number may read it; a second writer is refused."""

    _SCHEMA = "CREATE TABLE IF NOT EXISTS peterlite (key TEXT PRIMARY KEY, value TEXT NOT NULL);"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.path.abspath(os.path.expanduser(path))
        self._lock = threading.Lock()
        self._connection = connect(self._path, self._SCHEMA)
        self._opened_at = self._version()
        self._closed = False

    def get(self, key: str) -> str | None:
        return next(iter(self._read("SELECT value FROM peterlite WHERE key = ?", key)), None)

    def set(self, key: str, value: str) -> None:
        self._write("REPLACE INTO peterlite VALUES (?, ?)", key, value)

    def delete(self, key: str) -> None:
        self._write("DELETE FROM peterlite WHERE key = ?", key)

    def close(self) -> None:
        """Close the file. Records can still be read afterwards."""
        with self._lock:
            self._closed = True
            self._connection.close()

    def _version(self) -> Any:
        """Return a value that changes whenever another connection writes."""
        return self._connection.execute("PRAGMA data_version").fetchone()

    def _read(self, statement: str, *values: str) -> list[str]:
        with self._lock, storing(self._path), contextlib.ExitStack() as stack:
            connection = self._connection
            if self._closed:  # the records can still be read
                connection = stack.enter_context(contextlib.closing(connect(self._path, "")))
            return [row[0] for row in connection.execute(statement, values)]

    def _write(self, statement: str, *values: str) -> None:
        with self._lock, storing(self._path), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            if self._version() != self._opened_at:
                raise RefusedError(
                    f"Another looper has written to {self._path} since this one opened it. "
                    "Close this one, and give each looper a file of its own.",
                    "unavailable",
                )
            self._connection.execute(statement, values)

    def list(self, prefix: str) -> list[str]:
        statement = "SELECT key FROM peterlite WHERE key >= ? AND key < ?"
        return self._read(statement, prefix, prefix + "\U0010ffff")
