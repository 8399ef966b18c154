"""One request, put the way a cassette stores it, and how an entry differs from it."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Sequence
from typing import Any

from .._core.messages import Reply
from .._core.replay import ReplayContext
from .._system.secrets import redact, redact_json, redact_record
from . import clock, drift
from .format import Entry, digest, method_of, present, reply_fields, usage_fields
from .index import Index, key_of


class Lookup:
    """Compares one request with a cassette's entries, and makes its own entry.

    `after` is the id of the conversation's last entry in this file, if it has one.
    """

    def __init__(
        self,
        trail: ReplayContext,
        after: str | None,
        ignore: Sequence[re.Pattern[str]],
        index: Index,
    ) -> None:
        self.trail, self.after, self._ignore, self._index = trail, after, ignore, index
        self.ask: dict[str, Any] | None = None
        if not (trail.steps and after):
            earlier = digest([*map(redact, trail.earlier)]) if trail.earlier else None
            ask = {**trail.ask, **present({"earlier": earlier, "step": trail.steps})}
            self.ask = json.loads(json.dumps(redact_record(ask), default=repr))
        self.key = key_of(self.ask, after)
        self._results: dict[bool, list[dict[str, Any]]] = {}  # with times set aside, and without
        self._fingerprints: dict[tuple[str, str], str] = {}
        if trail.data:
            trail.data.reads.hashes()  # now, and not while the model answers or under a lock

    def fingerprint(self, name: str, method: str) -> str:
        """Return an object's present fingerprint by this method."""
        if (name, method) not in self._fingerprints and self.trail.data:
            self._fingerprints[name, method] = self.trail.data.fingerprint(name, method)
        return self._fingerprints.get((name, method), "")

    def noise(self, entry: Entry) -> drift.Noise:
        """Say what to set aside when this entry's results are compared."""
        is_older = "read" not in entry.fields  # it does not say whether the clock was read
        return drift.Noise(self._ignore, entry.fields.get("clock", is_older))

    def results(self, noise: drift.Noise) -> list[dict[str, Any]]:
        """Return the last step's results as a cassette keeps them."""
        if noise.times not in self._results:
            results = map(redact_record, self.trail.results)
            self._results[noise.times] = [drift.stored_result(result, noise) for result in results]
        return self._results[noise.times]

    def same_model(self, entry: Entry) -> bool:
        """Tell whether the entry is of the model that the request names, if it names one."""
        return not self.ask or self.trail.named_model in (None, entry.model)

    def same_history(self, entry: Entry) -> bool:
        """Tell whether the entry follows the same earlier answer."""
        return None in (self.after, entry.after) or self.after == entry.after

    def same_results(self, entry: Entry) -> bool:
        """Tell whether the last step's results match the entry's."""
        noise = self.noise(entry)
        now = self.results(noise)
        # Results that are all empty are left out of the file.
        recorded = entry.fields.get("results") or [{}] * len(now)
        if drift.results_match(recorded, now, noise):
            return True
        # A recording may hold a secret that was not recognised when it was made.
        return drift.results_match([*map(redact_record, recorded)], now, noise)

    def changed_data(self, entry: Entry) -> list[str]:
        """Name the objects that differ from the recorded ones."""
        data = entry.data.items()
        return [name for name, then in data if self.fingerprint(name, method_of(then)) != then]

    def changed_reads(self, entry: Entry) -> dict[str, str]:
        """Say, by name, how the files, listings and pictures differ from the recorded ones."""
        if not self.trail.data or "read" not in entry.fields:
            return {}
        changes = self.trail.data.reads.changes(entry.read, self._index.written_from(entry))
        return {name: how for name, how in changes.items() if not self._is_ignored(name)}

    def same_data(self, entry: Entry) -> bool:
        """Tell whether the model, objects and files are the entry's."""
        return self.same_model(entry) and not (
            self.changed_data(entry) or self.changed_reads(entry)
        )

    def fits(self, entry: Entry) -> bool:
        """Tell whether an entry whose objects are the same answers this request."""
        is_its_place = self.same_model(entry) and self.same_history(entry)
        return is_its_place and self.same_results(entry) and not self.changed_reads(entry)

    def advance(self, reply: Reply) -> tuple[list[str], dict[str, str], list[str]]:
        """Move on to `reply`. Return the objects that it needs, and what was read and written."""
        self.trail.has_read_clock |= clock.reads_clock(reply)
        if not (data := self.trail.data):
            return [], {}, []
        read, wrote = data.reads.report()
        return list(data.names(reply, self.ask is not None)), read, wrote

    def entry(self, reply: Reply) -> Entry:
        """Make the line that records `reply` to this request."""
        model = (self.trail.named_model or reply.model) if self.ask else None
        texts = (str(text) for result in self.trail.results for text in result.values())
        read_clock = bool(self.trail.results) and (
            self.trail.has_read_clock or clock.shows_present_time(texts, self.trail.step_began)
        )
        names, read, wrote = self.advance(reply)
        data = {name: self.fingerprint(name, "") for name in names}
        said = redact_json(reply_fields(reply))
        results = self.results(drift.Noise(self._ignore, read_clock))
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
        return Entry(fields)

    def _is_ignored(self, name: str) -> bool:
        spellings = (name, name.replace("./", "", 1))
        return any(pattern.fullmatch(one) for pattern in self._ignore for one in spellings)
