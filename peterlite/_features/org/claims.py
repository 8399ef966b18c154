"""Keep what one actor's code leaves outside its workspace from the code of other actors.

A process has one file system and one default DuckDB database, so no actor can be given its own.
Instead, the first to write a file, or to use that database, claims it. Deny rules then keep the
others out, as far as the gate and its guard can see.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import threading
from collections.abc import Iterator
from typing import NamedTuple

from ..._agent.tool_runner import ToolRunner
from ..._analysis.paths import inside
from ..._core.concurrency import process_lock
from ..._core.errors import RefusedError
from ..._core.risk import Effect
from ..._permissions.rules import Attempt, Rule
from ..._system.globs import compile_glob
from ..._workspace.undo.files import is_database_open_here
from ..looper.records import KeyValueStore

_KEY = "claims"
# The functions that run SQL may be given a connection. The guard sees when they are not.
_USES_DEFAULT_DATABASE = re.compile(
    r"duckdb\.(?!(connect|sql|execute|query|\w*type|_expression)\b)[a-z_]"
)
_LISTING_FUNCTIONS = ("glob.glob", "glob.iglob")
_LISTING_PROGRAMS = ("ls", "du", "stat", "find", "tree")
_DATABASE_HEADER = re.compile(b"SQLite format 3|.{8}DUCK", re.DOTALL)
_LIBRARY_FOLDER = re.compile(r"[\\/]\.|cache", re.IGNORECASE)

# By Org, who uses the default database: by a running call's rule, or by None once one has run.
# Like the database, this outlasts an Org and ends with the process.
_database_users: dict[str, dict[Rule | None, Claimant]] = {}
_database_lock = process_lock()


class Claimant(NamedTuple):
    """The actor for whom code runs, and the name of the host's workspace if it runs on one."""

    actor: str
    workspace: str | None

    def shares_with(self, other: Claimant) -> bool:
        """Tell whether the two are one actor, or the host has given them one workspace."""
        has_same_workspace = self.workspace is not None and self.workspace == other.workspace
        return self.actor == other.actor or has_same_workspace


class _OrgRule(Rule):
    """Keeps actors apart. One that claims does so as it checks, so that a race has one winner.

    It holds only plain data, since a sub-agent's worker gets a copy.
    """

    def __init__(self, why: str) -> None:
        super().__init__("deny", "python", "the Org", why)

    def __str__(self) -> str:
        return "the rule that keeps actors apart"


# The analysis does not list these among the calls that change the process.
_REDIRECTS = ("contextlib.redirect_stdout", "contextlib.redirect_stderr")


class ProcessRule(_OrgRule):
    """Lets no code change the state of the process, which all actors share."""

    def __init__(self) -> None:
        super().__init__(
            "All actors share os.environ, the working folder, modules and the standard streams. "
            "Use a Python variable and longer paths, or give a program its own env= and cwd=."
        )

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        """Tell whether the effect does that, and not to a command or a connection."""
        # At level 1 are the options and seeds, which the gate keeps to the code's own steps.
        is_shared = bool(effect.variable) or (effect.category == "session" and effect.level > 1)
        return (is_shared or effect.function in _REDIRECTS) and not (effect.command or effect.sql)


class DatabaseRule(_OrgRule):
    """Leaves DuckDB's default database to the first who uses it."""

    def __init__(self, users: dict[Rule | None, Claimant], claimant: Claimant) -> None:
        super().__init__(
            "DuckDB's default database is another's. Use your own: con = duckdb.connect(), "
            "and then its methods, such as con.sql(query)."
        )
        self._users, self._claimant = users, claimant

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        """Tell whether the effect is a call on that database, and another has it."""
        if not _USES_DEFAULT_DATABASE.match(effect.function):
            return False
        with _database_lock:
            if not all(map(self._claimant.shares_with, self._users.values())):
                return True
            self._users[self] = self._claimant
        return False

    def end_call(self, *, has_run: bool) -> None:
        """Keep the call's claim, if it made one and its code has run."""
        with _database_lock:
            if self._users.pop(self, None) and has_run:
                self._users.setdefault(None, self._claimant)


