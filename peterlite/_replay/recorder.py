"""When new entries reach the file, and when old ones may leave it."""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .._core.errors import ProviderError, warn
from . import format
from .format import Entry
from .index import Index, key_of


class Recorder:
    """Appends new entries as they come or, with `holding`, all at the end.

    Outdated entries go only at the end of a run that succeeded, in one atomic step.
    """

    def __init__(self, path: Path, index: Index, *, holding: bool) -> None:
        self._path, self._index, self._holding = path, index, holding
        self._held: list[Entry] = []
        self._outdated: set[Entry] = set()
        self._overruled: set[Entry] = set()
        self._unanswered = 0
        self._lock = threading.Lock()
        self.owner: int | None = os.getpid()  # the process that finishes; any other only appends
        self.exchanges = 0
        self.spoiled = False  # the run failed, though no exception will reach the cassette

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Wrap a live request. One that fails makes the run a failure, even if it is caught."""
        with self._lock:
            self._unanswered += 1
        try:
            yield
        except ProviderError as error:
            with self._lock:
                if error.overflow:  # compaction deals with this one
                    self._unanswered -= 1
            raise
        with self._lock:
            self._unanswered -= 1

    def outdate(self, entries: Iterable[Entry]) -> None:
        """Mark entries for removal at the end of the run."""
        with self._lock:
            self._outdated.update(entries)

    def add(self, entry: Entry, instead_of: Entry | None = None) -> None:
        """Record an entry, perhaps in place of an earlier note."""
        with self._lock:
            if entry.id is not None:
                self.exchanges += 1
            if instead_of:
                self._overruled.add(instead_of)
            if self._holding and os.getpid() == self.owner:
                self._held.append(entry)
                return
        format.append(self._path, [entry])

    def finish(self, *, failed: bool) -> None:
        """Write the held entries and remove the outdated ones, unless the run failed."""
        with self._lock:
            held, was_holding = self._held, self._holding
            self._held, self._holding = [], False
        if os.getpid() != self.owner:
            return
        if was_holding:
            self._outdated.update(self._recorded_again_elsewhere())
        outdated = self._index.with_dependents(self._outdated - self._index.used)
        # An error that was caught inside the block shows as a conversation that breaks off.
        failed = failed or self.spoiled or _broken_off(held) > _broken_off(outdated)
        if outdated and (failed or self._unanswered):
            self.exchanges -= sum(entry.id is not None for entry in held)
            if held:
                warn(f"The run failed, so {self._path} keeps its earlier recording.")
        elif outdated or self._overruled:
            format.rewrite(self._path, outdated | self._overruled, held)
        elif held:
            format.append(self._path, held)

    def _recorded_again_elsewhere(self) -> Iterator[Entry]:
        """Yield old conversations that a worker process has recorded anew."""
        old = Counter(entry.encode() for entry in self._index.entries)
        for entry in format.read(self._path).entries if old else ():
            old[line := entry.encode()] -= 1
            if old[line] < 0 and entry.ask and not entry.after:
                earlier = self._index.under(key_of(entry.ask, None))
                yield from (e for e in earlier if (e.model, e.data) == (entry.model, entry.data))


def _broken_off(entries: Collection[Entry]) -> int:
    """Count an agent's replies that have calls, and no reply after them."""
    followed = {entry.after for entry in entries if entry.id}
    return sum(
        "calls" in entry.fields["reply"] and "purpose" not in (entry.ask or ())
        for entry in entries
        if entry.id and entry.id not in followed
    )
