"""See what a step does to each database within its reach, and take that back."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ...._core.risk import Risk, effects_of
from ...changes import counted, some
from ...connections import database_of
from ..report import CHANGED_SINCE, CONFLICT, NOT_RESTORED, RESTORED, UNCHANGED, Move, unchecked
from . import CannotRestore, Engine, Key, Saved, content_of

_MB = 2**20
_SAVEPOINTS = re.compile(r"savepoint|begin_nested|rollback\s+to|\brelease\s", re.IGNORECASE)
_UNCOMMITTED = "The undo is part of a transaction that is still open. Commit that to keep it."
_ENDED = "the transaction that was open has been ended, which cannot be undone"


def engine_of(connection: Any) -> Engine:
    """Return the module for a connection's engine. A path stands for a SQLite file."""
    if database_of(connection) == "duckdb":
        from . import duckdb

        return duckdb
    from . import sqlite

    return sqlite


def obstacle(connection: Any, limits: dict[str, float]) -> str:
    """Say why a change to this database could not be undone, or return ""."""
    engine = engine_of(connection)
    room = limits["disk_mb" if database_of(connection) == "duckdb" else "memory_mb"] * _MB
    try:
        with engine.connected(connection, ""):
            return engine.obstacle(connection, room)
    except Exception as error:
        return f"it cannot be read ({error})"


