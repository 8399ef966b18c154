"""The hub's database: who exists, what they export, who is bound to what, and who called."""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path
from typing import Any

from ..._core.errors import ConfigError, RefusedError, expect
from ..looper.stores import connect, storing

SCHEMA_VERSION = 1
MAX_AUDIT = 100_000
_SCHEMA = f"""
BEGIN;
CREATE TABLE actors (id TEXT PRIMARY KEY, name TEXT NOT NULL, kind TEXT NOT NULL, hash TEXT UNIQUE);
CREATE TABLE exports (
    provider TEXT REFERENCES actors ON DELETE CASCADE, export TEXT, interface TEXT NOT NULL,
    PRIMARY KEY (provider, export)
);
CREATE TABLE bindings (
    consumer TEXT REFERENCES actors ON DELETE CASCADE, slot TEXT, provider TEXT, export TEXT,
    PRIMARY KEY (consumer, slot),
    FOREIGN KEY (provider, export) REFERENCES exports ON DELETE CASCADE
);
CREATE TABLE audit (
    id INTEGER PRIMARY KEY, at TEXT DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ')),
    caller TEXT, slot TEXT, method TEXT, provider TEXT, export TEXT, outcome TEXT
);
CREATE TRIGGER prune AFTER INSERT ON audit
    BEGIN DELETE FROM audit WHERE id <= new.id - {MAX_AUDIT}; END;
INSERT INTO actors VALUES ('hub', 'hub', 'built-in', NULL), ('person', 'person', 'built-in', NULL);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""

Row = dict[str, Any]


class HubDatabase:
    """The hub's database of actors, exports, bindings and calls.

    It locks its folder against any other Org. The system releases the lock if the process dies.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self.closed = False
        # SQLite's lock works on every system. A separate file keeps the audit log readable.
        try:
            hold = connect(path.with_suffix(".lock"), "BEGIN EXCLUSIVE; COMMIT;", exclusive=True)
        except ConfigError as error:
            if "database is locked" not in str(error):  # Python 3.10 has no SQLite error codes
                raise
            raise RefusedError(
                f"{path.parent} is open already, here or in another process. Close that Org, or "
                "reach it over HTTP.",
                "busy",
            ) from None
        with contextlib.ExitStack() as opened:
            opened.callback(hold.close)
            self._connection = connect(path, "PRAGMA foreign_keys=ON;")
            opened.callback(self._connection.close)
            version = self.run("PRAGMA user_version")[0]["user_version"]
            if version == 0:
                with storing(path):
                    self._connection.executescript(_SCHEMA)
            elif version != SCHEMA_VERSION:
                raise ConfigError(
                    f"{path} is version {version}, not {SCHEMA_VERSION}. Upgrade peterlite."
                )
            self._opened = opened.pop_all()

    def check_open(self) -> None:
        """Raise RefusedError if the Org is closed."""
        if self.closed:
            raise RefusedError("The Org is closed. Open its folder again.", "unavailable")

    def run(self, statement: str, *values: object) -> list[Row]:
        """Run SQL and return the selected rows, or else one row with the last inserted `id`."""
        for value in values:  # they come from the hub's callers, who may pass an actor for its id
            expect("An id or a name", value, isinstance(value, str | int | None), "a string")
        with self._lock, storing(self._path):
            self.check_open()
            cursor = self._connection.execute(statement, values)
            if not cursor.description:
                return [{"id": cursor.lastrowid}]
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]

    def bindings(self, **wanted: str) -> list[Row]:
        """Return the bindings that match `wanted`, each with its interface and provider's name."""
        where = " AND ".join(["1", *(f"{column} = ?" for column in wanted)])
        return self.run(
            "SELECT consumer, slot, provider, export, interface, name FROM bindings JOIN exports "
            f"USING (provider, export) JOIN actors ON id = provider WHERE {where} "
            "ORDER BY bindings.rowid",
            *wanted.values(),
        )

    def begin_call(self, caller: str, slot: str, method: str, binding: Row) -> int:
        """Log a call before it runs, so that a crash leaves `outcome_unknown`. Return its id."""
        columns = "caller, slot, method, provider, export, outcome"
        target = (binding.get("provider"), binding.get("export"))
        statement = f"INSERT INTO audit ({columns}) VALUES (?, ?, ?, ?, ?, 'outcome_unknown')"
        asked = (ascii(word)[1:-1][:100] for word in (slot, method))  # untrusted text
        return int(self.run(statement, caller, *asked, *target)[0]["id"])

    def end_call(self, id: int, outcome: str) -> None:
        """Log how a call ended. If the Org is closed or the disk full, the call still succeeds."""
        with contextlib.suppress(RefusedError):
            self.run("UPDATE audit SET outcome = ? WHERE id = ?", outcome, id)

    def close(self) -> None:
        """Close the database and release the folder."""
        with self._lock:
            self.closed = True
            self._opened.close()
