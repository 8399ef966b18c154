"""The stored format. Each change is one write, ordered so that a crash between two loses nothing.

thread/NAME/NUMBER   one entry: a message, a call with its result, or a line of the looper's
work/ID              its title, and the place at which it took each thread that it follows
unfinished/ID        written before a turn's first message; holds that message's place
unrouted/NAME        written before a message that awaits routing; holds its number
scope/NAME           the thread's scope, if it was given one; written before its message
problem/NAME         why the thread's last message got no answer

An entry's NUMBER orders it in its thread, and its `place` among all the threads of its work.
The unfinished and unrouted keys are the marks, by which a restart finds what it owes.
"""

from __future__ import annotations

import datetime
import itertools
import json
import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

from ..._core.errors import ConfigError, UsageError
from ..._core.replay import CassetteCursor
from .events import Problem, Shown
from .stores import Store

FORMAT = "peterlite-looper/1"
UNFINISHED, UNROUTED = "unfinished", "unrouted"
MAX_READ = 2_000  # the newest entries of a thread that a turn looks at

Entry = dict[str, Any]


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
    optional = [entry.get(name) for name in ("state", "input", "output")]
    return Shown(*required, *optional)


class Work:
    """One conversation with the model, which answers in one or more threads.

    Its id is the name of the thread that started it. `follows` maps each thread to the place, in
    the work's order of entries, at which the thread joined.
    """

    def __init__(self, id: str, title: str, follows: dict[str, int]) -> None:
        self.id, self.title, self.follows = id, title, follows
        self.entries: list[Entry] | None = None  # held only while a turn needs them
        self.bookmark: CassetteCursor | None = None
        self.has_run = self.has_failed = False


class Records:
    """Reads and writes a looper's records. The looper holds its lock around every call."""

    def __init__(self, store: Store, report_error: Callable[[str], None]) -> None:
        self._store, self._report_error = store, report_error
        self._numbers: dict[str, int] = {}
        self._is_separated = False

    @cached_property
    def _is_new(self) -> bool:
        found = self._store.get("format")
        if found not in (None, FORMAT):
            raise ConfigError(f"The store's format is {found!r}, not {FORMAT}. Upgrade peterlite.")
        return found is None

    @cached_property
    def followers(self) -> dict[str, Work]:
        """The work that follows each thread."""
        stored = [] if self._is_new else self._all("work", ("title", "follows"))
        works = [Work(id, *found) for id, found in stored]
        return {thread: work for work in works for thread in work.follows}

    @cached_property
    def problems(self) -> dict[str, Problem]:
        return {name: Problem(*found) for name, found in self._all("problem", ("code", "message"))}

    @cached_property
    def scopes(self) -> dict[str, str]:
        """The scope of each thread that has one."""
        return {name: scope for name, (scope,) in self._all("scope", ("scope",))}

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
                self._save(Work(thread, thread, {thread: follows[thread]}))
            self._save(Work(id, title, kept))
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
        if self._store.get(_key(kind, name)) is not None:
            self._store.delete(_key(kind, name))

    def next_number(self, thread: str) -> int:
        """Return the number that the thread's next entry gets."""
        if thread not in self._numbers:
            self._numbers[thread] = max((int(k[-12:]) for k in self._keys(thread)), default=0) + 1
        return self._numbers[thread]

    def next_place(self, work: Work) -> int:
        """Return the place that the work's next entry gets."""
        places = [*work.follows.values(), *(entry["place"] for entry in self.entries(work)[-1:])]
        return max(places, default=0) + 1

    def append(self, thread: str, entry: Entry) -> None:
        """Store an entry at the end of a thread, and of the work that follows the thread."""
        work, number = self.followers.get(thread), self.next_number(thread)
        if work:
            entry["place"] = self.next_place(work)
        self._set(f"{_key('thread', thread)}/{number:012}", entry)
        self._numbers[thread] += 1
        if work:
            self.entries(work).append({**entry, "thread": thread})

    def follow(self, work: Work, thread: str) -> None:
        """Make `work` follow a thread, and add the thread's waiting entries to it."""
        follows = {**work.follows, thread: self.next_place(work)}
        taken = self._taken(thread, follows[thread])
        self._set(_key("work", work.id), {"title": work.title, "follows": follows})
        self.entries(work).extend(taken)
        work.follows = follows
        self.followers[thread] = work

    def entries(self, work: Work) -> list[Entry]:
        """Return the work's entries, in the order in which it took them."""
        if work.entries is None:
            found = [e for thread, at in work.follows.items() for e in self._taken(thread, at)]
            work.entries = sorted(found, key=lambda entry: entry["place"])
        return work.entries

    def threads(self) -> list[str]:
        """Return the names of the threads that have an entry."""
        return sorted({unquote(key.split("/")[1]) for key in self._store.list("thread/")})

    def newest_first(self, thread: str) -> Iterator[Entry]:
        """Yield a thread's entries, newest first, each with its `thread` and `number`."""
        for key in reversed(self._keys(thread)):
            if entry := self._get(key, ("id", "role", "text", "at")):
                yield {**entry, "thread": thread, "number": int(key[-12:])}

    def page(self, thread: str, before: str | None, limit: int) -> list[Shown]:
        """Return the newest `limit` messages before the one with the id `before`, oldest first."""
        entries = (entry for entry in self.newest_first(thread) if entry["text"])
        # Looking for `before` uses up the entries that are newer.
        if before is not None and not any(entry["id"] == before for entry in entries):
            raise UsageError(f"The thread {thread!r} has no message with the id {before!r}.")
        return [shown(entry) for entry in itertools.islice(entries, min(limit, 2**31 - 1))][::-1]

    def _save(self, work: Work) -> None:
        self._set(_key("work", work.id), {"title": work.title, "follows": work.follows})
        self.followers.update(dict.fromkeys(work.follows, work))

    def _taken(self, thread: str, place: int) -> list[Entry]:
        """Return a thread's entries, giving `place` to those that waited for routing."""
        entries = list(itertools.islice(self.newest_first(thread), MAX_READ))[::-1]
        # A note about a restart goes before the waiting messages, so that those are answered.
        waited = sorted((e for e in entries if "place" not in e), key=lambda e: e["role"] == "user")
        return [{**e, "place": place} for e in waited] + [e for e in entries if "place" in e]

    def _keys(self, thread: str) -> list[str]:
        return sorted(self._store.list(f"{_key('thread', thread)}/"))

    def _names(self, kind: str) -> list[str]:
        return [unquote(key.partition("/")[2]) for key in sorted(self._store.list(f"{kind}/"))]

    def _all(self, kind: str, fields: tuple[str, ...]) -> list[tuple[str, list[Any]]]:
        found = ((name, self._get(_key(kind, name), fields)) for name in self._names(kind))
        return [(name, [value[field] for field in fields]) for name, value in found if value]

    def _get(self, key: str, fields: tuple[str, ...]) -> dict[str, Any] | None:
        text = self._store.get(key)
        try:
            value = json.loads(text or "")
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


def _key(kind: str, name: str) -> str:
    return f"{kind}/{quote(name, safe='')}"
