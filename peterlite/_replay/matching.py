"""Find the recorded entry that answers a request."""

from __future__ import annotations

import datetime
import json
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._core.loop import ReplayContext
from .._core.messages import Reply
from .._system.secrets import redact, redact_json, redact_record
from .format import CassetteEntry, digest, method_of, present, reply_fields, usage_fields
from .noise import Noise, reads_clock, results_match, shows_present_time, stored_result

Key = tuple[str, ...]


def key_of(ask: dict[str, Any] | None, after: str | None) -> Key:
    """Return a request's key: what was asked for a prompt, or else the step before it."""
    return ("ask", digest(ask)) if ask else ("step", after or "")


def note_key(after: str, kind: str, call: str) -> Key:
    """Return the key of a note about a tool call."""
    return ("note", after, kind, call)


class Index:
    """Finds the recorded entry that answers a request. Each one answers only once."""

    def __init__(self, entries: list[CassetteEntry]) -> None:
        self.entries = entries
        self.noted = {entry.after for entry in entries if "kind" in entry.fields}
        self._writers = [entry for entry in entries if "wrote" in entry.fields]
        self.used: set[CassetteEntry] = set()
        self._borrowed: set[CassetteEntry] = set()
        self._lock = threading.Lock()
        self._by_key: dict[Key, list[CassetteEntry]] = {}
        # key, then the data's names and methods, then their fingerprints: many conversations
        # that differ only in data are told apart without a scan.
        self._unused: dict[
            Key, dict[tuple[tuple[str, str], ...], dict[Key, list[CassetteEntry]]]
        ] = {}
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

    def under(self, key: Key) -> list[CassetteEntry]:
        """Return all the entries that have this key."""
        return self._by_key.get(key, [])

    def written_from(self, entry: CassetteEntry) -> list[str]:
        """Name the files that the recording wrote in this entry's step and after it."""
        later = (other for other in self._writers if other.line >= entry.line)
        return [name for other in later for name in other.fields["wrote"]]

    def claim(
        self,
        key: Key,
        fingerprint: Callable[[str, str], str] = lambda name, method: "",
        fits: Callable[[CassetteEntry], bool] = lambda entry: True,
    ) -> CassetteEntry | None:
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

    def borrow(self, key: Key, fits: Callable[[CassetteEntry], bool]) -> CassetteEntry | None:
        """Take an entry that has drifted. A caller that it matches exactly can still claim it."""
        with self._lock:
            for entry in self.under(key):
                if entry not in self.used and entry not in self._borrowed and fits(entry):
                    self._borrowed.add(entry)
                    return entry
        return None

    def give_back(self, entry: CassetteEntry) -> None:
        """Let a borrowed entry be borrowed again."""
        self._borrowed.discard(entry)

    def taken(self) -> set[CassetteEntry]:
        """Return the entries that were claimed or borrowed."""
        return self.used | self._borrowed

    def with_dependents(self, removed: Iterable[CassetteEntry]) -> set[CassetteEntry]:
        """Return these entries, and those that could not be reached without them."""
        holders: dict[str | None, int] = {}  # identical conversations share ids
        followers: dict[str | None, list[CassetteEntry]] = {}
        for entry in self.entries:
            holders[entry.id] = holders.get(entry.id, 0) + 1
            followers.setdefault(entry.after, []).append(entry)
        gone: set[CassetteEntry] = set()
        pending = list(removed)
        while pending:
            entry = pending.pop()
            if entry not in gone:
                gone.add(entry)
                holders[entry.id] -= 1
                if entry.id and not holders[entry.id]:
                    pending += followers.get(entry.id, ())
        return gone

    def orphans(self) -> set[CassetteEntry]:
        """Return the steps whose conversation does not begin in this file."""
        ids = {entry.id for entry in self.entries}
        return self.with_dependents(e for e in self.entries if not e.ask and e.after not in ids)


