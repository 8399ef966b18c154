"""A looper's state: the events that announce it, the stores that hold it, and its records.

Each change is one write, ordered so that a crash between two loses nothing. The keys are:

thread/NAME/NUMBER   one entry: a message, a call with its result, or a line of the looper's
work/ID              its title, and the place at which it took each thread that it follows
unfinished/ID        written before a turn's first message; holds that message's place
unrouted/NAME        written before a message that awaits routing; holds its number
scope/NAME           the thread's scope, if it was given one; written before its message
title/NAME           the thread's title, if it was renamed
problem/NAME         why the thread's last message got no answer

An entry's NUMBER orders it in its thread, and its `place` among all the threads of its work.
The unfinished and unrouted keys are the marks, by which a restart finds unanswered messages.
"""

from __future__ import annotations

import contextlib
import datetime
import heapq
import inspect
import itertools
import json
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import quote, unquote

from ..._core.errors import (
    ConfigError,
    PeterError,
    PlanLimitError,
    RefusedError,
    UsageError,
    expect,
    is_number,
)
from ..._core.loop import CassetteCursor
from ..._core.messages import Event
from ..._system.files import require_version
from ..._system.secret_shapes import is_distinctive
from ..._system.secrets import redact
from . import history
from .history import AnsweredMessages, Entry

if TYPE_CHECKING:
    import sqlite3

    from ..._workspace.output import Outputs


@dataclass(frozen=True)
class Shown:
    """One message of a thread. A `tool` message is a call, or a line from the looper itself.

    A call's `state` is running, waiting, done, refused, or unknown if the process died during it.
    """

    id: str
    role: str
    text: str
    at: str
    state: str | None = None  # of a call: running, waiting, done, refused or unknown
    input: dict[str, Any] | None = None
    output: str | None = None
    changes: dict[str, Any] | None = None  # the receipt of an assistant's Python call
    figures: list[str] | None = None  # what that call drew, as data URLs


@dataclass(frozen=True)
class Problem:
    """Why a message got no answer. `code` is busy, limit, usage_limit, failed or cancelled."""

    code: str
    message: str


def problem_of(error: BaseException) -> Problem:
    """Return an exception as a Problem, with secrets redacted."""
    if isinstance(error, PlanLimitError):
        code = "usage_limit"
    elif isinstance(error, RefusedError) and error.code:
        code = error.code
    else:
        code = "failed"
    text = str(error) if isinstance(error, PeterError) else f"{type(error).__name__}: {error}"
    return Problem(code, redact(text))


@dataclass(kw_only=True)
class ThreadEvent(Event):
    """A looper's event, by its `type`:

    message           a `message` of `thread`; a call comes again under one id when it changes
    delta, retry      a piece of the reply `id`; why to discard its pieces
    state, renamed    the thread's new state or title, as `text`
    deleted, failed   the thread is gone; it has a `problem`
    working, notice   `working` has changed; `text` tells of a tool or a store that failed
    """

    thread: str | None = None
    id: str | None = None  # the message that is shown or being written
    message: Shown | None = None
    problem: Problem | None = None
    working: bool | None = None


def check_callback(what: str, given: object) -> None:
    """Raise UsageError unless `given` is a function that is not async."""
    expect(what, given, callable(given), "a function")
    if inspect.iscoroutinefunction(given):
        raise UsageError(f"{what} is async, and nothing would await it. Pass an ordinary function.")


def check_timeout(timeout: float | None) -> None:
    """Raise UsageError unless `timeout` is a number or None."""
    expect("timeout", timeout, timeout is None or is_number(timeout), "seconds")


class KeyValueStore(Protocol):
    """Text stored under keys, with no transactions. A write is atomic and durable on return."""

    def get(self, key: str) -> str | None:
        """Return the value of a key, or None."""

    def set(self, key: str, value: str) -> None:
        """Store a value under a key."""

    def delete(self, key: str) -> None:
        """Delete a key, if it exists."""

    def list(self, prefix: str) -> list[str]:
        """Return the keys that begin with `prefix`."""


def open_store(given: KeyValueStore | str | os.PathLike[str] | None) -> KeyValueStore:
    """Return the store for a `store=` argument: a path, None, or the user's own object."""
    if given is None or given == ":memory:":
        return MemoryStore()
    if isinstance(given, str | os.PathLike):
        return SqliteStore(given)
    fits = all(callable(getattr(given, name, None)) for name in ("get", "set", "delete", "list"))
    expect("store", given, fits, "a path, None, or an object with get, set, delete and list")
    return given


