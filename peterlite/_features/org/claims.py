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
from pathlib import Path
from typing import NamedTuple

from ..._agent.gate import Gate
from ..._agent.tool_runner import ToolRunner
from ..._analysis.paths import inside
from ..._core.errors import RefusedError
from ..._core.risk import Effect
from ..._permissions.rules import Attempt, Rule
from ..._system import datasets
from ..._system.globs import compile_glob
from ..._workspace.undo.files import is_database_header, is_database_open_here
from ..looper.records import KeyValueStore, new_id
from .callers import is_filtered_listing, is_library_choice

_KEY = "claims"
# The functions that run SQL may be given a connection. The guard sees when they are not.
_USES_DEFAULT_DATABASE = re.compile(
    r"duckdb\.(?!(connect|sql|execute|query|\w*type|_expression)\b)[a-z_]"
)
_GLOB_FUNCTIONS = ("glob.glob", "glob.iglob")
_LISTS = re.compile(r"(\S*/)?(ls|du|find|tree|git status|git ls-files)( |$)")
_LISTS_ONE_LEVEL = re.compile(r"(\S*/)?ls(?!.* (-\w*R|--recursive))")
# The name of the claim on that database, which ends with the process as the database does.
_DATABASE = f"duckdb:{new_id()}"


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

    def may_quote(self, effect: Effect) -> bool:
        """Tell whether the effect's text is free of names that a glob may have found."""
        may_be_found = effect.command or (effect.category == "read" and not effect.function)
        return not (effect.path and may_be_found)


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
        return is_shared and not (effect.command or effect.sql)


class FileRule(_OrgRule):
    """Leaves each file to its first writer, and lets no code read the agents' stored chats."""

    def __init__(
        self, holders: dict[str, Claimant], unused: set[str], claimant: Claimant, agents: str
    ) -> None:
        why = "That reaches another's file. Name only other files, and save under another name."
        super().__init__(why)
        self._holders, self._unused = holders, unused
        self._claimant, self._agents = claimant, agents
        self.claiming: set[str] = set()  # in this call, which may yet be refused
        self.cached: set[str] = set()  # what libraries wrote for themselves in this call
        self.is_in_call = False  # a thread of the code's may write later

    def claim(self, name: str) -> bool:
        """Claim a path or the database, unless another was first. Tell whether it may be used."""
        self.claiming.add(name)
        exists = name == _DATABASE or os.path.lexists(name)
        if exists and self.is_in_call and name not in self._holders:
            self._unused.add(name)
        return self._claimant.shares_with(self._holders.setdefault(name, self._claimant))

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        """Tell whether the effect reaches a file that is another's."""
        path = effect.path
        if not path:
            return False
        is_chats = os.path.basename(path).startswith("chats.db") and inside(path, self._agents)
        has_chats = path.endswith("**") and inside(self._agents, os.path.dirname(path))
        if effect.category == "read" and (is_chats or (has_chats and effect.command)):
            return True
        is_write = effect.category == "file_write" and os.path.isabs(path)
        if is_write and _is_a_librarys(effect, attempt.project):
            self.cached.add(path)
        elif is_write and _is_plain_file(path):
            self.claim(path)
        return self.reaches_anothers(effect)

    def reaches_anothers(self, effect: Effect) -> bool:
        """Tell whether another has claimed the effect's path, or a file that it takes in."""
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


class ListingRule(_OrgRule):
    """Refuses a listing that would show the name of another's file."""

    def __init__(self, files: FileRule) -> None:
        super().__init__(
            "That would show the names of another's files. "
            "Use peter.ls(folder) or peter.find(glob, folder), which leave those out."
        )
        self._files = files

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        """Tell whether the effect is such a listing."""
        pattern = _listed(effect)
        if not pattern or not self._files.reaches_anothers(effect._replace(path=pattern)):
            return False
        return not (effect.listed.endswith(os.sep) and is_filtered_listing())

    def describe(self, path: Path) -> str | None:
        """Describe a folder without its names if it holds another's file. Otherwise None."""
        listing = Effect(0, "read", "", path=os.path.join(os.path.realpath(path), "*"))
        is_mixed = self._files.reaches_anothers(listing)
        return f"Path {path.as_posix()!r}: a folder" if is_mixed else None