class Lookup:
    """Compares one request with a cassette's entries, and makes its own entry.

    `after` is the id of the conversation's last entry in this file, if it has one.
    """

    def __init__(
        self,
        replay_context: ReplayContext,
        after: str | None,
        ignore: Sequence[re.Pattern[str]],
        index: Index,
    ) -> None:
        self.replay_context, self.after = replay_context, after
        self._ignore, self._index = ignore, index
        self.ask: dict[str, Any] | None = None
        if not (replay_context.steps and after):
            earlier = (
                digest([*map(redact, replay_context.earlier)]) if replay_context.earlier else None
            )
            ask = {
                **replay_context.ask,
                **present({"earlier": earlier, "step": replay_context.steps}),
            }
            self.ask = json.loads(json.dumps(redact_record(ask), default=repr))
        self.key = key_of(self.ask, after)
        self._results: dict[bool, list[dict[str, Any]]] = {}  # with times set aside, and without
        self._fingerprints: dict[tuple[str, str], str] = {}
        if replay_context.data:
            # Now, and not while the model answers or under a lock.
            replay_context.data.reads.hashes()

    def fingerprint(self, name: str, method: str) -> str:
        """Return an object's present fingerprint by this method."""
        if (name, method) not in self._fingerprints and self.replay_context.data:
            self._fingerprints[name, method] = self.replay_context.data.fingerprint(name, method)
        return self._fingerprints.get((name, method), "")

    def noise(self, entry: CassetteEntry) -> Noise:
        """Say what to set aside when this entry's results are compared."""
        is_older = "read" not in entry.fields  # it does not say whether the clock was read
        return Noise(self._ignore, entry.fields.get("clock", is_older))

    def results(self, noise: Noise) -> list[dict[str, Any]]:
        """Return the last step's results as a cassette keeps them."""
        if noise.times not in self._results:
            results = map(redact_record, self.replay_context.results)
            self._results[noise.times] = [stored_result(result, noise) for result in results]
        return self._results[noise.times]

    def same_model(self, entry: CassetteEntry) -> bool:
        """Tell whether the entry is of the model that the request names, if it names one."""
        return not self.ask or self.replay_context.named_model in (None, entry.model)

    def same_history(self, entry: CassetteEntry) -> bool:
        """Tell whether the entry follows the same earlier answer."""
        return None in (self.after, entry.after) or self.after == entry.after

    def same_results(self, entry: CassetteEntry) -> bool:
        """Tell whether the last step's results match the entry's."""
        noise = self.noise(entry)
        now = self.results(noise)
        # Results that are all empty are left out of the file.
        recorded = entry.fields.get("results") or [{}] * len(now)
        if results_match(recorded, now, noise):
            return True
        # A recording may hold a secret that was not recognised when it was made.
        return results_match([*map(redact_record, recorded)], now, noise)

    def changed_data(self, entry: CassetteEntry) -> list[str]:
        """Name the objects that differ from the recorded ones."""
        data = entry.data.items()
        return [name for name, then in data if self.fingerprint(name, method_of(then)) != then]

    def changed_reads(self, entry: CassetteEntry) -> dict[str, str]:
        """Say, by name, how the files, listings and pictures differ from the recorded ones."""
        if not self.replay_context.data or "read" not in entry.fields:
            return {}
        changes = self.replay_context.data.reads.changes(
            entry.read, self._index.written_from(entry)
        )
        return {name: how for name, how in changes.items() if not self._is_ignored(name)}

    def same_data(self, entry: CassetteEntry) -> bool:
        """Tell whether the model, objects and files are the entry's."""
        return self.same_model(entry) and not (
            self.changed_data(entry) or self.changed_reads(entry)
        )

    def fits(self, entry: CassetteEntry) -> bool:
        """Tell whether an entry whose objects are the same answers this request."""
        is_its_place = self.same_model(entry) and self.same_history(entry)
        return is_its_place and self.same_results(entry) and not self.changed_reads(entry)

    def advance(self, reply: Reply) -> tuple[list[str], dict[str, str], list[str]]:
        """Move on to `reply`. Return the objects that it needs, and what was read and written."""
        self.replay_context.has_read_clock |= reads_clock(reply)
        if not (data := self.replay_context.data):
            return [], {}, []
        read, wrote = data.reads.report()
        return list(data.names(reply, self.ask is not None)), read, wrote

    def entry(self, reply: Reply) -> CassetteEntry:
        """Make the line that records `reply` to this request."""
        model = (self.replay_context.named_model or reply.model) if self.ask else None
        texts = (str(text) for result in self.replay_context.results for text in result.values())
        read_clock = bool(self.replay_context.results) and (
            self.replay_context.has_read_clock
            or shows_present_time(texts, self.replay_context.step_began)
        )
        names, read, wrote = self.advance(reply)
        names = [name for name in names if not ("." in name and self._is_ignored(name))]
        data = {name: self.fingerprint(name, "") for name in names}
        said = redact_json(reply_fields(reply))
        results = self.results(Noise(self._ignore, read_clock))
        # Sending may have shown us a key.
        ask, results, read, wrote = redact_json([self.ask, results, read, wrote])
        # Identical conversations get identical ids, so threads can take them in any order.
        calls = [(call["name"], call["arguments"]) for call in said.get("calls", ())]
        identity = [self.after, ask, results, data, read, model, reply.text, calls]
        fields = {
            "id": digest(identity)[:12],
            **present(
                {"after": self.after, "ask": ask, "results": results if any(results) else None}
            ),
            "reply": said,
            **present({"data": data, "wrote": wrote, "clock": read_clock, "model": model}),
            **present({"usage": usage_fields(reply.usage)}),
        }
        if self.ask:
            fields["recorded"] = datetime.date.today().isoformat()
        if read or results:  # even when empty, to tell it from an entry that never looked
            fields["read"] = read
        return CassetteEntry(fields)

    def _is_ignored(self, name: str) -> bool:
        spellings = (name, name.replace("./", "", 1))
        return any(pattern.fullmatch(one) for pattern in self._ignore for one in spellings)