class MemoryStore(dict[str, str]):
    """A store that lasts only as long as the process."""

    def set(self, key: str, value: str) -> None:
        self[key] = value

    def delete(self, key: str) -> None:
        self.pop(key, None)

    def list(self, prefix: str) -> list[str]:
        return [key for key in self if key.startswith(prefix)]


def connect(path: str | os.PathLike[str], schema: str) -> sqlite3.Connection:
    """Open a private database whose commits reach the disk. The caller serialises its use."""
    import sqlite3

    connection = None
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        connection.executescript(f"PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; {schema}")
    except (OSError, sqlite3.Error) as error:
        if connection:
            connection.close()
        raise ConfigError(
            f"Cannot keep records in {path}: {error}. If the disk is full, make room. "
            "Otherwise name a new file, or one made by peterlite."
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


_PREFIX, VERSION = "peterlite-looper/", 1
FORMAT = f"{_PREFIX}{VERSION}"
UNFINISHED, UNROUTED = "unfinished", "unrouted"


def new_id() -> str:
    """Return a random id for an entry, a call or a question."""
    return os.urandom(8).hex()


def new_entry(role: str, text: str, *, id: str | None = None, **fields: Any) -> Entry:
    """Return a new entry with an id and the current time."""
    at = datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="milliseconds")
    return {"id": id or new_id(), "role": role, "text": text, "at": at, **fields}


def shown(entry: Entry) -> Shown:
    """Return an entry as the message that users see."""
    required = [entry[name] for name in ("id", "role", "text", "at")]
    optional = [entry.get(name) for name in ("state", "input", "output", "changes", "figures")]
    return Shown(*required, *optional)


class LooperWork:
    """One conversation with the model, which answers in one or more threads.

    Its id is the name of the thread that started it. `follows` maps each thread to the place, in
    the work's order of entries, at which the thread joined.
    """

    def __init__(self, id: str, title: str, follows: dict[str, int]) -> None:
        self.id, self.title, self.follows = id, title, follows
        self.cursor: CassetteCursor | None = None
        self.has_run = self.has_failed = False
        self.unload()

    def unload(self) -> None:
        """Free the memory of its history, which the next turn then reads from the store."""
        self.answered = AnsweredMessages()
        self.entries: list[Entry] | None = None  # those that follow the answered ones
        self.outputs: Outputs | None = None  # an assistant's long ones, which are not stored