class DatabaseRule(_OrgRule):
    """Leaves DuckDB's default database to the first who uses it, as if it were a file."""

    def __init__(self, files: FileRule) -> None:
        super().__init__(
            "DuckDB's default database is another's. Use your own: con = duckdb.connect(), "
            "and then its methods, such as con.sql(query)."
        )
        self._files = files

    def covers(self, effect: Effect, attempt: Attempt) -> bool:
        """Tell whether the effect is a call on that database, and another has it."""
        uses_it = bool(_USES_DEFAULT_DATABASE.match(effect.function))
        return uses_it and not self._files.claim(_DATABASE)


def _listed(effect: Effect) -> str:
    """Return a pattern for the files whose names an effect shows, or ""."""
    is_program = effect.category == "read" and _LISTS.match(effect.command)
    if effect.listed:
        pattern = re.sub(r"\[[^]/]+\]", "*", effect.listed)  # a set of letters, or part of a name
        pattern += "*" if pattern.endswith(os.sep) else ""
    elif is_program and os.path.isdir(effect.path):
        pattern = os.path.join(effect.path, "*")
    else:
        return effect.path if is_program or effect.function in _GLOB_FUNCTIONS else ""
    is_recursive = is_program and not _LISTS_ONE_LEVEL.match(effect.command)
    return f"{pattern}*" if is_recursive else pattern


def _is_a_librarys(effect: Effect, project: str) -> bool:
    """Tell whether an effect writes a file that a library keeps for itself."""
    is_named_by_code = effect.function or effect.command
    return not (is_named_by_code or inside(effect.path, project)) and is_library_choice(effect.path)


def _is_plain_file(path: str) -> bool:
    """Tell whether a path is new, or a file but no database, which a query opens for writing."""
    if not os.path.isfile(path):
        return not os.path.lexists(path)
    if is_database_open_here(path):  # opening it again would drop its locks
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return not is_database_header(file.read(16))
    return True


def _used(gate: Gate, rule: FileRule) -> set[str]:
    """Return the claims that a call has acted on, and the files that it wrote unannounced."""
    checkpoint, claimed = gate.checkpoint, rule.claiming
    written = {*checkpoint.created_files(), *filter(_is_plain_file, checkpoint.written_files())}
    acted_on = claimed & {_DATABASE, *checkpoint.announced} if gate.acts else set()
    written |= gate.seen_actions.files  # such as those of a dataset outside the project
    libraries_own = (rule.cached & checkpoint.announced) - claimed
    return acted_on | (written - libraries_own)


class Claims:
    """An Org's claims. They are stored, since files outlast the process."""

    def __init__(self, store: KeyValueStore, agents: os.PathLike[str]) -> None:
        self._store, self._agents = store, os.path.realpath(agents)
        stored = json.loads(store.get(_KEY) or "{}")
        self._stored = {held: Claimant(*holder) for held, holder in stored.items()}
        self._holders = self._stored.copy()
        self._unused: set[str] = set()  # claims on what exists, which no code has acted on yet
        self._running: set[FileRule] = set()
        self._lock = threading.Lock()

    def rule(self, claimant: Claimant) -> FileRule:
        """Return the rule for one claimant's code."""
        return FileRule(self._holders, self._unused, claimant, self._agents)

    @contextlib.contextmanager
    def during_call(self, rule: FileRule, runner: ToolRunner) -> Iterator[None]:
        """Wrap one call of a runner that has this rule, and keep the claims that it acts on."""
        with self._lock:
            self._running.add(rule)
            rule.is_in_call = True
            self._drop_idle()
        try:
            with datasets.shared():
                yield
        finally:
            used = _used(runner.gate, rule) if runner.gate else set()
            with self._lock:
                rule.is_in_call = False
                self._unused -= {name for name in used if rule.claim(name)}
                self._running.remove(rule)
                rule.claiming.clear()
                rule.cached.clear()
                self._drop_idle()
                self._save()

    def _drop_idle(self) -> None:
        """Drop the claims on folders, on files that are gone, and on what was never used."""
        for held in self._holders.copy():
            is_used = held not in self._unused and (held == _DATABASE or os.path.isfile(held))
            if not (is_used or any(held in rule.claiming for rule in self._running)):
                self._unused.discard(held)
                del self._holders[held]

    def _save(self) -> None:
        if (holders := self._holders.copy()) != self._stored:
            with contextlib.suppress(RefusedError):  # a full disk; the next call tries again
                self._store.set(_KEY, json.dumps(holders))
                self._stored = holders
