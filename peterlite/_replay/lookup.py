"""One request, put the way a cassette stores it, and how an entry differs from it."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Sequence
from typing import Any

from .._core.messages import Reply
from .._core.seam import Trail
from .._system.secrets import redact, redact_json, redact_record
from . import drift
from .format import Entry, digest, present, reply_fields, usage_fields
from .index import key_of


class Lookup:
    """`after` is the id of the conversation's last entry in this file, if it has one."""

    def __init__(self, trail: Trail, after: str | None, ignore: Sequence[re.Pattern[str]]) -> None:
        self.trail, self.after, self._ignore = trail, after, ignore
        self.ask: dict[str, Any] | None = None
        if not (trail.steps and after):
            earlier = digest([*map(redact, trail.earlier)]) if trail.earlier else None
            ask = {**trail.ask, **present({"earlier": earlier, "step": trail.steps})}
            self.ask = json.loads(json.dumps(redact_record(ask), default=repr))
        self.key = key_of(self.ask, after)
        self.results = [drift.stored(redact_record(result), ignore) for result in trail.results]
        self._fingerprints: dict[str, str] = {}

    def fingerprint(self, name: str) -> str:
        if name not in self._fingerprints:
            self._fingerprints[name] = self.trail.data.fingerprint(name) if self.trail.data else ""
        return self._fingerprints[name]

    def same_model(self, entry: Entry) -> bool:
        return not self.ask or self.trail.named_model in (None, entry.model)

    def same_history(self, entry: Entry) -> bool:
        return None in (self.after, entry.after) or self.after == entry.after

    def same_results(self, entry: Entry) -> bool:
        # Results that are all empty are left out of the file.
        recorded = entry.fields.get("results") or [{}] * len(self.results)
        if drift.same(recorded, self.results, self._ignore):
            return True
        # A recording may hold a secret that was not recognised when it was made.
        return drift.same([*map(redact_record, recorded)], self.results, self._ignore)

    def changed_data(self, entry: Entry) -> list[str]:
        return [name for name, then in entry.data.items() if self.fingerprint(name) != then]

    def same_data(self, entry: Entry) -> bool:
        return self.same_model(entry) and not self.changed_data(entry)

    def fits(self, entry: Entry) -> bool:
        return self.same_model(entry) and self.same_history(entry) and self.same_results(entry)

    def names(self, reply: Reply) -> list[str]:
        data = self.trail.data
        return list(data.names(reply, self.ask is not None)) if data else []

    def entry(self, reply: Reply) -> Entry:
        """The line that records `reply` to this request."""
        model = (self.trail.named_model or reply.model) if self.ask else None
        data = {name: self.fingerprint(name) for name in self.names(reply)}
        said = redact_json(reply_fields(reply))
        ask, results = redact_json([self.ask, self.results])  # sending may have shown us a key
        # Identical conversations get identical ids, so threads can take them in any order.
        calls = [(call["name"], call["arguments"]) for call in said.get("calls", ())]
        identity = [self.after, ask, results, data, model, reply.text, calls]
        results = results if any(results) else None
        return Entry(
            {
                "id": digest(identity)[:12],
                **present({"after": self.after, "ask": ask, "results": results}),
                "reply": said,
                **present({"data": data, "model": model, "usage": usage_fields(reply.usage)}),
                **present({"recorded": self.ask and datetime.date.today().isoformat()}),
            }
        )