class LooperRecords:
    """Reads and writes a looper's records. The looper holds its lock around every call."""

    def __init__(self, store: KeyValueStore, report_error: Callable[[str], None]) -> None:
        self._store, self._report_error = store, report_error
        # These two are kept from the first write on. Until then, another looper may be the writer.
        self._numbers: dict[str, int] = {}
        self._threads: set[str] | None = None
        self._is_writer = False
        self._is_separated = False

    @cached_property
    def _is_new(self) -> bool:
        found = self._store.get("format")
        if found is None:
            return True
        number = found.removeprefix(_PREFIX) if found.startswith(_PREFIX) else ""
        version = int(number) if number.isdecimal() else None
        require_version(f"The store, of format {found!r},", {"version": version}, VERSION)
        return False

    @cached_property
    def followers(self) -> dict[str, LooperWork]:
        """The work that follows each thread."""
        stored = [] if self._is_new else self._all("work", ("title", "follows"))
        works = [LooperWork(id, *found) for id, found in stored]
        return {thread: work for work in works for thread in work.follows}

    @cached_property
    def problems(self) -> dict[str, Problem]:
        return {name: Problem(*found) for name, found in self._all("problem", ("code", "message"))}

    @cached_property
    def scopes(self) -> dict[str, str]:
        """The scope of each thread that has one."""
        return {name: scope for name, (scope,) in self._all("scope", ("scope",))}

    @cached_property
    def titles(self) -> dict[str, str]:
        """The title of each thread that was renamed."""
        return {name: title for name, (title,) in self._all("title", ("title",))}

    def set_title(self, thread: str, title: str) -> None:
        """Store a thread's title."""
        self._set(_key("title", thread), {"title": title})
        self.titles[thread] = title

    def first_words(self, thread: str) -> str:
        """Return a title made of a thread's first message, or else of its name."""
        first = self._get(_entry_key(thread, 1), ("text",))
        return history.title_of(first["text"] if first else thread)

    def set_scope(self, thread: str, scope: str) -> None:
        """Store a thread's scope."""
        self._set(_key("scope", thread), {"scope": scope})
        self.scopes[thread] = scope

    def may_share(self, thread: str, other: str) -> bool:
        """Tell whether one work may follow both threads. One without a scope shares with none."""
        scope = self.scopes.get(thread)
        return thread == other or (scope is not None and scope == self.scopes.get(other))

    def separate_scopes(self) -> None:
        """Give each thread its own work where a store from before scopes has them joined.

        The joint work is rewritten last, so that after a crash all of this is done again.
        """
        if self._is_separated:
            return
        for id, (title, follows) in self._all("work", ("title", "follows")):
            kept = {thread: at for thread, at in follows.items() if self.may_share(thread, id)}
            if kept == follows:
                continue
            for thread in follows.keys() - kept.keys():
                if (UNFINISHED, id) in self.marks():
                    self.mark(UNFINISHED, thread, self.marked_from(UNFINISHED, id))
                self._save(LooperWork(thread, self.first_words(thread), {thread: follows[thread]}))
            self._save(LooperWork(id, title, kept))
        self._is_separated = True

    def set_problem(self, thread: str, problem: Problem | None) -> None:
        """Store why a thread got no answer, or with None, clear that."""
        if problem:
            self.problems[thread] = problem
            self._set(_key("problem", thread), vars(problem))
        elif thread in self.problems:
            self._store.delete(_key("problem", thread))
            del self.problems[thread]

    def marks(self) -> list[tuple[str, str]]:
        """Return the kind and the name of each mark."""
        return [(kind, name) for kind in (UNFINISHED, UNROUTED) for name in self._names(kind)]

    def marked_from(self, kind: str, name: str) -> int:
        """Return the place or number from which a mark covers entries."""
        mark = self._get(_key(kind, name), ("from",))
        return int(mark["from"]) if mark else 0

    def mark(self, kind: str, name: str, start: int) -> None:
        """Store a mark that the entries from `start` on still need an answer."""
        if self._store.get(_key(kind, name)) is None:  # an older mark covers more
            self._set(_key(kind, name), {"from": start})

    def unmark(self, kind: str, name: str) -> None:
        """Delete a mark, if it exists."""
        self._delete(_key(kind, name))

    def next_number(self, thread: str) -> int:
        """Return the number that the thread's next entry gets."""
        if thread in self._numbers:
            return self._numbers[thread]
        keys = self._store.list(f"{_key('thread', thread)}/")
        number = max((int(key[-12:]) for key in keys), default=0) + 1
        if self._is_writer:
            self._numbers[thread] = number
        return number

    def next_place(self, work: LooperWork) -> int:
        """Return the place that the work's next entry gets."""
        newest = [entry["place"] for entry in self.entries(work)[-1:]]
        return max([work.answered.place, *work.follows.values(), *newest]) + 1

    def append(self, thread: str, entry: Entry) -> Entry:
        """Store an entry at the end of a thread and of its work, and return it as it is held."""
        work, number = self.followers.get(thread), self.next_number(thread)
        if work:
            entry["place"] = self.next_place(work)
        self._set(_entry_key(thread, number), _without_secrets(entry))
        self._numbers[thread] = number + 1
        if self._threads is not None:
            self._threads.add(thread)
        held = {**entry, "thread": thread, "number": number}
        if work:
            self.entries(work).append(held)
        return held

    def rewrite(self, held: Entry, entry: Entry) -> None:
        """Put `entry` in the place of one that is held. It is known even if the write fails."""
        held.update(entry)
        stored = _without_secrets({**entry, "place": held["place"]})
        self._set(_entry_key(held["thread"], held["number"]), stored)

    def set_answered(self, work: LooperWork) -> None:
        """Note that all of a work's entries have their answer."""
        work.answered.add(self.entries(work))
        work.entries = []

    def delete(self, thread: str) -> None:
        """Delete a thread. Its scope goes last, so that what a crash leaves stays private."""
        if work := self.followers.get(thread):
            self._unfollow(work, thread)
        self.set_problem(thread, None)
        self._delete(_key("title", thread))
        self.titles.pop(thread, None)
        self._numbers.pop(thread, None)
        self._threads = None
        for key in sorted(self._store.list(f"{_key('thread', thread)}/"), reverse=True):
            self._store.delete(key)
        self._delete(_key("scope", thread))
        self.scopes.pop(thread, None)

    def follow(self, work: LooperWork, thread: str) -> None:
        """Make `work` follow a thread, and add the thread's waiting entries to it."""
        follows = {**work.follows, thread: self.next_place(work)}
        taken = self._entries_with_places(thread, follows[thread])
        self._set(_key("work", work.id), {"title": work.title, "follows": follows})
        self.entries(work).extend(taken)
        work.follows = follows
        self.followers[thread] = work

    def entries(self, work: LooperWork) -> list[Entry]:
        """Return the work's entries since `set_answered`, in the order in which it took them."""
        if work.entries is None:
            found = []
            for thread, place in work.follows.items():
                found += self._entries_with_places(thread, place)
            work.entries = sorted(found, key=lambda entry: entry["place"])
            older = (self.newest_first(thread, history.MAX_READ) for thread in work.follows)
            work.answered.recall(heapq.merge(*older, key=lambda e: e["at"], reverse=True))
        return work.entries

    def threads(self) -> list[str]:
        """Return the names of the threads that have an entry."""
        threads = self._threads or {unquote(k.split("/")[1]) for k in self._store.list("thread/")}
        if self._is_writer:
            self._threads = threads
        return sorted(threads)

    def newest_first(self, thread: str, skip: int = 0) -> Iterator[Entry]:
        """Yield a thread's entries, newest first, each with its `thread` and `number`."""
        for number in range(self.next_number(thread) - 1 - skip, 0, -1):
            if entry := self._get(_entry_key(thread, number), ("id", "role", "text", "at")):
                yield {**entry, "thread": thread, "number": number}

    def page(self, thread: str, before: str | None, limit: int) -> list[Shown]:
        """Return the newest `limit` messages before the one with the id `before`, oldest first."""
        entries = (entry for entry in self.newest_first(thread) if entry["text"])
        # Looking for `before` uses up the entries that are newer.
        if before is not None and not any(entry["id"] == before for entry in entries):
            raise UsageError(f"The thread {thread!r} has no message with the id {before!r}.")
        return [shown(entry) for entry in itertools.islice(entries, min(limit, 2**31 - 1))][::-1]

    def _save(self, work: LooperWork) -> None:
        self._set(_key("work", work.id), {"title": work.title, "follows": work.follows})
        self.followers.update(dict.fromkeys(work.follows, work))

    def _unfollow(self, work: LooperWork, thread: str) -> None:
        """Take a thread from its work. The other threads' copies of its answers become replies."""
        follows = {other: at for other, at in work.follows.items() if other != thread}
        if follows:
            reads = {
                entry["read"] for entry in self.newest_first(thread) if history.is_reply(entry)
            }
            for held in itertools.chain.from_iterable(map(self.newest_first, follows)):
                if "copy" in held and held["read"] in reads:
                    reads.remove(held["read"])
                    reply = {k: v for k, v in held.items() if k not in ("copy", "thread", "number")}
                    self.rewrite(held, reply)
            id = work.id if work.id in follows else next(iter(follows))
            title = work.title if id == work.id else self.first_words(id)
            self._save(LooperWork(id, title, follows))
        if work.id not in follows:
            self._delete(_key("work", work.id))
        del self.followers[thread]

    def _entries_with_places(self, thread: str, place: int) -> list[Entry]:
        """Return a thread's entries, giving `place` to those that waited for routing."""
        entries = list(itertools.islice(self.newest_first(thread), history.MAX_READ))[::-1]
        # A note about a restart goes before the waiting messages, so that those are answered.
        waited = sorted((e for e in entries if "place" not in e), key=lambda e: "resumed" not in e)
        return [{**e, "place": place} for e in waited] + [e for e in entries if "place" in e]

    def _names(self, kind: str) -> list[str]:
        return [unquote(key.partition("/")[2]) for key in sorted(self._store.list(f"{kind}/"))]

    def _all(self, kind: str, fields: tuple[str, ...]) -> list[tuple[str, list[Any]]]:
        found = ((name, self._get(_key(kind, name), fields)) for name in self._names(kind))
        return [(name, [value[field] for field in fields]) for name, value in found if value]

    def _get(self, key: str, fields: tuple[str, ...]) -> dict[str, Any] | None:
        text = self._store.get(key)
        if text is None:
            return None
        try:
            value = json.loads(text)
        except ValueError:
            value = None
        if isinstance(value, dict) and value.keys() >= set(fields):
            return value
        self._report_error(f"The stored record {key} cannot be read, and is skipped.")
        return None

    def _set(self, key: str, value: object) -> None:
        if self._is_new:
            self._store.set("format", FORMAT)
            self._is_new = False
        self._store.set(key, json.dumps(value))
        self._is_writer = True

    def _delete(self, key: str) -> None:
        if self._store.get(key) is not None:
            self._store.delete(key)


def _key(kind: str, name: str) -> str:
    return f"{kind}/{quote(name, safe='')}"


def _without_secrets(entry: Entry) -> Entry:
    """Hide keys and logins in a message. People read it again, so a doubtful case is left."""
    return (
        {**entry, "text": redact(entry["text"], only=is_distinctive)} if "text" in entry else entry
    )


def _entry_key(thread: str, number: int) -> str:
    return f"{_key('thread', thread)}/{number:012}"
