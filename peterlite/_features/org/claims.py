"""Keep what one actor's code leaves outside its workspace from the code of other actors.

A process has one working folder and one default DuckDB database, so no actor can be given its own.
Instead, the first to create a file in the project, or to use that database, claims it. Deny rules
then keep the others out, as far as the gate and its guard can see.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import threading
from collections.abc import Iterator
from fnmatch import fnmatch
from typing import NamedTuple

from ..._agent.tool_runner import ToolRunner
from ..._analysis.paths import inside
from ..._core.errors import RefusedError
from ..._core.risk import Effect
from ..._permissions.rules import Attempt, Rule
from ..looper.records import KeyValueStore

_KEY = "claims"
_DUCKDB = "duckdb"  # claimed like a file, whose path is always absolute
_DUCKDB_FUNCTION = re.compile(r"duckdb\.(?!connect\b)[a-z_]")


class Claimant(NamedTuple):
    """The actor for whom code runs, and the name of the host's workspace if it runs on one."""

    actor: str
    workspace: str | None

    def shares_with(self, other: Claimant) -> bool:
        """Tell whether the two are one actor, or the host has given them one workspace."""
        has_same_workspace = self.workspace is not None and self.workspace == other.workspace
        return self.actor == other.actor or has_same_workspace


class _ClaimRule(Rule):
    """Denies what another has claimed. It claims as it checks, so that a race has one winner.

    It holds only plain data, since a sub-agent's worker gets a copy.
    """

    def __init__(self, holders: dict[str, Claimant], claimant: Claimant, why: str) -> None:
        super().__init__("deny", "python", "the Org", why)
        self._holders, self._claimant = holders, claimant

    def __str__(self) -> str:
        return "the rule that keeps actors apart"


class DatabaseRule(_ClaimRule):
    """Leaves DuckDB's default database to the first who uses it."""

    def __init__(self, holders: dict[str, Claimant], claimant: Claimant) -> None:
        why = "DuckDB's default database is another's. Use your own: con = duckdb.connect()."
        super().__init__(holders, claimant, why)

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        """Tell whether the effect is a call on that database, and another has it."""
        # A native callable, such as `duckdb.register`, is named only in the text.
        names = effect.function, effect.text.removeprefix("may change ")
        if not any(map(_DUCKDB_FUNCTION.match, names)):
            return False
        return not self._claimant.shares_with(self._holders.setdefault(_DUCKDB, self._claimant))


class FileRule(_ClaimRule):
    """Leaves each file to its creator, and lets no code read the agents' stored chats."""

    def __init__(self, holders: dict[str, Claimant], claimant: Claimant, agents: str) -> None:
        why = "That reaches another's file. Name only other files, and save under another name."
        super().__init__(holders, claimant, why)
        self._agents = agents
        self.creating: set[str] = set()  # claimed in this call, and perhaps not there yet

    def claim(self, path: str, project: str) -> None:
        """Claim a new path in the project, unless another was first."""
        if inside(path, project):
            self.creating.add(path)
            self._holders.setdefault(path, self._claimant)

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        """Tell whether the effect reaches a file that is another's."""
        path = effect.path
        if not path:
            return False
        is_chats = os.path.basename(path).startswith("chats.db") and inside(path, self._agents)
        if is_chats and effect.category == "read":
            return True
        if effect.category == "file_write" and not os.path.lexists(path):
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
        takes_tree = effect.category in ("file_delete", "critical") and os.path.isdir(path)
        if takes_tree or "*" in path or "?" in path:
            for held, holder in self._holders.copy().items():
                if held != _DUCKDB and (inside(held, path) or fnmatch(held, path)):
                    yield held, holder


class Claims:
    """An Org's claims. They are stored, since files outlast the process."""

    def __init__(self, store: KeyValueStore, agents: os.PathLike[str]) -> None:
        self._store, self._agents = store, os.path.realpath(agents)
        stored = json.loads(store.get(_KEY) or "{}")
        self._stored = {held: Claimant(*holder) for held, holder in stored.items()}
        self._holders = self._stored.copy()
        self._running: set[FileRule] = set()
        self._lock = threading.Lock()

    def rules(self, claimant: Claimant) -> tuple[FileRule, DatabaseRule]:
        """Return the rules for one claimant's code."""
        files = FileRule(self._holders, claimant, self._agents)
        return files, DatabaseRule(self._holders, claimant)

    @contextlib.contextmanager
    def during_call(self, rule: FileRule, runner: ToolRunner) -> Iterator[None]:
        """Wrap one call of a runner that has this rule, and keep the claims that it makes."""
        with self._lock:
            self._running.add(rule)
            self._drop_missing()
        try:
            yield
        finally:
            project = str(runner.environment.project)
            for path in _created(runner):  # native code writes some unannounced
                rule.claim(os.path.normpath(os.path.join(project, path)), project)
            with self._lock:
                self._running.remove(rule)
                rule.creating.clear()
                self._drop_missing()
                self._save()

    def _drop_missing(self) -> None:
        """Drop the claims on folders, and on files that are gone or were never written."""
        for held in self._holders.copy():
            is_coming = any(held in rule.creating for rule in self._running)
            if not (held == _DUCKDB or is_coming or os.path.isfile(held)):
                del self._holders[held]

    def _save(self) -> None:
        if (holders := self._holders.copy()) != self._stored:
            with contextlib.suppress(RefusedError):  # a full disk; the next call tries again
                self._store.set(_KEY, json.dumps(holders))
                self._stored = holders


def _created(runner: ToolRunner) -> list[str]:
    """List the paths that a runner's latest call is known to have created, as receipts do."""
    files = runner.gate.checkpoint.stored()["files"] if runner.gate else []
    new = (file for file in files if file["before"]["type"] == "absent")
    return [file["path"] for file in new if not file.get("apart")]
