"""Find the recorded entry that answers a request. Each one answers only once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any

from .._system.secrets import redact_record
from .format import Entry, digest, method_of

Key = tuple[str, ...]


def key_of(ask: dict[str, Any] | None, after: str | None) -> Key:
    """Return a request's key: what was asked for a prompt, or else the step before it."""
    return ("ask", digest(ask)) if ask else ("step", after or "")


def note_key(after: str, kind: str, call: str) -> Key:
    """Return the key of a note about a tool call."""
    return ("note", after, kind, call)


class Index:
    """Finds the recorded entry that answers a request. Each one answers only once."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries
        self.noted = {entry.after for entry in entries if "kind" in entry.fields}
        self._writers = [entry for entry in entries if "wrote" in entry.fields]
        self.used: set[Entry] = set()
        self._borrowed: set[Entry] = set()
        self._lock = threading.Lock()
        self._by_key: dict[Key, list[Entry]] = {}
        # key, then the data's names and methods, then their fingerprints: many conversations
        # that differ only in data are told apart without a scan.
        self._unused: dict[Key, dict[tuple[tuple[str, str], ...], dict[Key, list[Entry]]]] = {}
        for entry in entries:
            fields = entry.fields
            if "kind" in fields:
                key = note_key(fields["after"], fields["kind"], fields["call"])
            else:
                key = key_of(redact_record(entry.ask) if entry.ask else None, entry.after)
            self._by_key.setdefault(key, []).append(entry)
            names = tuple((name, method_of(found)) for name, found in entry.data.items())
            by_data = self._unused.setdefault(key, {}).setdefault(names, {})
            by_data.setdefault(tuple(entry.data.values()), []).append(entry)

    def under(self, key: Key) -> list[Entry]:
        """Return all the entries that have this key."""
        return self._by_key.get(key, [])

    def written_from(self, entry: Entry) -> list[str]:
        """Name the files that the recording wrote in this entry's step and after it."""
        later = (other for other in self._writers if other.line >= entry.line)
        return [name for other in later for name in other.fields["wrote"]]

    def claim(
        self,
        key: Key,
        fingerprint: Callable[[str, str], str] = lambda name, method: "",
        fits: Callable[[Entry], bool] = bool,
    ) -> Entry | None:
        """Take the earliest unused entry that fits and whose data is as it is now."""
        queues = [  # fingerprints can be slow, so they are taken outside the lock
            by_data.get(tuple(fingerprint(name, method) for name, method in names), [])
            for names, by_data in self._unused.get(key, {}).items()
        ]
        with self._lock:
            found = [(e, queue) for queue in queues if (e := next(filter(fits, queue), None))]
            if not found:
                return None
            entry, queue = min(found, key=lambda pair: pair[0].line)
            queue.remove(entry)
            self.used.add(entry)
            return entry

    def borrow(self, key: Key, fits: Callable[[Entry], bool]) -> Entry | None:
        """Take an entry that has drifted. A caller that it matches exactly can still claim it."""
        with self._lock:
            for entry in self.under(key):
                if entry not in self.used and entry not in self._borrowed and fits(entry):
                    self._borrowed.add(entry)
                    return entry
        return None

    def give_back(self, entry: Entry) -> None:
        """Let a borrowed entry be borrowed again."""
        self._borrowed.discard(entry)

    def taken(self) -> set[Entry]:
        """Return the entries that were claimed or borrowed."""
        return self.used | self._borrowed

    def with_dependents(self, removed: Iterable[Entry]) -> set[Entry]:
        """Return these entries, and those that could not be reached without them."""
        holders: dict[str | None, int] = {}  # identical conversations share ids
        followers: dict[str | None, list[Entry]] = {}
        for entry in self.entries:
            holders[entry.id] = holders.get(entry.id, 0) + 1
            followers.setdefault(entry.after, []).append(entry)
        gone: set[Entry] = set()
        pending = list(removed)
        while pending:
            entry = pending.pop()
            if entry not in gone:
                gone.add(entry)
                holders[entry.id] -= 1
                if entry.id and not holders[entry.id]:
                    pending += followers.get(entry.id, ())
        return gone

    def orphans(self) -> set[Entry]:
        """Return the steps whose conversation does not begin in this file."""
        ids = {entry.id for entry in self.entries}
        return self.with_dependents(e for e in self.entries if not e.ask and e.after not in ids)