class DatabaseChange:
    """Holds one database's changes. `other` is the state to go to, `expected` the present one."""

    def __init__(self, engine: Engine, connection: Any, path: str) -> None:
        self.engine, self.connection, self.path = engine, connection, path
        self.names: dict[str, None] = {}  # the variables that lead to it
        self.other: dict[Key, Saved | None] = {}
        self.expected: dict[Key, object] = {}
        self.happened: dict[str, list[str]] = {}  # to each table and the like, step by step
        self.lost = ""  # why it cannot be undone
        self.remains = ""  # what stays even when the tables are back
        self.was_rolled_back = False  # the user's transaction, which undo then opens again
        self.is_certain = False  # that it has changed
        self.is_disturbed = self.is_undone = False
        # The counters of a SQLite transaction that the agent opened and left open.
        self.left_open: object = None
        self.is_other_uncommitted = False  # the agent's transaction held that state
        self._committed: dict[Key, Saved | None] = {}  # what lay below it, if the turn wrote that
        self.began_transaction = False  # if not, a rollback would also drop earlier work

    @property
    def size(self) -> int:
        """The bytes of memory that it holds."""
        held = (*self.other.values(), *self._committed.values())
        return sum(saved.size for saved in held if saved)

    @property
    def summary(self) -> str:
        """What happened to each table and the like that changed."""
        told = [f"{name}: {', '.join(said)}" for name, said in self.happened.items()]
        if told and self._is_in_transaction():
            told.append("not committed")
        return "; ".join(told)

    @property
    def has_changed_file(self) -> bool:
        """Whether its file is known to have changed, and not only its temporary tables."""
        is_temporary = self.other and all(key[1] == "temp" for key in self.other)
        return self.is_certain and bool(self.path) and not is_temporary

    @property
    def why_unchecked(self) -> str:
        """Why there is no telling whether it has changed, or ""."""
        return "" if self.is_certain else self.lost or self.remains

    def extend(self, later: DatabaseChange) -> None:
        """Add what a later step did to the same database."""
        for key, saved in later.other.items():
            self.is_disturbed |= self.expected.get(key, content_of(saved)) != content_of(saved)
            self.other.setdefault(key, saved)
        self.expected |= later.expected
        self.names |= later.names
        for name, said in later.happened.items():
            self.happened.setdefault(name, []).extend(said)
        # Uncommitted rows can be seen and taken back only through their own connection.
        if later.connection is self.connection or not (self.other and self._is_in_transaction()):
            self.connection, self.left_open = later.connection, later.left_open
            self.began_transaction |= later.began_transaction
        self.lost = self.lost or later.lost
        self.remains = self.remains or later.remains
        self.was_rolled_back |= later.was_rolled_back
        self.is_certain |= later.is_certain
        self.is_disturbed |= later.is_disturbed

    def is_agents_transaction(self) -> bool:
        """Tell whether the open transaction is the agent's, with nothing of the user's in it."""
        if self.left_open is None or not self._is_in_transaction():
            return False
        from . import sqlite

        return sqlite.own_writes(self.connection) == self.left_open

    def _is_in_transaction(self) -> bool:
        if database_of(self.connection) != "sqlite3":
            return False
        from . import sqlite

        return sqlite.is_usable(self.connection) and sqlite.in_transaction(self.connection)

    def drop(self, reason: str) -> None:
        """Let go of the saved tables."""
        self.other, self._committed, self.lost = dict.fromkeys(self.other), {}, reason

    def try_restore(self) -> bool:
        """Go back to the earlier state, and tell whether that worked in full."""
        _, reason = self.restore(Move())
        return not reason

    def restore(self, move: Move, *, closes: bool = False) -> tuple[str, str]:
        """Go to the other state, or with `closes` only close it. Returns outcome and reason."""
        if self.lost and not closes:
            return NOT_RESTORED, self.lost if self.is_certain else unchecked(self.lost)
        try:
            with self.engine.connected(self.connection, self.path) as connection:
                outcome = self._restore(connection, move, closes)
        except CannotRestore as refusal:
            move.can_retry |= refusal.may_pass
            return NOT_RESTORED, str(refusal)
        except Exception as error:  # such as a lock that another process holds, or a full disk
            move.can_retry |= "Constraint" not in type(error).__name__
            return NOT_RESTORED, f"nothing was changed, since the engine said: {error}"
        if closes and self.connection and outcome != CONFLICT and not move.preview:
            self.connection.close()
        if self.remains and outcome != CONFLICT and not (closes or move.forward):
            return NOT_RESTORED, self.remains
        return outcome, CHANGED_SINCE if outcome == CONFLICT else ""

    def _restore(self, connection: Any, move: Move, closes: bool) -> str:
        engine, place = self.engine, ("database", self.path or id(self.connection))
        now = _read(engine, connection, None if closes else self.other, save=not move.preview)
        contents = {key: content_of(now.get(key)) for key in (*self.other, *now)}
        contents |= {key: x for key, x in move.assumed.get(place, {}).items() if key in contents}
        targets = {key: content_of(saved) for key, saved in self.other.items()}
        is_there = contents == targets
        if not (is_there or move.force) and (self.is_disturbed or contents != self.expected):
            return CONFLICT
        if move.preview:
            move.assumed.setdefault(place, {}).update(targets)
        elif not closes:
            self._go_to_other(connection, move, targets, is_there=is_there)
            self.other, self.expected = {key: now.get(key) for key in self.other}, targets
            self.is_undone, self.is_disturbed = not move.forward, False
            if self.is_undone and not self.was_rolled_back and self._is_in_transaction():
                move.notes[_UNCOMMITTED] = None
        return UNCHANGED if is_there else RESTORED

    def _go_to_other(
        self, connection: Any, move: Move, targets: dict[Key, object], *, is_there: bool
    ) -> None:
        """Write the other state, inside a transaction if it was not committed."""
        engine, reopens = self.engine, self.is_other_uncommitted
        rolls_back = self.began_transaction and self.is_agents_transaction()
        committed: dict[Key, Saved] = {}
        if rolls_back:
            connection.rollback()
            committed = _read(engine, connection, self.other, save=True)
            is_there = all(content_of(committed.get(key)) == targets[key] for key in targets)
        was_users = self.was_rolled_back and not move.forward
        begins = (reopens or was_users) and not connection.in_transaction
        if begins and self._committed:
            engine.restore(connection, self._committed)
            is_there = False
        if begins:
            connection.execute("BEGIN")
        if not is_there:
            engine.restore(connection, self.other)
        self.left_open, self.is_other_uncommitted = None, rolls_back
        is_part_committed = rolls_back and not is_there
        self._committed = {key: committed.get(key) for key in self.other if is_part_committed}
        if begins and reopens:
            from . import sqlite

            self.left_open, self.began_transaction = sqlite.own_writes(connection), True