class FileRule(_OrgRule):
    """Leaves each file to its first writer, and lets no code read the agents' stored chats."""

    def __init__(
        self, holders: dict[str, Claimant], unwritten: set[str], claimant: Claimant, agents: str
    ) -> None:
        why = "That reaches another's file. Name only other files, and save under another name."
        super().__init__(why)
        self._holders, self._unwritten = holders, unwritten
        self._claimant, self._agents = claimant, agents
        self.writing: set[str] = set()  # claimed in this call, and perhaps not written yet
        self.is_in_call = False  # a thread of the code's may write later

    def claim(self, path: str, project: str) -> None:
        """Claim a path, unless another was first, or libraries keep their own files there."""
        if inside(path, project) or not _LIBRARY_FOLDER.search(os.path.dirname(path)):
            self.writing.add(path)
            if self.is_in_call and path not in self._holders and os.path.lexists(path):
                self._unwritten.add(path)
            self._holders.setdefault(path, self._claimant)

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        """Tell whether the effect reaches a file that is another's."""
        path = effect.path
        if not path or _only_lists(effect):
            return False
        is_chats = os.path.basename(path).startswith("chats.db") and inside(path, self._agents)
        has_chats = path.endswith("**") and inside(self._agents, os.path.dirname(path))
        if effect.category == "read" and (is_chats or (has_chats and effect.command)):
            return True
        if effect.category == "file_write" and os.path.isabs(path) and _can_be_claimed(path):
            self.claim(path, attempt.project)
        return any(
            not (self._claimant.shares_with(holder) or os.path.isdir(held))
            for held, holder in self._reached(effect)
        )

    def _reached(self, effect: Effect) -> Iterator[tuple[str, Claimant]]:
        """Yield the claims on the effect's path, or on what its pattern or folder takes in."""
        path = effect.path
        if holder := self._holders.get(path):
            yield path, holder
        removes = effect.category in ("file_delete", "critical") or effect.command[:3] == "mv "
        if removes and os.path.isdir(path):
            path = os.path.join(path, "**")
        if "*" in path or ("?" in path and path != "?"):  # that alone is a computed path
            # A bracket may be part of a folder's name. The guard expands those that are not.
            fits = compile_glob(path.replace(os.sep, "/").replace("[", r"\["))
            for held, holder in self._holders.copy().items():
                if fits(held.replace(os.sep, "/").removeprefix("/")):
                    yield held, holder


def _can_be_claimed(path: str) -> bool:
    """Tell whether a path is new or an ordinary file. A database is opened as if for writing."""
    if not os.path.isfile(path):
        return not os.path.lexists(path)
    if is_database_open_here(path):  # opening it again would drop its locks
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return not _DATABASE_HEADER.match(file.read(16))
    return True


def _only_lists(effect: Effect) -> bool:
    """Tell whether an effect shows the names and sizes of files, and nothing that is in them."""
    program = effect.command.partition(" ")[0]
    is_listing = effect.function in _LISTING_FUNCTIONS or program in _LISTING_PROGRAMS
    return is_listing and effect.category == "read"


class Claims:
    """An Org's claims. Those on files are stored, since files outlast the process."""

    def __init__(self, store: KeyValueStore, agents: os.PathLike[str]) -> None:
        self._store, self._agents = store, os.path.realpath(agents)
        stored = json.loads(store.get(_KEY) or "{}")
        self._stored = {held: Claimant(*holder) for held, holder in stored.items()}
        self._holders = self._stored.copy()
        self._unwritten: set[str] = set()  # the host's files that a call has only meant to write
        self._running: set[FileRule] = set()
        self._lock = threading.Lock()

    def rules(self, claimant: Claimant) -> tuple[FileRule, DatabaseRule]:
        """Return the rules for one claimant's code."""
        files = FileRule(self._holders, self._unwritten, claimant, self._agents)
        return files, DatabaseRule(_database_users.setdefault(self._agents, {}), claimant)

    @contextlib.contextmanager
    def during_call(
        self, files: FileRule, database: DatabaseRule, runner: ToolRunner
    ) -> Iterator[None]:
        """Wrap one call of a runner that has these rules, and keep the claims that it makes."""
        with self._lock:
            self._running.add(files)
            files.is_in_call = True
            self._drop_missing()
        try:
            yield
        finally:
            database.end_call(has_run=bool(runner.gate and runner.gate.acts))
            written: set[str] = set()
            if checkpoint := runner.gate and runner.gate.checkpoint:
                written = files.writing & checkpoint.announced
                # Native code writes some unannounced.
                written.update(filter(_can_be_claimed, checkpoint.written_files()))
                written.update(checkpoint.created_files())
            with self._lock:
                files.is_in_call = False
                for path in written:
                    files.claim(path, str(runner.environment.project))
                self._unwritten -= written
                self._running.remove(files)
                files.writing.clear()
                self._drop_missing()
                self._save()

    def _drop_missing(self) -> None:
        """Drop the claims on folders, and on files that are gone or were never written."""
        for held in self._holders.copy():
            is_coming = any(held in rule.writing for rule in self._running)
            if not is_coming and (held in self._unwritten or not os.path.isfile(held)):
                self._unwritten.discard(held)
                del self._holders[held]

    def _save(self) -> None:
        if (holders := self._holders.copy()) != self._stored:
            with contextlib.suppress(RefusedError):  # a full disk; the next call tries again
                self._store.set(_KEY, json.dumps(holders))
                self._stored = holders
