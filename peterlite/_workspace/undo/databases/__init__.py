"""Undo SQLite and DuckDB table by table, with SQL and never by replacing the database's file."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

Key = tuple[str, ...]  # the kind of a thing in the catalog, then the parts of its name
TOO_LARGE = "the database does not fit the undo budget"


class Saved(NamedTuple):
    """Holds the state of a table, index, view or the like. `rows` is None if there is no copy."""

    definition: str
    digest: object = None  # of its rows
    rows: Any = None
    size: int = 0  # bytes of memory
    length: int = 0  # rows

    @property
    def content(self) -> tuple[str, object]:
        """What two states are compared by."""
        return self.definition, self.digest


class CannotRestore(Exception):
    """Says why a database was left as it is. With `may_pass`, a later try can succeed."""

    def __init__(self, reason: str, *, may_pass: bool = False) -> None:
        super().__init__(reason)
        self.may_pass = may_pass


class Engine(Protocol):
    """Reads and restores one engine's databases. A module implements it."""

    def connected(self, connection: Any, path: str) -> AbstractContextManager[Any]:
        """Use `connection` if it still works, and otherwise open `path` for the block."""

    def path_of(self, connection: Any) -> str:
        """Return the database's file, or "" if it is in memory."""

    def in_transaction(self, connection: Any) -> bool:
        """Tell whether the connection has a transaction open."""

    def mark_transaction(self, connection: Any) -> object:
        """Return a mark for the open transaction, or None if there is none."""

    def is_still_open(self, connection: Any, mark: object) -> bool:
        """Tell, once, whether the very transaction that was marked is open."""

    def attached(self, connection: Any) -> set[str]:
        """Return the names of the databases that the connection can use."""

    def unrestorable(self, connection: Any) -> dict[str, object]:
        """Return the state that can be compared but not put back, by a name for reports."""

    def rows_gone(self, connection: Any, key: Key, saved: Saved) -> int:
        """Count the saved rows that a table, with the same columns, no longer has as they were."""

    def caveat(self, connection: Any) -> str:
        """Say what a step could do to the database that cannot be undone, or return ""."""

    def settings(self, connection: Any) -> object:
        """Return a value that differs once the connection is closed or set up otherwise."""

    def obstacle(self, connection: Any, room: float) -> str:
        """Say why the tables cannot be saved in `room` bytes, or return ""."""

    def catalog(self, connection: Any) -> dict[Key, str]:
        """Return the definition of each thing in the database."""

    def read(self, connection: Any, key: Key, definition: str, *, save: bool) -> Saved:
        """Return the state of one thing, and with `save` a copy of its rows."""

    def restore(self, connection: Any, wanted: Mapping[Key, Saved | None]) -> None:
        """Put all these back or, raising, none. None is a thing that must not exist."""


def content_of(saved: Saved | None) -> object:
    """Return what to compare of a thing that may not exist."""
    return saved.content if saved else None