class DatabaseWatch:
    """Watches one database for one step.

    A SQLite connection that exists already is saved at once, or made read-only. All others report
    each statement that writes, and are saved just before it runs.
    """

    def __init__(self, connection: Any, path: str, limits: dict[str, float]) -> None:
        self._engine, self._limits = engine_of(connection), limits
        self.change = DatabaseChange(self._engine, connection, path)
        self.is_locked = False
        self._catalog: dict[Key, str] | None = None  # once saving has begun
        self._saved: dict[Key, Saved] = {}
        self._counters: tuple[tuple[int, ...], int] | None = None
        self._attached: set[str] = set()
        self._unrestorable: dict[str, object] = {}
        self._mark: object = None  # of the transaction that was open at the start
        self._was_idle = True
        self._has_cursor_written = False
        self._lacks_own_state = False  # of the connection, since only a cursor has been asked
        self._has_written = self._has_savepoints = self._begins_implicitly = False

    def begin(self, *, locks: bool, code: str, risk: Risk) -> None:
        """Start on a SQLite connection that will not say when it writes."""
        from . import sqlite

        change = self.change
        if not sqlite.is_usable(change.connection):  # then the code cannot use it either
            return
        with self._reading() as connection:
            change.path, self._was_idle = sqlite.path_of(connection), not connection.in_transaction
            self._mark = sqlite.mark_transaction(connection)
            # To release ours after the step would also release those that the code makes.
            self._has_savepoints = bool(self._mark and _SAVEPOINTS.search(code))
            if self._has_savepoints:
                sqlite.is_still_open(connection, self._mark)
            self._begins_implicitly = self._was_idle and _only_writes_rows(risk)
            self._counters = sqlite.own_writes(connection), sqlite.others_commits(connection)
            locks = locks and not sqlite.is_being_read(connection)
            if locks:
                self.is_locked = not sqlite.set_read_only(connection, True)
            if not (locks and self._was_idle):  # a lock does not prevent a rollback
                self._save(connection, None)

    def is_same_file(self, connection: Any) -> bool:
        """Tell whether `connection` is an open SQLite one to the file that is watched."""
        from . import sqlite

        is_open = database_of(connection) == "sqlite3" and sqlite.is_usable(connection)
        return is_open and sqlite.path_of(connection) == self.change.path

    def before_write(self, sql: str | None, *, is_by_cursor: bool = False) -> None:
        """Save the tables that `sql` names, or all if it is None.

        If a DuckDB cursor writes, the connection may be streaming a result, which a query would
        end. So the tables are then read through a new cursor.
        """
        if self.is_locked:
            return
        self._has_written = True
        with self._reading() as connection, contextlib.ExitStack() as stack:
            if is_by_cursor:
                self._has_cursor_written = True
                self._lacks_own_state |= self._catalog is None
                connection = stack.enter_context(connection.cursor())
            else:
                self._add_own_state(connection)
            self.change.path = self.change.path or self._engine.path_of(connection)
            self._save(connection, sql, with_temporary=not is_by_cursor)

    def _add_own_state(self, connection: Any) -> None:
        """Note what a cursor could not see: a transaction, temporary tables and local settings."""
        if not self._lacks_own_state or self._catalog is None:
            return
        engine, self._lacks_own_state = self._engine, False
        self.change.lost = self.change.lost or obstacle(connection, self._limits)
        self._mark = engine.mark_transaction(connection)
        self.change.path = engine.path_of(connection)  # after USE, that of an attached database
        self._catalog |= {k: sql for k, sql in engine.catalog(connection).items() if k[1] == "temp"}
        with connection.cursor() as cursor:
            own = engine.unrestorable(connection).items() - engine.unrestorable(cursor).items()
        self._unrestorable.update(own)

    def close(self, has_own_transaction: bool) -> DatabaseChange | None:
        """Return what has changed. `has_own_transaction` says an earlier step left one open."""
        change = self.change
        if self._counters is None and not self._has_written:
            return change if change.lost else None
        with self._reading() as connection:
            self._add_own_state(connection)
            has_ended = self._has_ended(connection)
            is_due = self._has_changed(connection, has_own_transaction, has_ended)
            if is_due and self._catalog is not None:
                self._compare(connection, self._catalog)
            if self._has_cursor_written and self._mark and not has_ended:
                change.remains = "its open transaction hides what a cursor has written"
            if has_ended and not has_own_transaction:
                self._note_ended(connection)
            elif has_ended:
                change.is_other_uncommitted = self._was_rollback(connection)
        is_worth_telling = change.other or change.lost or change.remains or change.left_open
        return change if is_worth_telling else None

    def _has_ended(self, connection: Any) -> bool:
        """Tell whether the transaction that was open at the start is over."""
        if self._has_savepoints:
            return not connection.in_transaction
        return bool(self._mark) and not self._engine.is_still_open(connection, self._mark)

    def _was_rollback(self, connection: Any) -> bool:
        """Tell whether the tables differ though no row was written."""
        if self._counters and connection is self.change.connection and self.change.other:
            return bool(connection.total_changes == self._counters[0][0])
        return False

    def _note_ended(self, connection: Any) -> None:
        """Note that the step has ended the user's transaction."""
        change = self.change
        change.is_certain, change.was_rolled_back = True, self._was_rollback(connection)
        if self._catalog is None:
            change.lost = _ENDED
        elif not change.was_rolled_back:
            change.remains = _ENDED

    def _has_changed(self, connection: Any, has_own_transaction: bool, has_ended: bool) -> bool:
        change = self.change
        if database_of(connection) == "duckdb":
            return True
        from . import sqlite

        if connection is not change.connection:
            return True
        if self.is_locked:
            sqlite.set_read_only(connection, False)
        if self._counters and self._begins_implicitly:
            sqlite.end_if_empty(connection, self._counters[0])
        if mark := sqlite.mark_transaction(connection):  # for the sake of full-text indexes
            sqlite.is_still_open(connection, mark)
        writes = sqlite.own_writes(connection)
        if connection.in_transaction and (self._was_idle or has_own_transaction):
            change.left_open, change.began_transaction = writes, self._was_idle or has_ended
        if self._counters is None:
            return True
        is_quiet = sqlite.others_commits(connection) == self._counters[1]
        has_written = writes[0] != self._counters[0][0] or (
            writes != self._counters[0] and is_quiet
        )
        change.is_disturbed = not (is_quiet or self._has_written)
        if has_written and self._catalog is None:
            change.is_certain, change.lost = True, change.lost or "it was written without warning"
        elif not (has_written or self._has_written) and self._catalog is None:
            change.lost = ""
        # The counters tell neither of a rollback nor of a write to a blob.
        is_unseen = has_ended or (is_quiet and not self.is_locked)
        return has_written or is_unseen or self._has_written or writes != self._counters[0]

    def _save(self, connection: Any, sql: str | None, *, with_temporary: bool = True) -> None:
        change = self.change
        if self._catalog is None:
            change.lost = obstacle(connection, self._limits)
            if change.lost and database_of(connection) != "duckdb":
                change.is_certain = self._has_written
                return
            self._catalog = self._engine.catalog(connection)
            self._attached = self._engine.attached(connection)
            self._unrestorable = self._engine.unrestorable(connection)
            if database_of(connection) == "duckdb":
                self._mark = self._engine.mark_transaction(connection)
        if sql is not None:
            from .duckdb import names_its_tables

            # In the user's transaction, a rollback can change any table.
            sql = sql if not self._mark and names_its_tables(connection, sql) else None
        for key, definition in self._catalog.items():
            is_named = sql is None or key[0] != "table" or key[-1].lower() in sql.lower()
            if is_named and key not in self._saved and (with_temporary or key[1] != "temp"):
                self._saved[key] = self._engine.read(
                    connection, key, definition, save=not change.lost
                )

    def _compare(self, connection: Any, before: dict[Key, str]) -> None:
        change, after = self.change, self._engine.catalog(connection)
        now = self._engine.unrestorable(connection)
        if differing := [name for name, old in self._unrestorable.items() if now.get(name) != old]:
            change.remains = f"undo does not cover {some(differing)}"
        # The tables of a database that was attached or detached were neither made nor dropped.
        moved = self._attached ^ self._engine.attached(connection)
        if moved:
            change.remains = f"undo does not cover attaching or detaching {min(moved)}"
        for key in (key for key in {**before, **after} if key[1] not in moved):
            old = self._saved.get(key)
            if key in before and old is None:  # no statement named it
                if after.get(key) != before[key]:
                    change.lost, change.other[key] = f"{key[-1]} was changed without warning", None
                continue
            new = (
                self._engine.read(connection, key, after[key], save=False) if key in after else None
            )
            if content_of(old) != content_of(new):
                change.other[key], change.expected[key] = old, content_of(new)
                if not key[-1].startswith("sqlite_"):
                    change.happened[key[-1]] = [self._what_happened(connection, key, old, new)]
        change.is_certain = bool(change.other)
        if not change.other:
            change.lost = ""

    def _what_happened(
        self, connection: Any, key: Key, old: Saved | None, new: Saved | None
    ) -> str:
        """Say in a few words how a table, an index or the like has changed."""
        if old is None or new is None:
            length = max(each.length for each in (old, new) if each)
            verb = "created" if old is None else "dropped"
            return f"{verb} with {counted(length, 'row')}" if length else verb
        if old.definition != new.definition or key[0] != "table":
            lengths = f", {old.length:,} -> {counted(new.length, 'row')}"
            return "redefined" if old.length == new.length else f"redefined{lengths}"
        if old.rows is None:
            return f"changed, {old.length:,} -> {counted(new.length, 'row')}"
        gone = self._engine.rows_gone(connection, key, old)
        came = new.length - old.length + gone
        if gone == came:
            return f"{counted(gone, 'row')} changed"
        if gone and came:
            return f"{counted(gone, 'row')} replaced by {came:,}"
        return f"{counted(gone or came, 'row')} {'removed' if gone else 'added'}"

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Any]:
        """Give a connection. What goes wrong makes the database unchecked, and stops no code."""
        change = self.change
        with contextlib.ExitStack() as stack:
            try:
                connection = stack.enter_context(
                    self._engine.connected(change.connection, change.path)
                )
            except Exception:
                connection = None  # using it raises
            try:
                yield connection
            except Exception as error:
                reason = "its connection is closed" if connection is None else error
                change.lost, self._catalog = f"it could not be read ({reason})", None


def _only_writes_rows(risk: Risk) -> bool:
    """Tell whether code is known to write rows, and to begin no transaction of its own."""
    verbs = {effect.sql for effect in effects_of(risk)} - {"", "select", "create", "commit"}
    is_known = risk.categories.isdisjoint({"unlisted", "dynamic"})
    return is_known and bool(verbs) and verbs <= {"insert", "update", "delete", "replace"}


def _read(
    engine: Engine, connection: Any, keys: Iterable[Key] | None, *, save: bool
) -> dict[Key, Saved]:
    """Read these things, or with None all, as far as they exist."""
    catalog = engine.catalog(connection)
    if save and database_of(connection) == "duckdb" and engine.in_transaction(connection):
        save = False  # it will refuse to restore
    wanted = catalog if keys is None else [key for key in keys if key in catalog]
    return {key: engine.read(connection, key, catalog[key], save=save) for key in wanted}
